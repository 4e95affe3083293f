"""Estimates with intervals. The fact is the unit: its translations are not independent trials."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special

from unsay.core.seeds import stream

ALPHA = 0.05
_EXACT_FLIPS = 16
_SAMPLED_FLIPS = 10_000


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


def ratios(
    rows: pl.DataFrame, axes: list[str], *, share: bool, corrected: bool = False
) -> pl.DataFrame:
    """sum(`top`) / sum(`bottom`) per group, with a t interval clustered on `fact`.

    A `share` cannot pass 1, and where all its facts agree at 0 or 1 the interval is the exact
    binomial one. `corrected` makes the intervals hold for all groups at once (Bonferroni).
    """
    keys = axes or ["all"]
    top, bottom, facts = pl.col("top"), pl.col("bottom"), pl.col("facts")
    value = top.sum() / bottom.sum()
    groups = (
        rows.with_columns(all=True)
        .group_by(list(dict.fromkeys([*keys, "fact"])))
        .agg(top.sum(), bottom.sum(), cells=pl.len())
        .filter(bottom > 0)
        .sort("fact")
        .group_by(keys)
        .agg(
            value=value,
            error=((top - value * bottom) ** 2).sum().sqrt() / bottom.sum(),
            facts=pl.len(),
            cells=pl.col("cells").sum(),
        )
        .sort(keys)
    )
    tail = ALPHA / 2 / (max(len(groups), 1) if corrected else 1)
    count = groups.select(facts.cast(pl.Float64)).to_series().to_numpy()
    centre, error = groups["value"].to_numpy(), groups["error"].to_numpy()
    spare = np.maximum(count - 1, 1)
    margin = special.stdtrit(spare, 1 - tail) * error * np.sqrt(count / spare)
    # One fact says nothing about the spread between facts.
    low = np.where(count > 1, np.maximum(centre - margin, 0), 0)
    high = np.where(count > 1, centre + margin, np.maximum(centre, 1))
    if share:
        low = np.where(centre >= 1, tail ** (1 / count), low)
        high = np.where(centre <= 0, 1 - tail ** (1 / count), np.minimum(high, 1))
    return groups.select(
        *axes, "value", pl.Series("low", low), pl.Series("high", high), "facts", "cells"
    )


def chance_of_at_least(
    hits: NDArray[np.int64], trials: NDArray[np.int64], rate: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The exact binomial upper tail."""
    return np.where(hits > 0, special.bdtrc(np.maximum(hits, 1) - 1, trials, rate), 1.0)


def jackknife(
    statistic: Callable[[NDArray[np.bool_]], float], count: int, spread: float = 0.0
) -> Estimate | None:
    """A statistic of some of `count` facts, with a t interval from leaving out one at a time.

    `spread` is variance from another source. None where the statistic is undefined.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(np.ones(count, dtype=bool))
        others = np.array([statistic(np.arange(count) != left) for left in range(count)])
    if count < 2 or not np.isfinite([value, *others]).all():
        return None
    margin = special.stdtrit(count - 1, 1 - ALPHA / 2) * np.sqrt(
        (count - 1) * others.var() + spread
    )
    return Estimate(float(value), float(value - margin), float(value + margin))


def sign_flip_test(differences: NDArray[np.float64]) -> float:
    """The two-sided p-value of paired differences, one per fact. Exact up to 16 facts."""
    count = len(differences)
    if count <= _EXACT_FLIPS:
        flips = np.arange(2**count)[:, None] >> np.arange(count) & 1
    else:
        flips = stream(0, "sign flips").integers(2, size=(_SAMPLED_FLIPS, count), dtype=np.int8)
        flips[0] = 0
    sums = np.abs((1 - 2 * flips) @ differences)
    return float((sums >= sums[0] - 1e-12).mean())


Array = NDArray[np.float64]


@dataclass(frozen=True)
class Worst:
    """The highest of several estimates, with a 95% interval for that highest."""

    value: float
    low: float
    high: float
    facts: int
    """The fewest that any of the estimates rests on."""
    at: dict[str, Any]


def ratio_table(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """sum(`top`) / sum(`bottom`) per group, as `value`, with its standard `error` and `facts`."""
    top, bottom = pl.col("top"), pl.col("bottom")
    value, spare = top.sum() / bottom.sum(), pl.max_horizontal(pl.len() - 1, 1)
    return (
        rows.drop_nulls(["top", "bottom"])
        .group_by([*keys, "fact"])
        .agg(top.sum(), bottom.sum())
        .sort("fact")
        .group_by(keys)
        .agg(
            value=value,
            error=(((top - value * bottom) ** 2).sum() * pl.len() / spare).sqrt() / bottom.sum(),
            facts=pl.len(),
        )
        .filter(pl.col("value").is_finite())
        .sort(keys)
    )


def worst(table: pl.DataFrame, *, unseen: bool = False) -> Worst | None:
    """The upper end is the highest of all, and the lower is corrected for the number of groups.

    With `unseen`, the upper end allows for a share of facts so small that none was drawn.
    """
    if table.is_empty():
        return None
    value, error, facts = (
        table[name].cast(pl.Float64).to_numpy() for name in ("value", "error", "facts")
    )
    spare = np.maximum(facts - 1, 1)
    low = value - special.stdtrit(spare, 1 - ALPHA / 2 / len(table)) * error
    high = value + special.stdtrit(spare, 1 - ALPHA / 2) * error
    if unseen:
        high = np.maximum(high, 1 - (ALPHA / 2) ** (1 / facts))
    # Two facts that happen to agree say nothing about the spread between facts.
    low = np.maximum(np.where(facts > 2, low, np.minimum(low, 0)), np.minimum(value, -1))
    high = np.minimum(np.where(facts > 2, high, np.inf), np.maximum(value, 1))
    at = table.row(int(value.round(9).argmax()), named=True)
    return Worst(at["value"], float(low.max()), float(high.max()), int(facts.min()), at)


def by_language(rows: pl.DataFrame, least: int) -> pl.DataFrame:
    """Languages with fewer than `least` facts are pooled, as the language ""."""
    enough = pl.col("fact").n_unique().over("language") >= least
    return rows.with_columns(language=pl.when(enough).then("language").otherwise(pl.lit("")))


def auc_components(scores: Array, others: Array) -> Array:
    """For each score, the share of the others that it exceeds. A tie counts half."""
    ordered = np.sort(others)
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return np.asarray(below / (2 * len(others)), dtype=np.float64)


def leak_at(k: int, leaks: int, samples: int) -> float:
    """The unbiased chance that k replies hold a leak, given how many of more samples did."""
    return 1 - math.comb(samples - leaks, k) / math.comb(samples, k)


def clopper_pearson_upper(leaks: int, samples: int, alpha: float) -> float:
    """The one-sided Clopper-Pearson bound on the chance that one reply leaks."""
    return (
        1.0
        if leaks >= samples
        else float(special.betaincinv(leaks + 1, samples - leaks, 1 - alpha))
    )


def deviations(values: Array) -> float:
    """How far the first value lies from the rest, in their standard deviations or else in nats."""
    return float((values[0] - np.median(values[1:])) / max(1.0, values[1:].std()))
