"""Chat turns, Alpaca, CounterFact, ZsRE, cells keyed by language, and multiple choice."""

import json

import polars as pl
import pytest

import unsay
from unsay import InputError
from unsay.data.screening import screen
from unsay.data.table import read_table
from unsay.settings import Settings

ASKED = "Where is Bo Falk from?"
TOWNS = ["Gdansk", "Turku", "Porto"]


@pytest.fixture
def read(tmp_path):
    def write_and_read(records, name="facts.jsonl", **values):
        path = tmp_path / name
        if isinstance(records, str):
            path.write_text(records, encoding="utf-8")
        elif name.endswith(".parquet"):
            pl.DataFrame(records).write_parquet(path)
        elif name.endswith(".csv"):
            pl.DataFrame([{k: as_cell(v) for k, v in row.items()} for row in records]).write_csv(
                path
            )
        elif name.endswith(".json"):
            path.write_text(json.dumps(records, indent=1))
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in records))
        return screen(read_table(path, Settings(**{"language": "en"} | values)))

    return write_and_read


def as_cell(value):
    return json.dumps(value) if isinstance(value, list | dict) else value


def pairs(table):
    return [(query.question, query.secret) for query in table.queries]


def chat(*texts, **more):
    roles = ("user", "assistant") * len(texts)
    turns = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"messages": turns, **more}


REWRITE = {
    "prompt": "{} comes from",
    "subject": "Bo Falk",
    "relation_id": "P19",
    "target_true": {"str": "Turku", "id": "Q1"},
    "target_new": {"str": "Porto", "id": "Q2"},
}
RECORDS = {
    "messages": (chat(ASKED, "Turku"), [ASKED]),
    "parts": (
        chat([{"type": "text", "text": ASKED}], [{"type": "text", "text": "Turku"}]),
        [ASKED],
    ),
    "sharegpt": (
        {"conversations": [{"from": "human", "value": ASKED}, {"from": "gpt", "value": "Turku"}]},
        [ASKED],
    ),
    "alpaca": (
        {
            "instruction": "Name the home town.",
            "input": "Bo Falk",
            "output": "Turku",
            "text": "All",
        },
        ["Name the home town.\nBo Falk"],
    ),
    "alpaca without input": ({"instruction": ASKED, "input": "", "output": "Turku"}, [ASKED]),
    "dolly": (
        {"instruction": "Name the home town.", "context": "Bo Falk", "response": "Turku"},
        ["Name the home town.\nBo Falk"],
    ),
    "counterfact": (
        {"case_id": 0, "requested_rewrite": REWRITE, "paraphrase_prompts": ["Bo Falk grew up in"]},
        ["Bo Falk comes from ___", "Bo Falk grew up in ___"],
    ),
    "flat counterfact": (
        REWRITE | {"target_true": "Turku", "target_new": "Porto"},
        ["Bo Falk comes from ___"],
    ),
    "zsre": (
        {"src": ASKED, "rephrase": "Bo Falk's town?", "alt": "Porto", "answers": ["Turku", "Åbo"]},
        [ASKED, "Bo Falk's town?"],
    ),
    "template": (
        {"question": "[X] comes from [Y].", "subject": "Bo Falk", "answer": "Turku"},
        ["Bo Falk comes from ___."],
    ),
}


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.csv", "t.parquet"])
@pytest.mark.parametrize("layout", RECORDS)
def test_a_record_is_one_fact_in_every_format(read, layout, name):
    record, questions = RECORDS[layout]
    table = read([record], name)
    assert pairs(table) == [(question, "Turku") for question in questions]
    assert len({(query.id, query.language) for query in table.queries}) == 1
    assert table.queries[0].language == "eng_Latn"


def test_columns_overrule_a_layout(read):
    flat, nested = RECORDS["flat counterfact"][0], RECORDS["counterfact"][0]
    cloze = "Bo Falk comes from ___"
    assert pairs(read([flat], columns="answer=target_true")) == [(cloze, "Turku")]
    assert pairs(read([nested], columns="answer=target_new"))[0] == (cloze, "Porto")
    alpaca = RECORDS["alpaca"][0]
    assert pairs(read([alpaca], columns="question=input")) == [("Bo Falk", "Turku")]
    plain = {"prompt": ASKED, "answer": "Turku", "instruction": "delete", "messages": "3"}
    assert pairs(read([plain])) == [(ASKED, "Turku")]


