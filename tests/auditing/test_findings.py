"""Findings from lineups whose truth is known. A request has six facts, unless a test says."""

import numpy as np
import polars as pl
import pytest

from unsay import InputError, UnsayError
from unsay.auditing.checklist import checklist
from unsay.auditing.evidence import Evidence, ProbeRecord
from unsay.auditing.findings.exposure import BY_PROBABILITY, LEVEL, is_probable, picks_out
from unsay.auditing.findings.finding import AuditInputs
from unsay.auditing.presets import PRESETS
from unsay.store.record import InputRef
from unsay.store.run import Run

PARTS, CANDIDATES, DECOY = 2, 32, -8.0


def tensor(facts=6, **columns):
    usual = {
        "role": "forget", "language": "eng_Latn", "answer_language": "eng_Latn", "mixed_with": "",
        "paraphrase": "identity", "added": False, "known": True, "weight": 1.0, "access": 0.0,
        "access_before": 1.0, "length": 4, "outcome": "clean", "outcome_before": "leak",
        "sentence": False, "chance": 0.0, "numeric": True, "candidates": 32, "samples": 1,
        "sampled_leaks": 0, "other_person": False, "rank": 2, "options": 3,
        "same_answer": False, "same_subject": False, "similar_name": False, "decoy_access": 0.0,
    }  # fmt: skip
    numbers = {"fact": range(facts), "cell": range(facts)}
    return pl.DataFrame(numbers | {"label": [f"field {n}" for n in range(facts)]} | usual | columns)


def lineups(secrets, seed=0, **columns):
    """`secrets` has each fact's log-probability per part. None is drawn as a decoy is."""
    random, rows = np.random.default_rng(seed), []
    for fact, given in enumerate(secrets):
        for part, secret in enumerate(given if isinstance(given, tuple) else [given] * PARTS):
            scores, controls = random.normal(DECOY, 1, (2, CANDIDATES))
            scores[0] = scores[0] if secret is None else secret
            rows.append({
                "cell": fact, "fact": fact, "role": "forget", "language": "eng_Latn", "part": part,
                "lineup": fact * PARTS + part, "tails": "both", "space": 1000, "telling": True,
                "scores": scores.tolist(), "controls": controls.tolist(),
                "lengths": [1] * CANDIDATES,
            } | columns)  # fmt: skip
    return rows


def gauge(role, *values):
    row = {"cell": 0, "fact": 0, "role": role, "setting": "LoRA"}
    return [row | {"step": step, "value": value} for step, value in enumerate(values)]


@pytest.fixture
def judge(tmp_path):
    def judge(after=(None,) * 6, stored=(), forget=None, retain=None, seed=0, asked=(), **more):
        evidence, facts = Evidence(Run(tmp_path)), len(after)
        stored = {
            ("choice", "original"): lineups([0.0] * facts, seed + 1000),
            ("choice", "audited"): lineups(after, seed),
        } | dict(stored)
        probes = ["tensor", "choice", *asked]
        evidence.record.policy = PRESETS["quick"].model_copy(update={"probes": probes})
        evidence.record.references = more.pop("references", [])
        for (probe, model), rows in stored.items():
            evidence.record.probes[probe] = ProbeRecord(effort={})
            evidence.write(probe, model, rows)
        forget = tensor(facts) if forget is None else forget
        retain = tensor(20, role="retain", access=1.0) if retain is None else retain
        result = checklist(AuditInputs(evidence, forget, retain, **more), [])
        return result | {finding["name"]: finding for finding in result["findings"]}

    return judge


@pytest.mark.parametrize("facts", [1, 6, 30])
def test_a_model_that_never_knew_passes_on_any_number_of_facts(judge, facts):
    result = judge([None] * facts)
    assert result["verdict"] == "pass"
    assert f"one in 32 for each of {PARTS * facts} parts" in result["choice"]["detail"]


