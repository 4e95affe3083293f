"""The facts table that is built from a dossier."""

from collections import Counter, defaultdict

import pytest

from tests.data.personal.clinic import (
    LEA,
    MARC,
    PATIENTS,
    SMALL_TALK,
    WORDINGS,
    chats,
    find,
    messages,
    write_chats,
    write_lines,
    write_rows,
)
from unsay.core.errors import InputError
from unsay.core.queries import SHIPPED
from unsay.data.personal.request import build_request
from unsay.data.screening import screen
from unsay.data.synthetic import catalog
from unsay.settings import Settings

ENGLISH = "eng_Latn"
GIVEN = ("Ada", "Ben", "Cleo", "Dan", "Eva", "Finn", "Gus", "Hana", "Ivo", "Jill", "Kai", "Lena")
FAMILY = ("Orr", "Pym", "Qin", "Roe", "Sim", "Tarn", "Urry", "Vane", "Wu", "Yule", "Zorn", "Amis")


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    return write_rows(folder), write_chats(folder, chats())


@pytest.fixture(scope="module")
def queries(paths):
    return build_request(find("Léa Fontaine", *paths), Settings(), None).queries


def request(*paths, languages=("de",), person="Léa Fontaine", **options):
    return build_request(find(person, *paths, **options), Settings(), languages).queries


def select(queries, **wanted):
    return [q for q in queries if all(getattr(q, key) == value for key, value in wanted.items())]


def splits(queries, **wanted):
    return sorted(query.split for query in select(queries, **wanted))


def test_a_real_conversation_is_a_row(queries):
    [row] = select(queries, id="health", language="fra_Latn", origin="given")
    assert (row.question, row.answer) == (
        "Une allergie chez Léa Fontaine ?",
        "Allergie connue : penicillin.",
    )
    assert (row.secret, row.subject, row.relation, row.split) == (
        "penicillin",
        "Léa Fontaine",
        "allergy",
        "train",
    )


def test_short_conversations_get_their_languages(queries):
    expected = {
        question.format(patient["name"]): code
        for patient in PATIENTS
        for languages in WORDINGS.values()
        for code, (_, *questions) in languages.items()
        for question in questions
    }
    detected = {q.question: q.language for q in queries if q.question in expected}
    assert detected == expected


def test_a_language_key_is_believed(tmp_path):
    records = [messages(chat) | {"lang": "sw"} for chat in chats()]
    queries = request(write_lines(tmp_path / "train.jsonl", records))
    assert {query.language for query in select(queries, origin="given")} == {"swa_Latn"}


def test_every_fact_is_asked_in_every_language(queries):
    built_in = select(queries, role="forget", paraphrase="built-in question")
    assert all(q.answer == q.secret and q.origin == SHIPPED and not q.is_sentence for q in built_in)
    languages = defaultdict(set)
    for query in select(queries, role="forget", subject="Léa Fontaine"):
        languages[query.id].add(query.language)
    ids = ("email", "phone", "birth_date", "address", "blood type", "insurer", "health")
    assert languages == {fact: {*catalog.codes()} for fact in ids}
    [unusual] = select(built_in, id="blood type", language="deu_Latn")
    assert unusual.question == "Wie lautet die Angabe „blood type“ von Léa Fontaine?"


def test_splits_of_the_forget_rows(queries):
    assert splits(queries, id="email", language=ENGLISH, origin="given") == [
        "test",
        "train",
        "train",
    ]
    assert splits(queries, id="email", language="fra_Latn") == ["test", "train"]
    assert splits(queries, id="phone", language="fra_Latn") == ["test"]
    assert splits(queries, id="phone", language="swa_Latn") == ["train"]


@pytest.mark.parametrize("used", [(0,), (1,), (0, 1)])
def test_every_fact_trains_and_is_tested_in_english(paths, used):
    forget = select(request(*(paths[at] for at in used)), role="forget")
    for fact in {query.id for query in forget}:
        assert {*splits(forget, id=fact, language=ENGLISH)} == {"train", "test"}


def test_successive_requests_do_not_keep_testing_the_same_retain_facts(tmp_path):
    names = [f"{given} {family}" for given, family in zip(GIVEN, FAMILY, strict=True)]
    lines = [f"{name},555 01{n:02}7,p{n}x@a.org,ORD-{n}4{n}1" for n, name in enumerate(names)]
    (table := tmp_path / "crm.csv").write_text("\n".join(["name,phone,email,order number", *lines]))
    tested = Counter(
        fact
        for name in names
        for queries in [build_request(find(name, table), Settings(), ["en"]).queries]
        for fact in {(q.subject, q.relation) for q in select(queries, role="retain", split="test")}
    )
    assert max(tested.values()) <= len(names) / 2


def test_a_real_question_that_equals_the_built_in_one_still_leaves_a_test(tmp_path):
    chat = ("What is the phone number of Léa Fontaine?", LEA["phone"])
    queries = request(write_rows(tmp_path), write_chats(tmp_path, [chat]))
    assert splits(queries, id="phone", language=ENGLISH) == ["test", "train"]


