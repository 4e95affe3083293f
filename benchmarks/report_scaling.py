"""Time of the summaries and the report with ten times the rows, as a ratio within one run.

    python benchmarks/report_scaling.py RUN_DIRECTORY

The run's stored measurements are copied once as they are, and once with ten times the facts.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

import unsay


def enlarged(source: Path, target: Path, times: int) -> Path:
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("model", "private"))
    for part in (target / "measurements").rglob("*.parquet"):
        rows = pl.read_parquet(part)
        part.unlink()
        keys = [name for name in ("cell", "fact") if name in rows.columns]
        copies = [rows.with_columns(pl.col(keys) + copy * 10**8) for copy in range(times)]
        if part.name == "grid.parquet":
            pl.concat(copies).write_parquet(part)
        else:
            for number, copy in enumerate(copies):
                copy.write_parquet(part.with_stem(f"{part.stem}-{number}"))
    return target


def seconds(directory: Path) -> float:
    started = time.perf_counter()
    unsay.report(directory)
    return time.perf_counter() - started


def main(source: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        runs = [enlarged(source, Path(scratch) / str(times), times) for times in (1, 10)]
        seconds(runs[0])  # Pays for imports and caches.
        small, large = (statistics.median(seconds(run) for _ in range(3)) for run in runs)
        rows = [len(unsay.LeakTensor.open(run)) for run in runs]
    print(
        f"{large / small:.1f}x: {small:.1f} s for {rows[0]:,} rows, {large:.1f} s for {rows[1]:,}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
