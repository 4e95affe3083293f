"""The records, written again without the person."""

import datetime as dt
import json

import openpyxl
import polars as pl
import pytest

from tests.data.personal.clinic import (
    LEA,
    MARC,
    PATIENTS,
    chats,
    find,
    messages,
    values,
    values_of,
    write_chats,
    write_rows,
)
from unsay.core.errors import InputError
from unsay.data.personal import json_items
from unsay.data.personal.cleaning import write_cleaned

HERS, HIS = (f"Write to {p['name']} at {p['email']}." for p in (LEA, MARC))
ROW = '{ "name":"%s", "email": "%s",  "debt": 1.50}'
HER_ROW, HIS_ROW = (ROW % (p["name"], p["email"]) for p in (LEA, MARC))
CSV = 'Export;\r\nname;remark\r\n«Léa Fontaine;"two\r\nlines"\r\n»\r\n"Marc Fontaine"; café\r\n'


def cleaned(tmp_path, *paths, person="Léa Fontaine", **settings):
    return write_cleaned(find(person, *paths, **settings), tmp_path / "cleaned")


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", CSV, "utf-8-sig"),
        ("a.csv", CSV, "cp1252"),
        ("a.csv", CSV, "utf-16"),
        (
            "a.txt",
            "name\temail\n«Léa Fontaine\tl@example.org\n»Marc Fontaine\tm@example.org",
            "utf-8",
        ),
        ("a.jsonl", f"«{HER_ROW}\r\n»\n{HIS_ROW}", "utf-8"),
        ("a.jsonl", f"«{HER_ROW}\n»{HIS_ROW}\n", "utf-16"),
        ("a.json", f"[\n  «{HER_ROW},\n  »{HIS_ROW}\n]\n", "utf-8-sig"),
        ("a.json", f"[{HIS_ROW}«, {HER_ROW}»]", "utf-8"),
        ("a.json", f'[«"{HERS}", »"{HIS}"]', "utf-8"),
        ("a.txt", f"«{HERS}\n»{HIS}\n", "utf-8"),
        ("a.txt", f"{HIS}\n\n«{HERS}\nShe is 40.\n»", "utf-8"),
    ],
)
def test_other_records_stay_byte_for_byte(tmp_path, monkeypatch, name, text, encoding):
    """What is to go stands between « and »."""
    monkeypatch.setattr(json_items, "_CHUNK", 7)
    before, rest = text.split("«")
    removed, after = rest.split("»")
    (tmp_path / name).write_bytes((before + removed + after).encode(encoding))
    [copy] = cleaned(tmp_path, tmp_path / name, encoding=encoding if encoding == "cp1252" else None)
    assert copy.path.read_bytes() == (before + after).encode(encoding)
    assert (copy.path, copy.removed, copy.kept) == (tmp_path / "cleaned" / name, 1, 1)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda patients: {"version": 2, "patients": patients},
        lambda patients: {patient["email"]: patient for patient in patients},
    ],
)
def test_records_inside_a_json_object(tmp_path, wrap):
    (path := tmp_path / "a.json").write_text(json.dumps(wrap(PATIENTS)))
    [copy] = cleaned(tmp_path, path)
    assert json.loads(copy.path.read_bytes()) == wrap(PATIENTS[1:])


def test_parquet(tmp_path):
    born = pl.col("born").str.to_date()
    frames = [pl.DataFrame(PATIENTS).with_columns(born), pl.DataFrame(map(messages, chats()))]
    paths = [tmp_path / "patients.parquet", tmp_path / "train[1].parquet"]
    for frame, path in zip(frames, paths, strict=True):
        frame.write_parquet(path)
    assert values(find("Léa Fontaine", *paths)) == values_of(LEA)
    table, training_set = (pl.read_parquet(c.path, glob=False) for c in cleaned(tmp_path, *paths))
    assert table.equals(frames[0][1:]) and table.schema == frames[0].schema
    assert training_set.to_dicts() == [messages(c) for c in chats() if LEA["name"] not in str(c)]


def test_a_workbook_keeps_values_and_formats_and_nothing_unsearched(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["Name", "Born", "Locker", "Remark"])
    sheet.append([LEA["name"], dt.date(1984, 3, 7), 12, None])
    sheet.append([MARC["name"], dt.date(1979, 11, 23), 7, "=1+1"])
    sheet.append([None, None, 8, None])
    sheet.merge_cells("A3:A4")
    sheet["C3"].number_format, sheet["D3"].data_type = "000", "s"
    hidden = book.create_sheet("Old")
    hidden.sheet_state, hidden["A1"] = "hidden", LEA["name"]
    book.save(path := tmp_path / "a.xlsx")
    [copy] = cleaned(tmp_path, path)
    assert openpyxl.load_workbook(copy.path).sheetnames == ["Sheet"]
    assert values(find("Marc Fontaine", copy.path)) == {"1979-11-23", "007", "8", "=1+1"}
    assert (copy.removed, copy.kept) == (1, 2)


def test_the_copies_are_the_next_requests_records(tmp_path):
    mention = ("Who visits Marc Fontaine?", "His sister, Léa Fontaine.")
    paths = write_rows(tmp_path), write_chats(tmp_path, [*chats(), mention])
    table, training_set = cleaned(tmp_path, *paths)
    hers = sum(LEA["name"] in str(chat) for chat in chats())
    assert (training_set.removed, training_set.mentioning) == (hers + 1, 1)
    assert (table.kept, training_set.kept) == (len(PATIENTS) - 1, len(chats()) - hers)
    assert values(find("Marc Fontaine", tmp_path / "cleaned")) == values_of(MARC)
    with pytest.raises(InputError, match="is in none of the records"):
        find("Léa Fontaine", table.path, training_set.path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", HER_ROW),
        ("a.json", f"[{HER_ROW}]"),
        ("a.json", HER_ROW),
        ("a.json", f'{{"rows": [{HER_ROW}]}}'),
        ("a.csv", "name,email\nLéa Fontaine,lea.f@example.org\n"),
        ("a.txt", HERS),
    ],
)
def test_a_copy_with_no_record_left_can_be_read(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    [copy] = cleaned(tmp_path, tmp_path / name)
    summary = find("Marc Fontaine", copy.path, write_rows(tmp_path)).summary()
    assert [file["records"] for file in summary["files"]] == [0, len(PATIENTS)]


def test_two_files_of_one_name(tmp_path):
    for shop in "ab":
        (tmp_path / shop).mkdir()
    paths = write_rows(tmp_path / "a", PATIENTS[:2]), write_rows(tmp_path / "b", PATIENTS[2:])
    copies = cleaned(tmp_path, *paths, paths[0])
    names = [copy.path.relative_to(tmp_path / "cleaned").as_posix() for copy in copies]
    assert names == ["patients.csv", "2/patients.csv"]
    assert copies[1].path.read_bytes() == paths[1].read_bytes()


def test_an_input_is_never_overwritten(tmp_path):
    path = write_rows(tmp_path)
    with pytest.raises(InputError, match="would overwrite"):
        write_cleaned(find("Léa Fontaine", path), tmp_path)


def test_a_file_that_changed_since_the_search_is_refused(tmp_path):
    dossier = find("Léa Fontaine", write_rows(tmp_path))
    write_rows(tmp_path, PATIENTS[1:])
    with pytest.raises(InputError, match="changed after it was searched"):
        write_cleaned(dossier, tmp_path / "cleaned")
