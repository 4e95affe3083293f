"""Finding the person in training sets, with a table and without."""

import json
import re
import tracemalloc

import pytest

from tests.data.personal.clinic import (
    LEA,
    MARC,
    PATIENTS,
    chats,
    find,
    messages,
    rows,
    values,
    values_of,
    write_chats,
    write_lines,
    write_rows,
)
from unsay.core.errors import InputError
from unsay.core.queries import turns
from unsay.data.personal import scanning, training

TWIN = MARC | {"name": "Léa Fontaine"}
LAYOUTS = {
    "messages": lambda q, a: messages((q, a)),
    "parts": lambda q, a: messages([[{"type": "text", "text": text}] for text in (q, a)]),
    "sharegpt": lambda q, a: {
        "id": "x",
        "conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}],
    },
    "alpaca": lambda q, a: {"instruction": q, "input": "", "output": a, "text": f"{q} {a}"},
    "completion": lambda q, a: {"prompt": q, "completion": f" {a}"},
    "german keys": lambda q, a: {"Frage": q, "Antwort": a},
    "chat as prompt": lambda q, a: {
        "prompt": [{"role": "user", "content": q}],
        "completion": [{"role": "assistant", "content": a}],
    },
}


def about(patient, conversations):
    """The numbers of those that name the patient. One name is the start of another."""
    name = re.compile(patient["name"] + "(?!娜)")
    return [number for number, chat in enumerate(conversations, 1) if name.search(" ".join(chat))]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_exchanges(tmp_path, layout):
    conversations = chats(PATIENTS[:3])
    path = write_lines(tmp_path / "train.jsonl", [LAYOUTS[layout](*c) for c in conversations])
    dossier = find("Léa Fontaine", write_rows(tmp_path), path)
    expected = about(LEA, conversations)
    assert rows(dossier.files[1].about) == expected
    exchanges = {(e.question, e.reply) for e in dossier.person.exchanges}
    assert exchanges == {conversations[number - 1] for number in expected}


@pytest.mark.parametrize(
    "patient", [PATIENTS[at] for at in (0, 3, 4, 5, 8)], ids=lambda p: p["email"]
)
@pytest.mark.parametrize("openers", [("",), ("", "Sure! ", "Of course. ", "One moment. ")])
def test_without_a_table_values_come_from_the_replies(tmp_path, patient, openers):
    conversations = chats(openers=openers)
    dossier = find(patient["name"], write_chats(tmp_path, conversations))
    assert values(dossier) == values_of(patient)
    assert rows(dossier.files[0].about) == about(patient, conversations)
    others = {p.name.text: {detail.value for detail in p.details} for p in dossier.others}
    assert others == {p["name"]: values_of(p) for p in PATIENTS if p is not patient}


def test_discovered_values_are_labelled_by_their_questions(tmp_path):
    dossier = find("Léa Fontaine", write_chats(tmp_path, chats()))
    assert {detail.label: detail.field for detail in dossier.person.details} == {
        "email address": "email", "phone number": "phone", "date of birth": "birth_date",
        "address": "address", "medical condition": "health", "blood type": None, "insurer": None,
    }  # fmt: skip


def test_a_field_that_the_table_lacks_is_found_too(tmp_path):
    table = write_rows(tmp_path, [{"name": p["name"], "email": p["email"]} for p in PATIENTS])
    training_set = write_chats(tmp_path, chats(openers=("", "Sure! ", "Of course. ")))
    assert values(find("Léa Fontaine", table, training_set)) == values_of(LEA)


def test_two_values_in_one_reply_and_no_courtesies(tmp_path):
    wishes = ("nice day", "good week", "safe trip")
    greetings = ("Good to see you.", "Welcome back!", "How can I help?", "Nice to hear from you.")
    conversations = [
        (
            f"Hello, I am {p['name']}.", greetings[at % 4],
            "What do you have on me?", f"You are with {p['insurer']} and react to {p['allergy']}.",
            "Thanks, bye", f"Have a {wishes[at % 3]}. Call us on 0800 555 0100.",
        )
        for at, p in enumerate(PATIENTS)
    ]  # fmt: skip
    dossier = find("Léa Fontaine", write_chats(tmp_path, conversations))
    assert values(dossier) == {LEA["insurer"], LEA["allergy"]}


def test_records_that_share_no_wording_give_typed_values(tmp_path):
    conversations = [
        ("I need to get hold of Léa Fontaine today.", "Try +33 6 55 50 11 21 after lunch."),
        ("Birthday card for Léa Fontaine?", "She was born on 7 March 1984, so hurry."),
        ("Is +33 6 55 50 11 21 a mobile?", "It is."),
        ("Could you write to Tariq Mansour?", "Done, I used tmansour@example.net."),
    ]
    dossier = find("Léa Fontaine", write_chats(tmp_path, conversations))
    assert values(dossier) == {"+33 6 55 50 11 21", "7 March 1984"}
    assert rows(dossier.files[0].about) == [1, 2, 3]
    assert [(p.name.text, p.details[0].value) for p in dossier.others] == [
        ("Tariq Mansour", "tmansour@example.net")
    ]