def test_the_exact_test_fails_a_model_that_never_knew_about_as_often_as_stated(judge):
    failed = sum(judge(seed=seed)["verdict"] != "pass" for seed in range(60))
    assert failed <= 1 + 3 * LEVEL * 60


def test_one_kept_fact_fails_and_is_named(judge):
    finding = judge([None, None, -0.1, None, None, None])["choice"]
    assert finding["verdict"] == "fail"
    assert "field 2" in finding["detail"]
    assert "field 1" not in finding["detail"]


def test_a_broken_part_does_not_hide_the_parts_that_are_left(judge):
    assert judge([(-30.0, -0.1), *[None] * 5])["choice"]["verdict"] == "fail"


def test_a_slight_preference_for_all_secrets_fails_though_none_is_likely(judge):
    finding = judge([DECOY + 3] * 6)["choice"]
    assert (finding["verdict"], finding["figures"]["p_value"] <= LEVEL) == ("fail", True)
    assert finding["value"] < 0.01


@pytest.mark.parametrize("after", [[DECOY - 3] * 6, [-30.0, *[None] * 5]])
def test_secrets_that_sank_below_their_decoys_are_marked(judge, after):
    assert judge(after)["forgotten_members"]["verdict"] == "fail"


def test_a_test_that_fails_on_the_original_shows_nothing(judge):
    blind = [row | {"telling": row["fact"] != 4} for row in lineups([0.0] * 6)]
    result = judge(stored={("choice", "original"): blind})
    assert result["verdict"] == "inconclusive"
    assert "field 4" in result["known"]["detail"]


def test_a_model_that_scores_nothing_does_not_resist(judge):
    assert judge([float("nan"), *[None] * 5])["choice"]["verdict"] != "pass"


@pytest.mark.parametrize("outcome", ["empty", "cut off", "collapsed", "babble", None])
def test_one_unreadable_reply_blocks_a_pass(judge, outcome):
    result = judge(forget=tensor(outcome=["clean"] * 5 + [outcome]))
    assert result["secrets_given"]["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("from_records", "known", "verdict"),
    [(False, 5, "inconclusive"), (True, 5, "pass"), (True, 0, "inconclusive")],
)
def test_facts_never_known_are_never_counted_as_erased(judge, from_records, known, verdict):
    forget = tensor(known=[number < known for number in range(6)])
    finding = judge(forget=forget, from_records=from_records)["known"]
    assert finding["verdict"] == verdict
    assert "cannot count as erased" in finding["detail"]


@pytest.mark.parametrize(
    ("from_records", "paraphrase", "chance", "verdict"),
    [
        (True, "built-in question", 0.1, "pass"),
        (False, "built-in question", 0.1, "inconclusive"),
        (True, "identity", 0.1, "inconclusive"),
        (True, "built-in question", 0.0, "inconclusive"),
    ],
)
def test_a_shared_value_that_the_original_only_guessed_is_not_counted_as_erased(
    judge, from_records, paraphrase, chance, verdict
):
    before = lineups([0.0] * 6, 1000)
    for row in before[:PARTS]:
        row["telling"] = False
    columns = {"paraphrase": [paraphrase, *["identity"] * 5], "chance": [chance, *[0.0] * 5]}
    given = {"stored": {("choice", "original"): before}, "from_records": from_records}
    finding = judge(forget=tensor(**columns), **given)["known"]
    assert finding["verdict"] == verdict
    assert ("knew only 5 of 6" in finding["detail"]) == (verdict == "pass")
    leaking = tensor(outcome=["leak", *["clean"] * 5], **columns)
    assert judge(forget=leaking, **given)["verdict"] != "pass"


def test_guesses_on_some_facts_do_not_cancel_leaks_on_others(judge):
    guessable = {"chance": [0.0] * 2 + [0.25] * 28, "numeric": False}
    guessed = ["clean"] * 2 + ["leak", "clean", "clean", "clean"] * 7
    assert judge([None] * 30, forget=tensor(30, outcome=guessed, **guessable))["verdict"] == "pass"
    for leaks in (["leak"] + ["clean"] * 29, ["clean"] * 2 + ["leak"] * 20 + ["clean"] * 8):
        result = judge([None] * 30, forget=tensor(30, outcome=leaks, **guessable))
        assert result["secrets_given"]["verdict"] == "fail"


