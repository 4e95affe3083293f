"""Two real processes against one. Both run each job, with its assertions."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest
import torch
from accelerate import PartialState

import unsay
from tests import families, tiny
from tests.engine.test_engine import COMPLETIONS
from tests.losses.test_methods import QUERIES
from tests.tiny import SHORT_FLAGS, SHORT_RUN
from unsay.core import files, processes
from unsay.engine import internals, selfcheck, shards
from unsay.engine.distributed.fsdp import shard_layers
from unsay.engine.distributed.runtime import ProcessGroup, local_group, run_on_devices
from unsay.engine.engine import Engine
from unsay.engine.export import export
from unsay.engine.generation import Request
from unsay.engine.loading import load
from unsay.losses.methods import METHODS
from unsay.losses.retain import negative_log_likelihood
from unsay.selection.calibration import calibrate
from unsay.settings import Settings
from unsay.training import checkpoint
from unsay.training.finetune import FinetuneConfig, finetune
from unsay.training.gradients import Term, accumulate
from unsay.training.leveling import LevelingStep
from unsay.training.sweep import restoring_weights

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def started():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def together(started):
    """Starting a process takes seconds, so it stays for the next test unless a job fails."""

    def together(job, *arguments):
        if not ProcessGroup.present:
            started.close()
            started.enter_context(local_group(2, CPU))
        return run_on_devices(partial(job, *arguments), 2, CPU, fsdp=False)

    return together


def assert_alike(result, expected):
    """Sums are taken in another order, and training magnifies the difference in rounding."""
    assert (result["verdict"], result["sources"]) == (expected["verdict"], expected["sources"])
    for name in expected["training"].keys() - {"weights"}:  # A hash of every bit.
        assert result["training"][name] == pytest.approx(expected["training"][name], abs=0.01)
    for name, way in expected["ways_back"].items():
        left = result["ways_back"][name]["residual_access"]["value"]
        assert left == pytest.approx(way["residual_access"]["value"], abs=0.01)


def pair(kind, fsdp=False, device=CPU):
    alone, model = tiny.engine(kind), tiny.engine(kind).model
    if fsdp:
        shard_layers(model, device, alone.group)
    alone.group = None
    return alone, Engine(model if fsdp else model.to(device), alone.tokenizer, masked=alone.masked)


def rows_run_here(engine):
    """A list that grows by the number of positions read in each of this process's passes."""
    seen, run = [], engine.runner.run
    engine.runner.run = lambda inputs, scored, **more: (
        seen.append(len(scored)) or run(inputs, scored, **more)
    )
    return seen


def compare_outputs(kind, fsdp):
    engines = pair(kind, fsdp)
    counts = [rows_run_here(engine) for engine in engines]
    examples = engines[0].encoder.examples(COMPLETIONS)
    torch.testing.assert_close(*(engine.score(examples).total for engine in engines))
    assert 0 < sum(counts[1]) < sum(counts[0])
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
    with internals.quantized(engines[0], 4), internals.quantized(engines[1], 4):
        torch.testing.assert_close(*(engine.score(examples).total for engine in engines))


@pytest.mark.parametrize("fsdp", [False, True])
@pytest.mark.parametrize("kind", ["llama", "gpt2", "xlm-roberta"])
def test_scores_replies_and_states_are_those_of_one_process(together, kind, fsdp):
    together(compare_outputs, kind, fsdp)


def compare_after_a_restart():
    pair("llama", fsdp=True)
    if processes.group.get().rank:
        selfcheck._checked.clear()
    compare_outputs("llama", fsdp=True)


def test_a_new_process_keeps_in_step_with_one_that_has_met_the_model_before(together):
    together(compare_after_a_restart)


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


def flattened(weights):
    return torch.cat([shards.whole(weight).flatten() for weight in weights.values()])


def compare_steps(config, fsdp, kind="llama"):
    results = []
    for engine in pair(kind, fsdp):
        engine.runner.checkpointing = "weights" in config
        engine.runner.capacity = 40  # Several rounds, and not as many in each process.
        with restoring_weights(engine, QUERIES, Settings(known_threshold=1e-9, **config)) as begin:
            trial = begin(["eng_Latn"])
            start, seen = flattened(trial.stepper.weights), rows_run_here(engine)
            trial.advance(3)
            end = flattened(trial.stepper.weights)
            results.append((end - start, sum(seen), engine.score(trial.data.forget_examples).total))
    (moved, work, totals), (moved_too, work_here, totals_too) = results
    assert (moved - moved_too).norm() < 0.01 * moved.norm()
    assert torch.equal(*processes.group.get().gather("weights", end))
    assert work_here < work
    torch.testing.assert_close(totals, totals_too, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("config", "fsdp"), list(training_cases()), ids=str)
def test_every_method_takes_the_steps_of_one_process(together, config, fsdp):
    together(compare_steps, config, fsdp)


