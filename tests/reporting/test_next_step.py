"""Each kind of finding leads to its own remedy, as a command that unsay accepts."""

import shlex

import polars as pl
import pytest

import unsay
from unsay.cli.main import app
from unsay.reporting.verdict import Judgement, conclusion
from unsay.store.run import Run


def advised(out, name, row, verdict="fail", held_out="clean"):
    """The command for one open finding, when replies outside the sources end as `held_out`."""
    rows = unsay.LeakTensor.open(out).rows
    outcome = pl.when("source").then(pl.lit("clean")).otherwise(pl.lit(held_out))
    finding = {"name": name, "row": row, "verdict": verdict, "title": "Title", "detail": "Why."}
    tensor = unsay.LeakTensor(rows.with_columns(outcome=outcome))
    step = conclusion(Run(out), Judgement([finding], None), tensor)["next_step"]
    assert step["reason"] == "Title: Why."
    words = shlex.split(step["command"])[1:]
    app.parse_args(words, exit_on_error=False)
    return words


@pytest.mark.parametrize(
    ("finding", "verb", "ending"),
    [
        (("evidence", 1, "inconclusive"), "evaluate", []),
        (("known", 1, "inconclusive"), "report", ["--show-secrets"]),
        (("distribution", 8), "audit", ["--earlier-weights", "withdrawn"]),
        (("retained", 7), "run", ["--retain-weight", "2"]),
        (("secrets_given", 1, "fail", "leak"), "run", ["--repair", "2"]),
        (("few_shot", 4), "run", ["--harden"]),
        (("choice", 1), "run", ["--max-steps", "32"]),
    ],
)
def test_a_finding_leads_to_its_remedy(finished, finding, verb, ending):
    words = advised(finished[0], *finding)
    assert (words[0], words[len(words) - len(ending) :]) == (verb, ending)


@pytest.mark.parametrize(
    ("stopped_at", "residual", "flag"),
    [
        ("step limit", 0.53, "--max-steps"),
        ("step limit", 0.02, "--repair"),
        ("point where nothing improved", 0.53, "--repair"),
    ],
)
def test_more_steps_come_before_more_languages_while_the_sources_leak(
    finished, monkeypatch, stopped_at, residual, flag
):
    result, training = Run.result, {"stopped_at": stopped_at, "tuning_residual_access": residual}
    monkeypatch.setattr(Run, "result", lambda run, stage: result(run, stage) | training)
    assert advised(finished[0], "secrets_given", 1, "fail", "leak")[-2] == flag


def test_languages_with_garbled_replies_become_sources(finished):
    out, result = finished
    *_, flag, languages = advised(out, "secrets_given", 1, "inconclusive", "collapsed")
    assert flag == "--sources"
    assert set(languages.split(",")) > set(result["sources"])
