"""Keeping each worker's copy of a model equal to the leader's.

Changes are found by checksum: fused optimizers and adapter merges leave no other trace.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor
from transformers.initialization import no_init_weights

from unsay.core.errors import InputError
from unsay.core.progress import warn
from unsay.core.scores import Scores
from unsay.engine.distributed.runtime import ProcessGroup
from unsay.engine.forward import Runner, is_hooked
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import OriginalWeights, swapped


@dataclass(frozen=True, slots=True)
class FsdpConfig:
    """Where and how the processes compute for a model that is kept on the host."""

    device: str
    bf16: bool


class Replicable(Protocol):
    """What this package needs of an `Engine`."""

    model: Any
    tokenizer: Any
    masked: bool
    runner: Runner
    group: ProcessGroup | None
    fsdp: FsdpConfig | None

    def score_batches(
        self,
        examples: Sequence[TokenizedExample],
        needs: Set[str] = ...,
        original: OriginalWeights | None = ...,
    ) -> Iterator[tuple[list[int], Scores]]: ...


def tensors(model: Any) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def _layout(model: Any) -> list[Any]:
    return [(name, tuple(tensor.shape), tensor.dtype) for name, tensor in tensors(model).items()]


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

    def distribute(self) -> None:
        """Called once every process has its copy."""

    @cached_property
    def engine(self) -> Replicable:
        make, tokenizer, masked = self._recipe
        engine: Replicable = make(self.model, tokenizer, masked=masked)
        return engine

    def tensors(self) -> dict[str, Tensor]:
        return tensors(self.model)

    def receive(self, into: Mapping[str, Tensor], name: str, whole: Tensor | None) -> None:
        """`whole` is the leader's value, and None elsewhere."""
        arriving = into[name].detach().contiguous()
        dist.broadcast(arriving, 0)
        into[name].detach().copy_(arriving)

    def as_original(self) -> AbstractContextManager[None]:
        weights = {name: weight for name, weight in self.tensors().items() if name in self.original}
        return swapped(weights, self.original)


def synchronized(
    engine: Replicable, group: ProcessGroup, kind: type[Replica], original: OriginalWeights | None
) -> bool:
    """Bring the copies up to date. False where they cannot be the same model, as under hooks."""
    if is_hooked(engine.model):
        return False
    kept, layout = group.memory, _layout(engine.model)
    if kept.get("layout") != layout or kept["source"]() is not engine:
        fits = _rebuilt(engine, group, kind)
        kept.update(layout=layout, source=weakref.ref(engine), sums={}, original={}, fits=fits)
    if not kept["fits"]:
        return False
    values = tensors(engine.model)
    sums = _checksums(values)
    changed = [name for name in sums if sums[name] != kept["sums"].get(name)]
    training = {name for name, weight in values.items() if weight.requires_grad}
    options = engine.runner.options | ({"bf16": engine.fsdp.bf16} if engine.fsdp else {})
    _send(group, values, _update, changed, training, options)
    kept["sums"] = sums
    if original:
        with original():
            apart = {
                name: checksum
                for name, checksum in _checksums(values).items()
                if checksum != sums[name]
            }
            changed = [name for name in apart if apart[name] != kept["original"].get(name)]
            _send(group, values, _update_original, changed, list(apart))
        kept["original"] = apart
    return True


def _send(
    group: ProcessGroup,
    values: Mapping[str, Tensor],
    task: Callable[..., None],
    changed: list[str],
    *arguments: Any,
) -> None:
    with group.broadcast_task(task, {}, changed, *arguments):
        if "replica" in group.memory:  # The leader has shards of its own.
            task(group, values, changed, *arguments)
        else:
            for name in changed:
                dist.broadcast(values[name].detach().contiguous(), 0)


def _rebuilt(engine: Replicable, group: ProcessGroup, kind: type[Replica]) -> bool:
    model, fsdp = engine.model, engine.fsdp
    plan = {
        "class": type(model),
        "config": model.config,
        "generation": getattr(model, "generation_config", None),
        "adapters": getattr(model, "peft_config", {}),
        "device": fsdp.device if fsdp else engine.runner.device.type,
        "engine": (type(engine), engine.tokenizer, engine.masked),
        "replica": kind,
        "sharded": bool(fsdp),
    }
    with group.broadcast_task(_build, plan, _layout(model)):
        fault = _build(group, plan, _layout(model))
    if fault and fsdp:
        raise InputError(f"--fsdp: this model cannot be copied to other devices: {fault}")
    if fault:
        warn(f"This model cannot be copied to other devices, so it runs on one: {fault}.")
    return not fault


def _build(group: ProcessGroup, plan: dict[str, Any], layout: list[Any]) -> str | None:
    """Why some process has no copy, if so."""
    group.memory.clear()
    replica, fault = None, None
    if group.rank or plan["sharded"]:
        try:
            replica = plan["replica"](plan)
            if _layout(replica.model) != layout:
                fault = "it differs from its configuration"
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
    faults: list[str | None] = [None] * group.size
    dist.all_gather_object(faults, fault)
    if replica and not any(faults):
        replica.distribute()
        group.memory["replica"] = replica
    return next(filter(None, faults), None)


def _update(
    group: ProcessGroup,
    values: Mapping[str, Tensor],
    changed: list[str],
    training: set[str],
    options: dict[str, Any],
) -> None:
    replica: Replica = group.memory["replica"]
    local = replica.tensors()
    for name in changed:
        replica.receive(local, name, values.get(name))
    vars(replica.engine.runner).update(options)
    for name, weight in local.items():
        weight.requires_grad_(name in training)


def _update_original(
    group: ProcessGroup, values: Mapping[str, Tensor], changed: list[str], apart: list[str]
) -> None:
    replica: Replica = group.memory["replica"]
    local, kept = replica.tensors(), replica.original
    replica.original = {
        name: kept[name] if name in kept else torch.empty_like(local[name]) for name in apart
    }
    for name in changed:
        replica.receive(replica.original, name, values.get(name))
