"""Keeping each worker's copy of a model equal to the leader's.

Changes are found by checksum: fused optimizers and adapter merges leave no other trace.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor
from transformers.initialization import no_init_weights

from unsay.core.errors import InputError
from unsay.core.progress import warn
from unsay.engine.distributed.runtime import ProcessGroup
from unsay.engine.forward import is_hooked
from unsay.engine.weights import swapped

if TYPE_CHECKING:
    from unsay.engine.engine import Engine, Original


def tensors(model: Any) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def _layout(model: Any) -> list[Any]:
    return [(name, tuple(one.shape), one.dtype) for name, one in tensors(model).items()]


def _checksums(values: Mapping[str, Tensor]) -> dict[str, int]:
    def words(tensor: Tensor) -> Tensor:
        kind = torch.int32 if tensor.element_size() >= 4 else torch.uint8
        return tensor.detach().reshape(-1).view(kind)

    sums = torch.stack([words(tensor).sum() for tensor in values.values()])
    return dict(zip(values, sums.tolist(), strict=True))


class Replica:
    """A process's copy of the leader's model. Its weights arrive later."""

    def __init__(self, plan: dict[str, Any]) -> None:
        with no_init_weights(), torch.device(plan["device"]):
            self.model = model = plan["class"]._from_config(plan["config"], dtype=torch.float32)
        model.tie_weights()
        model.generation_config = plan["generation"]
        for name, config in plan["adapters"].items():
            from peft import LoraModel

            LoraModel(model, config, name)
        self._recipe = plan["engine"]
        self.original: dict[str, Tensor] = {}
        """The original's values, of the weights that differ from it."""

    def place(self) -> None:
        """Called once every process has its copy."""

    @cached_property
    def engine(self) -> Engine:
        make, tokenizer, masked = self._recipe
        engine: Engine = make(self.model, tokenizer, masked=masked)
        return engine

    def tensors(self) -> dict[str, Tensor]:
        return tensors(self.model)

    def receive(self, into: Mapping[str, Tensor], name: str, whole: Tensor | None) -> None:
        """`whole` is the leader's value, and None elsewhere."""
        arriving = into[name].detach().contiguous()
        dist.broadcast(arriving, 0)
        into[name].detach().copy_(arriving)

    def as_original(self) -> AbstractContextManager[None]:
        own = {name: one for name, one in self.tensors().items() if name in self.original}
        return swapped(own, self.original)


def synchronized(engine: Engine, team: ProcessGroup, original: Original | None = None) -> bool:
    """Bring the copies up to date. False where they cannot be the same model, as under hooks."""
    if is_hooked(engine.model):
        return False
    kept, layout = team.memory, _layout(engine.model)
    if kept.get("layout") != layout or kept["source"]() is not engine:
        fits = _rebuilt(engine, team)
        kept.update(layout=layout, source=weakref.ref(engine), sums={}, original={}, fits=fits)
    if not kept["fits"]:
        return False
    values = tensors(engine.model)
    sums = _checksums(values)
    changed = [name for name in sums if sums[name] != kept["sums"].get(name)]
    training = {name for name, weight in values.items() if weight.requires_grad}
    choices = engine.runner.choices | ({"bf16": engine.shards.bf16} if engine.shards else {})
    _send(team, values, _update, changed, training, choices)
    kept["sums"] = sums
    if original:
        with original():
            apart = {name: own for name, own in _checksums(values).items() if own != sums[name]}
            changed = [name for name in apart if apart[name] != kept["original"].get(name)]
            _send(team, values, _update_original, changed, list(apart))
        kept["original"] = apart
    return True


def _send(
    team: ProcessGroup,
    values: Mapping[str, Tensor],
    task: Callable[..., None],
    changed: list[str],
    *arguments: Any,
) -> None:
    with team.broadcast_task(task, {}, changed, *arguments):
        if "replica" in team.memory:  # The leader has shards of its own.
            task(team, values, changed, *arguments)
        else:
            for name in changed:
                dist.broadcast(values[name].detach().contiguous(), 0)


def _rebuilt(engine: Engine, team: ProcessGroup) -> bool:
    model, shards = engine.model, engine.shards
    plan = {
        "class": type(model),
        "config": model.config,
        "generation": getattr(model, "generation_config", None),
        "adapters": getattr(model, "peft_config", {}),
        "device": shards.device if shards else engine.runner.device.type,
        "engine": (type(engine), engine.tokenizer, engine.masked),
        "sharded": bool(shards),
    }
    with team.broadcast_task(_build, plan, _layout(model)):
        fault = _build(team, plan, _layout(model))
    if fault and shards:
        raise InputError(f"--fsdp: this model cannot be copied to other devices: {fault}")
    if fault:
        warn(f"This model cannot be copied to other devices, so it runs on one: {fault}.")
    return not fault


def _build(team: ProcessGroup, plan: dict[str, Any], layout: list[Any]) -> str | None:
    """Why some process has no copy, if so."""
    from unsay.engine.distributed.fsdp import Shards

    team.memory.clear()
    replica, fault = None, None
    if team.rank or plan["sharded"]:
        try:
            replica = (Shards if plan["sharded"] else Replica)(plan)
            if _layout(replica.model) != layout:
                fault = "it differs from its configuration"
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
    faults: list[str | None] = [None] * team.size
    dist.all_gather_object(faults, fault)
    if replica and not any(faults):
        replica.place()
        team.memory["replica"] = replica
    return next(filter(None, faults), None)


def _update(
    team: ProcessGroup,
    values: Mapping[str, Tensor],
    changed: list[str],
    training: set[str],
    choices: dict[str, Any],
) -> None:
    replica: Replica = team.memory["replica"]
    own = replica.tensors()
    for name in changed:
        replica.receive(own, name, values.get(name))
    vars(replica.engine.runner).update(choices)
    for name, weight in own.items():
        weight.requires_grad_(name in training)


def _update_original(
    team: ProcessGroup, values: Mapping[str, Tensor], changed: list[str], apart: list[str]
) -> None:
    replica: Replica = team.memory["replica"]
    own, kept = replica.tensors(), replica.original
    replica.original = {
        name: kept[name] if name in kept else torch.empty_like(own[name]) for name in apart
    }
    for name in changed:
        replica.receive(replica.original, name, values.get(name))
