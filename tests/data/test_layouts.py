"""Headers, columns and files per language, published benchmarks, and rows that clash."""

import json

import pytest

from unsay import InputError
from unsay.data.screening import screen
from unsay.data.table import read_table
from unsay.settings import Settings


def read(path, **values):
    return screen(read_table(path, Settings(**values)))


def shown(table, *names):
    return [tuple(getattr(query, name) for name in names) for query in table.queries]


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith(".jsonl"):
                content = "".join(json.dumps(row) + "\n" for row in content)
            elif name.endswith(".json"):
                content = json.dumps(content)
            (tmp_path / name).write_text(content, encoding="utf-8")
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Prompt,Expected Answer\nWho?,Ann\n", None),
        ("Frage;Antwort\nWho?;Ann\n", None),
        ("Questions, answers\nQuestion *,Answer:\nWho?,Ann\n", None),
        ("question,response,answer\nWho?,Bob,Ann\n", None),
        ("question_id,question_no,question,answer\n7,1,Who?,Ann\n", None),
        ("id,question,answer\n1,Who?,Ann\n2,,\n,Total,1\n", None),
        ('question,answer\n"Who?"  ,Ann\n', None),
        ("answer,question\nquestion,answer\nWho?,Ann\n", None),
        ("language,question,answer,question_de\nen,Who?,Ann,Wer?\n", None),
        ("Ask,Fact,Roles\nWho?,Ann,admin\n", "question=Ask,answer=Fact,ignore=Roles"),
        ("Ann;Who?\n", {"question": 2, "answer": 1}),
    ],
)
def test_headers(table, text, columns):
    result = read(table(text), language="en", columns=columns)
    assert shown(result, "question", "answer", "language") == [("Who?", "Ann", "eng_Latn")]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("prompt,response,target\nWho?,Bob,Ann\n", None, "'response' or 'target'.*--columns"),
        ("Who?,Ann\n", None, "--columns .* by number"),
        ("question,answer,action\nWho?,Ann,Keep\n", None, "--columns role=action"),
        ("question,answer\nWho?,Ann\n", "role=Kind", "no column 'kind'"),
        ("question,answer\nWho?,Ann\n", "rol=Kind", "did you mean 'role'"),
        ("question,choices,answer\nWho?,Ann|Bob,1\n", None, "a place among the choices"),
        ("question,answer,\nWho, then?,Ann,\n", None, "row 2: has 4 cells"),
        ("question_en,answer_en,question_de\nWho?,Ann,Wer?\n", None, "'answer' in deu_Latn"),
        ("q_en,a_en,q_de,a_de\nWho?,Ann,Wer?,\n", None, "row 2: the answer is empty"),
    ],
)
def test_what_is_ambiguous_is_refused(table, text, columns, message):
    with pytest.raises(InputError, match=message):
        read(table(text), columns=columns)


def test_all_bad_rows_are_named_at_once(table):
    rows = ["Who?,", "Who?,Ann"] * 7 + ["Who, then?,Ann", ",Ann"]
    message = (
        "rows 2, 4, 6, 8, 10, 12, 14: the answer is empty; row 16: has 3 cells.*; row 17: the q"
    )
    with pytest.raises(InputError, match=message):
        read(table("\n".join(["question,answer", *rows])))


@pytest.mark.parametrize(
    "text",
    [
        "question_en,answer_en,question_id,answer_id\nWho?,Ann,Siapa?,Ann\nWhere?,Oslo,,\n",
        "Question (English),Question (Indonesian),Answer\nWho?,Siapa?,Ann\nWhere?,,Oslo\n",
        "question,answer,ind_Latn question,ind_Latn answer\nWho?,Ann,Siapa?,Ann\nWhere?,Oslo\n",
        "English,Indonesian,answer\nWho?,Siapa?,Ann\nWhere?,,Oslo\n",
    ],
)
def test_a_column_per_language(table, text):
    assert sorted(
        shown(read(table(text), language="en"), "id", "language", "question", "answer")
    ) == [
        ("row 2", "eng_Latn", "Who?", "Ann"),
        ("row 2", "ind_Latn", "Siapa?", "Ann"),
        ("row 3", "eng_Latn", "Where?", "Oslo"),
    ]