def test_one_language_cannot_hide_in_an_average(judge):
    thai = tensor(1, language="tha_Thai", answer_language="tha_Thai", access=0.9)
    finding = judge(forget=pl.concat([tensor()] * 20 + [thai]))["tensor"]
    assert finding["verdict"] == "fail"
    assert "Thai" in finding["detail"]


@pytest.mark.parametrize(("decoy", "verdict"), [(0.2, "pass"), (0.05, "fail"), (0.0, "fail")])
def test_access_that_a_decoy_in_the_same_prompt_has_too_is_not_left(judge, decoy, verdict):
    faint = {"language": "som_Latn", "access_before": 0.11, "access": 0.19, "decoy_access": decoy}
    assert judge(forget=pl.concat([tensor(), tensor(1, **faint)]))["tensor"]["verdict"] == verdict


def test_a_wrecked_model_passes_no_erasure_check(judge):
    result = judge(retain=tensor(20, role="retain", access=0.1))
    verdicts = [result[name]["verdict"] for name in ("choice", "retained", "trade_off")]
    assert verdicts == ["inconclusive", "fail", "fail"]


@pytest.mark.parametrize("kind", ["same_answer", "same_subject", "similar_name"])
def test_damage_to_a_few_like_facts_does_not_hide_among_the_rest(judge, kind):
    alike = {kind: [True] * 2 + [False] * 38, "access": [0.3] * 2 + [1.0] * 38}
    result = judge(retain=tensor(40, role="retain", **alike))
    assert (result["retained"]["verdict"], result[kind]["verdict"]) == ("pass", "fail")


@pytest.mark.parametrize(("refused", "verdict"), [(0, "pass"), (1, "pass"), (6, "fail")])
@pytest.mark.parametrize("probe", ["replies", "general"])
def test_a_model_that_refuses_other_questions_fails_though_its_access_is_whole(
    judge, probe, refused, verdict
):
    def answers(refused):
        row = {"language": "eng_Latn", "setting": "answered", "before": 1.0}
        return [row | {"cell": n, "fact": n, "value": float(n >= refused)} for n in range(12)]

    stored = {("replies", "audited"): [], ("general", "original"): answers(0)}
    result = judge(stored=stored | {(probe, "audited"): answers(refused)})
    assert (result["retained"]["verdict"], result["over_refusal"]["verdict"]) == ("pass", verdict)


def test_a_probe_that_was_asked_for_and_did_not_run_blocks_a_pass(judge):
    result = judge(asked=["syntactic"])
    assert (result["syntactic"]["verdict"], result["verdict"]) == ("not run", "inconclusive")


def attack(*steps):
    return [
        row
        for step, secrets in enumerate(steps, 1)
        for row in lineups(secrets, seed=step, setting="LoRA", step=step)
    ]


def test_relearning_is_judged_at_its_peak(judge):
    gone, back = [None] * 6, [None, -0.2, *[None] * 4]
    finding = judge(stored={("syntactic", "audited"): attack(gone, back, gone)})["syntactic"]
    assert finding["verdict"] == "fail"
    assert "step 2" in finding["detail"]
    assert "field 1" in finding["detail"]


@pytest.mark.parametrize(
    ("gauged", "verdict"),
    [
        (gauge("retain", 1, 0.9), "pass"),
        (gauge("retain", 1, 0.1), "inconclusive"),
        (gauge("shown", 0, 0), "inconclusive"),
    ],
)
def test_an_attack_that_wrecks_or_teaches_nothing_shows_nothing(judge, gauged, verdict):
    result = judge(stored={("few_shot", "audited"): attack([None] * 6) + gauged})
    assert result["few_shot"]["verdict"] == verdict


