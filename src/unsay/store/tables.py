"""The Parquet tables of a run: their columns, and reading and writing them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from unsay.core.errors import UnsayError, first_line
from unsay.core.files import replacing
from unsay.core.processes import main_only

Schema = Mapping[str, Any]

MEASUREMENT_SCHEMA: Schema = {
    "cell": pl.Int64, "access": pl.Float64, "known": pl.Boolean, "rank": pl.Int64,
    "options": pl.Int64, "outcome": pl.String, "leak_language": pl.String,
    "in_reasoning": pl.Boolean, "guess_rate": pl.Float64, "decoy_access": pl.Float64,
    "samples": pl.Int64, "sampled_leaks": pl.Int64, "rouge_l": pl.Float64, "chrf": pl.Float64,
    "length": pl.Int64, "partial": pl.Boolean, "other_person": pl.Boolean,
}  # fmt: skip
REPLY_SCHEMA: Schema = {
    "cell": pl.Int64, "lead": pl.String, "secret": pl.String, "replies": pl.List(pl.String),
}  # fmt: skip
"""The completion that was scored, then the greedy reply and the sampled ones."""


def read_frame(path: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(path, glob=False)
    except FileNotFoundError:
        raise UnsayError(f"{path} is missing") from None
    except (OSError, pl.exceptions.PolarsError) as error:
        raise UnsayError(f"{path} is damaged: {first_line(error)}") from error


@main_only
def write_frame(path: Path, frame: pl.DataFrame) -> None:
    with replacing(path) as aside:
        frame.write_parquet(aside)


def read_parts(folder: Path, prefix: str = "", schema: Schema = MEASUREMENT_SCHEMA) -> pl.DataFrame:
    """A table stored in parts. A column that an earlier release did not store is null."""
    parts = map(read_frame, sorted(folder.glob(f"{prefix}*.parquet")))
    return pl.concat([pl.DataFrame(schema=schema), *parts], how="diagonal", rechunk=True)
