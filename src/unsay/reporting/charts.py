"""The data behind the page's heatmaps and curves."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import polars as pl

from unsay.store.tensor import LeakTensor

_SHADES = (0.2, 0.4, 0.6, 0.8)


@dataclass(frozen=True)
class Square:
    kind: str
    """A CSS class: `none` (not measured), `unknown` (not known before), or `v0` to `v4`."""
    span: int = 1
    column: str = ""
    value: float | None = None
    leaks: int = 0


@dataclass(frozen=True)
class Heatmap:
    columns: list[str]
    rows: list[tuple[str, list[Square]]]


def heatmap(
    tensor: LeakTensor, axis: str, measure: str, rows: list[str], columns: list[str]
) -> Heatmap:
    """Query language against another axis."""
    keys = ["language", axis]
    seen = tensor.rows.group_by(keys).agg(
        leaks=(pl.col("outcome") == "leak").sum(),
        unknown=(~pl.col("known")).any() & ~pl.col("known").any(),
    )
    levels = seen.join(
        tensor.by(*keys, measure=measure).select(*keys, "value"), on=keys, how="left"
    )
    squares = {
        (language, column): Square(_kind(value, unknown), 1, column, value, leaks)
        for language, column, leaks, unknown, value in levels.iter_rows()
    }
    lines = []
    for language in rows:
        line: list[Square] = []
        # Runs of unmeasured squares merge, which keeps a sparse 180 x 180 map small.
        for square, run in groupby(squares.get((language, column)) for column in columns):
            line.append(square or Square("none", len(list(run))))
        lines.append((language, line))
    return Heatmap(columns, lines)


def _kind(value: float | None, unknown: bool) -> str:
    if value is None:
        return "unknown" if unknown else "none"
    return f"v{sum(value > edge for edge in _SHADES)}"


def curve(steps: list[dict[str, Any]], key: str, width: int, height: int) -> str:
    """SVG points for a series between 0 and 1."""
    last = max(1, steps[-1]["step"])
    return " ".join(
        f"{width * step['step'] / last:.1f},{height * (1 - min(step[key], 1)):.1f}"
        for step in steps
        if step[key] is not None
    )
