"""The twenty-row sheet through real translators."""

import os

import pytest

import unsay
from tests.requests_in_english import TWENTY, workbook
from unsay.store.run import Run

SERVER = os.environ.get("UNSAY_TEST_SERVER", "")


def expand(tmp_path, **settings):
    result = unsay.prepare(workbook(tmp_path / "r.xlsx", TWENTY), tmp_path / "run", **settings)
    rows = Run(tmp_path / "run").read_queries()
    return result, [q for q in rows if q.role == "forget" and q.origin.startswith("translated")]


@pytest.mark.real_model
def test_t5_translates_what_it_can(tmp_path):
    result, rows = expand(tmp_path, translator="google-t5/t5-small", translate_to="de,fr,ro,es")
    assert result["languages"] == ["deu_Latn", "eng_Latn", "fra_Latn", "ron_Latn"]
    assert "lacks this direction" in result["untested"]["spa_Latn"]
    assert "back-translation" in result["checks_not_made"]
    assert len(rows) >= 45
    assert all(query.subject for query in rows)
    assert {q.secret for q in rows if q.id == "row 2"} == {"Lissabon", "Lisbonne", "Lisabona"}


@pytest.mark.skipif(not SERVER, reason="needs a llama.cpp server in UNSAY_TEST_SERVER")
def test_a_weak_served_writer_is_rejected(tmp_path):
    result, rows = expand(tmp_path, translator=f"smol@{SERVER}", translate_to="de", encoder="none")
    assert len(rows) <= 2
    assert "failed the checks" in result["untested"]["deu_Latn"]