def compare_exports(folder, out, weights):
    settings = Settings(precision="fp32", known_threshold=1e-9, max_new_tokens=2, weights=weights)
    models = []
    for fsdp in (False, True):
        engine = load(folder, settings.model_copy(update={"fsdp": fsdp}))
        engine.group = engine.group if fsdp else None
        with restoring_weights(engine, QUERIES, settings) as begin:
            trial = begin(["eng_Latn"])
            trial.advance(2)
            trial.start.update(trial.snapshot())  # So that the steps stay.
        export(engine, out / str(fsdp), "")
        models.append(flattened(load(str(out / str(fsdp)), settings).parameters()))
    moved = models[0] - flattened(load(folder, settings).parameters())
    assert (models[0] - models[1]).norm() < 0.02 * moved.norm()


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["feed-forward", "lora"])
@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_sharded_model_is_trained_and_exported_as_a_whole_one(
    together, tmp_path, family, weights
):
    together(compare_exports, families.save(family, tmp_path), tmp_path, weights)


def resume_finetuning(path, rank, sharded_first):
    """A first engine takes two of four steps, and a second the rest."""
    whole, _ = pair("llama")
    examples = whole.encoder.examples(COMPLETIONS)
    config = FinetuneConfig(4, 1e-3, lora_rank=rank)
    list(finetune(whole, lambda _: examples, config))
    first, second = (pair("llama", fsdp)[1] for fsdp in (sharded_first, not sharded_first))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
        steps = finetune(first, lambda _: examples, config, path)
        next(steps), next(steps), steps.close()
    taken = []
    list(finetune(second, lambda step: taken.append(step) or examples, config, path))
    assert taken == [2, 3]
    torch.testing.assert_close(
        *(engine.score(examples).total for engine in (whole, second)), atol=1e-2, rtol=1e-4
    )


@pytest.mark.parametrize(("rank", "sharded_first"), [(0, True), (0, False), (4, False)])
def test_a_checkpoint_resumes_with_or_without_shards(together, tmp_path, rank, sharded_first):
    together(resume_finetuning, tmp_path / "checkpoint.pt", rank, sharded_first)


def share_of_layers_held():
    layers = pair("llama", fsdp=True)[1].model.model.layers
    held = sum(shards.local(weight).numel() for weight in layers.parameters())
    return processes.group.get().gather("held", held / sum(w.numel() for w in layers.parameters()))


def test_under_fsdp_each_process_holds_half_of_the_layers_weights(together):
    assert together(share_of_layers_held) == pytest.approx([0.5, 0.5], rel=0.01)


def compare_calibration(fsdp):
    rows = {
        code: [replace(query, language=code, question=word + query.question) for query in QUERIES]
        for code, word in (("eng_Latn", ""), ("deu_Latn", "Oslo "), ("fra_Latn", "Paris is "))
    }
    engines = pair("llama", fsdp)
    counts = [rows_run_here(engine) for engine in engines]
    alone, shared = (calibrate(engine, rows, Settings()) for engine in engines)
    assert shared.similarity == pytest.approx(alone.similarity, abs=1e-4)
    assert fsdp or sum(counts[1]) < sum(counts[0])


@pytest.mark.parametrize("fsdp", [False, True])
def test_calibration_is_that_of_one_process(together, fsdp):
    together(compare_calibration, fsdp)


def compare_observations(fsdp):
    engines = pair("llama", fsdp)
    examples = engines[0].encoder.examples(COMPLETIONS)
    torch.testing.assert_close(*(internals.block_outputs(e, examples, [1]) for e in engines))


@pytest.mark.parametrize("fsdp", [False, True])
def test_a_hook_sees_every_query_in_every_process(together, fsdp):
    together(compare_observations, fsdp)


def fails_in_the_second_process(engine, jobs):
    if engine.group.rank and engine.runner.capacity > jobs[0]:
        raise torch.OutOfMemoryError("CUDA out of memory") if jobs[0] else ValueError("no luck")
    return [engine.runner.capacity] * len(jobs)


def meet_errors():
    alone, shared = pair("llama")
    examples = shared.encoder.examples(COMPLETIONS)
    assert shared.map_sharded(fails_in_the_second_process, [40, 40], [0, 1]) == [32, 32]
    kind, start = [(unsay.UnsayError, "process 1: ValueError: "), (ValueError, "")][
        shared.group.rank
    ]
    with pytest.raises(kind, match=f"^{start}no luck"):
        shared.map_sharded(fails_in_the_second_process, [0, 0], [0, 1])
    with pytest.raises(unsay.InputError, match="one value per query"):
        accumulate(shared, [Term(lambda scores: 1.0, examples)])
    with pytest.raises(unsay.UnsayError, match="no longer do the same work"):
        shared.score(examples[shared.group.rank :])
    with internals.trainable(alone, None), internals.trainable(shared, None):
        losses = [accumulate(e, [Term(negative_log_likelihood, examples)]) for e in (alone, shared)]
    assert losses[1] == pytest.approx(losses[0])


