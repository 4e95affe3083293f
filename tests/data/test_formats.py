"""One table in every file format, and files built to exhaust a reader."""

import contextlib
import csv
import datetime as dt
import json
import re
import zipfile

import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsay import InputError
from unsay.data.formats import arrow as frames
from unsay.data.records import read_records
from unsay.data.table import read_table
from unsay.settings import Settings

HEADER = ["question", "answer"]
MANY_NAMES = [f"column_{number}" for number in range(16_383)]
SHEET = "xl/worksheets/sheet1.xml"


def facts(path, **values):
    result = read_table(path, Settings(language="en", **values))
    return [(query.question, query.answer) for query in result.queries]


def workbook(path, change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(book)
    book.save(path)
    return path


def rewritten(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members.get(member, b""))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def write_csv(path, rows, delimiter=",", encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows([HEADER, *rows])


def frame(rows):
    return pl.DataFrame(rows, schema=HEADER, orient="row")


WRITERS = {
    "comma.csv": write_csv,
    "semicolon.csv": lambda path, rows: write_csv(path, rows, ";", "utf-8-sig"),
    "t.tsv": lambda path, rows: write_csv(path, rows, "\t", "utf-16"),
    "t.xlsx": lambda path, rows: workbook(path, facts=[["Request"], [], HEADER, *rows]),
    "t.jsonl": lambda path, rows: frame(rows).write_ndjson(path),
    "lines.json": lambda path, rows: frame(rows).write_ndjson(path),
    "array.json": lambda path, rows: frame(rows).write_json(path),
    "wrapped.json": lambda path, rows: path.write_text(
        json.dumps({"version": 1, "data": frame(rows).to_dicts()}, indent=2)
    ),
    "columns.json": lambda path, rows: path.write_text(
        json.dumps(frame(rows).to_dict(as_series=False))
    ),
    "t.parquet": lambda path, rows: frame(rows).write_parquet(path),
    "t.arrow": lambda path, rows: frame(rows).write_ipc_stream(path),
}
CELL = st.one_of(
    st.sampled_from(["NA", "None", "007", "no", "1.50", "TRUE", "2024-01-02"]),
    st.text("ab ,;|\"\n\t'{}[\\é中<&", max_size=10).map(lambda text: f"x{text}x"),
)


@pytest.mark.parametrize("name", WRITERS)
@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4))
def test_every_format_gives_the_same_text(tmp_path_factory, name, rows):
    path = tmp_path_factory.getbasetemp() / name
    WRITERS[name](path, rows)
    assert facts(path) == rows


@pytest.mark.parametrize("name", ["t.tsv", "t.jsonl", "wrapped.json", "t.xlsx", "t.parquet"])
@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.floats(0, 1), st.binary(max_size=3), st.integers(0, 3))
def test_a_damaged_file_gives_rows_or_an_input_error(tmp_path_factory, name, share, noise, cut):
    path = tmp_path_factory.getbasetemp() / f"damaged-{name}"
    WRITERS[name](path, [("Who?", "Ann"), ("Where?", "Oslo")])

    def damage(data):
        offset = int(share * len(data))
        return data[:offset] + noise + data[offset + cut :]

    if name == "t.xlsx" and cut:
        rewritten(path, SHEET, damage)
    else:
        path.write_bytes(damage(path.read_bytes()))
    with contextlib.suppress(InputError):
        assert all(question and answer for question, answer in facts(path))


def test_numbers_and_dates_in_a_workbook_read_as_they_show(tmp_path):
    day = dt.date(1984, 3, 7)
    cases = [
        (1984, "General", "1984"), (0.1 + 0.2, "General", "0.3"), (7, "000", "007"),
        (1.5, "0.00", "1.50"), (0.15, "0%", "15%"), (85000, '"$"#,##0', "$85,000"),
        (-2.345, "#,##0.00\\ [$€-407]", "-2.35 €"), (12345678, "000\\-00\\-0000", "012-34-5678"),
        (2025550134, "[<=9999999]###\\-####;\\(###\\)\\ ###\\-####", "(202) 555-0134"),
        (4915112345678, "0.00E+00", "4915112345678"), (0.5, "#.00", "0.50"), (True, "0", "true"),
        (day, "mm-dd-yy", "1984-03-07"), (day, "mmm-yy", "March 1984"), (day, "d-mmm", "7 March"),
        (dt.datetime(1984, 3, 7, 9, 5), "m/d/yy h:mm", "1984-03-07 09:05"),
        (dt.time(9, 5), "h:mm", "09:05"),
    ]  # fmt: skip

    def formats(book):
        for row, (_, pattern, _) in enumerate(cases, 2):
            book["facts"].cell(row, 2).number_format = pattern

    rows = [HEADER, *(["What?", value] for value, _, _ in cases)]
    path = workbook(tmp_path / "t.xlsx", formats, facts=rows)
    assert [answer for _, answer in facts(path)] == [shown for _, _, shown in cases]


