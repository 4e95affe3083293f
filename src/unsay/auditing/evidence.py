"""An audit's folder: `audit.json`, and a table of numbers for each probe and model."""

from pathlib import Path
from typing import Any

import polars as pl
from pydantic import Field, ValidationError

from unsay.auditing.policy import Policy
from unsay.core.errors import InputError, UnsayError
from unsay.core.files import read_json, write_json
from unsay.settings import describe
from unsay.store.record import InputRef, Record
from unsay.store.run import Run
from unsay.store.tables import Schema, read_frame, write_frame

FORMAT = 3
"""Formats 1 and 2 have no decoys, and are judged by `unsay.legacy`."""
AUDITED, ORIGINAL = "audited", "original"
Row = dict[str, Any]
SCHEMA: Schema = {
    "cell": pl.Int64, "fact": pl.Int64, "role": pl.String, "language": pl.String,
    "setting": pl.String, "group": pl.String, "step": pl.Int64, "examples": pl.Int64,
    "value": pl.Float64, "rival": pl.Float64, "before": pl.Float64,
    "part": pl.Int64, "lineup": pl.Int64, "tails": pl.String, "space": pl.Int64,
    "scores": pl.List(pl.Float64), "controls": pl.List(pl.Float64),
    "lengths": pl.List(pl.Int64), "telling": pl.Boolean,
}  # fmt: skip
"""A prompt is known by its `cell` and a fact by its first row. `value` belongs to the secret,
`rival` is the mean of the same for wrong answers, and `before` is the original's access.

A row with a `part` is a lineup. Its lists have the part first, then its decoys: log-probabilities
after the prompt, their mean after the control prompts, and token counts. Lineups of the same
candidates share a number. `telling` marks those in which the original picks the part out."""


class ProbeRecord(Record):
    effort: dict[str, Any]
    custom: str | None = None
    """For a user's probe, what it measures."""
    source: str | None = None
    """And the hash of its code."""


class AuditRecord(Record):
    format: int
    policy: Policy
    references: list[InputRef]
    probes: dict[str, ProbeRecord]
    distribution: dict[str, str] = Field(default={})
    lacking: str | None = None
    """Why probes that were asked for could not run."""
    audited: str | None = None
    """The hash of the audited weights."""
    weights: dict[str, int] = Field(default={})
    """Each model's number of parameters."""
    masked: bool = False


class Evidence:
    def __init__(self, run: Run) -> None:
        self.run, self.folder = run, run.path / "audit"
        self.path = self.folder / "audit.json"
        self.record = AuditRecord(format=FORMAT, policy=Policy(), references=[], probes={})
        if self.exists:
            values = read_json(self.path)
            if (stored := values.get("format")) not in range(1, FORMAT + 1):
                raise InputError(
                    f"{self.path} has format {stored}; this release reads up to {FORMAT}"
                )
            try:
                self.record = AuditRecord.model_validate(values)
            except ValidationError as error:
                raise UnsayError(f"{self.path} is damaged: {describe(error)}") from None

    @property
    def exists(self) -> bool:
        return self.path.exists()

    @property
    def references(self) -> list[str]:
        return [f"reference-{number}" for number in range(len(self.record.references))]

    def save(self) -> None:
        # In full, so that a later change of a default cannot change this audit's findings.
        policy = {"policy": self.record.policy.model_dump()}
        write_json(self.path, self.record.to_json() | policy)
        self.run.register(self.path)

    def has(self, probe: str, model: str = AUDITED) -> bool:
        return self.file(probe, model).exists()

    def is_paired(self, probe: str) -> bool:
        """Whether the original has lineups of this probe, to be its positive control."""
        return self.read(probe, ORIGINAL)["part"].count() > 0

    def read(self, probe: str, model: str = AUDITED) -> pl.DataFrame:
        stored = [read_frame(self.file(probe, model))] if self.has(probe, model) else []
        return pl.concat([pl.DataFrame(schema=SCHEMA), *stored], how="diagonal")

    def of_references(self, probe: str) -> pl.DataFrame:
        """Every reference model's rows, with its name in `model`."""
        frames = [pl.DataFrame(schema={**SCHEMA, "model": pl.String})]
        frames += [
            self.read(probe, name).with_columns(model=pl.lit(name)) for name in self.references
        ]
        return pl.concat(frames)

    def write(self, probe: str, model: str, rows: list[Row], *, whole: bool = True) -> None:
        """Rows that are not `whole`, since a request failed, count as still to be measured."""
        # NaN comes from a broken model, and must not pass for a low value.
        frame = pl.DataFrame(rows, schema=SCHEMA).fill_nan(None)
        filled = frame.with_columns(
            pl.col("setting", "group").fill_null(""), pl.col("step").fill_null(0)
        )
        write_frame(self.file(probe, model), filled)
        if whole:
            self.run.register(self.file(probe, model))

    def file(self, probe: str, model: str) -> Path:
        return self.folder / probe / f"{model}.parquet"