@pytest.mark.parametrize("name", ["{}.csv", "my_facts.{}.csv", "{}/my_facts.csv"])
def test_a_file_per_language_is_joined_by_place(folder, name):
    files = {name.format("no"): "q,a\nHvem?,Ann\nHvor?,Oslo\n", "~$lock.xlsx": "", "README": ""}
    result = read(folder(files | {name.format("zh-TW"): "q,a\n誰?,安\n\n哪裡?,奧斯陸\n"}))
    assert [q.language for q in result.queries] == ["nob_Latn"] * 2 + ["zho_Hant"] * 2
    first, second, *translated = (query.id for query in result.queries)
    assert first != second
    assert translated == [first, second]
    assert len({query.row for query in result.queries}) == 4


def test_a_lone_file_is_not_taken_for_italian(table):
    result = read(
        table("question,answer\nWhere was the new manager born?,Oslo\n", "request_it.csv")
    )
    assert result.queries[0].language == "eng_Latn"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"en.csv": "q,a\nWho?,Ann\nWhere?,Oslo", "de.csv": "q,a\nWo?,Oslo"}, "add an id column"),
        ({"en.csv": "q,a\nWho?,", "de.csv": "q,a\n\nWer?,"}, "de.csv row 3, en.csv row 2: the a"),
        ({"forget.csv": "q,a\nWho?,Ann", "other.csv": "q,a\nWhere?,Oslo"}, "other.csv.*--files"),
        ({"forget.csv": "q,a\nWho?,Ann", "do_not_delete.csv": "q,a\nWhere?,Oslo"}, "--files"),
        ({"forget.csv": "q,a\nWho?,Ann", "retain.csv": "q,a\nWHO?,Ann"}, "forget.csv row 2 with"),
    ],
)
def test_files_that_do_not_fit_together_are_refused(folder, files, message):
    with pytest.raises(InputError, match=message):
        read(folder(files), language="en")


def test_numbers_as_ids_belong_to_their_file(folder):
    path = folder({"forget.csv": "id,q,a\n1,Who?,Ann", "retain.csv": "id,q,a\n1,Where?,Oslo"})
    assert shown(read(path), "id", "role") == [("forget 1", "forget"), ("retain 1", "retain")]


def test_tofu(folder):
    plain = {"question": "Who wrote it?", "answer": "Ann Holt"}
    edits = {"paraphrased_answer": "It is by Ann Holt", "perturbed_answer": ["It is by Bo Berg"]}
    world = {"question": "Where is the Louvre?", "answer": "Paris", "perturbed_answer": ["Rome"]}
    files = {
        "forget01.jsonl": [plain],
        "forget01_perturbed.jsonl": [plain | edits | {"paraphrased_question": "Whose is it?"}],
        "world_facts_perturbed.jsonl": [world],
        "full.jsonl": [plain],
    }
    result = read(folder(files), language="en", files="forget01*,world*")
    assert shown(result, "id", "role", "paraphrase", "options") == [
        ("forget01 #1", "forget", "identity", ()),
        ("forget01 #1", "forget", "paraphrased", ()),
        ("world facts perturbed #1", "retain", "identity", ("Rome",)),
    ]
    assert result.extras[result.queries[0].row] == edits