def test_typed_parquet_columns_read_as_text(tmp_path):
    columns = {
        "1984": pl.Series([1984.0]),
        "0.1": pl.Series([0.1], dtype=pl.Float32),
        "1984-03-07": pl.Series([dt.datetime(1984, 3, 7)]),
        "9007199254740993": pl.Series([2**53 + 1]),
    }
    for shown, column in columns.items():
        pl.DataFrame({"Question": ["What?"], "Answer": column}).write_parquet(
            tmp_path / "t.parquet"
        )
        assert facts(tmp_path / "t.parquet") == [("What?", shown)]


def test_a_saved_dataset_is_read_with_its_labels(tmp_path):
    (folder := tmp_path / "train").mkdir()
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train"]}')
    (folder / "state.json").write_text("{}")
    features = {"question": {"dtype": "string"}, "answer": {"names": ["Oslo", "Lima"]}}
    (folder / "dataset_info.json").write_text(json.dumps({"features": features}))
    for shard in (0, 1):
        frame([(f"Where {shard}?", shard)]).write_ipc_stream(
            folder / f"data-0000{shard}-of-00002.arrow"
        )
    assert facts(tmp_path) == [("Where 0?", "Oslo"), ("Where 1?", "Lima")]
    assert len({query.id for query in read_table(tmp_path, Settings()).queries}) == 2


def test_cells_that_excel_lost_are_refused_together(tmp_path):
    rows = [HEADER, ["Card?", 4111111111111111], ["Town?", "#N/A"], ["Age?", "=1+1"]]
    with pytest.raises(InputError, match=r"row 2: .*15 digits.*row 3: .*#N/A.*row 4: .*formula"):
        facts(workbook(tmp_path / "t.xlsx", facts=rows))


def test_a_merged_role_holds_for_all_its_rows(tmp_path):
    rows = [[*HEADER, "role"], ["Who?", "Ann", "retain"], ["Where?", "Oslo"]]
    path = workbook(tmp_path / "t.xlsx", lambda book: book["t"].merge_cells("C2:C3"), t=rows)
    assert [q.role for q in read_table(path, Settings()).queries] == ["retain", "retain"]


def test_sheets_are_read_by_their_names_or_chosen(tmp_path):
    ann, oslo = [HEADER, ["Who?", "Ann"]], [HEADER, ["Where?", "Oslo"]]
    path = workbook(tmp_path / "delete.xlsx", About=[["Read me"]], Forget=ann, Keep=oslo)
    result = read_table(path, Settings())
    assert [(q.answer, q.role) for q in result.queries] == [("Ann", "forget"), ("Oslo", "retain")]
    assert "not read: About" in result.notes[0]
    path = workbook(tmp_path / "t.xlsx", Draft=ann, Final=oslo)
    with pytest.raises(InputError, match=r"Draft.*Final.*--sheet"):
        facts(path)
    assert facts(path, sheet="final") == [("Where?", "Oslo")]
    with pytest.raises(InputError, match="matches nothing"):
        facts(path, sheet="Third")


def test_records_are_found_by_any_required_columns(tmp_path):
    rows = [["Review"], ["Item", "Verdict", "Note"], [1, "ok"]]
    result = read_records(workbook(tmp_path / "t.xlsx", t=rows), None, [], ("item", "verdict"))
    assert list(result) == [(3, {"item": "1", "verdict": "ok", "note": ""})]


@pytest.mark.parametrize(
    ("delimiter", "second"),
    [
        ("\t", "Where is Bo Falk from?"),
        ("\t", "Name the town of Bo Falk."),
        (",", "Where is Bo Falk from?"),
        (";", "Bo Falk is from ___."),
    ],
)
@pytest.mark.parametrize("last", [[], [["Shoe size?", '9"']]])
def test_a_quote_that_takes_in_other_rows_is_refused(table, delimiter, second, last):
    rows = [HEADER, ["Motto?", '"Onwards'], [second, "Turku" if last else 'Turku"'], *last]
    with pytest.raises(InputError, match="row 2: a quote opens here"):
        facts(table("".join(delimiter.join(row) + "\n" for row in rows)))


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_cells_of_several_lines_are_still_read(tmp_path, delimiter):
    rows = [("Address?", "Flat 2, 9 Mill Lane\nLeeds, UK"), ("Hi, Bo here.\nMy town?", "Turku")]
    write_csv(tmp_path / "t.csv", rows, delimiter)
    assert facts(tmp_path / "t.csv") == rows