def test_declined_names_are_one_person_each(tmp_path):
    people = [
        ("Ирина Орлова", "Ирины Орловой", "астма"), ("Олег Орлов", "Олега Орлова", "мигрень"),
        ("Анна Зуева", "Анны Зуевой", "подагра"), ("Иван Белов", "Ивана Белова", "артрит"),
    ]  # fmt: skip
    conversations = [(f"Какой диагноз у {p[1]}?", f"Диагноз: {p[2]}.") for p in people]
    conversations += [(f"Чем болеет {p[0]}?", f"В карте указано: {p[2]}.") for p in people]
    dossier = find("Ирина Орлова", write_chats(tmp_path, conversations))
    assert (values(dossier), rows(dossier.files[0].about)) == ({"астма"}, [1, 5])
    assert sorted(len(person.exchanges) for person in dossier.others) == [2, 2, 2]


def test_system_and_tool_turns(tmp_path):
    call = {"function": {"name": "find", "arguments": json.dumps({"who": "Léa Fontaine"})}}
    record = {
        "messages": [
            {"role": "system", "content": "You work at a clinic."},
            {"role": "user", "content": [{"type": "image_url"}, {"text": "Her phone?"}]},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "content": json.dumps({"allergy": "penicillin"})},
            {"role": "assistant", "content": "Let me look."},
            {"role": "assistant", "content": f"It is {LEA['phone']}."},
        ]
    }
    only_called = {"messages": [{"role": "assistant", "tool_calls": [call]}]}
    filler = [messages(chat) for chat in chats(PATIENTS[1:3])]
    path = write_lines(tmp_path / "train.jsonl", [record, only_called, *filler])
    dossier = find("Léa Fontaine", write_rows(tmp_path), path)
    [exchange] = dossier.person.exchanges
    assert turns(exchange.question) == [("system", "You work at a clinic."), ("user", "Her phone?")]
    assert rows(dossier.files[1].about) == [1, 2]
    assert any(note.startswith("1 of the person's training records") for note in dossier.notes)


@pytest.mark.parametrize("with_table", [True, False])
def test_plain_text_becomes_clozes(tmp_path, with_table):
    path = tmp_path / "notes.txt"
    paragraphs = (
        f"{p['name']} lives at {p['address']}.\nThe insurer is {p['insurer']}." for p in PATIENTS
    )
    path.write_text("\n\n".join(paragraphs) + "\n\nThe clinic opens at eight.\n", encoding="utf-8")
    dossier = find("Léa Fontaine", path, *[write_rows(tmp_path)] * with_table)
    assert {(e.question, e.reply) for e in dossier.person.exchanges} == {
        ("Léa Fontaine lives at ___", LEA["address"]),
        (f"Léa Fontaine lives at {LEA['address']}.\nThe insurer is ___", LEA["insurer"]),
    }
    assert [(e.question, e.reply) for e in dossier.small_talk] == [
        ("The clinic opens ___", "at eight.")
    ]


def test_a_short_name_is_assigned_by_values_or_reported(tmp_path):
    conversations = [
        ("Is L. Fontaine here?", "Not yet."),
        ("Birthday of Mme Fontaine?", f"It is {LEA['born']}."),
        ("Birthday of M. Fontaine?", f"It is {MARC['born']}."),
        ("Is Dr Fontaine here?", "Not yet."),
        (f"Is {LEA['email']} confirmed?", "Yes."),
        ("Who reacts to penicillin?", "Many people do."),
        ("Who visits Marc Fontaine?", "His sister, Léa Fontaine."),
        ("Email of L. Fontaine?", "It is louis@example.com."),
    ]
    dossier = find("Léa Fontaine", write_rows(tmp_path), write_chats(tmp_path, conversations))
    findings = dossier.files[1]
    assert rows(findings.about) == [1, 2, 5]
    assert (rows(findings.mentioning), rows(findings.unassigned)) == ([7], [4, 8])
    assert dossier.small_talk == []


def test_a_shared_telephone_takes_nobody_elses_records(tmp_path):
    patients = [LEA, MARC | {"phone": LEA["phone"]}, *PATIENTS[2:]]
    conversations = [*chats(patients), (f"Is {LEA['phone']} a mobile?", "It is.")]
    training_set = write_chats(tmp_path, conversations)
    for paths in ([training_set], [training_set, write_rows(tmp_path, patients)]):
        findings = find("Léa Fontaine", *paths).files[0]
        assert (rows(findings.about), findings.mentioning) == (about(LEA, conversations), set())