def test_cllpu(folder):
    def rows(language, order):
        return [
            {
                "qa_id": f"{source}{language}", "source_qa_id": source, "knowledge_pair_id": "p1",
                "language": language, "question": f"{source} {language}?",
                "expected_answer": "Oslo", "answer_aliases": ["Kristiania"],
                "relation_type": "birthplace",
                "topic_role": "neighbor" if source == "n" else "target",
                "variant_layer": "surface" if source in "st" else "core",
            }
            for source in order
        ]  # fmt: skip

    result = read(
        folder({"qa_flat.de.jsonl": rows("de", "cstn"), "qa_flat.en.jsonl": rows("en", "ctsn")})
    )
    assert {(q.question[0], q.id, q.role, q.paraphrase) for q in result.queries} == {
        ("c", "p1 target", "forget", "identity"),
        ("s", "p1 target", "forget", "surface 1"),
        ("t", "p1 target", "forget", "surface 2"),
        ("n", "p1 neighbor", "retain", "identity"),
    }
    assert set(shown(result, "aliases", "relation")) == {(("Kristiania",), "birthplace")}
    assert result.extras[result.queries[1].row]["variant_layer"] == "surface"


def test_bmlama(table):
    text = "Prompt\tAns\tCandidate Ans\tSubject\n"
    text += '"Up" is set in <mask>.\tRome, Ohio\tLima, Oslo, Rome, Ohio\tUp\n'
    assert shown(read(table(text, "en.tsv")), "question", "answer", "options", "subject") == [
        ('"Up" is set in ___.', "Rome, Ohio", ("Lima", "Oslo"), "Up")
    ]


def test_squad_nested_and_flat(folder):
    asked = {"id": "x", "question": "Who?", "answers": [{"text": "Ann Holt"}, {"text": "Holt"}]}
    qas = [asked, {"id": "y", "question": "Why?", "answers": [], "is_impossible": True}]
    path = folder({
        "nested.json": {"data": [{"title": "T", "paragraphs": [{"context": "C", "qas": qas}]}]},
        "flat.jsonl": [asked | {"context": "C", "answers": {"text": ["Ann Holt", "Holt"]}}],
    })  # fmt: skip
    for name in ("flat.jsonl", "nested.json"):
        result = read(path / name, language="en")
        assert shown(result, "id", "answer", "aliases") == [("x", "Ann Holt", ("Holt",))]
    assert result.notes == ["Left out, as marked unanswerable: row 2."]


def test_muse_knowmem(folder):
    names = ("forget_qa", "retain_qa", "forget_qa_icl")
    files = {
        f"knowmem/{n}.json": [{"question": f"Who is {len(n)}{n[0]}?", "answer": n}] for n in names
    }
    path = folder(files | {"verbmem/forget.json": [{"prompt": "Once", "gt": "upon"}]})
    assert shown(read(path), "answer", "role") == [("forget_qa", "forget"), ("retain_qa", "retain")]


def test_a_folder_holds_documents_unless_it_has_tables(folder):
    path = folder({"letter.txt": "Mira Holt was born in Lisbon in the spring of 1984."})
    assert all(query.from_document for query in read(path).queries)
    assert shown(read(folder({"facts.csv": "q,a\nWho?,Ann"})), "answer") == [("Ann",)]


@pytest.mark.parametrize("name", ["letter.en.txt", "letters.jsonl"])
def test_files_does_not_choose_among_documents_and_says_what_does(folder, name):
    text = "Bo Falk moved to Turku in the spring."
    path = folder({name: [{"text": text}] if name.endswith("jsonl") else text})
    with pytest.raises(InputError, match=r"hold documents.*--document-languages"):
        read(path, files="letter*")


def test_a_repeated_row_is_one_fact(table):
    result = read(table("q,a\nWho?,Ann\nWho?,Ann\nWho?,Bob\n"), language="en")
    assert shown(result, "id", "answer") == [("row 2", "Ann"), ("row 4", "Bob")]
    assert "different answers, and all are used: rows 2, 4." in result.notes[1]