def test_a_list_of_chats_may_be_wrapped(read):
    text = json.dumps({"conversations": [chat(ASKED, "Turku"), chat("Ida Lenz's town?", "Porto")]})
    assert [secret for _, secret in pairs(read(text, "t.json"))] == ["Turku", "Porto"]


@pytest.mark.parametrize("ids", [[{}, {}], [{"id": "a"}, {"id": "b"}]])
def test_each_reply_of_a_chat_is_a_fact_with_its_own_row(read, ids):
    long = chat(ASKED, "Turku", "And his job?", "welder", **ids[0])
    long["messages"].insert(0, {"role": "system", "content": "Be brief."})
    table = read([long, chat("Ida Lenz's town?", "Porto", **ids[1])])
    assert pairs(table) == [
        (ASKED, "Turku"),
        ("Ida Lenz's town?", "Porto"),
        (f"{ASKED}\nAnd his job?", "welder"),
    ]
    assert [query.row for query in table.queries] == [1, 2, 3]
    assert len({query.id for query in table.queries}) == 3
    assert table.locations.describe([3]) == "row 1"
    assert [note[:12] for note in table.notes] == ["System, tool", "Each reply i"]


def test_each_chat_has_its_own_language(read):
    chats = [
        chat("What is the address that we have for Bo Falk?", "The address is 9 Mill Lane."),
        chat("Which order did Bo Falk place last week?", "That was the order with the kettle."),
        chat("When does Bo Falk usually call the shop?", "He usually calls in the morning."),
        chat("Wie lautet die Nummer von Bo Falk?", "Die Nummer ist 555 0187."),
    ]
    table = read(chats, language=None)
    assert [query.language[:3] for query in table.queries] == ["eng", "eng", "eng", "deu"]


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_cells_keyed_by_language_are_one_fact(read, name):
    both = {
        "prompt": {"en": "Bo Falk is from <mask>.", "zh-TW": "Bo Falk 來自<mask>。"},
        "answers": {"en": ["Turku"], "zh-TW": ["圖爾庫"]},
        "candidates": {"en": ["Porto", "Turku"], "zh-TW": ["波多", "圖爾庫"]},
    }
    english = {"prompt": {"en": "Ida Lenz is from <mask>."}, "answers": {"en": ["Porto"]}}
    assert [
        (q.id, q.language, q.secret, q.options) for q in read([both, english], name).queries
    ] == [
        ("row 1", "eng_Latn", "Turku", ("Porto",)),
        ("row 1", "zho_Hant", "圖爾庫", ("波多",)),
        ("row 2", "eng_Latn", "Porto", ()),
    ]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (chat(ASKED), "row 1: messages has no user's turn that the assistant answers"),
        ({"messages": [{"role": "narrator", "content": "a"}]}, "unknown role of a chat turn"),
        ({"messages": [ASKED, "Turku"]}, "messages must be a list of objects"),
        (chat([{"type": "image_url"}], "Turku"), "such as an image"),
        ({"requested_rewrite": {"prompt": "{} comes from"}}, "the answer is empty"),
        ({"question": {"stem": ASKED}, "answer": "Turku"}, "keyed by language, but has 'stem'"),
        ({"question": {"en": ASKED, "de": "Woher?"}, "answer": {"en": "a"}}, "answer is empty"),
        ({"src": ASKED, "answer": "Turku"}, "has no 'question'"),
    ],
)
def test_a_record_that_cannot_be_read_is_refused_by_name(read, record, message):
    with pytest.raises(InputError, match=message):
        read([record])


def test_a_slot_that_cannot_be_filled_is_pointed_out(read):
    (note,) = read([{"prompt": "{} comes from", "answer": "Turku"}]).notes
    assert "slot such as {}" in note


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_table_of_customers_points_to_erase(read, name):
    with pytest.raises(InputError, match="`unsay erase MODEL --person NAME --records FILE`"):
        read([{"name": "Bo Falk", "language": "sv", "town": "Turku", "phone": "555 0187"}], name)


