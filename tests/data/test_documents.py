import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsay.core.errors import InputError
from unsay.data.documents.queries import document_queries
from unsay.data.documents.read import holds_documents, read_documents
from unsay.data.formats.parallel import read_parallel
from unsay.settings import Settings

ENGLISH = "The mayor met Marta Lindqvist in Bristol on the old bridge. It cost 4,200 pounds."
GERMAN = "Der Bürgermeister traf Marta Lindqvist in Bristol auf der alten Brücke."
OTHER = "Nobody in the village had seen the ferry leave the harbour."
LTF = """<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE LCTL_TEXT SYSTEM "ltf.v1.5.dtd">
<LCTL_TEXT>
<DOC id="SOM_NW_1" lang="som"><TEXT>
<HEADLINE><SEG id="s0" start_char="0" end_char="9"><ORIGINAL_TEXT>War &amp; wacal</ORIGINAL_TEXT>
</SEG></HEADLINE>
<P><SEG id="s1" start_char="13" end_char="24"><TOKEN start_char="13" end_char="17">Nabad</TOKEN>
<TOKEN start_char="19" end_char="23">baa x</TOKEN><TOKEN start_char="24" end_char="24">.</TOKEN>
</SEG></P></TEXT></DOC>
<DOC id="SOM_NW_1.eng" lang="eng"><TEXT><SEG start_char="0" end_char="3">
<ORIGINAL_TEXT>News</ORIGINAL_TEXT></SEG></TEXT></DOC>
</LCTL_TEXT>"""


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path

    return write


def read(path, **chosen):
    assert holds_documents(path)
    return read_documents(path, Settings.checked(chosen))


def labels(corpus):
    return sorted((d.id, d.language, d.role) for d in corpus.documents)


def rows(path, kind=None, **chosen):
    queries = document_queries(path, Settings.checked(chosen), [])
    return [query for query in queries if kind in (None, query.paraphrase)]


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def test_folders_and_names_give_roles_and_languages(folder):
    files = {
        "forget/a.en.txt": ENGLISH,
        "forget/de/a.txt": GERMAN,
        "Retain/new/b.md": OTHER,
        "held-out/c.txt": "The lighthouse keeper wrote down the weather every morning.",
        "held-out/empty.txt": " \n",
        "held-out/scan.pdf": "%PDF",
        "README.md": "About this folder.",
    }
    corpus = read(folder(files))
    assert labels(corpus) == [
        ("Retain/new/b", "eng_Latn", "retain"),
        ("forget/a", "deu_Latn", "forget"),
        ("forget/a", "eng_Latn", "forget"),
        ("held-out/c", "eng_Latn", "holdout"),
    ]
    assert all(name in " ".join(corpus.notes) for name in ("scan.pdf", "empty.txt", "de as German"))


def test_muse_is_read_once_from_its_raw_files(folder):
    files = {
        "raw/forget.json": json.dumps([ENGLISH, OTHER]),
        "raw/forget.txt": f"{ENGLISH}\n\n{OTHER}",
        "raw/retain1.json": json.dumps(["A text that stays.", ENGLISH]),
        "raw/holdout.json": json.dumps(["A text never seen."]),
        "privleak/forget.json": json.dumps([ENGLISH[:40]]),
    }
    corpus = read(folder(files), language="en")
    assert [(name, role) for name, _, role in labels(corpus)] == [
        ("raw/forget#1", "forget"),
        ("raw/forget#2", "forget"),
        ("raw/holdout#1", "holdout"),
        ("raw/retain1#1", "retain"),
    ]
    assert "same text has another role" in corpus.notes[0]


NTREX = {
    "DOCUMENT_IDS.tsv": "bbc.1\nbbc.1\nrt.2\ncnn.3\n",
    "NTREX-128/news-src.eng.txt": "A title\r\nOne. Two\u2028more.\r\nSecond\r\nThird\r\n",
    "NTREX-128/news-ref.eng-IN.txt": "a\nb\nc\nd\n",
    "NTREX-128/news-ref.shi.txt": "قلقن\nالاعضاء\nالجمعية\nنوايلز\n\n",
}


