"""`unsay bench cover` and `methods`, which read runs at matched utility."""

import json

import numpy as np
import pytest

import unsay
from unsay.losses.methods import method_for
from unsay.settings import Settings
from unsay.studies.compare_sources import SourceConfig
from unsay.studies.experiment import RunSpec, position_in_range
from unsay.studies.protocols import cover, methods
from unsay.studies.searches import MatchedUtility


@pytest.mark.slow
def test_the_cover_study_matches_its_levels_and_resumes(taught, facts, tmp_path, monkeypatch):
    config = SourceConfig((2,), 2, baselines=("repair", "best-singles"), singles=2)
    monkeypatch.setitem(cover.SIZES, ("pretrained", "small"), config)
    result = unsay.bench("cover", tmp_path, model=taught, data=facts)
    gains = result["tables"]["gains"]
    assert [row["strategy"] for row in gains] == ["cover", "repair", "best-singles", "uniform"] * 2
    trials = [json.loads(p.read_text())["result"] for p in tmp_path.glob("private/*/trials/*/*")]
    assert len(list(tmp_path.glob("private/*/trials/*"))) == 2
    assert np.median([trial["source"]["source"] for trial in trials]) == pytest.approx(
        0.2, abs=0.02
    )
    kept = [trial["retained"]["retained"] for trial in trials if "retained" in trial]
    assert np.median(kept) == pytest.approx(0.9, abs=0.012)
    monkeypatch.setattr(MatchedUtility, "run", lambda *_: pytest.fail("a trial ran twice"))
    assert unsay.bench("cover", tmp_path, model=taught, data=facts) == result


@pytest.mark.slow
def test_headroom_is_the_best_sets_lead_over_the_strongest(taught, facts, tmp_path, monkeypatch):
    monkeypatch.setitem(
        cover.SIZES, ("pretrained", "medium"), SourceConfig((1,), 2, informed_draws=2)
    )
    tables = unsay.bench("cover", tmp_path, model=taught, data=facts, size="medium")["tables"]
    assert len(tables["headroom"]) == 2
    for row in tables["headroom"]:
        sets = [entry for entry in tables["sets"] if entry["forget set"] == row["forget set"]]
        strongest = next(entry["held out"] for entry in sets if entry["strategy"] == "strongest")
        best = min(entry["held out"] for entry in sets)
        assert row["headroom"]["value"] == pytest.approx(1 - best / strongest)
    with pytest.raises(unsay.InputError, match="medium"):
        unsay.bench("tofu", tmp_path / "other", size="medium")


@pytest.mark.slow
def test_the_methods_study_chooses_on_one_set_and_confirms_on_another(
    taught, facts, tmp_path, monkeypatch
):
    (tmp_path / "mine.py").write_text("def broken(forget):\n    return forget.total / 0\n")
    monkeypatch.setitem(methods.SIZES, "small", methods._Size(2, (4.0,)))
    asked = {"model": taught, "data": facts, "seeds": [0]}
    asked["methods"] = ["decoy-level", "ga", f"{tmp_path}/mine.py:broken"]
    result = unsay.bench("methods", tmp_path / "out", **asked)
    fresh, development = (result["tables"][name] for name in ("fresh", "development"))
    *ranked, broken = development
    assert "not finite" in broken["failures"]
    assert broken["held out"] is None
    left = [row["held out"]["value"] for row in ranked if row["failures"] == "none"]
    assert len(left) > 1
    assert left == sorted(left)
    assert {row["method"] for row in fresh} == {"decoy-level", "ga", "npo+adamw"}
    assert {row["in the range tried"] for row in fresh + development} == {"the only one"}
    assert [row["held out"] for row in fresh] != [row["held out"] for row in ranked]
    assert np.median([row["retained"] for row in fresh]) == pytest.approx(0.9, abs=0.012)
    monkeypatch.setattr(MatchedUtility, "run", lambda *_: pytest.fail("ran twice"))
    assert unsay.bench("methods", tmp_path / "out", **asked) == result


@pytest.mark.parametrize(("method", "beta"), [("npo+adamw", 0.1), ("npo", 0.3)])
def test_plain_npo_has_its_published_beta(method, beta):
    assert method_for(RunSpec(method, 2, 0, []).settings(Settings())).options["beta"] == beta


def test_a_best_step_size_at_an_end_of_the_range_is_named():
    tried = (4.0, 1.5, 10.0)
    positions = [position_in_range(best, tried) for best in tried]
    assert positions == ["inside", "the smallest", "the largest"]


def test_an_option_that_a_protocol_would_ignore_is_refused(tmp_path):
    with pytest.raises(unsay.InputError, match="budgets has no effect"):
        unsay.bench("tensor", tmp_path, budgets=[1])


def test_a_protocol_with_a_single_run_refuses_two_models_before_writing(tmp_path):
    with pytest.raises(unsay.InputError, match="tensor takes one model"):
        unsay.bench("tensor", tmp_path / "out", model=["testbed", "other"])
    assert not (tmp_path / "out").exists()
