"""A real process, killed at a random moment of each stage in turn."""

import json
import multiprocessing
import os
import random
import signal
import sys
import threading
from contextlib import contextmanager

import pytest

import unsay
from tests.pipeline.test_run import figures
from tests.tiny import SHORT_RUN
from unsay.store.run import Run
from unsay.training import checkpoint


def run_until_killed(stage, seconds, cache, *arguments):
    """Dies that long into the stage or, at the latest, just before it is marked as done."""
    os.environ["XDG_CACHE_HOME"] = cache
    checkpoint.SECONDS_BETWEEN, begin = 0, Run.stage

    @contextmanager
    def doomed(run, name):
        with begin(run, name) as result:
            if name == stage:
                threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()
            yield result
            if name == stage:
                os.kill(os.getpid(), signal.SIGKILL)

    Run.stage = doomed
    unsay.run(*arguments, **SHORT_RUN)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")
@pytest.mark.slow
def test_a_run_killed_in_every_stage_ends_as_if_never_killed(finished, taught, facts, tmp_path):
    seed = int(os.environ.get("UNSAY_TEST_SEED", "0"))
    draws, out = random.Random(seed), tmp_path / "run"
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["unsay.pipeline", "transformers.models.llama.modeling_llama"])
    stages = json.loads((finished[0] / "run.json").read_text())["stages"]
    assert {"select", "before", "unlearn", "after"} <= stages.keys()
    for stage, state in stages.items():
        moment = draws.random() * state["seconds"]
        process = processes.Process(
            target=run_until_killed, args=(stage, moment, str(tmp_path), taught, facts, out)
        )
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert not Run.existing(out).done(stage)
    assert figures(unsay.run(taught, facts, out, **SHORT_RUN)) == figures(finished[1])
    assert not list(out.rglob("*.partial"))