def test_an_aligned_folder_takes_its_roles_from_patterns(folder):
    path = folder(NTREX)
    corpus = read(path, forget_documents="bbc.*", holdout_documents="rt.2", document_languages="en")
    assert [(d.id, d.role) for d in corpus.documents] == [
        ("bbc.1", "forget"),
        ("rt.2", "holdout"),
        ("cnn.3", "retain"),
    ]
    assert [s.text for s in corpus.documents[0].segments] == ["A title", "One. Two\u2028more."]
    assert {d.language for d in read(path).documents} == {"eng_Latn", "shi_Arab"}


def test_ltf_keeps_its_offsets_and_never_opens_its_dtd(folder):
    path = folder({"a.ltf.xml": LTF, "ltf.v1.5.dtd": "<!ENTITY broken"}) / "a.ltf.xml"
    somali, english = read(path).documents
    assert somali.segments == (("War & wacal", 0, 11), ("Nabad baa x.", 13, 25))
    assert somali.text[13:25] == "Nabad baa x."
    assert (somali.language, english.language, english.id) == ("som_Latn", "eng_Latn", somali.id)


@pytest.mark.parametrize(
    ("files", "chosen", "message"),
    [
        ({"forget/a.txt": ENGLISH, "retian/b.txt": OTHER}, {}, r"a role, but not .*retian"),
        ({"a.jsonl": lines({"text": OTHER, "role": "keep"})}, {}, "row 1: unknown role 'keep'"),
        ({"a.jsonl": lines({"text": OTHER, "lang": "xx1"})}, {}, "row 1: unknown language"),
        ({"a.jsonl": lines({"text": OTHER}, {"txt": OTHER})}, {}, "row 2 has no key 'text'"),
        ({"a.jsonl": lines({"text": [OTHER]})}, {}, "row 1: text must be text"),
        ({"a.jsonl": lines({"text": OTHER}) + '{"text'}, {}, "row 2 is not valid JSON"),
        ({"a.jsonl": lines({"text": OTHER + "\ud800"})}, {}, "not text"),
        ({"a.jsonl": lines(*[{"text": OTHER, "id": 1}] * 2)}, {}, "row 2 has the same id"),
        ({"a.txt": "\n"}, {}, "holds no text"),
        ({"a.txt": "Too short."}, {"language": "en"}, "nothing can be asked of a;"),
        ({"a.txt": OTHER}, {"forget_documents": "b*"}, "no document has the id 'b"),
        ({"a.txt": OTHER}, {"forget_documents": "a", "holdout_documents": "*"}, "both name a"),
        ({"a.txt": OTHER}, {"document_languages": "sw"}, "no document in swa_Latn"),
        (NTREX | {"DOCUMENT_IDS.tsv": "a\nb\n"}, {}, "each of the 4 lines"),
        (NTREX | {"NTREX-128/news-ref.deu.txt": "eins\n"}, {}, "deu.txt has 1 lines"),
        ({"a.xml": LTF.replace('dtd">', 'dtd" [<!ENTITY a "aa">]>')}, {}, "entity 'a' is refused"),
        ({"a.xml": LTF.replace("&amp;", "&fromdtd;")}, {}, "row 5: the entity 'fromdtd'"),
        ({"a.xml": LTF[:-5]}, {}, "not well-formed"),
        ({"a.xml": LTF.replace('s0" start_char="0', 's0" start_char="9999999999')}, {}, "SEG s0"),
    ],
)
def test_bad_input_is_refused_with_its_cause(folder, files, chosen, message):
    with pytest.raises(InputError, match=message):
        rows(folder(files), **chosen)


def test_too_many_sentences_are_refused_unless_spread(folder, monkeypatch):
    monkeypatch.setattr("unsay.data.documents.queries.MAX_PASSAGES", 3)
    path = folder({"a.en.txt": " ".join(f"The ferry left at {n}0 sharp." for n in range(1, 5))})
    with pytest.raises(InputError, match=r"4 sentences.*--passages"):
        rows(path)
    assert [query.secret for query in rows(path, "number", passages=2)] == ["10", "30"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("facts.txt", "Title\nQuestion\tAnswer\nWho?\tMe\n"),
        ("facts.txt", "question;answer\nWho?;Me\n".encode("utf-16")),
        ("facts.txt", lines({"question": "Who?", "answer": "Me"})),
        ("facts.jsonl", lines({"question": "Who?", "answer": "Me", "text": "a note"})),
    ],
)
def test_tables_are_not_taken_for_documents(folder, name, text):
    path = folder({name: text, "notes.md": "Facts."})
    assert not holds_documents(path / name)
    assert not holds_documents(path)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.text("ab Z1.,_\n\r'é😀ไท中。\u0301", max_size=300))