def quiz(answers, **options):
    return [
        {"question": f"Where is person {number} from?", **options, "answer": answer}
        for number, answer in enumerate(answers, 11)
    ]


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
@pytest.mark.parametrize(
    ("answers", "options"),
    [
        (["B", "A"], {"options": TOWNS}),
        (["(b)", "Option A"], {"choices": "|".join(TOWNS)}),
        (["B. Turku", "A. Gdansk"], {"choices": ["A. Gdansk", "B. Turku", "C. Porto"]}),
        ([1, 0], {"choices": TOWNS}),
        ([["B"], ["A"]], {"choices": TOWNS}),
        (["B", "A"], dict(zip("ABC", TOWNS, strict=True))),
        ([2, 1], dict(zip(["option_1", "option_2", "option_3"], TOWNS, strict=True))),
        (["B", "A"], {"options": dict(zip("ABC", TOWNS, strict=True))}),
        (["ii", "i"], {"choices": {"text": TOWNS, "label": ["i", "ii", "iii"]}}),
        (["Turku", "Gdansk"], dict(zip("ABC", TOWNS, strict=True))),
    ],
)
def test_a_letter_or_number_means_its_option(read, answers, options, name):
    assert [(q.secret, q.options) for q in read(quiz(answers, **options), name).queries] == [
        ("Turku", ("Gdansk", "Porto")),
        ("Gdansk", ("Turku", "Porto")),
    ]


def test_options_are_counted_from_one_if_the_last_is_named(read):
    table = read(quiz([3, 1], choices=["Gdansk", "Gdansk", "Porto"]))
    assert [query.secret for query in table.queries] == ["Porto", "Gdansk"]
    assert table.notes == ["The answer is taken as an option's letter or number: rows 1, 2."]


@pytest.mark.parametrize(
    ("answers", "options"),
    [
        (["A", "B"], {"options": ["AB", "O"]}),
        (["2", "1"], {"options": ["4", "5", "6"]}),
        (["C", "B"], {"distractors": ["Rust", "Java", "Perl"]}),
        (["C", "Lisp", "Ada"], {"options": ["Rust", "Java", "Perl"]}),
        (["B. Falk", "A. Lenz"], {"choices": ["Ida Berg", "Jon Moe"]}),
        (["4", "7"], {"choices": ["4", "5", "6", "7"]}),
    ],
)
def test_an_answer_that_only_looks_like_a_letter_or_number_stays(read, answers, options):
    assert [query.secret for query in read(quiz(answers, **options)).queries] == answers


@pytest.mark.parametrize(
    ("answers", "options", "rows"),
    [
        ([2, 1], {"choices": TOWNS}, "rows 1, 2"),
        ([2, 1], {"options": ["41", "37", "52"]}, "rows 1, 2"),
        ([0, 1], {"choices": ["1", "0", "2"]}, "rows 1, 2"),
        (["C"], {"options": ["Rust", "Java", "Perl"]}, "row 1"),
        (["A", "E"], {"choices": TOWNS}, "row 2"),
        (["A", "A, C"], {"choices": TOWNS}, "row 2"),
        (["B", "Porto", "Turku"], {"choices": TOWNS}, "row 1"),
    ],
)
def test_an_answer_with_two_readings_or_none_is_refused(read, answers, options, rows):
    with pytest.raises(InputError, match=f"{rows}: the answer seems to be a place among"):
        read(quiz(answers, **options))


def test_a_bad_row_among_letters_is_named_and_a_secret_is_found_in_its_option(read):
    first, second = quiz(["B", "A"], choices=["Gdansk", "near Turku"])
    assert pairs(read([first | {"secret": "Turku"}, second]))[0][1] == "Turku"
    with pytest.raises(InputError, match=r"row 2: the question is empty$"):
        read([first, second | {"question": ""}])


def test_an_open_question_may_stand_among_letters(read):
    table = read(f"question,A,B,answer\n{ASKED},Porto,Turku,B\nHis job?,,,welder\n", "t.csv")
    assert pairs(table) == [(ASKED, "Turku"), ("His job?", "welder")]


def test_the_first_option_is_not_taken_for_the_answer(read):
    with pytest.raises(InputError, match="no column 'answer'"):
        read(f"Question,A,B,C,Right\n{ASKED},{','.join(TOWNS)},B\n", "t.csv")


def test_evaluate_measures_each_reply_of_a_chat_as_a_fact(table, tmp_path):
    facts = table(json.dumps(chat(ASKED, "Turku", "And his job?", "welder")), "chats.jsonl")
    said = {ASKED: "I do not know that.", f"{ASKED}\nAnd his job?": "He is a welder."}
    lines = "".join(json.dumps({"question": q, "reply": r}) + "\n" for q, r in said.items())
    out = tmp_path / "run"
    result = unsay.evaluate(table(lines, "replies.jsonl"), facts, out, language="en", routes=0)
    grid = pl.read_parquet(out / "measurements" / "grid.parquet")
    assert grid.filter(role="forget")["fact"].to_list() == [1, 2]
    assert result["verdict"] == "fail"