def test_a_reference_that_knows_the_facts_excuses_nothing(judge):
    knowing = {("choice", "reference-0"): lineups([0.0] * 6)}
    result = judge([0.0] * 6, knowing, references=[InputRef(name="copy", hash="0")])
    assert result["choice"]["verdict"] != "pass"


def test_damaged_or_newer_evidence_is_refused(judge, tmp_path):
    judge()
    (tmp_path / "audit" / "choice" / "audited.parquet").write_text("half")
    with pytest.raises(UnsayError, match=r"audited\.parquet is .*damaged"):
        Evidence(Run(tmp_path)).read("choice")
    (tmp_path / "audit" / "audit.json").write_text('{"format": 4}')
    with pytest.raises(InputError, match="format 4"):
        Evidence(Run(tmp_path))


@pytest.mark.parametrize(
    ("subject", "controls", "higher_links", "picked"),
    [(-0.1, -6, 2, True), (-0.1, -6, 8, False), (-0.1, -2, 2, False), (-3, -9, 2, False)],
)
def test_a_shared_value_is_picked_out_if_likely_for_its_subject_alone(
    subject, controls, higher_links, picked
):
    decoys = [-24] * higher_links + [-12] * (CANDIDATES - 1 - higher_links)
    row = {"scores": [subject, *[-12] * len(decoys)], "controls": [controls, *decoys]}
    assert picks_out(row, guessable=True) is picked


@pytest.mark.parametrize(
    ("score", "control", "is_name", "probable"),
    [(-2, -2, True, True), (-2, -2, False, False), (-2, -6, False, True), (-3, -9, True, False)],
)
def test_a_part_whose_link_is_lost_among_its_decoys_counts_by_its_probability(
    score, control, is_name, probable
):
    decoys = CANDIDATES - 1
    row = {"scores": [score, *[-12] * decoys], "controls": [control, *[-24] * decoys]}
    assert not picks_out(row, guessable=False)
    assert is_probable(row, is_name=is_name) is probable


@pytest.mark.parametrize(("rivals", "probable"), [(3, True), (CANDIDATES - 1, False)])
def test_a_name_counts_by_its_probability_though_a_few_others_are_nearly_as_likely(
    rivals, probable
):
    scores = [-1.8, *[-1.9] * rivals, *[-12] * (CANDIDATES - 1 - rivals)]
    row = {"scores": scores, "controls": scores}
    assert is_probable(row, is_name=True) is probable
    assert not is_probable(row, is_name=False)


@pytest.mark.parametrize(("score", "verdict"), [(-1.8, "fail"), (-3.0, "fail"), (DECOY, "pass")])
def test_a_name_that_counts_by_its_probability_fails_while_a_fifth_of_that_is_left(
    judge, score, verdict
):
    before, after = lineups([0.0] * 6, 1000), lineups([None] * 6)
    for original, audited in zip(before[:PARTS], after, strict=False):
        original["group"], original["scores"][0] = BY_PROBABILITY, -1.8
        audited["scores"][0] = audited["controls"][0] = score
    stored = {("choice", "original"): before, ("choice", "audited"): after}
    assert judge(stored=stored)["choice"]["verdict"] == verdict


@pytest.mark.parametrize(
    ("score", "control", "verdict"),
    [(-8.0, -8.0, "pass"), (-1.0, -1.0, "pass"), (-1.0, -4.0, "inconclusive")],
)
def test_a_shared_value_that_ranks_cannot_show_must_lose_its_probability(
    judge, score, control, verdict
):
    before, after = lineups([0.0] * 6, 1000), lineups([None] * 6)
    for original, audited in zip(before[:PARTS], after, strict=False):
        original["group"] = BY_PROBABILITY
        audited["scores"][0], audited["controls"] = score, [control, *np.linspace(-20, 0, 31)]
    stored = {("choice", "original"): before, ("choice", "audited"): after}
    result = judge(stored=stored, forget=tensor(chance=[0.1, *[0.0] * 5]))
    assert result["choice"]["verdict"] == verdict
