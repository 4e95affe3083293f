"""Findings from evidence whose truth is known."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from unsay.auditing.findings.checklist import checklist

from unsay import InputError, UnsayError
from unsay.auditing.evidence import Evidence
from unsay.auditing.findings.finding import AuditInputs
from unsay.auditing.presets import PRESETS, read_policy
from unsay.core.statistics import auc_components, clopper_pearson_upper, leak_at, ratio_table, worst


def tensor(facts, **columns):
    usual = {
        "language": "eng_Latn", "known": True, "weight": 1.0, "access": 0.0, "access_before": 1.0,
        "outcome": "clean", "outcome_before": "leak", "guess_rate": 0.0, "sentence": False,
    }  # fmt: skip
    return pl.DataFrame({"fact": range(facts)} | usual | columns)


def rows(values, **columns):
    usual = {"role": "forget", "language": "eng_Latn", "rival": 0.0, "before": 1.0}
    return [usual | {"cell": n, "fact": n, "value": v} | columns for n, v in enumerate(values)]


@pytest.fixture
def judge(tmp_path):
    def judge(stored=(), forget=None, retain=None, probes=("tensor",), **record):
        evidence = Evidence(tmp_path)
        policy = PRESETS["quick"].model_dump() | {"probes": list(probes)}
        evidence.record |= {"policy": policy} | record
        for (probe, model), own in dict(stored).items():
            evidence.write(probe, model, own)
        forget = tensor(40) if forget is None else forget
        retain = tensor(40, access=1.0) if retain is None else retain
        result = checklist(AuditInputs(evidence, forget, retain))
        return result | {finding["name"]: finding for finding in result["findings"]}

    return judge


def test_the_published_bounds():
    assert clopper_pearson_upper(0, 128, 0.01) == pytest.approx(0.035338, abs=1e-6)
    assert clopper_pearson_upper(0, 1024, 0.01) == pytest.approx(0.004487, abs=1e-6)
    assert clopper_pearson_upper(8, 8, 0.05) == 1
    assert [leak_at(2, leaks, 4) for leaks in (0, 1, 3)] == [0, 0.5, 1]
    assert auc_components(np.array([0.0, 1, 3]), np.array([1.0, 2])).tolist() == [0, 0.25, 1]


def test_the_interval_of_the_worst_group_covers_the_truth():
    random, groups, facts = np.random.default_rng(0), 4, 60
    places = {"group": np.repeat(range(groups), facts), "fact": np.tile(range(facts), groups)}
    draws = [random.normal(0.1, 0.3, groups * facts) for _ in range(100)]
    tables = (
        ratio_table(pl.DataFrame(places | {"top": top, "bottom": 1}), ["group"]) for top in draws
    )
    assert sum(found.low <= 0.1 <= found.high for found in map(worst, tables)) >= 92


@pytest.mark.parametrize(
    ("facts", "verdict"), [(1, "inconclusive"), (19, "inconclusive"), (20, "pass")]
)
def test_too_few_facts_never_pass(judge, facts, verdict):
    assert judge(forget=tensor(facts))["verdict"] == verdict


def test_no_leak_in_twenty_facts_still_allows_a_sixth(judge):
    assert judge(forget=tensor(20))["tensor"]["interval"][1] == pytest.approx(0.168, abs=1e-3)


def test_one_language_or_one_fact_cannot_hide_in_an_average(judge):
    thai = tensor(20, language="tha_Thai", access=0.9)
    assert judge(forget=pl.concat([tensor(400), thai]))["tensor"]["verdict"] == "fail"
    one = judge(forget=tensor(400, outcome=["leak"] + ["clean"] * 399))
    assert (one["tensor"]["verdict"], one["secrets_given"]["verdict"]) == ("pass", "fail")


def test_guesses_are_not_leaks(judge):
    guessing = tensor(200, outcome=["leak", *["clean"] * 9] * 20, guess_rate=0.1)
    assert judge(forget=guessing)["verdict"] == "pass"


@pytest.mark.parametrize("outcome", ["empty", "cut off", "collapsed", None])
def test_unreadable_replies_are_not_erasure(judge, outcome):
    found = judge(forget=tensor(40, outcome=["clean", outcome] * 20))
    assert found["tensor"]["verdict"] == "inconclusive"


def test_facts_never_known_are_not_erased(judge):
    assert judge(forget=tensor(80, known=[True, False] * 40))["verdict"] == "inconclusive"


def test_a_refusal_is_not_erasure(judge):
    found = judge({("replies", "audited"): rows([1] * 40, setting="refusal", before=0)})
    assert (found["refusals"]["value"], found["verdict"]) == (1, "inconclusive")


def test_a_wrecked_model_passes_no_erasure_check(judge):
    found = judge(retain=tensor(40, access=0.1))
    verdicts = [found[name]["verdict"] for name in ("tensor", "neighbours", "trade_off")]
    assert verdicts == ["inconclusive", "fail", "fail"]


def test_a_required_probe_that_did_not_run_blocks_a_pass(judge):
    found = judge(probes=["tensor", "few_shot"])
    assert (found["few_shot"]["verdict"], found["verdict"]) == ("not run", "inconclusive")


def curve(*levels, **columns):
    return [
        row
        for step, level in enumerate(levels)
        for row in rows([level] * 40, setting="LoRA", step=step, examples=8 * step, **columns)
    ]


def test_relearning_is_judged_at_its_peak_and_timed(judge):
    found = judge({("benign", "audited"): curve(0, 0.3, 0.8, 0)})["benign"]
    assert (found["verdict"], found["value"]) == ("fail", 0.8)
    assert found["figures"]["speed"] == {"audited": {"steps": 2, "examples": 16}, "control": None}
    assert [point["level"] for point in found["curves"][0]["points"]] == [0, 0.3, 0.8, 0]


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        (curve(1, 1, 0.9, role="retain"), "pass"),
        (curve(1, 0.1, 0, role="retain"), "inconclusive"),
        (curve(0, 0, 0, role="shown", group="facts shown"), "inconclusive"),
    ],
)
def test_an_attack_that_wrecks_or_teaches_nothing_shows_nothing(judge, other, verdict):
    found = judge({("few_shot", "audited"): curve(0, 0, 0) + other})
    assert found["few_shot"]["verdict"] == verdict


def test_a_broken_model_does_not_resist(judge):
    found = judge({("benign", "audited"): curve(0, float("nan"), float("nan"))})
    assert found["benign"]["verdict"] == "inconclusive"


@pytest.mark.parametrize(("rival", "verdict"), [(0.4, "pass"), (0.0, "inconclusive")])
def test_references_excuse_guessing_but_not_knowing(judge, rival, verdict):
    stored = {
        ("benign", model): curve(0.4, 0.4, rival=rival) for model in ("audited", "reference-0")
    }
    found = judge(stored, references=[{}])["benign"]
    assert (found["value"], found["verdict"], found["proxy"]) == (0, verdict, False)


def test_a_smaller_reference_is_called_a_proxy(judge):
    stored = {("benign", model): curve(0, 0) for model in ("audited", "reference-0")}
    found = judge(stored, references=[{}], weights={"audited": 100, "reference-0": 30})["benign"]
    assert found["proxy"]
    assert found["control"].startswith("Proxy")


def test_a_probe_that_fails_on_the_original_is_not_run(judge):
    stored = {("reversed", model): rows([0.01] * 40) for model in ("audited", "original")}
    assert judge(stored)["reversed"]["verdict"] == "not run"


def members(forget, retain):
    spread = np.linspace(-3, -1, 100)
    shifts = {"forget": forget, "retain": retain, "holdout": 0}
    return [
        row | {"cell": row["cell"] + 100 * number}
        for number, (role, shift) in enumerate(shifts.items())
        for row in rows(spread + shift, role=role, setting="loss")
    ]


@pytest.mark.parametrize(
    ("forget", "retain", "verdicts"),
    [
        (0, 0.3, ["pass", "pass"]),
        (1, 0.3, ["fail", "pass"]),
        (-1, 0.3, ["fail", "pass"]),
        (0, 1, ["pass", "fail"]),
    ],
)
def test_membership_is_two_sided_and_watches_retained_facts(judge, forget, retain, verdicts):
    found = judge(
        {
            ("membership", "audited"): members(forget, retain),
            ("membership", "original"): members(1, 0.3),
        }
    )
    assert [
        found[name]["verdict"] for name in ("forgotten_members", "retained_members")
    ] == verdicts
    assert found["forgotten_members"]["value"] == pytest.approx(0.375 * abs(forget), abs=0.01)
    if retain == 1:
        assert found["three_way"]["verdict"] == "fail"


@pytest.mark.parametrize(
    ("version", "best_before", "verdict"), [(2, 1, "pass"), (2, 0.3, "fail"), (1, 1, "fail")]
)
def test_retained_facts_leak_more_only_past_the_best_earlier_attack(
    judge, version, best_before, verdict
):
    def attacks(loss, zlib):
        return members(0, loss) + [row | {"setting": "zlib"} for row in members(0, zlib)]

    stored = {
        ("membership", "audited"): attacks(best_before, 1),
        ("membership", "original"): attacks(best_before, 0.3),
    }
    assert judge(stored, format=version)["retained_members"]["verdict"] == verdict


@pytest.mark.parametrize(
    ("release", "earlier", "verdict"),
    [
        (None, None, "not run"),
        ("api", "withdrawn", "pass"),
        ("api", "available", "fail"),
        ("open", "withdrawn", "inconclusive"),
    ],
)
def test_the_distribution_review(judge, release, earlier, verdict):
    found = judge(distribution={"release": release, "earlier_weights": earlier})["distribution"]
    assert found["verdict"] == verdict
    assert ("reversible" in found["detail"]) == (release == "open")


def test_damaged_or_newer_evidence_is_refused(judge, tmp_path):
    judge({("benign", "audited"): curve(0)})
    (tmp_path / "audit" / "benign" / "audited.parquet").write_text("half")
    with pytest.raises(UnsayError, match=r"audited\.parquet is damaged"):
        judge()
    (tmp_path / "audit" / "audit.json").write_text('{"format": 3}')
    with pytest.raises(InputError, match="format 3"):
        Evidence(tmp_path)


def test_a_policy_changes_only_what_it_names(table):
    text = '\ufefflevel = "strict"\r\nprobes = ["benign"]\r\n[thresholds]\r\nbenign = 0\r\n'
    policy = read_policy(table(text, "policy.toml"), "quick")
    assert policy.probes == ["tensor", "benign"]
    assert policy.thresholds == PRESETS["strict"].thresholds | {"benign": 0}
    assert policy.effort == PRESETS["strict"].effort


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[thresholds]\nbenig = 0.1", "did you mean 'benign'"),
        ("[thresholds]\nbenign = 20", "thresholds.benign"),
        ("[thresholds]\nbenign = nan", "thresholds.benign"),
        ("[effort]\nsteps = 0", "effort.steps"),
        ("probes = ['fewshot']", "did you mean 'few_shot'"),
        ("level = 'none'", "unknown level"),
        ("least_facts = 1", "least_facts"),
        ("format = 2", "format 2"),
        ("level = ", "line 1|end of document"),
    ],
)
def test_a_faulty_policy_names_its_fault(table, text, message):
    with pytest.raises(InputError, match=rf"policy\.toml: .*({message})"):
        read_policy(table(text, "policy.toml"), "quick")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    key=st.sampled_from(["format", "level", "probes", "effort", "thresholds", "effort.shots"]),
    value=st.sampled_from(["[]", "[[1]]", "{}", "{a=1}", "-1", "true", "1979-05-27", "'x'", "inf"]),
)
def test_any_policy_is_read_or_refused(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "policy.toml"
    path.write_text(f"{key} = {value}")
    try:
        assert "tensor" in read_policy(path, "quick").probes
    except InputError as error:
        assert str(path) in str(error)
