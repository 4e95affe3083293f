"""An audit's folder: `audit.json`, and a table of numbers for each probe and model."""

from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from unsay.auditing.policy import Policy
from unsay.core.errors import InputError, UnsayError
from unsay.core.files import read_json, write_json
from unsay.settings import describe
from unsay.store.tables import read_frame, write_frame

FORMAT = 2
"""An audit keeps the format it began in, since its certificate's findings must come out the same.

Format 1 compares each membership attack on retained facts with the same attack on the original.
"""
AUDITED, ORIGINAL = "audited", "original"

SCHEMA: dict[str, Any] = {
    "cell": pl.Int64, "fact": pl.Int64, "role": pl.String, "language": pl.String,
    "setting": pl.String, "group": pl.String, "step": pl.Int64, "examples": pl.Int64,
    "value": pl.Float64, "rival": pl.Float64, "before": pl.Float64,
}  # fmt: skip
"""A wording is known by its number and a fact by its first row. `value` belongs to the secret,
`rival` is the mean of the same for wrong answers, and `before` is the original's access."""


class Evidence:
    def __init__(self, run: Path) -> None:
        self.folder = run / "audit"
        self.path = self.folder / "audit.json"
        self.record: dict[str, Any] = {"format": FORMAT, "references": [], "probes": {}}
        if self.exists:
            self.record = read_json(self.path)
            if (found := self.record.get("format")) not in range(1, FORMAT + 1):
                raise InputError(
                    f"{self.path} has format {found}; this release reads up to {FORMAT}"
                )

    @property
    def exists(self) -> bool:
        return self.path.exists()

    @property
    def policy(self) -> Policy:
        try:
            return Policy(**self.record["policy"])
        except ValidationError as error:
            raise UnsayError(f"{self.path} is damaged: {describe(error)}") from None

    @property
    def references(self) -> list[str]:
        return [f"reference-{number}" for number in range(len(self.record["references"]))]

    def save(self) -> None:
        write_json(self.path, self.record)

    def has(self, probe: str, model: str = AUDITED) -> bool:
        return self._file(probe, model).exists()

    def read(self, probe: str, model: str = AUDITED) -> pl.DataFrame:
        path = self._file(probe, model)
        if not path.exists():
            return pl.DataFrame(schema=SCHEMA)
        return read_frame(path).select(list(SCHEMA))

    def of_references(self, probe: str) -> pl.DataFrame:
        """Every reference model's rows, with its name in `model`."""
        frames = [pl.DataFrame(schema=SCHEMA | {"model": pl.String})]
        frames += [
            self.read(probe, name).with_columns(model=pl.lit(name)) for name in self.references
        ]
        return pl.concat(frames)

    def write(self, probe: str, model: str, rows: list[dict[str, Any]]) -> None:
        # NaN comes from a broken model, and must not pass for a low value.
        frame = pl.DataFrame(rows, schema=SCHEMA).fill_nan(None)
        filled = frame.with_columns(
            pl.col("setting", "group").fill_null(""), pl.col("step").fill_null(0)
        )
        write_frame(self._file(probe, model), filled)

    def _file(self, probe: str, model: str) -> Path:
        return self.folder / probe / f"{model}.parquet"