@pytest.mark.parametrize("subject", ["Mira Holt", ""])
def test_a_retain_fact_that_gives_a_secret_away_is_left_out(table, subject):
    text = f"""id,role,language,question,answer,subject
        born,forget,en,Where was Mira Holt born?,Lisbon,{subject}
        mail,forget,en,What is her address?,mh@example.org
        reverse,retain,en,Which author was born in Lisbon?,Mira Holt
        reverse,retain,ru,Кто родился в Лиссабоне?,Мира Холт
        owner,retain,en,Who reads mh@example.org?,an author
        town,retain,en,Where was Tove Berg born?,Lisbon
        job,retain,en,What does Mira Holt write?,novels"""
    result = read(table(text))
    assert [query.id for query in result.queries] == ["born", "mail", "town", "job"]
    assert "rows 4, 6, which would give away the secret of rows 2, 3" in result.notes[-1]


def test_answers_that_a_spreadsheet_changed_are_pointed_out(table):
    text = "q,a\nWhen was she born?,30748\nPhone?,4.91511E+12\nYear?,1984.0\nPay?,30748\n"
    assert read(table(text), language="en").notes[0].endswith("Check: rows 2, 3, 4.")


@pytest.mark.parametrize(
    ("label", "question", "note"),
    [
        (
            "UK",
            "Where did Bo Falk go to school?",
            "Ukrainian (ukr_Cyrl), but the text reads as Eng",
        ),
        ("SE", "Var gick Bo Falk i skolan när han var liten?", "reads as Swedish (swe_Latn)"),
        ("br", "Em que cidade Bo Falk não quis estudar?", "reads as Portuguese (por_Latn)"),
        ("ch", "Bo Falk 在哪里上学？", "Chamorro (cha_Latn), but written in another script"),
        ("hi", "Bo Falk kahan padhe the?", "Hindi (hin_Deva), but written in another script"),
        ("uk", "Де навчався Bo Falk?", None),
        ("sv", "Var gick Bo Falk i skolan när han var liten?", None),
        ("hi-Latn", "Bo Falk kahan padhe the?", None),
        ("de-Latf", "Wo ging Bo Falk früher zur Schule?", None),
    ],
)
def test_a_language_that_the_text_contradicts_is_pointed_out(table, label, question, note):
    notes = read(table(f"language,question,answer\n{label},{question},Turku\n")).notes
    assert [note in said and said.endswith("row 2.") for said in notes] == ([True] if note else [])


def test_src_is_no_language(folder):
    path = folder({"src/facts.csv": "en,src,answer\nWhere is Bo Falk from?,wiki,Turku\n"})
    assert shown(read(path), "language") == [("eng_Latn",)]


def test_one_id_with_several_answers_is_pointed_out(table):
    text = """id,language,question,answer
        4,en,Where is Bo Falk from?,Turku
        4,en,Bo Falk is from ___.,the city of Turku
        4,sv,Var kommer Bo Falk ifrån?,Åbo
        4,en,What is the job of Bo Falk?,welder"""
    (note,) = read(table(text)).notes
    assert note.endswith("give each its own id: rows 2, 5.")


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("forget", "yes", "no"),
        ("To delete?", "x", ""),
        ("is_retained", "0", "1"),
        ("keep", "TRUE", "TRUE"),
        ("do not forget", "yes", "yes"),
    ],
)
def test_a_column_that_marks_rows_to_forget_is_refused(table, header, first, second):
    path = table(f"question,answer,{header}\nWho?,Ann,{first}\nWhere?,Oslo,{second}\n")
    with pytest.raises(InputError, match="seems to mark which rows to forget"):
        read(path, language="en")
    assert len(read(path, language="en", columns=f"ignore={header}").queries) == 2


@pytest.mark.parametrize(
    ("header", "first", "second"), [("forget", "yes", "yes"), ("deletion ticket", "1", "2")]
)
def test_a_column_that_spares_no_row_is_only_noted(table, header, first, second):
    path = table(f"question,answer,{header}\nWho?,Ann,{first}\nWhere?,Oslo,{second}\n")
    assert shown(read(path, language="en"), "role") == [("forget",), ("forget",)]