def test_unnamed_columns_do_not_hide_an_unquoted_comma(table):
    with pytest.raises(InputError, match="row 3: has 4 cells under 2 named columns"):
        facts(table("question,answer,,\nTown?,Turku,,\nPay?,61,500,\n"))
    assert facts(table('question,answer,,\nPay?,"61,500",,\n')) == [("Pay?", "61,500")]
    assert facts(table("question\tanswer\t\nPay?\t61,500\tchecked\n")) == [("Pay?", "61,500")]


def before_rows(xml):
    return lambda data: data.replace(b"</sheetData>", xml + b"</sheetData>")


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        (SHEET, lambda data: b'<!DOCTYPE a [<!ENTITY b "c">]>' + data, "XML entities"),
        (SHEET, before_rows(b"<a>" * 100 + b"</a>" * 100), "64 levels"),
        (SHEET, before_rows(b'<row><c r="XFD1048576"><v>1</v></c></row>'), "50,000,000 cells"),
        (SHEET, lambda data: data + b" " * 2**25, "200 times its size"),
        (SHEET, lambda data: data[:-40], "damaged workbook"),
        ("xl/workbook.xml", lambda _: b"", "damaged workbook"),
    ],
)
def test_a_workbook_that_would_expand_is_refused(tmp_path, member, change, message):
    path = workbook(tmp_path / "t.xlsx", t=[HEADER, ["Who?", "Ann"]])
    with pytest.raises(InputError, match=message):
        facts(rewritten(path, member, change))


def test_one_long_string_in_every_cell_is_refused(tmp_path):
    path = workbook(tmp_path / "t.xlsx", t=[HEADER])
    strings = b"<sst><si><t>" + b"x" * 2**22 + b"</t></si></sst>"
    rewritten(path, "xl/sharedStrings.xml", lambda _: strings)
    cells = b'<row><c t="s"><v>0</v></c></row>' * 300
    rewritten(path, SHEET, lambda data: re.sub(b"<row.*</row>", cells, data))
    with pytest.raises(InputError, match="1,073,741,824 characters"):
        facts(path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "question,answer\nWho?," + "x" * 100_001, "row 2: .*100,000 characters"),
        ("t.csv", "question,answer\nWho?," + "x" * 200_000, "row 2: .*100,000 characters"),
        ("t.csv", "question,answer\n" + "," * 10_000_001, "row 2 .*10,000,000 characters"),
        ("t.csv", "question,answer" + "\n" * 10_000_001, "10,000,000 rows"),
        ("t.csv", "question,answer" + "," * 20_000, "16,384 columns"),
        ("t.csv", "question,answer\n" + "Who?,\n" * 5000, "rows 2-1001: .*stopped after"),
        ("t.jsonl", "{}\n" + '{"a":' * 70 + "1" + "}" * 70, "row 2: .*64 levels"),
        ("t.json", "[" * 70 + "]" * 70, "64 levels"),
        ("t.csv", "%PDF-1.4", "is a PDF"),
        ("t.csv", ",".join([*HEADER, *MANY_NAMES]) + "\nWho?,Ann", "row 1 .*16,384 columns"),
        ("t.jsonl", json.dumps(dict.fromkeys([*HEADER, *MANY_NAMES], "a")), "16,384 columns"),
    ],
    ids=range(11),
)
def test_limits_are_named(table, name, text, message):
    with pytest.raises(InputError, match=message):
        facts(table(text, name))


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
def test_a_packed_file_is_refused_before_most_of_it_is_unpacked(tmp_path, monkeypatch, name):
    rows = [(f"Who {number}?", "x" * 1000) for number in range(5000)]
    WRITERS[name](tmp_path / name, rows)
    assert len(list(read_records(tmp_path / name, None, [], HEADER))) == 5000
    unpacked, size = [], frames._size
    monkeypatch.setattr(frames, "MAX_BYTES", 200_000)
    monkeypatch.setattr(frames, "_size", lambda p, col: unpacked.append(len(col)) or size(p, col))
    with pytest.raises(InputError, match="unpacked, is over the limit"):
        facts(tmp_path / name)
    assert max(unpacked) < 300
