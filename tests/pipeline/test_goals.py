"""Scopes, repair, plug-ins and comparisons, on whole runs of a real testbed."""

import json

import polars as pl
import pytest

import unsay
from unsay.cli.main import main

QUICK = {"audit": "none", "routes": 0, "samples": 0, "max_new_tokens": 4}


@pytest.fixture(scope="module")
def scoped(taught, facts, tmp_path_factory):
    out = tmp_path_factory.mktemp("scoped")
    return out, unsay.run(taught, facts, out, scope="ru", **QUICK)


def test_a_scope_loses_the_facts_and_the_other_languages_keep_them(scoped):
    out, result = scoped
    scope = result["scope"]
    assert result["sources"] == ["rus_Cyrl"]
    assert scope["left_in_scope"]["value"] < 0.2
    assert scope["kept_on_unseen_wordings"]["value"] > 0.8
    checks = {check["name"]: check["verdict"] for check in result["checks"]}
    assert checks["Residual access"] == checks["Kept outside the scope"] == "pass"
    assert "No retrained model is an oracle" in (out / "report.html").read_text()


def test_forgetting_too_widely_fails_a_scope(finished, taught, facts, tmp_path):
    out, result = finished
    found = unsay.evaluate(
        out / "model", facts, tmp_path, before=taught, scope=result["sources"][0], **QUICK
    )
    assert {c["name"]: c["verdict"] for c in found["checks"]}["Kept outside the scope"] == "fail"


def test_repair_adds_sources_that_are_no_longer_held_out(taught, facts, tmp_path):
    asked = {"sources": "en", "repair": 1, "max_residual": 0.01}
    result = unsay.run(taught, facts, tmp_path, **asked, **QUICK)
    (added,) = result["training"]["repaired_in"]
    assert result["sources"] == ["eng_Latn", added]
    assert result["residual_access"]["by_language"][added]["value"] < 0.05
    held_out = unsay.LeakTensor.open(tmp_path).where(source=False).rows["language"]
    assert set(held_out).isdisjoint(result["sources"])


@pytest.mark.slow
def test_lora_and_a_users_own_code_run_to_a_plain_model(taught, facts, tmp_path):
    code = tmp_path / "mine.py"
    code.write_text(
        "def loss(forget): return forget.mean\n"
        "def last(problem): return problem.candidates[-1:]\n"
        "def letters(query, reply): return len(query.secret) * 0 + 7\n"
    )
    names = {"method": "loss", "selector": "last", "metric": "letters"}
    own = {kind: f"{code}:{name}" for kind, name in names.items()}
    unsay.prepare(
        facts, tmp_path / "run", model=taught, weights="lora", max_steps=4, **own, **QUICK
    )
    with pytest.raises(unsay.InputError, match="give --method again"):
        unsay.unlearn(tmp_path / "run")
    result = unsay.run(taught, facts, tmp_path / "run", weights="lora", max_steps=4, **own, **QUICK)
    assert result["sources"] == ["zho_Hans"]
    assert result["metric"]["held_out"]["value"] == pytest.approx(7)
    assert result["residual_access"]["source"]["value"] < 0.95
    assert not list((tmp_path / "run" / "model").glob("adapter*"))
    code.write_text(code.read_text().replace("forget.mean", "forget.total"))
    with pytest.raises(unsay.InputError, match="a different"):
        unsay.run(taught, facts, tmp_path / "run", weights="lora", max_steps=4, **own, **QUICK)


def test_compare_pairs_runs_outside_all_their_sources(scoped, finished, capsys):
    assert main(["compare", str(scoped[0]), str(finished[0]), str(scoped[0]), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    first, wider, same = (line["held_out"] for line in result["runs"])
    used = {"rus_Cyrl", *finished[1]["sources"]}
    assert set(result["left_out_languages"]) == used
    tensor = unsay.LeakTensor.open(finished[0]).where(added=False)
    rest = unsay.LeakTensor(tensor.rows.filter(~pl.col("language").is_in(list(used))))
    assert wider["access"]["value"] == pytest.approx(rest.estimate().value)
    gap = wider["access"]["value"] - first["access"]["value"]
    assert wider["difference"]["value"] == pytest.approx(gap)
    assert (same["difference"]["value"], same["p_value"]) == (0, 1)
    assert main(["compare", str(scoped[0]), str(finished[0])]) == 0
    assert "against the first" in capsys.readouterr().out