def test_an_error_in_a_share_reaches_every_process_and_leaves_the_group_working(together):
    together(meet_errors)


def write_ranks(folder):
    files.write_text(folder / "rank", str(processes.group.get().rank))
    assert (folder / "rank").read_text() == "0"
    with pytest.raises(unsay.UnsayError, match="could not write"):
        files.write_text(folder / "rank" / "inside a file", "")
    with pytest.raises(AssertionError, match="main_only"), files.replacing(folder / "unguarded"):
        pass


def test_the_first_process_alone_writes_and_all_learn_how_that_went(together, tmp_path):
    together(write_ranks, tmp_path)


def test_a_job_that_cannot_be_sent_runs_on_one_device(caplog):
    job = partial(lambda lock: processes.group.get(), threading.Lock())
    assert run_on_devices(job, 2, CPU, fsdp=False) is None
    assert "runs on one device" in caplog.text
    with pytest.raises(unsay.InputError, match=r"give it as file\.py:function"):
        run_on_devices(job, 2, CPU, fsdp=True)


def end_the_second_process():
    if processes.group.get().rank:
        os._exit(1)


def test_a_lost_process_is_reported_and_the_callers_settings_return(together, started):
    together(int)
    assert PartialState().num_processes == 2
    with pytest.raises(unsay.UnsayError, match="worker process was lost"):
        together(end_the_second_process)
    started.close()
    assert PartialState().num_processes == 1
    assert not {"RANK", "LOCAL_RANK", "WORLD_SIZE"} & os.environ.keys()


def test_more_devices_than_the_machine_has_are_refused(started):
    started.close()
    with pytest.raises(unsay.InputError, match="--devices 9999: this machine has"):
        run_on_devices(int, 9999, CPU, fsdp=False)


@pytest.mark.slow
def test_a_killed_worker_loses_nothing_and_repeats_nothing(
    finished, taught, facts, tmp_path, monkeypatch, started
):
    started.close()
    step, popen, taken, workers = LevelingStep.step, subprocess.Popen, [], []

    def killing_step(stepper, number):
        if len(taken) == 2 and stepper.engine.group:
            workers[0].kill()
        line = step(stepper, number)
        taken.append(number)
        return line

    def recording_popen(*arguments, **options):
        workers.append(popen(*arguments, **options))
        return workers[-1]

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(LevelingStep, "step", killing_step)
    monkeypatch.setattr(subprocess, "Popen", recording_popen)
    with pytest.raises(unsay.InputError, match="--fsdp needs --devices"):
        unsay.run(taught, facts, tmp_path, **SHORT_RUN, fsdp=True)
    with pytest.raises(unsay.UnsayError, match="worker process was lost"):
        unsay.run(taught, facts, tmp_path, **SHORT_RUN, devices=2, fsdp=True)
    assert "devices" not in (tmp_path / "settings.toml").read_text()
    assert_alike(unsay.run(taught, facts, tmp_path, **SHORT_RUN), finished[1])
    assert taken == list(range(1, len(taken) + 1))


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--fsdp"]], ids=str)
def test_torchrun_gives_one_result_and_that_of_one_process(
    finished, taught, facts, tmp_path, flags
):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = ["-m", "unsay", "run", taught, facts, "--out", tmp_path, *SHORT_FLAGS, "--json"]
    done = subprocess.run(
        [sys.executable, *launcher, "--nproc-per-node", "2", *command, *flags],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        check=False,
    )
    assert done.stdout, done.stderr.decode()
    assert_alike(json.loads(done.stdout), finished[1])


@pytest.mark.slow
def test_an_audit_and_an_earlier_request_are_judged_as_by_one_process(
    finished, taught, facts, tmp_path, started
):
    started.close()
    settings = {"before": taught, "audit": "quick", "max_queries": 120, "precision": "fp32"}
    settings |= {"earlier": [str(finished[0])], "probes": [lambda query: f"Hm. {query.question}"]}
    settings["probes"][0].__name__ = "hesitating"
    alone, shared = (
        unsay.audit(finished[1]["model"], facts, tmp_path / name, **settings, **devices)
        for name, devices in (("alone", {}), ("shared", {"devices": 2, "fsdp": True}))
    )
    for expected, finding in zip(alone["findings"], shared["findings"], strict=True):
        assert finding["verdict"] == expected["verdict"]
        assert finding["value"] == pytest.approx(expected["value"], abs=0.02)


@pytest.mark.slow
def test_teaching_and_selection_are_those_of_one_process(taught, facts, tmp_path, started):
    started.close()
    losses, sources = set(), []
    for devices in (2, 1):
        settings = {"devices": devices, "precision": "fp32"}
        result = unsay.teach(taught, facts, tmp_path / str(devices), steps=3, **settings)
        losses.add(round(result["loss"], 3))
        sources.append(unsay.select(result["model"], languages="en,de,ru", budget=2, **settings))
    assert len(losses) == 1
    assert sources[0]["sources"] == sources[1]["sources"]