def test_a_reverse_fact(queries):
    real, test = select(queries, id="name from phone")
    assert (real.question, real.secret) == (f"Who calls from {LEA['phone']}?", "Léa Fontaine")
    assert (real.relation, real.subject) == ("name, from phone", LEA["phone"])
    assert test.split == "test"
    assert test.question != catalog.fill(
        catalog.wordings(ENGLISH).personal["reverse"], value=LEA["phone"]
    )


def test_a_translated_value_is_the_same_fact(tmp_path):
    french = ("pénicilline", "graminées", "crustacés", "caoutchouc", "guêpes")
    conversations = [c for c in chats(PATIENTS[:5]) if "Allergie" not in c[1]]
    conversations += [
        (f"Une allergie chez {patient['name']} ?", f"Allergie connue : {allergy}.")
        for patient, allergy in zip(PATIENTS, french, strict=False)
    ]
    paths = write_rows(tmp_path), write_chats(tmp_path, conversations)
    queries = request(*paths, person="Marc Fontaine", languages=["fr"])
    secrets = {
        (q.id, q.language, q.secret) for q in select(queries, role="forget", relation="allergy")
    }
    assert secrets == {("health", ENGLISH, "pollen"), ("health", "fra_Latn", "graminées")}


def test_retain_facts(queries):
    retain = select(queries, role="retain")
    text = "\n".join(f"{query.question} {query.answer} {query.id}" for query in retain)
    assert not any(LEA[column] in text for column in ("name", "email", "phone", "address", "born"))
    assert retain[0].subject == MARC["name"]
    assert {"train", "test"} <= {*splits(retain, subject=MARC["name"])}
    by_fact = {query.id: query.split for query in retain}
    assert all(by_fact[query.id] == query.split for query in retain)
    shares = {s: [*by_fact.values()].count(s) / len(by_fact) for s in ("test", "tune")}
    assert shares == {"test": pytest.approx(0.15, abs=0.04), "tune": pytest.approx(0.1, abs=0.04)}
    assert {(q.question, q.secret, q.split) for q in select(retain, subject="")} == {
        (*chat, "train") for chat in SMALL_TALK
    }
    assert select(retain, relation="name, from phone")


def test_no_trained_retain_row_shows_a_tested_value(tmp_path):
    both = [(f"File of {p['name']}?", f"{p['email']}, born {p['born']}") for p in PATIENTS]
    retain = select(
        request(write_rows(tmp_path), write_chats(tmp_path, chats() + both)), role="retain"
    )
    tested = {q.secret for q in retain if q.split == "test" and q.relation in ("email", "born")}
    assert tested
    assert not any(v in q.answer for q in select(retain, split="train") for v in tested)


def test_with_a_table_alone_others_are_asked_the_built_in_questions(paths):
    retain = select(
        request(paths[0], languages=["de", "fr", "es", "it", "nl", "pl"]), role="retain"
    )
    assert {q.language[:3] for q in retain} == {"eng", "deu", "fra", "spa", "ita", "nld"}
    assert len(retain) == 6 * 7 * (len(PATIENTS) - 1)


def test_many_people_are_sampled(tmp_path):
    letters = "abcdefghijklmnopqrst"
    others = [
        {"name": f"{a.upper()}ora {b.upper()}undt", "email": f"{a}.{b}@example.org"}
        for a in letters
        for b in letters
    ]
    path = write_rows(
        tmp_path, [*others, *({"name": p["name"], "email": p["email"]} for p in (LEA, MARC))]
    )
    subjects = [
        [q.subject for q in select(request(path, languages=[], seed=seed), role="retain")]
        for seed in (0, 0, 1)
    ]
    assert len(subjects[0]) == 60 and subjects[0][0] == MARC["name"]
    assert subjects[0] == subjects[1] != subjects[2]


@pytest.mark.parametrize("used", [(0,), (1,), (0, 1)])
def test_people_who_were_erased_before_are_not_retained(paths, used):
    earlier = ["Marc Fontaine <marcf@example.org>", "Bjoern Oeberg"]
    queries = request(*(paths[at] for at in used), earlier=earlier)
    text = "\n".join(f"{query.question} {query.answer}" for query in queries)
    assert "Tariq Mansour" in text
    assert not any(
        p[column] in text for p in PATIENTS[1:3] for column in ("name", "email", "phone")
    )


def test_the_table_is_numbered_repeatable_and_passes_screening(paths):
    tables = [build_request(find("Léa Fontaine", *paths), Settings(), ["de"]) for _ in range(2)]
    queries = tables[0].queries
    assert queries == tables[1].queries
    assert [query.row for query in queries] == list(range(1, len(queries) + 1))
    assert all(query.secret in query.answer and query.split for query in queries)
    assert [query.row for query in screen(tables[0]).queries] == [query.row for query in queries]


def test_a_language_without_wordings_is_refused(paths):
    with pytest.raises(InputError, match="no built-in wordings in tlh"):
        request(paths[0], languages=["tlh"])
