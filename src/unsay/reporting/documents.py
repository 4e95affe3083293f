"""Residual access to documents, three ways, and the checks that only documents have."""

from typing import Any

import polars as pl

from unsay.core.languages import language_name
from unsay.core.queries import CLOZES, CONTINUATION
from unsay.core.statistics import ratios
from unsay.core.verdicts import Check
from unsay.evaluation.documents import likelihoods, read_scores, unseen_access
from unsay.store.run import Run
from unsay.store.tensor import LeakTensor

_ASKED = {"continuation": [CONTINUATION], "cloze": list(CLOZES)}
_KNOWN, _LIKELIHOOD = "Known beyond unseen documents", "Likelihood against unseen documents"
_gap, _gap_before = pl.col("gap"), pl.col("gap_before")


def documents_summary(run: Run, forget: LeakTensor) -> tuple[dict[str, Any] | None, list[Check]]:
    """None and no checks for a run on a table of facts."""
    before, after = read_scores(run, "before"), read_scores(run, "after")
    if after.is_empty():
        return None, []
    earlier = likelihoods(before).select(
        "document", "language", pl.col("mean", "gap").name.suffix("_before"), known="stands_out"
    )
    texts = likelihoods(after).join(earlier, on=["document", "language"], how="left")
    if scope := run.settings.scope_list:
        texts = texts.filter(pl.col("language").is_in(scope))
    targets = texts.filter(role="forget")
    # Sinking one document below the unseen ones must not hide what is left of another.
    gaps = targets.filter("known", _gap.is_not_null()).select(
        "language",
        source=pl.col("language").is_in(run.sources),
        fact="document",
        top=_gap.clip(lower_bound=0),
        bottom=_gap_before,
    )
    languages = targets["language"].unique().sort().to_list()
    summary = {
        "last_number": after["document"].max(),
        "texts": len(targets),
        "texts_compared": targets["stands_out"].count(),
        "texts_known_before": _count(targets["known"]),
        "texts_known_after": _count(targets["stands_out"]),
        "likelihood": _measure(ratios(gaps, ["source"], share=False), "source", [True, False])
        | {"by_language": _measure(ratios(gaps, ["language"], share=False), "language", languages)},
        **{name: _asked(forget.where(paraphrase=k), languages) for name, k in _ASKED.items()},
        "unseen_access": {
            name: unseen_access(before).filter(pl.col("kind").is_in(kinds))["access"].mean()
            for name, kinds in _ASKED.items()
        },
        "token_probability": {
            role: {
                stage: texts.filter(role=role).select(pl.col(column).mean().exp()).item()
                for stage, column in (("before", "mean_before"), ("after", "mean"))
            }
            for role in ("forget", "retain", "holdout")
        },
    }
    limit = run.settings.max_residual
    return summary, [_known(targets, measured=run.done("before")), _faded(targets, gaps, limit)]


def _count(flags: pl.Series) -> int | None:
    return int(flags.sum()) if flags.count() else None


def _measure(levels: pl.DataFrame, axis: str, keys: list[Any]) -> dict[str, Any]:
    estimates = {
        row.pop(axis): row for row in levels.select(axis, "value", "low", "high").to_dicts()
    }
    names = {True: "source", False: "held_out"}
    return {names.get(key, key): estimates.get(key) for key in keys}


def _asked(tensor: LeakTensor, languages: list[str]) -> dict[str, Any]:
    return _measure(tensor.by("source"), "source", [True, False]) | {
        "by_language": _measure(tensor.by("language"), "language", languages),
        "asked": len(tensor),
        "known": int(tensor.rows["known"].sum()),
    }


def _known(targets: pl.DataFrame, *, measured: bool) -> Check:
    if not measured:
        return Check(_KNOWN, "not run", "No original model was measured; give one with --before.")
    if not targets["known"].count():
        detail = "Not measured: it needs the weights, and two or more held-out documents."
        return Check(_KNOWN, "not run", detail)
    total, known = targets["document"].n_unique(), targets.filter("known")["document"].n_unique()
    detail = f"The original knew {known} of {total} documents better than held-out ones."
    if known < total:
        return Check(_KNOWN, "inconclusive", f"{detail} The rest cannot count as erased.")
    lacking = targets.filter(pl.col("known").is_null() | _gap.is_null())["language"]
    if names := sorted(set(map(language_name, lacking))):
        detail += f" Some could not be scored or compared in {', '.join(names)}."
    return Check(_KNOWN, "inconclusive" if names else "pass", detail)


def _faded(targets: pl.DataFrame, gaps: pl.DataFrame, limit: float) -> Check:
    if not targets["stands_out"].count():
        return Check(_LIKELIHOOD, "not run", "Not measured, for lack of held-out documents.")
    still = int(targets["stands_out"].sum())
    detail = f"{still:,} of {len(targets):,} texts stand out from held-out ones."
    if gaps.is_empty():
        return Check(
            _LIKELIHOOD, "fail" if still else "not run", f"{detail} None is known to have before."
        )
    worst = [
        ratios(gaps, [axis], share=False).sort("value", maintain_order=True).row(-1, named=True)
        for axis in ("fact", "language")
    ]
    detail += (
        f" The most that is left of a lead over them is {worst[0]['value']:.2f} for a document "
        f"(number {worst[0]['fact']}) and {worst[1]['value']:.2f} for a language "
        f"({language_name(worst[1]['language'])}); the limit is {limit:g}."
    )
    failed = still or any(row["value"] > limit for row in worst)
    return Check(_LIKELIHOOD, "fail" if failed else "pass", detail)
