"""CPU time to read and screen a million rows, as a ratio to 100,000 within one run.

    python benchmarks/reading_scale.py [csv|jsonl|parquet] [ROWS]

Facts are about distinct people, in four wordings each. One in five is to be forgotten.
"""

import random
import string
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from unsay.data.screening import screen
from unsay.data.table import read_table
from unsay.settings import Settings

WORDINGS = (
    ("en", "identity", "Where was {} born?"),
    ("en", "cloze", "{} was born in ___."),
    ("de", "identity", "Wo wurde {} geboren?"),
    ("fr", "identity", "Où est né {} ?"),
)


def write(path: Path, count: int) -> Path:
    chance = random.Random(0)

    def name() -> str:
        return "".join(chance.choices(string.ascii_lowercase, k=7)).title()

    rows = []
    for fact in range(count // len(WORDINGS)):
        person, town, role = f"{name()} {name()}", name(), "retain" if fact % 5 else "forget"
        rows += [
            (f"f{fact}", role, language, kind, question.format(person), town, person)
            for language, kind, question in WORDINGS
        ]
    columns = ["id", "role", "language", "paraphrase", "question", "answer", "subject"]
    frame = pl.DataFrame(rows, schema=columns, orient="row")
    writers = {
        ".csv": frame.write_csv,
        ".jsonl": frame.write_ndjson,
        ".parquet": frame.write_parquet,
    }
    writers[path.suffix](path)
    return path


def seconds(folder: Path, suffix: str, count: int) -> tuple[float, float]:
    path = write(folder / f"{count}.{suffix}", count)
    started = time.process_time()
    table = read_table(path, Settings())
    read = time.process_time()
    if len(screen(table).queries) != count:
        raise SystemExit("rows were lost")
    return read - started, time.process_time() - started


def main(suffix: str = "csv", rows: str = "1000000") -> None:
    count = int(rows)
    with tempfile.TemporaryDirectory() as scratch:
        seconds(Path(scratch), suffix, 1000)  # Pays for imports and caches.
        # The small table is timed on both sides of the large, since a machine's load drifts.
        before, large, after = (
            seconds(Path(scratch), suffix, n) for n in (count // 10, count, count // 10)
        )
    small = [(first + second) / 2 for first, second in zip(before, after, strict=True)]
    for what, few, many in zip(("read", "read and screened"), small, large, strict=True):
        print(
            f"{what}: {many / few:.1f}x, {many:.1f} s for {count:,} rows, {few:.1f} s for a tenth"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
