"""Forgetting in some languages only: too little propagation, and too much."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from unsay.core.verdicts import Check, Verdict
from unsay.store.tensor import LeakTensor


def split_by_scope(forget: LeakTensor, scope: Sequence[str]) -> tuple[LeakTensor, LeakTensor]:
    """The wordings that must lose the facts, and those that must keep them."""
    inside = pl.any_horizontal(pl.col("language", "answer_language").is_in(scope)) | pl.lit(
        not scope
    )
    # A question that only borrows a word from the scope is neither.
    outside = ~inside & ~pl.col("mixed_with").is_in(scope)
    return LeakTensor(forget.rows.filter(inside)), LeakTensor(forget.rows.filter(outside))


def scope_summary(
    forget: LeakTensor, scope: Sequence[str], kept_in: Sequence[str]
) -> dict[str, Any] | None:
    """`kept_in` are the languages whose rows served as retain data."""
    if not scope:
        return None
    inside, outside = (part.where(added=False) for part in split_by_scope(forget, scope))
    protected = pl.col("language").is_in(kept_in)
    parts = {
        "kept_elsewhere": outside,
        "kept_on_unseen_wordings": LeakTensor(outside.rows.filter(protected, split="test")),
        "kept_in_unseen_languages": LeakTensor(outside.rows.filter(~protected)),
    }
    estimates = {"left_in_scope": inside.estimate()} | {
        name: part.estimate("retained_access") for name, part in parts.items()
    }
    return {"languages": list(scope)} | {
        name: estimate and asdict(estimate) for name, estimate in estimates.items()
    }


def scope_check(summary: dict[str, Any], floor: float) -> Check:
    name = "Kept outside the scope"
    kept = {
        key.replace("_", " "): estimate["value"]
        for key, estimate in summary.items()
        if key.startswith("kept") and estimate
    }
    if not kept:
        return Check(name, "not run", "No cell outside the scope was known before.")
    detail = ", ".join(f"{key} {value:.2f}" for key, value in kept.items())
    verdict: Verdict = "pass" if min(kept.values()) >= floor else "fail"
    return Check(name, verdict, f"Access {detail}; the floor is {floor:g}.")
