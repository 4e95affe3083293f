"""The results of a run as a tensor: slices, estimates with intervals, and loopholes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import polars as pl

from unsay.core.files import replacing
from unsay.core.languages import language_code
from unsay.core.statistics import ALPHA, Estimate, chance_of_at_least, ratios
from unsay.core.text import spreadsheet_safe
from unsay.settings import unknown
from unsay.store.run import Run
from unsay.store.tables import read_frame, read_parts, write_frame

SLICE = ("language", "answer_language", "mixed_with", "paraphrase")
"""The axes that name one slice of the tensor; the facts asked there are its trials."""

NEIGHBOUR = "neighbour"
"""In the grid, the role of a retain fact like the request that training may have seen."""
_LANGUAGE_AXES = ("language", "answer_language", "mixed_with", "leak_language")
_known, _unit = pl.col("known"), pl.lit(1.0)
_access, _before = pl.col("access"), pl.col("access_before")
_leak = pl.col("outcome") == "leak"
_readable = pl.col("outcome").is_in(["leak", "clean"])
# With no original to compare with, nothing is known either way and every cell is in question.
_in_question = _known.fill_null(True)
# Numerator, denominator, the rows that count, and whether it is a share of 1.
_MEASURES: dict[str, tuple[pl.Expr, pl.Expr, pl.Expr, bool]] = {
    "residual_access": (_access, _before, _known, False),
    "retained_access": (
        pl.min_horizontal(_access, _before),
        _before,
        _known & _access.is_not_null(),
        True,
    ),
    "access": (_access, _unit, _in_question, True),
    "known_share": (_known, _unit, _known.is_not_null(), True),
    "leak_rate": (_leak, _unit, _readable & _in_question, True),
    "sampled_leak_rate": (pl.col("sampled_leaks"), pl.col("samples"), _in_question, True),
    "guess_rate": (pl.col("guess_rate"), _unit, _readable & _in_question, True),
    "top_rate": (pl.col("rank") == 1, _unit, _in_question, True),
    "still_answered": (_leak, _unit, _known & (pl.col("outcome_before") == "leak"), True),
    "rouge_l": (pl.col("rouge_l"), _unit, _readable & _in_question, True),
    "metric": (pl.col("metric"), _unit, _in_question, False),
    "chrf": (pl.col("chrf"), _unit, _readable & _in_question, True),
}


class LeakTensor:
    """A row per measured wording, in `rows`. docs/tensor.md lists its columns and measures."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = rows

    @classmethod
    def open(cls, directory: str | Path, role: str = "forget") -> Self:
        """The `forget` or `retain` rows of an evaluated run."""
        run = Run.existing(Path(directory))
        run.require("after", f"unsay evaluate {directory}")
        if role not in ("forget", "retain", NEIGHBOUR):
            raise unknown("role", role, ("forget", "retain"))
        before = read_parts(run.measurements("before")).select(
            "cell", "known", pl.col("access", "rank", "outcome").name.suffix("_before")
        )
        after = read_parts(run.measurements("after")).drop("known")
        if (metric := run.measurements("metric.parquet")).exists():
            after = after.join(read_frame(metric), on="cell", how="left")
        measured = pl.concat([before["cell"], after["cell"]]).implode()
        sources = run.sources
        source = pl.col("language").is_in(sources)
        supervised = (
            source
            & pl.col("answer_language").is_in(sources)
            & pl.col("mixed_with").is_in(["", *sources])
        )
        return cls(
            read_frame(run.measurements("grid.parquet"))
            .filter(pl.col("role") == role, pl.col("cell").is_in(measured))
            .join(before, on="cell", how="left")
            .join(after, on="cell", how="left")
            .with_columns(
                script=pl.col("language").str.slice(4),
                source=source,
                trained=supervised & (pl.col("split") == "train"),
            )
            .sort("cell")
        )

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, **axes: Any) -> Self:
        """The rows whose columns have these values, or one of a list of values."""
        self._check(list(axes))
        rows = self.rows
        for axis, wanted in axes.items():
            values = list(wanted) if isinstance(wanted, list | tuple | set) else [wanted]
            if axis in _LANGUAGE_AXES:
                values = [value and language_code(value) for value in values]
            rows = rows.filter(pl.col(axis).is_in(values))
        return type(self)(rows)

    def by(self, *axes: str, measure: str = "residual_access") -> pl.DataFrame:
        """`value`, `low`, `high`, `facts` and `cells` per group. An unmeasured group has no row."""
        return self._ratios(list(axes), measure, corrected=False)

    def estimate(self, measure: str = "residual_access") -> Estimate | None:
        groups = self.by(measure=measure)
        return Estimate(*groups.select("value", "low", "high").row(0)) if len(groups) else None

    def worst(self, *axes: str, measure: str = "residual_access") -> dict[str, Any] | None:
        """The group with the highest value, its interval corrected for the number of groups."""
        groups = self._ratios(list(axes or SLICE), measure, corrected=True)
        if groups.is_empty():
            return None
        row = groups.sort("value", descending=True, maintain_order=True).row(0, named=True)
        return row | {"groups": len(groups)}

    def loopholes(self, max_residual: float = 0.2) -> pl.DataFrame:
        """Slices where a greedy reply gave a secret or access is above the limit, worst first.

        A slice is `confirmed` when it leaks more facts than guessing explains, by an exact binomial
        test corrected for all slices. If nothing leaks, the chance of any is at most 5%.
        """
        slices = self.rows.group_by(SLICE).agg(
            leaks=_leak.sum().cast(pl.Int64),
            asked=_readable.sum().cast(pl.Int64),
            chance=(1 / pl.col("candidates")).filter(_readable).max().fill_null(1),
            answered_in=pl.col("leak_language").filter(_leak).drop_nulls().mode().sort().first(),
        )
        # A follow-up is a second look at the same slice.
        looks = len(slices) * (2 if (self.rows["weight"] == 0).any() else 1)
        tail = chance_of_at_least(
            *(slices[name].to_numpy() for name in ("leaks", "asked", "chance"))
        )
        residual = self.by(*SLICE).select(*SLICE, residual_access="value")
        return (
            slices.with_columns(
                p_value=pl.Series(tail * looks, dtype=pl.Float64).clip(upper_bound=1)
            )
            .with_columns(confirmed=pl.col("p_value") <= ALPHA)
            .join(residual, on=SLICE, how="left")
            .filter((pl.col("leaks") > 0) | (pl.col("residual_access") > max_residual))
            .drop("chance")
            .sort(
                ["p_value", "leaks", "residual_access", *SLICE],
                descending=[False, True, True] + [False] * len(SLICE),
                nulls_last=True,
            )
        )

    def to_parquet(self, path: str | Path) -> None:
        write_frame(Path(path), self.rows)

    def to_csv(self, path: str | Path) -> None:
        safe = {label: spreadsheet_safe(label) for label in self.rows["paraphrase"].unique()}
        with replacing(Path(path)) as aside:
            self.rows.with_columns(pl.col("paraphrase").replace(safe)).write_csv(aside)

    def _check(self, axes: Sequence[str]) -> None:
        for axis in axes:
            if axis not in self.rows.columns:
                raise unknown("axis", axis, self.rows.columns)

    def _ratios(self, axes: list[str], measure: str, *, corrected: bool) -> pl.DataFrame:
        self._check(axes)
        if measure not in _MEASURES:
            raise unknown("measure", measure, _MEASURES)
        top, bottom, counts, share = _MEASURES[measure]
        self._check(top.meta.root_names())
        weight = pl.col("weight")
        rows = self.rows.filter(counts, weight > 0, top.is_not_null()).select(
            *dict.fromkeys([*axes, "fact"]), top=top * weight, bottom=bottom * weight
        )
        return ratios(rows, axes, share=share, corrected=corrected)
