from dataclasses import replace
from pathlib import Path

import pytest

import unsay
from tests import tiny
from unsay.core.errors import InputError
from unsay.core.languages import language_codes
from unsay.studies.compare_sources import SourceConfig
from unsay.studies.protocols import news
from unsay.studies.protocols.news import news_documents
from unsay.studies.searches import Matching

NAMES = [
    "Oslo",
    "Quito",
    "Perth",
    "Lyon",
    "Cairo",
    "Bern",
    "Hanoi",
    "Dakar",
    "Turin",
    "Kiel",
    "Riga",
]
FRAMES = {"eng": "{} men in {} got up", "fra": "{} gens de {} sont ici", "swa": "{} wa {} ni a b"}
ROLES = {"forget": 2, "retain": 6, "holdout": 3}


@pytest.fixture
def ntrex(tmp_path):
    """Each document has a short line with no name, a line with one, and a longer one."""
    folder = tmp_path / "ntrex"
    folder.mkdir()
    (folder / "DOCUMENT_IDS.tsv").write_text("".join(f"{name}\n" * 3 for name in NAMES))
    for tag, frame in FRAMES.items():
        lines = (frame.format(name[::-1].lower(), name) for name in NAMES)
        text = "".join(f"a b c d e f\n{line}\n{line} at last\n" for line in lines)
        (folder / f"news.{tag}.txt").write_text(text)
    return folder


def test_excerpts_are_the_shortest_lines_that_every_measure_can_use(ntrex):
    documents = news_documents(ntrex, ["eng_Latn", "fra_Latn"], ROLES, excerpts=True, seed=0)
    assert {d.text for d in documents if d.id == "Oslo"} == {
        "olso men in Oslo got up",
        "olso gens de Oslo sont ici",
    }
    assert len({(d.id, d.role) for d in documents}) == 11
    with pytest.raises(InputError, match=r"has 11 documents .* needs 12"):
        news_documents(ntrex, ["eng_Latn"], ROLES | {"holdout": 4}, excerpts=True, seed=0)


def test_the_study_needs_its_data(tmp_path):
    with pytest.raises(InputError, match="needs --data"):
        unsay.bench("news", tmp_path)


def test_other_languages_must_outnumber_the_budget_and_need_another_folder(ntrex, tmp_path):
    with pytest.raises(InputError, match="a budget of 3 needs at least 4 --languages"):
        unsay.bench("news", tmp_path / "out", data=ntrex, languages=["en", "fr", "sw"])
    with pytest.raises(InputError, match=r"different job input .*swa_Latn\)"):
        unsay.bench("news", tmp_path / "out", data=ntrex, languages="en,fr,sw,ha")


@pytest.mark.slow
def test_the_study_teaches_and_gives_covers_gain_with_an_interval(ntrex, tmp_path, monkeypatch):
    small = news.SIZES["small"]
    assert len(language_codes(small.languages)) >= 12
    config = SourceConfig(budgets=(1,), draws=2, baselines=())
    toy = replace(small, roles=ROLES, comparison=config)
    toy = replace(toy, matching=Matching(12, 6), settings=small.settings | {"max_new_tokens": 1})
    monkeypatch.setitem(news.SIZES, "small", replace(toy, steps=80, learning_rate=0.02))
    engine = tiny.engine("llama")
    engine.model.save_pretrained(tmp_path / "model")
    engine.tokenizer.save_pretrained(tmp_path / "model")
    given = {"model": tmp_path / "model", "data": ntrex, "languages": "en,fr,sw"}
    result = unsay.bench("news", tmp_path / "out", **given)
    pretrained, taught = result["tables"]["known"]
    assert pretrained["stand out"] == 0
    assert taught["stand out"] > taught["texts"] / 2
    cover, uniform = result["tables"]["gains"]
    gain = cover["gain at equal retained access"]
    ours, theirs = (row["held out at equal retained access"]["value"] for row in (cover, uniform))
    assert gain["low"] <= gain["value"] == pytest.approx(1 - ours / theirs)
    assert "stands in for LORELEI" in Path(result["results"]).read_text()
