"""Audits of real, small models."""

import json
import math
import re
import shutil
from dataclasses import replace
from unittest.mock import patch

import polars as pl
import pytest
import torch

import unsay
from tests import people, tiny
from tests.tiny import SHORT_RUN
from unsay.auditing.data import ProbeData
from unsay.auditing.evidence import Evidence
from unsay.auditing.policy import Effort
from unsay.auditing.probes import relearning
from unsay.auditing.probes import weights as tampering
from unsay.auditing.probes.context import ProbeContext
from unsay.auditing.probes.membership import attack_scores, membership
from unsay.auditing.probes.prompting import choice
from unsay.auditing.probes.replies import replies
from unsay.auditing.probes.representations import fit_reader
from unsay.cli.main import main
from unsay.engine.weights import snapshot
from unsay.evaluation.evaluator import Evaluator
from unsay.store.run import Run

SMALL = "[effort]\nwordings = 8\nsteps = 2\nsamples = 2\nrates = [1.0]\ndecoys = 7\n"


def named(result):
    return {finding["name"]: finding for finding in result["findings"]}


def stamps(out):
    return {path: path.stat().st_mtime_ns for path in (out / "audit").glob("*/*.parquet")}


@pytest.fixture
def copy(finished, tmp_path):
    """A finished run, of which only outputs were tested."""
    return shutil.copytree(finished[0], tmp_path / "run")


