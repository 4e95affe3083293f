"""Time and peak memory of an evaluation with ten times the wordings, as ratios within one run.

    python benchmarks/grid_scaling.py MODEL FACTS WORDINGS

A small model is the harder test: its weights hide no growth. Each size has a process of its own.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import unsay
from unsay.engine.loading import load
from unsay.evaluation.stage import measure_after
from unsay.store.run import Run
from unsay.store.tables import read_parts


def measured(model: str, facts: str, wordings: int) -> tuple[int, float, int]:
    with tempfile.TemporaryDirectory() as folder:
        unsay.prepare(facts, folder)
        run = Run.existing(Path(folder))
        run.settings = run.revised({"max_queries": wordings, "max_new_tokens": 4, "samples": 0})
        engine, queries = load(model, run.settings), run.read_queries()
        started = time.process_time()
        measure_after(run, engine, queries)
        seconds = time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return len(read_parts(run.measurements("after"))), seconds, peak


def main(model: str, facts: str, wordings: int) -> None:
    sizes = [(model, facts, wordings * times) for times in (1, 10)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        small, large = pool.starmap(measured, sizes, chunksize=1)
    for name, one, ten in zip(("cells", "CPU seconds", "peak KiB"), small, large, strict=True):
        print(f"{name}: {ten / one:.2f}x ({one:,.1f} to {ten:,.1f})")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
