"""The paired test between runs."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unsay.api.types import Result, StrPath
from unsay.core.errors import InputError
from unsay.core.statistics import jackknife, sign_flip_test
from unsay.store.run import Run
from unsay.store.tensor import LeakTensor

_CELL = ["cell", "fact", "language", "answer_language", "paraphrase"]
_SAME_DAMAGE = 0.02


def compare(*directories: StrPath) -> Result:
    """Each run against the first, on cells that all knew, in languages that none trained in.

    Args:
        *directories: Two or more evaluated runs on one table.

    Returns:
        `runs`, each with `held_out` and `retained` access, its difference from the first run and
        a p-value; and the `facts` and `left_out_languages` that this rests on.
    """
    if len(directories) < 2:
        raise InputError("give at least two run directories")
    runs = [Run.existing(Path(directory)) for directory in directories]
    for run in runs:
        run.require("before", "unsay evaluate MODEL FACTS --before ORIGINAL --out DIR")
        if run.record.inputs["facts"].hash != runs[0].record.inputs["facts"].hash:
            raise InputError(f"{run.path} and {runs[0].path} were made from different tables")
    used = sorted({code for run in runs for code in run.sources})
    forget = _shared(
        [_cells(run, "forget").filter(~pl.col("language").is_in(used)) for run in runs]
    )
    retain = _shared([
        _cells(run, "retain").with_columns(access=pl.min_horizontal("access", "access_before"))
        for run in runs
    ])  # fmt: skip
    if not forget.shape[-1]:
        raise InputError("the runs share no known cell outside their sources")
    lines: list[Result] = [
        {
            "directory": str(run.path),
            "sources": run.sources,
            "held_out": _paired(forget, number),
            "retained": _paired(retain, number),
        }
        for number, run in enumerate(runs)
    ]
    _correct_for_many([line["held_out"] for line in lines[1:]])
    _correct_for_many([line["retained"] for line in lines[1:]])
    notes = [
        f"{line['directory']} differs from the first by {gap['value']:+.2f} in retained access, "
        "and damage passes for forgetting; `unsay bench cover` compares at equal retained access."
        for line in lines[1:]
        if (gap := line["retained"]["difference"]) and abs(gap["value"]) > _SAME_DAMAGE
    ]
    return {"runs": lines, "facts": forget.shape[-1], "left_out_languages": used, "notes": notes}


def _cells(run: Run, role: str) -> pl.DataFrame:
    rows = LeakTensor.open(run.path, role).where(added=False).rows
    return rows.filter("known", pl.col("weight") > 0).drop_nulls("access")


def _shared(tables: list[pl.DataFrame]) -> Any:
    """[runs, after and before, facts], over the cells that every table has."""
    common = tables[0].select(_CELL)
    for table in tables[1:]:
        common = common.join(table, on=_CELL, how="semi")
    weighted = (pl.col("access", "access_before") * pl.col("weight")).sum()
    sums = (t.join(common, on=_CELL, how="semi").group_by("fact").agg(weighted) for t in tables)
    return np.array([one.sort("fact").drop("fact").to_numpy().T for one in sums])


def _paired(sums: Any, number: int) -> Result:
    def residual(run: int, facts: Any) -> float:
        return float(sums[run, 0, facts].sum() / sums[run, 1, facts].sum())

    count = sums.shape[-1]
    found = {
        "access": jackknife(lambda facts: residual(number, facts), count),
        "difference": jackknife(lambda facts: residual(number, facts) - residual(0, facts), count),
    }
    if not number:
        found["difference"] = None
    shares = sums[:, 0] / sums[:, 1].sum(-1, keepdims=True)
    return {name: one and asdict(one) for name, one in found.items()} | {
        "p_value": sign_flip_test(shares[number] - shares[0]) if found["difference"] else None
    }


def _correct_for_many(tests: list[Result]) -> None:
    """Holm's correction."""
    ranked, floor = sorted((t for t in tests if t["p_value"]), key=lambda t: t["p_value"]), 0.0
    for place, test in enumerate(ranked):
        test["p_value"] = floor = max(floor, min(1.0, test["p_value"] * (len(ranked) - place)))
