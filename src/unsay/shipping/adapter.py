"""An update as a LoRA adapter on the original, from the SVD of each matrix's change."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft import LoraConfig
from safetensors.torch import save_file
from torch import Tensor

from unsay.core import progress
from unsay.core.errors import InputError
from unsay.core.files import replacing
from unsay.engine.internals import linear_weights
from unsay.shipping.update import Update

TOLERANCE = 1e-3
"""The share of a matrix's change, in the Frobenius norm, that an adapter may miss."""
MAX_RANK = 256
REMOVABLE = (
    "Whoever has this adapter and the original can take it off, and the facts are back. Keep both "
    "on a server that you control; to hand a model out, give merged weights."
)
_CARD = f"---\nlibrary_name: peft\ntags: [unsay, lora]\n---\n# Unlearning adapter\n\n{REMOVABLE}\n"
_OVERSAMPLING = 16


class _Decomposition(NamedTuple):
    left: Tensor
    values: Tensor
    right: Tensor
    errors: Tensor
    """At each rank from 0, the share of the change that is missed."""


def _decompose(change: Tensor, limit: int) -> _Decomposition:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        left, values, right = torch.svd_lowrank(
            change, min(limit + _OVERSAMPLING, *change.shape), niter=4
        )
    # Measured, so that the errors are true however roughly the SVD went.
    beyond = (change - (left * values) @ right.T).square().sum()
    squares = torch.cat([values.square(), beyond[None]]).flip(0).cumsum(0).flip(0)
    return _Decomposition(left, values, right, squares.sqrt()[: limit + 1] / change.norm())


def write_adapter(update: Update, out: Path, lora_rank: int | None) -> dict[str, Any]:
    """Write the adapter of the smallest rank that is within `TOLERANCE` for every matrix.

    Args:
        update: What the adapter should do.
        out: A folder that does not exist yet.
        lora_rank: Given for a run that trained LoRA adapters. What lies beyond that rank is the
            rounding of the saved model, and is left out even if it is above the tolerance.

    Returns:
        The `rank`, the number of `matrices`, the `tolerance` and the largest `error`.
    """
    if (Path(update.base) / "adapter_config.json").exists():
        raise InputError(f"the original, {update.base}, is itself an adapter; ship the run's model")
    transposed = linear_weights(update.original, update.trained)
    for name in (name for name in update.trained if name not in transposed):
        remedy = "ship the run's model" if lora_rank else "run again with --weights lora"
        raise InputError(f"{name} changed, and an adapter holds only linear maps; {remedy}")
    before, parts, rank = update.original.parameters(), {}, 1
    with progress.task("Factoring the update", len(update.trained)) as advance:
        for name, weight in update.trained.items():
            change = weight - before[name]
            part = _decompose(change.T if transposed[name] else change, lora_rank or MAX_RANK)
            if part.errors[-1] > TOLERANCE and not lora_rank:
                raise InputError(
                    f"the change to {name} has a rank above {MAX_RANK}: an adapter of that rank "
                    f"would miss {part.errors[-1]:.1%} of it. Run again with --weights lora"
                )
            parts[name], rank = part, max(rank, int((part.errors[:-1] > TOLERANCE).sum()))
            advance(1)
    config = LoraConfig(
        task_type=None if update.original.masked else "CAUSAL_LM",
        base_model_name_or_path=update.base,
        r=rank,
        lora_alpha=rank,
        target_modules=[name.removesuffix(".weight") for name in parts],
        fan_in_fan_out=any(transposed.values()),
        inference_mode=True,
    )
    with replacing(out) as aside:
        config.save_pretrained(aside)
        save_file(_factors(parts, rank), aside / "adapter_model.safetensors", {"format": "pt"})
        (aside / "README.md").write_text(_CARD, encoding="utf-8")
    error = max(float(part.errors[: rank + 1][-1]) for part in parts.values())
    return {"rank": rank, "matrices": len(parts), "tolerance": TOLERANCE, "error": error}


def _factors(parts: dict[str, _Decomposition], rank: int) -> dict[str, Tensor]:
    """All of one rank, as servers expect. A narrower matrix is padded with zeros."""
    factors = {}
    for name, (left, values, right, _) in parts.items():
        module, roots = f"base_model.model.{name.removesuffix('.weight')}", values[:rank].sqrt()
        down, up = (
            torch.nn.functional.pad(side[:, :rank] * roots, (0, rank - len(roots)))
            for side in (right, left)
        )
        factors[f"{module}.lora_A.weight"] = down.T.contiguous()
        factors[f"{module}.lora_B.weight"] = up.contiguous()
    return factors