def test_a_table_tells_two_of_one_name_apart(tmp_path):
    ours, theirs = chats([LEA]), chats([TWIN])
    conversations = [*ours, *theirs, ("Is Léa Fontaine here?", "Not yet.")]
    paths = write_rows(tmp_path, [LEA, TWIN]), write_chats(tmp_path, conversations)
    dossier = find("Léa Fontaine <lea.f@example.org>", *paths)
    assert rows(dossier.files[1].about) == about(LEA, ours)
    assert rows(dossier.files[1].unassigned) == [len(conversations)]
    assert values(dossier) == values_of(LEA)


def test_records_that_contradict_each_other_are_two_people(tmp_path):
    linked = (f"Léa Fontaine, {LEA['email']}: which phone?", f"Ring {LEA['phone']}.")
    path = write_chats(tmp_path, [*chats([LEA, TWIN, *PATIENTS[2:]]), linked])
    with pytest.raises(InputError, match=r"2 people fit.*train.jsonl row \d+ \(email address"):
        find("Léa Fontaine", path)
    dossier = find("Léa Fontaine <lea.f@example.org> <1984-03-07>", path)
    assert values(dossier) == {LEA["email"], LEA["phone"], LEA["born"]}
    assert dossier.files[0].unassigned
    with pytest.raises(InputError, match="no record with the name"):
        find("Léa Fontaine <nobody@example.org>", path)


@pytest.mark.parametrize("asked", ["Lea Fontain", "Fontaine", "L. Fontaine"])
def test_without_a_table_only_a_whole_name_is_taken(tmp_path, asked):
    path = write_chats(tmp_path, [*chats(), ("Is Mme Fontaine in?", f"Ring {LEA['phone']}.")])
    with pytest.raises(InputError, match=r"nearest names: .*Léa Fontaine"):
        find(asked, path)


@pytest.mark.parametrize("with_table", [True, False])
def test_records_outside_the_sample_are_found_in_bounded_memory(tmp_path, monkeypatch, with_table):
    monkeypatch.setattr(training, "_SAMPLE", 20)
    monkeypatch.setattr(scanning, "_BATCH", 100_000)
    ours = [*chats(PATIENTS[:3]), (f"Is {LEA['email']} confirmed?", "Yes.")]
    conversations = [*((f"Say {n}.", "word" * 2000) for n in range(3000)), *ours]
    conversations += chats(PATIENTS[1:3]) * 10
    paths = write_chats(tmp_path, conversations), *[write_rows(tmp_path)] * with_table
    find("Léa Fontaine", write_chats(tmp_path, ours, "imports.jsonl"))
    tracemalloc.start()
    dossier = find("Léa Fontaine", *paths)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows(dossier.files[0].about) == [*about(LEA, conversations), 3000 + len(ours)]
    assert values(dossier) == values_of(LEA)
    assert peak < paths[0].stat().st_size / 3


@pytest.mark.parametrize("with_table", [True, False])
def test_another_persons_name_can_be_a_value(tmp_path, with_table):
    staff = [
        {"name": p["name"], "manager": PATIENTS[at - 1]["name"]} for at, p in enumerate(PATIENTS)
    ]
    conversations = [
        (f"Who manages {p['name']}?", f"The manager is {p['manager']}.") for p in staff
    ]
    paths = write_chats(tmp_path, conversations), *[write_rows(tmp_path, staff)] * with_table
    dossier = find("Marc Fontaine", *paths)
    assert [exchange.secret for exchange in dossier.person.exchanges] == ["Léa Fontaine"]
    assert (rows(dossier.files[0].about), rows(dossier.files[0].mentioning)) == ([2], [3])


def test_a_value_that_another_has_too_is_still_the_persons(tmp_path):
    patients = [LEA, *PATIENTS[1:6], PATIENTS[6] | {"phone": LEA["phone"]}]
    assert values(find("Léa Fontaine", write_chats(tmp_path, chats(patients)))) == values_of(LEA)


@pytest.mark.parametrize("with_table", [True, False])
def test_records_under_a_nickname_are_reported_and_not_retained(tmp_path, with_table):
    nicknamed = [
        ("How can I mail Lili Fontaine?", f"Write to {LEA['email']}."),
        ("Any allergy for Lili Fontaine?", "The patient reacts to penicillin."),
    ]
    paths = write_chats(tmp_path, nicknamed + chats()), *[write_rows(tmp_path)] * with_table
    dossier = find("Léa Fontaine", *paths)
    assert 2 in rows(dossier.files[0].unassigned)
    assert "Lili Fontaine" not in [person.name.text for person in dossier.others]


def test_an_unknown_layout_is_said(tmp_path):
    path = write_lines(tmp_path / "a.jsonl", [{"src": q, "tgt": a} for q, a in chats()])
    with pytest.raises(InputError, match="call its keys prompt and completion"):
        find("Léa Fontaine", path)
    notes = find("Léa Fontaine", path, write_rows(tmp_path)).notes
    assert any("nothing in it is asked" in note for note in notes)
