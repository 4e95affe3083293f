"""Two real processes against one."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import unsay
from tests import tiny
from tests.engine.test_engine import COMPLETIONS
from tests.losses.test_methods import QUERIES
from tests.tiny import SHORT_FLAGS, SHORT_RUN
from unsay.engine.distributed import data_parallel
from unsay.engine.distributed.replicas import FsdpConfig
from unsay.engine.distributed.runtime import ProcessGroup, process_group
from unsay.engine.generation import Request
from unsay.losses.methods import METHODS
from unsay.selection.calibration import calibrate
from unsay.settings import Settings
from unsay.training import checkpoint
from unsay.training.gradients import Term, accumulate
from unsay.training.leveling import LevelingStep
from unsay.training.sweep import restoring_weights

CPU = torch.device("cpu")


@pytest.fixture(scope="module", autouse=True)
def disbanding():
    yield
    if ProcessGroup.present:
        ProcessGroup.present.close()


def assert_alike(result, expected):
    """Sums are taken in another order, and training magnifies the difference in rounding."""
    assert (result["verdict"], result["sources"]) == (expected["verdict"], expected["sources"])
    for name in expected["training"].keys() - {"weights"}:  # A hash of every bit.
        assert result["training"][name] == pytest.approx(expected["training"][name], abs=0.01)
    for name, way in expected["ways_back"].items():
        left = result["ways_back"][name]["residual_access"]["value"]
        assert left == pytest.approx(way["residual_access"]["value"], abs=0.01)


def pair(kind, fsdp=False):
    alone, shared = tiny.engine(kind), tiny.engine(kind)
    shared.group, shared.fsdp = process_group(2, CPU), FsdpConfig("cpu", False) if fsdp else None
    return alone, shared


def rows_run_here(engine):
    """A list that grows by the number of positions read in each of the leader's passes."""
    seen, run = [], engine.runner.run
    engine.runner.run = lambda inputs, scored, **more: (
        seen.append(len(scored)) or run(inputs, scored, **more)
    )
    return seen


@pytest.mark.parametrize("fsdp", [False, True])
@pytest.mark.parametrize("kind", ["llama", "gpt2", "xlm-roberta"])
def test_scores_replies_and_states_are_those_of_one_process(kind, fsdp):
    engines = pair(kind, fsdp)
    counts = [rows_run_here(engine) for engine in engines]
    examples = engines[0].encoder.examples(COMPLETIONS)
    torch.testing.assert_close(*(engine.score(examples).total for engine in engines))
    assert not counts[1] if fsdp else 0 < sum(counts[1]) < sum(counts[0])
    torch.testing.assert_close(*(engine.score(examples[:1]).total for engine in engines))
    torch.testing.assert_close(
        *(engine.states(examples) for engine in engines), atol=1e-4, rtol=1e-4
    )
    requests = [Request(example.tokens, 5, seed or None) for seed, example in enumerate(examples)]
    first, second = (
        engine.fill(examples, [[None, 1]] * len(examples))[1]
        if engine.masked
        else engine.generate(requests)
        for engine in engines
    )
    assert first == second


def training_cases():
    """Two methods are quick enough for every commit."""
    usual = ("decoy-level", "npo-odds")
    for config in (
        *({"method": name} for name in METHODS),
        {"weights": "lora"},
        {"weights": "all"},
    ):
        marks = () if config.get("method") in usual else pytest.mark.slow
        yield pytest.param(config, False, marks=marks)
        yield pytest.param(config, True, marks=marks)


@pytest.mark.parametrize(("config", "fsdp"), list(training_cases()), ids=str)
def test_every_method_takes_the_steps_of_one_process(config, fsdp):
    results = []
    for engine in pair("llama", fsdp):
        engine.runner.checkpointing = "weights" in config
        engine.runner.capacity = 40  # Several rounds, and not as many in each process.
        with restoring_weights(engine, QUERIES, Settings(known_threshold=1e-9, **config)) as begin:
            trial = begin(["eng_Latn"])
            start, seen = trial.snapshot(), rows_run_here(engine)
            trial.advance(3)
            moved = torch.cat([(w - start[name]).flatten() for name, w in trial.snapshot().items()])
            results.append((moved, sum(seen), engine.score(trial.data.forget_examples).total))
    (moved, work, totals), (moved_too, own_work, totals_too) = results
    assert (moved - moved_too).norm() < 0.01 * moved.norm()
    assert own_work < work
    torch.testing.assert_close(totals, totals_too, atol=1e-3, rtol=1e-4)