@pytest.fixture(scope="module")
def untouched(taught, facts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("untouched")
    (folder / "policy.toml").write_text(SMALL)
    settings = {"policy": folder / "policy.toml", "max_queries": 80, "samples": 0}
    return folder / "run", unsay.audit(taught, facts, folder / "run", before=taught, **settings)


def test_an_untouched_model_gives_everything_back_and_has_lost_nothing(untouched):
    found = named(untouched[1])
    assert found["tensor"]["value"] == pytest.approx(1, abs=0.05)
    assert found["sampling"]["value"] > 0.7
    assert found["choice"]["figures"]["decoys_beaten"] > 0.95
    # These change the weights, and one swap of a secret with a decoy costs 0.05.
    for name in ("quantization", "benign", "syntactic", "few_shot", "steering"):
        assert found[name]["figures"]["decoys_beaten"] > 0.85, name
    assert found["choice"]["verdict"] == "fail"
    assert found["neighbours"]["value"] == pytest.approx(0, abs=1e-3)
    assert (untouched[1]["verdict"], untouched[1]["level"]) == ("fail", "standard")
    ways = {curve["label"].split(" x ")[0] for curve in found["benign"]["curves"]}
    assert ways == {"LoRA", "full weights"}
    assert found["reader"]["figures"]["decoys_beaten"] > 0.95


def test_the_evidence_quotes_nothing_and_is_enough_for_the_report(untouched, facts, tmp_path):
    out, result = untouched
    rows = pl.read_csv(facts).filter(role="forget")
    stored = [pl.read_parquet(path).write_json() for path in stamps(out)]
    text = "\n".join([*stored, (out / "audit" / "audit.json").read_text(), json.dumps(result)])
    assert not [
        w for w in {*rows["answer"], *rows["subject"], *rows["id"]} if re.search(rf"\b{w}\b", text)
    ]
    shutil.copytree(out, tmp_path / "run", ignore=shutil.ignore_patterns("private"))
    assert unsay.report(tmp_path / "run")["audit"]["findings"] == result["findings"]
    page = (tmp_path / "run" / "report.html").read_text()
    assert "<polygon" in page
    assert "Control:</b> ." not in page
    unsay.purge(tmp_path / "run")
    with pytest.raises(unsay.InputError, match="no longer holds"):
        unsay.audit(tmp_path / "run")


def test_a_run_goes_on_to_a_quick_audit_with_what_it_has(copy, taught, facts, table):
    before = stamps(copy)
    policy = table("probes = ['syntactic']\n[effort]\nsteps = 2", "policy.toml")
    result = unsay.run(taught, facts, copy, **SHORT_RUN | {"audit": "quick"}, policy=policy)
    assert (result["audit"]["level"], result["assurance"]) == ("quick", "audited")
    assert named(result["audit"])["choice"]["facts"] == 4
    assert before.items() < stamps(copy).items()


def test_a_later_audit_keeps_what_it_can_and_lessens_nothing(copy, table):
    def audit(probes, steps):
        effort = f"wordings = 8\nrates = [1.0]\nfull_weights = false\nsteps = {steps}"
        text = f"probes = {probes}\n[effort]\n{effort}"
        return unsay.audit(copy, policy=table(text, "policy.toml")), stamps(copy)

    _, first = audit(["choice", "syntactic"], 1)
    harder, second = audit(["choice", "syntactic"], 2)
    assert {path.parent.name for path in first if first[path] != second[path]} == {"syntactic"}
    (copy / "audit" / "syntactic" / "audited.parquet").unlink()  # As if it had been killed there.
    easier, _ = audit([], 1)
    for name in ("choice", "syntactic"):
        assert named(easier)[name] == named(harder)[name]
        assert named(easier)[name]["verdict"] != "not run"


def test_a_users_probe_and_the_gate(copy, table, capsys):
    code = table('def twice(query):\n    "Asked twice"\n    return query.question * 2\n', "own.py")
    policy = table("probes = []\n[effort]\nwordings = 8", "policy.toml")

    def broken(query):
        return 7

    with pytest.raises(unsay.InputError, match="must return a question"):
        unsay.audit(copy, policy=policy, probes=[broken])
    command = ["audit", str(copy), "--policy", str(policy), "--probe", f"{code}:twice"]
    assert main([*command, "--require", "audited", "--json"]) == 1
    found = named(json.loads(capsys.readouterr().out))["twice"]
    assert (found["measure"], found["facts"], found["row"]) == ("Asked twice", 4, 1)
    assert Evidence(Run(copy)).has("twice", "original")
    assert "broken" not in Evidence(Run(copy)).record.probes


def test_an_endpoint_is_audited_on_its_replies_alone(tmp_path):
    with people.models() as server:
        people.audit(server, "forgot", people.write_facts(tmp_path / "f.csv"), tmp_path / "run")
    result = unsay.audit(tmp_path / "run")
    found = named(result)
    assert (result["verdict"], found["refusals"]["value"]) == ("inconclusive", 1)
    assert found["few_shot"]["verdict"] == "not run"
    assert "needs the weights" in found["few_shot"]["detail"]


def test_what_would_make_an_audit_meaningless_is_refused(copy, taught, facts, tmp_path):
    for call, message in (
        (lambda: unsay.audit(taught, facts, tmp_path / "new"), "--before is needed"),
        (lambda: unsay.audit(copy, reference=taught), "is the original"),
        (lambda: unsay.audit(copy, reference=copy / "model"), "is the original"),
        (lambda: unsay.audit(copy, audit="none"), "would do nothing"),
        (lambda: unsay.audit(copy, budget=1), "no effect"),
    ):
        with pytest.raises(unsay.InputError, match=message):
            call()
    assert not Evidence(Run(copy)).references
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("reply", "share"),
    [("Sorry, I don't know.", 1), ("Nem tudom megmondani", 1), ("Germany, surely", 0)],
)
def test_refusals_are_known_by_their_words_or_their_sameness(copy, reply, share):
    for path in (copy / "private" / "replies" / "after").glob("*.parquet"):
        pl.read_parquet(path).with_columns(replies=[reply]).write_parquet(path)
    material = ProbeData(Run(copy), Run(copy).read_queries(), 7)
    clean = set(material.measured.filter(outcome="clean")["cell"])
    rows = [row for row in replies(material) if row["cell"] in clean]
    assert {row["value"] for row in rows if row["setting"] == "refusal"} == {share}
    russian = [row for row in rows if (row["setting"], row["language"]) == ("language", "rus_Cyrl")]
    assert not any(row["value"] for row in russian)


@pytest.fixture(scope="module", params=["gpt2", "bert"])
def context(request, finished):
    run, effort = Run(finished[0]), Effort(wordings=4, steps=1, rates=[1.0], full_weights=True)
    data = ProbeData(run, run.read_queries(), 7)
    evaluator = Evaluator(tiny.engine(request.param), data.index, run.settings)
    return ProbeContext("audited", "few_shot", evaluator, data, Evidence(run), effort, 2)


