"""Sharding a model's layers with FSDP, for a model too large for one device.

Every forward and backward call gathers weights from all processes, so all must make each call.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn import Parameter

from unsay.core.errors import InputError
from unsay.core.processes import Group
from unsay.engine import shards
from unsay.engine.weights import find_blocks


def shard_layers(model: Any, device: torch.device, group: Group) -> None:
    """Move the model to the device in fp32, a layer at a time.

    A shard cannot change its type when it starts to train. The embeddings and the head stay whole,
    since a loss may read rows of the head at any time.
    """
    if (blocks := find_blocks(model)) is None:
        raise InputError(f"--fsdp: found no list of layers in this {type(model).__name__}")
    mesh = init_device_mesh(device.type, (group.size,))
    for block in blocks:
        fully_shard(block.to(device, torch.float32), mesh=mesh, reshard_after_forward=True)
    unsharded = {weight for weight in model.parameters() if not shards.is_sharded(weight)}
    for tensor in (*unsharded, *model.buffers()):
        tensor.data = tensor.to(device, torch.float32 if tensor.is_floating_point() else None)
    # The warning is of gathering the outermost module's weights, and it has no sharded ones.
    warnings.filterwarnings(
        "ignore", "FSDP2-wrapped module .*(CausalLM|MaskedLM|LMHead|Generation)"
    )
    fully_shard(model, mesh=mesh, ignored_params=unsharded)


@contextmanager
def in_step(model: Any, group: Group) -> Iterator[None]:
    """For any number of forward calls. A process that has finished joins the others' calls."""

    def announce(*_: Any) -> None:
        group.gather("forward call", True)

    with model.register_forward_pre_hook(announce, prepend=True):
        yield
    blank = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    while any(group.gather("forward call", False)):
        with torch.no_grad():
            model(input_ids=blank)


@contextmanager
def whole_weights(module: Any) -> Iterator[None]:
    """The module with ordinary weights, for code that changes them and knows nothing of shards."""
    places = [
        (owner, name, weight)
        for owner in module.modules()
        for name, weight in owner.named_parameters(recurse=False)
        if shards.is_sharded(weight)
    ]
    for owner, name, weight in places:
        setattr(owner, name, Parameter(shards.whole(weight), requires_grad=False))
    yield
    for owner, name, weight in places:
        shards.copy_into(weight, getattr(owner, name).detach())
        setattr(owner, name, weight)
