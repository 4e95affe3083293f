import csv
import json

import numpy as np
import pytest

import unsay
from unsay.core.statistics import Estimate, jackknife, sign_flip_test
from unsay.studies import contest, cover_study, methods_study
from unsay.studies.gains import Panel
from unsay.studies.publishing import Sheet, publish


def trial(sources, access):
    return {"sources": sources, "retained": {"access": access}}


def test_a_gain_matches_a_hand_worked_value():
    panel = Panel(["a", "a", "b", "b"], ["x", "y", "x", "y"], [1.0, 0.5, 1.0, 0.5])
    ours = [trial(["x"], [0, 0.1, 0, 0.2])]
    draws = [trial(["y"], [0.4, 0, 0.4, 0]), trial(["y"], [0.8, 0, 0.8, 0])]
    assert panel.held_out(ours, "retained").value == pytest.approx(0.3)
    assert panel.gain(ours, draws, "retained").value == pytest.approx(0.5)
    assert panel.gain(ours, draws, "retained", ["x", "y"]) is None


def test_a_set_no_better_than_the_draws_rarely_shows_a_gain():
    random, claims = np.random.default_rng(0), 0
    panel = Panel(list("abcdefghijkl"), ["x"] * 12, [1.0] * 12)
    for _ in range(200):
        hardness = random.uniform(0.2, 0.8, 12)
        ours, *draws = (trial([], hardness * random.uniform(0.5, 1.2, 12)) for _ in range(11))
        claims += panel.gain([ours], draws, "retained").low > 0
    assert claims <= 12


def test_the_paired_statistics_match_known_values():
    values = np.array([1.0, 2.0, 6.0])
    found = jackknife(lambda kept: values[kept].mean(), 3)
    assert (found.value, found.high) == pytest.approx((3, 3 + 4.3027 * (7 / 3) ** 0.5), abs=1e-3)
    assert sign_flip_test(values) == 2 / 8
    assert sign_flip_test(np.ones(40)) < 0.001


def test_text_stays_text_in_every_published_form(tmp_path):
    name = "=1|<b>_50%"
    rows = [{"name": name, "gain": Estimate(0.2, -0.1, 0.5), "other": None}]
    publish(tmp_path, "T", [name], [Sheet("s", "S", "", rows, "intervals", ["gain"])])
    assert "<b>_" not in (tmp_path / "report.html").read_text()
    assert r"=1\|\<b\>_50% | 0.20 (-0.10 to 0.50) | not m" in (tmp_path / "results.md").read_text()
    assert r"\_50\%" in (tmp_path / "tables/s.tex").read_text()
    (row,) = csv.DictReader((tmp_path / "tables/s.csv").read_text().splitlines())
    assert (row["name"], row["gain low"], row["other"]) == ("'" + name, "-0.1", "")


def test_the_cover_study_matches_its_levels_and_resumes(taught, facts, tmp_path, monkeypatch):
    rules = contest.Rules((2,), 2, rivals=("repair", "best-singles"), singles=2)
    monkeypatch.setitem(cover_study._RULES, ("pretrained", "small"), rules)
    result = unsay.bench("cover", tmp_path, model=taught, data=facts)
    gains = result["tables"]["gains"]
    assert [row["strategy"] for row in gains] == ["cover", "repair", "best-singles", "uniform"] * 2
    trials = [json.loads(p.read_text())["result"] for p in tmp_path.glob("private/*/trials/*/*")]
    assert len(list(tmp_path.glob("private/*/trials/*"))) == 2
    assert np.median([one["source"]["source"] for one in trials]) == pytest.approx(0.2, abs=0.02)
    kept = [one["retained"]["retained"] for one in trials if "retained" in one]
    assert np.median(kept) == pytest.approx(0.9, abs=0.012)
    monkeypatch.setattr(contest, "matched_trial", lambda *_: pytest.fail("a trial ran twice"))
    assert unsay.bench("cover", tmp_path, model=taught, data=facts) == result


def test_the_methods_study_chooses_on_one_set_and_confirms_on_another(
    taught, facts, tmp_path, monkeypatch
):
    (tmp_path / "mine.py").write_text("def broken(forget):\n    return forget.total / 0\n")
    monkeypatch.setitem(methods_study._SIZES, "small", methods_study._Size(2, (4.0,)))
    asked = {"model": taught, "data": facts, "seeds": [0]}
    asked["methods"] = ["npo-odds", "ga", f"{tmp_path}/mine.py:broken"]
    result = unsay.bench("methods", tmp_path / "out", **asked)
    fresh, development = (result["tables"][name] for name in ("fresh", "development"))
    *ranked, broken = development
    assert "not finite" in broken["failures"]
    assert broken["held out"] is None
    left = [row["held out"]["value"] for row in ranked if row["failures"] == "none"]
    assert len(left) > 1
    assert left == sorted(left)
    assert {row["method"] for row in fresh} == {"npo-odds", "ga", "npo+adamw"}
    assert [row["held out"] for row in fresh] != [row["held out"] for row in ranked]
    assert np.median([row["retained"] for row in fresh]) == pytest.approx(0.9, abs=0.012)
    monkeypatch.setattr(methods_study, "matched_trial", lambda *_: pytest.fail("ran twice"))
    assert unsay.bench("methods", tmp_path / "out", **asked) == result


def test_an_option_that_a_protocol_would_ignore_is_refused(tmp_path):
    with pytest.raises(unsay.InputError, match="budgets has no effect"):
        unsay.bench("tensor", tmp_path, budgets=[1])