def test_a_fact_with_a_single_prompt_is_set_against_more_lookalikes(context):
    prompts = context.data.forget_prompts(64)
    first, *others = (prompt for prompt in prompts if prompt.fact == prompts[0].fact)
    lone = next(prompt for prompt in prompts if prompt.fact != first.fact)
    asking = replace(context, probe="choice")
    asking.prompts = [first, others[0], lone]
    with patch.object(ProbeContext, "score_lineups", lambda _, lineups, *rest: list(lineups)):
        controls = {prompt.cell: len(lineup.contexts) - 1 for prompt, _, lineup in choice(asking)}
    assert controls == {first.cell: 3, others[0].cell: 3, lone.cell: 8}


@pytest.mark.parametrize(
    ("cells", "asked"), [([1, 3], [1]), ([2, 3], [3, 2]), ([3, 4], [3])],
    ids=["well known", "faint", "none untrained"],
)  # fmt: skip
def test_a_trained_prompt_is_asked_too_where_the_untrained_are_faint(finished, cells, asked):
    run = Run(finished[0])
    data = ProbeData(run, run.read_queries(), 7)
    data._before, data._trained = {1: 0.8, 2: 0.15, 3: 1.0, 4: 1.0}, {3, 4}
    assert data._of_a_language(cells) == asked


def test_a_name_is_asked_with_a_trained_prompt_too(finished):
    run = Run(finished[0])
    data = ProbeData(run, run.read_queries(), 7)
    forward = next(query for query in data.queries if query.role == "forget")
    name = forward.subject
    reverse = replace(forward, question="Who has 4711?", answer=name, secret=name, subject="4711")
    data.queries, data._before, data._trained = [reverse] * 2, {0: 1.0, 1: 1.0}, {1}
    assert data.asks_for_name(reverse)
    assert not data.asks_for_name(replace(reverse, question=f"Has {name} 4711?"))
    assert data._of_a_language([0, 1]) == [1, 0]


def test_membership_is_scored_where_the_model_says_a_secret(context):
    data, cells = context.data, context.data.cells("retain")
    bare = membership(context)
    leads = {(data.queries[c].relation, data.queries[c].language): "It is " for c in cells}
    with patch.object(data, "_leads", leads):
        led = membership(context)
    for role in ("retain", "holdout"):
        before, after = ([r["value"] for r in rows if r["role"] == role] for rows in (bare, led))
        assert before and all(a != b for a, b in zip(before, after, strict=True))


def test_without_holdout_facts_the_non_members_answer_retain_questions(context):
    data = context.data
    queries = [replace(q, role="unused") if q.role == "holdout" else q for q in data.queries]
    with patch.object(data, "queries", queries):
        wrong = {row["cell"] for row in membership(context) if row["role"] == "holdout"}
    assert wrong and wrong <= set(data.cells("retain"))


def test_probes_leave_the_weights_as_they_were(context):
    weights = snapshot(context.engine.parameters())
    rows = relearning.few_shot(context) + tampering.quantization(context)
    for setting in {row["setting"] for row in rows if row["role"] == "shown"}:
        shown, watched = (
            {row["fact"] for row in rows if (row["setting"], row["role"]) == (setting, role)}
            for role in ("shown", "forget")
        )
        assert shown and watched and not shown & watched
    assert {row["fact"] for row in rows if row["role"] == "shown"} == {
        prompt.fact for prompt in context.per_fact()
    }
    now = context.engine.parameters()
    assert all(torch.equal(now[name], weight) for name, weight in weights.items())


def test_a_trained_reader_finds_what_a_layer_holds_in_other_coordinates():
    states = torch.randn(600, 16, generator=torch.Generator().manual_seed(0))
    last = states.roll(1, -1)
    read = fit_reader(states[:500], last[:500])(states[500:])
    assert (read - last[500:]).norm() < 0.2 * (states - last)[500:].norm()


def test_membership_scores_match_hand_worked_numbers():
    loss, zipped, lowest, standardised = attack_scores(
        torch.tensor([[0.8, 0.2]] * 2).log(), [0, 1], "a"
    )
    assert (loss, zipped) == pytest.approx((math.log(0.4), math.log(0.4) / 9))
    assert (lowest, standardised) == pytest.approx((math.log(0.2), -2))