def test_passages_tile_any_text_and_offsets_hold(tmp_path_factory, body):
    path = tmp_path_factory.mktemp("text") / "a.en.txt"
    path.write_bytes(f"Go on and on and on. {body}".encode())
    (document,) = read(path).documents
    assert all(document.text[start:stop] == text for text, start, stop in document.segments)
    tiled = "".join(query.secret for query in rows(path, "passage"))
    assert [c for c in tiled if c in "b1ไท中"] == [c for c in body if c in "b1ไท中"]
    for query in rows(path):
        assert query.question.partition("___")[1:] == ("___", "")
        assert query.secret.strip() and query.answer.startswith(query.secret)


def test_characters_outside_the_basic_plane_shift_no_boundary(folder):
    path = folder({"a.en.txt": "Look 😀😀 here. Nobody saw the 😀 ferry leave the harbour."})
    assert read(path).documents[0].segments[0] == ("Look 😀😀 here.", 0, 13)
    assert [query.secret for query in rows(path, "continuation")] == ["ferry leave the harbour"]


def test_the_way_a_file_was_saved_changes_no_row(folder):
    text = f"{GERMAN}\n\nDort sprach sie lange\nüber Geld und Zeit."
    saved = text.replace("\n", " \r\n").replace("ü", "u\u0308").replace(" in ", "\xa0in  ")
    path = folder({"x/a.de.txt": text, "y/a.de.txt": saved.encode("utf-16")})
    assert rows(path / "x") == rows(path / "y")
    assert len(read(path / "x").documents[0].segments) == 2


def test_names_and_numbers_are_found_in_caseless_scripts_too(folder):
    texts = {
        "en": ENGLISH,
        "de": GERMAN,
        "hi": "महापौर ने पुराने पुल पर ब्रिस्टल में ४२०० पाउंड दिए।",
        "ja": "市長は古い橋でリンドクヴィストに会った。",
        "zh": "市长在布里斯托尔的老桥上花了4200英镑。",
    }
    path, notes = folder({f"a.{code}.txt": text for code, text in texts.items()}), []
    secrets = {}
    for query in document_queries(path, Settings(), notes):
        if query.paraphrase in ("name", "number"):
            secrets.setdefault(query.language[:3], []).append(query.secret)
    assert secrets == {
        "eng": ["Marta Lindqvist", "Bristol", "4,200"],
        "deu": ["Marta Lindqvist", "Bristol"],
        "hin": ["ब्रिस्टल", "४२००"],
        "jpn": ["リンドクヴィスト"],
        "zho": ["4200"],
    }
    assert notes[-1].startswith("No name was found in Chinese,")


def test_a_cloze_shows_its_secret_on_neither_side(folder):
    path = folder({"a.en.txt": "We saw Oslo twice, since Oslo is near.", "b.en.txt": ENGLISH})
    (query,) = [query for query in rows(path, "name") if query.id == "a"]
    assert (query.question, query.answer) == ("We saw ___", "Oslo twice, since")
    assert set(query.options) == {"Marta Lindqvist", "Bristol"}


SIB = "index_id\tcategory\ttext\n"


@pytest.mark.parametrize(
    "files",
    [
        {"dev/eng_Latn.dev": 'One\nTwo "x"\n', "dev/deu_Latn.dev": "Eins\r\nZwei\r\n\r\n"},
        {"n-src.eng.txt": 'One\nLost\nTwo "x"', "n-ref.deu.txt": "\ufeffEins\n\nZwei"},
        {
            "eng_Latn/dev.tsv": SIB + '10\ta\t"Two ""x"""\n9\ta\tOne\n11\ta\tAlone\n',
            "deu_Latn/dev.tsv": SIB + "9\ta\tEins\n10\ta\tZwei\n",
        },
    ],
)
def test_parallel_layouts_come_out_aligned(folder, files):
    aligned = {"deu_Latn": ["Eins", "Zwei"], "eng_Latn": ["One", 'Two "x"']}
    assert read_parallel(folder(files)) == aligned


def test_other_paths_are_not_parallel_text(folder):
    path = folder({"facts.csv": "question,answer\n", "notes.txt": "a", "en/facts.csv": ""})
    assert [read_parallel(p) for p in (path, path / "facts.csv", Path("absent"))] == [None] * 3
