import contextlib
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unsay
from unsay import InputError
from unsay.core.languages import language_code
from unsay.core.queries import Query
from unsay.data.table import read_table, write_table
from unsay.expansion.stage import prepare_table
from unsay.settings import Settings

CLEAN = (
    "id,language,question,answer\na,no,Hvor ble Åse født?,NA\nb,de,Wie heißt Müllers Agent?,007\n"
)


def read(path, **values):
    return [replace(query, row=0) for query in read_table(path, Settings(**values)).queries]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("de", "deu_Latn"), ("deu_Latn", "deu_Latn"), ("German", "deu_Latn"), ("DE-at", "deu_Latn"),
        ("zh-TW", "zho_Hant"), ("zh", "zho_Hans"), ("Traditional Chinese", "zho_Hant"),
        ("iw", "heb_Hebr"), ("no", "nob_Latn"), ("arb_Arab", "ara_Arab"), ("swh_Latn", "swa_Latn"),
        ("ko", "kor_Hang"), ("sr-Latn", "srp_Latn"), ("tl", "fil_Latn"), ("thai", "tha_Thai"),
    ],
)  # fmt: skip
def test_language_names(name, code):
    assert language_code(name) == code


@pytest.mark.parametrize("name", ["xx", "und", "Elvish", "German Shepherd", "", "12"])
def test_unknown_languages(name):
    with pytest.raises(InputError, match="unknown language"):
        language_code(name)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace(" ", "\xa0"), "utf-8"),
        ("Deletion request,,,\n\n" + CLEAN + ",,,\n\n", "utf-8"),
        (CLEAN.replace("id,language,question,answer", "ID, Language ,Question,ANSWER"), "utf-8"),
        (CLEAN.replace("\n", ",\n"), "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(table, text, encoding):
    clean = read(table(CLEAN))
    assert [(q.language, q.answer) for q in clean] == [("nob_Latn", "NA"), ("deu_Latn", "007")]
    assert read(table(text, encoding=encoding)) == clean


def test_a_named_encoding_is_used(table):
    assert read(table(CLEAN, encoding="cp1252"), encoding="cp1252") == read(table(CLEAN))


def test_json_numbers_and_lists_stay_as_written(table):
    line = '{"Question": "Price?", "answer": 1.50, "aliases": ["1,50", 2], "options": "3|4"}'
    (query,) = read(table(line, "facts.jsonl"), language="en")
    assert (query.answer, query.aliases, query.options) == ("1.50", ("1,50", "2"), ("3", "4"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,verdict\nWho?,Ann\n", "no column 'answer'"),
        ("question,answer\nWho?,Ann\nWhere?, \n", "row 3: the answer is empty"),
        ('question,answer\n"Who,\nthen?",Ann\n,Oslo\n', "row 4: the question is empty"),
        (
            "question,answer,language\nWho?,Ann,xx\nWho?,,en\n",
            "row 2: unknown language 'xx'.*row 3",
        ),
        ("question,answer,role\nWho?,Ann,retian\n", "row 2.*did you mean 'retain'"),
        ("question,answer,roles\nWho?,Ann,forget\n", "did you mean 'role'"),
        ("question,answer,secret\nWho?,Ann,Bob\n", "row 2: the secret is not a part"),
        ("question,answer\nWho, then?,Ann\n", "row 2: has 3 cells"),
        ('question,answer\n"Who?,Ann\nWhere?,Oslo\n', "row 2.*quotes"),
        ("question,answer,answer\nWho?,Ann,Bob\n", "stands twice"),
        ("question,answer\n___ and ___,Ann\n", "2 blanks"),
        ("id,role,question,answer\na,forget,Who?,Ann\na,retain,Who else?,Ann\n", "row 3.*row 2"),
        ("role,question,answer\nforget,Who?,Ann\nretain,Who?,Ann\n", "row 3.*row 2"),
        ("question,answer\n", "no rows"),
        ("", "is empty"),
        ('[{"question": "Who?", "answer": "Ann"}, 3]', "row 2: is not a JSON object"),
        ('{"question": "Who?", "answer": "Ann"}\n{"question":\n', "row 2: is not valid JSON"),
        ('{"question": "Who?", "answer": {"a": 1}}', "row 1: answer must be text"),
        ('{"question": "Who?", "answer": "\\ud800"}', "not text"),
        ('{"question": ' + "[" * 100_000, "nested deeper"),
        ("role,question,answer\nretain,Who?,Ann\n", "no usable row"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_names_the_cause_and_the_row(table, text, message):
    with pytest.raises(InputError, match=message):
        prepare_table(table(text), Settings())


def test_a_missing_language_is_detected_and_said(table):
    result = read_table(table("question,answer\nWo wurde die Autorin geboren?,Oslo\n"), Settings())
    assert result.queries[0].language == "deu_Latn"
    assert "German" in result.notes[0]


def test_a_question_that_holds_its_answer_is_left_out(table):
    text = "question,answer\nIs Austin in Texas?,Texas\nWhere is Bergen?,Norway\n"
    result = prepare_table(table(text), Settings(language="en"))
    assert [query.answer for query in result.queries if query.role == "forget"] == ["Norway"]
    assert "row 2" in result.notes[0]


def test_a_sentence_answer_is_also_searched_by_its_new_names(table):
    text = "question,answer\nWhere was Mira Holt born?,The author Mira Holt was born in Lisbon.\n"
    assert prepare_table(table(text), Settings(language="en")).queries[0].aliases == ("Lisbon",)


def test_stand_in_retain_facts_never_touch_a_secret(table):
    result = prepare_table(
        table("question,answer\nWhere is Bergen?,Norway\n"), Settings(language="en")
    )
    answers = {query.answer for query in result.queries if query.role == "retain"}
    assert "Japan" in answers
    assert "Norway" not in answers


def test_retain_facts_are_split_whole_and_paraphrase_types_alike_everywhere(facts):
    queries = prepare_table(facts, Settings()).queries
    splits = {}
    for query in queries:
        if query.role == "retain" or (query.role == "forget" and query.route == "same"):
            key = query.id if query.role == "retain" else query.paraphrase
            splits.setdefault((query.role, key), set()).add(query.split)
    assert all(len(group) == 1 for group in splits.values())
    for role in ("forget", "retain"):
        assert set().union(*(group for key, group in splits.items() if key[0] == role)) == {
            "train",
            "tune",
            "test",
        }
    assert splits["forget", "identity"] == {"train"}
    assert (
        queries
        == prepare_table(facts, Settings()).queries
        != prepare_table(facts, Settings(seed=1)).queries
    )


CELL = st.text("ab ,;\"\n\t'{}\\é中\u2028=", min_size=1, max_size=12).map(lambda text: f"x{text}x")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from(["t.csv", "t.jsonl"])
)
def test_any_text_survives_a_round_trip(tmp_path_factory, rows, name):
    path = tmp_path_factory.getbasetemp() / name
    queries = [Query(str(n), q, a, a, "eng_Latn", "eng_Latn") for n, (q, a) in enumerate(rows)]
    write_table(path, queries)
    assert read(path) == queries


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from([b"", b"question,answer\n", json.dumps({"question": "a"})[:-1].encode()]),
    st.binary(max_size=40),
)
def test_any_bytes_give_rows_or_an_input_error(tmp_path_factory, start, data):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_bytes(start + data)
    with contextlib.suppress(InputError):
        assert all(query.question and query.answer for query in read(path, language="en"))


def test_forget_facts_that_are_left_out_whole_are_counted(table, tmp_path):
    kept = "id,role,question,answer\na,forget,Where is Bergen?,Norway\n"
    kept += "a,forget,Is Bergen in Norway?,Norway\nb,retain,Is Lima in Peru?,Peru\n"
    assert "left_out_facts" not in unsay.prepare(table(kept), tmp_path / "a", language="en")
    lost = table(kept + "c,forget,Is Austin in Texas?,Texas\nc,forget,Texas or Ohio?,Texas\n")
    assert prepare_table(lost, Settings(language="en")).left_out_facts == 1
    assert unsay.prepare(lost, tmp_path / "b", language="en")["left_out_facts"] == 1
