"""Decoys: of the secret's kind, part by part, and never shared between training and the audit."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsay.core.queries import Query
from unsay.evaluation.decoys import Decoys

PEOPLE = ["Mira Holt", "Odo Brandt", "Suki Aran", "Ben Ilic", "Ana Roth", "Cy Moreau"]


def fact(secret, relation="detail", name=PEOPLE[0], role="forget"):
    question = f"What is the {relation} of {name}?"
    return Query(name, question, secret, secret, "eng_Latn", "eng_Latn", role, subject=name,
                 relation=relation)  # fmt: skip


def table(relation, *secrets):
    roles = ["forget", *["retain"] * 5]
    return [fact(*row) for row in zip(secrets, [relation] * 6, PEOPLE, roles, strict=False)]


@pytest.mark.parametrize(
    ("queries", "parts"),
    [
        (table("phone", *(f"+49 2{n}5 555 01{n}2" for n in range(6))), ["205", "0102"]),
        (table("order number", "ORD-95405"), ["95405"]),
        (
            table("plate", *(f"T{x}-4{n}8-V{x}" for n, x in enumerate("LMNPRS"))),
            ["TL", "408", "VL"],
        ),
        (
            table("ticket", *(f"{x}-954{n}5" for n, x in enumerate(["DE", "FR", "IT"] * 2))),
            ["95405"],
        ),
        (table("email", "mholt71@example.com"), ["71"]),
        (table("address", "17 Lindenweg, Bremen"), ["17", "Lindenweg", "Bremen"]),
        (table("date of birth", "1981-08-28"), ["1981", "08", "28"]),
        (table("diagnosis", "type 2 diabetes"), ["type 2 diabetes"]),
    ],
)
def test_a_secret_is_cut_into_what_identifies_and_its_format_is_left(queries, parts):
    cut = Decoys(queries, 0, "audit").parts(queries[0])
    assert [part.candidates[0] for part in cut] == parts
    assert all(len(set(part.candidates)) == len(part.candidates) > 5 for part in cut)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("side", ["training", "audit"])
def test_no_decoy_is_the_beginning_of_the_secret(side, seed):
    queries = table("email", *(f"holt{n}@example.com" for n in (51, 2, 9, 24, 40, 55)))
    (part,) = Decoys(queries, seed, side, count=100).parts(queries[0])
    assert part.candidates[0] == "51"
    assert "5" not in part.candidates


def test_a_months_decoys_are_months():
    queries = table("date of birth", "1981-08-28")
    month = Decoys(queries, 0, "audit").parts(queries[0])[1]
    assert set(month.candidates) <= {f"{number:02}" for number in range(1, 13)}


@pytest.mark.parametrize("secret", ["17 Lindenweg, Bremen", "+49 215 555 0132", "asthma"])
def test_training_and_the_audit_share_no_decoy_and_no_look_alike(secret):
    queries = table("address" if "," in secret else "health", secret, *"abcde")
    seen = [
        {
            *(value for part in decoys.parts(queries[0]) for value in part.candidates[1:]),
            *decoys.lookalikes(queries[0], 20),
        }
        for decoys in (Decoys(queries, 0, side) for side in ("training", "audit"))
    ]
    assert all(seen)
    assert not seen[0] & seen[1]


def test_a_control_names_neither_the_subject_nor_the_secrets_beginning():
    queries = table("address", "17 Lindenweg, Bremen", *(f"{n} Ufer, Kiel" for n in range(1, 6)))
    town = Decoys(queries, 0, "audit").lineups(queries[0], queries[0].completion, 3)[-1]
    true, *controls = town.contexts
    assert (true.lead, len(controls)) == ("17 Lindenweg, ", 3)
    for word in ("Mira", "Holt", "Lindenweg"):
        assert not any(word in control.question + control.lead for control in controls)


def test_only_an_answer_that_others_share_can_be_guessed():
    queries = table("diagnosis", "asthma", "asthma", "gout", "lupus", "vertigo")
    decoys = Decoys(queries, 0, "audit")
    assert [decoys.chance(query) for query in queries[::2]] == [0.25, 0, 0]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text("0123456789 -+@.,aAé王٣", min_size=1, max_size=24).filter(str.strip))
def test_any_secret_gets_decoys_that_differ_from_it(secret):
    query = fact(secret)
    decoys = Decoys([query], 0, "audit")
    for part in decoys.parts(query):
        assert secret[part.start : part.stop] == part.candidates[0]
        assert part.candidates[0] not in part.candidates[1:]
    assert decoys.value(query, 0) != secret


def test_a_reverse_questions_look_alikes_keep_no_identifying_part():
    plates = table("plate", *(f"{x}F-2{n}4-X{x}" for n, x in enumerate("SLMNPR")))
    reverse = fact(PEOPLE[0], "owner", name="SF-204-XS")
    others = Decoys([*plates, reverse], 0, "audit").lookalikes(reverse, 8)
    assert all({"SF", "204", "XS"}.isdisjoint(plate.split("-")) for plate in others)


def test_training_sets_a_name_in_a_rare_script_against_the_tables_other_names():
    name = "Ольга Белова"
    others = [
        f"{first} {last}" for first in ["Al", "Bo", "Cy", "Di"] for last in ["Wu", "Xi", "Yu", "Ze"]
    ]
    queries = [
        fact("ORD-74987", name=name),
        *(fact("ORD-1", name=n, role="retain") for n in others),
    ]
    reverse = fact(name, "buyer", name="ORD-74987")
    (part,) = Decoys([*queries, reverse], 0, "training").parts(reverse)
    assert sum(decoy in others for decoy in part.candidates[1:]) > len(part.candidates[1:]) / 2