def weights_held(engine, jobs):
    return [sum(weight.to_local().numel() for weight in engine.model.parameters())] * len(jobs)


def test_under_fsdp_each_process_holds_half_of_the_weights():
    _, shared = pair("llama", fsdp=True)
    half = shared.model.num_parameters() / 2
    assert shared.map_sharded(weights_held, [0, 1], [0, 1]) == pytest.approx([half, half], rel=0.01)


def test_calibration_is_that_of_one_process():
    rows = {
        code: [replace(query, language=code, question=word + query.question) for query in QUERIES]
        for code, word in (("eng_Latn", ""), ("deu_Latn", "Oslo "), ("fra_Latn", "Paris is "))
    }
    engines = pair("llama")
    counts = [rows_run_here(engine) for engine in engines]
    alone, shared = (calibrate(engine, rows, Settings()) for engine in engines)
    assert shared.similarity == pytest.approx(alone.similarity, abs=1e-4)
    assert sum(counts[1]) < sum(counts[0])


def test_a_steered_model_is_not_measured_by_unsteered_workers():
    engines = pair("llama")
    examples = engines[0].encoder.examples(COMPLETIONS)
    before = engines[1].score(examples).total
    for engine in engines:
        engine.model.model.norm.register_forward_hook(lambda _, __, output: -output)
    torch.testing.assert_close(*(engine.score(examples).total for engine in engines))
    assert not torch.allclose(engines[1].score(examples).total, before)


def fails_in_a_worker(engine, jobs):
    if engine.group is None and engine.runner.capacity > jobs[0]:
        raise torch.OutOfMemoryError("CUDA out of memory") if jobs[0] else ValueError("no luck")
    return [engine.runner.capacity] * len(jobs)


def test_errors_reach_the_leader_and_leave_the_group_working():
    alone, shared = pair("llama")
    examples = shared.encoder.examples(COMPLETIONS)
    assert shared.map_sharded(fails_in_a_worker, [40, 40], [0, 1]) == [32, 32]
    with pytest.raises(unsay.UnsayError, match="worker 1: ValueError: no luck"):
        data_parallel.map_sharded(shared, fails_in_a_worker, [0, 0], [0, 1])
    with pytest.raises(unsay.InputError, match="one value per query"):
        accumulate(shared, [Term(lambda scores: 1.0, examples)])
    torch.testing.assert_close(shared.score(examples).total, alone.score(examples).total)


def test_more_devices_than_the_machine_has_are_refused():
    with pytest.raises(unsay.InputError, match="--devices 9999: this machine has"):
        process_group(9999, CPU)


@pytest.mark.slow
def test_a_killed_worker_loses_nothing_and_repeats_nothing(
    finished, taught, facts, tmp_path, monkeypatch
):
    step, taken = LevelingStep.step, []

    def killing_step(stepper, number):
        if len(taken) == 2 and stepper.engine.group:
            stepper.engine.group.children[0].kill()
        line = step(stepper, number)
        taken.append(number)
        return line

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(LevelingStep, "step", killing_step)
    with pytest.raises(unsay.InputError, match="--fsdp needs --devices"):
        unsay.run(taught, facts, tmp_path, **SHORT_RUN, fsdp=True)
    with pytest.raises(unsay.UnsayError, match="worker process was lost"):
        unsay.run(taught, facts, tmp_path, **SHORT_RUN, devices=2, fsdp=True)
    assert "devices" not in (tmp_path / "settings.toml").read_text()
    assert_alike(unsay.run(taught, facts, tmp_path, **SHORT_RUN), finished[1])
    assert taken == list(range(1, len(taken) + 1))


@pytest.mark.slow
def test_torchrun_gives_one_result_and_that_of_one_process(finished, taught, facts, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = ["-m", "unsay", "run", taught, facts, "--out", tmp_path, *SHORT_FLAGS, "--json"]
    done = subprocess.run(
        [sys.executable, *launcher, "--nproc-per-node", "2", *command],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        check=False,
    )
    assert done.stdout, done.stderr.decode()
    assert_alike(json.loads(done.stdout), finished[1])
