"""A copy of the model that PyTorch's FSDP shards, for a model too large for one device.

The leader's own model stays whole in the host's memory, where the optimizer works on it. Every
forward and backward call gathers weights from all processes, so all must make each call.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from unsay.engine.distributed.replicas import Replica, tensors


def all_reduce_max(number: int) -> int:
    value = torch.tensor(number)
    dist.all_reduce(value, dist.ReduceOp.MAX)
    return int(value)


class Shards(Replica):
    def __init__(self, plan: dict[str, Any]) -> None:
        # The leader builds from its own model's settings, which building must not change.
        copies = copy.deepcopy({part: plan[part] for part in ("config", "adapters")})
        super().__init__(plan | copies | {"device": "meta"})
        self.device = plan["device"]

    def distribute(self) -> None:
        mesh = init_device_mesh(self.device, (dist.get_world_size(),))
        layers = [m for m in self.model.modules() if isinstance(m, GradientCheckpointingLayer)]
        for module in (*reversed(layers), self.model):
            fully_shard(module, mesh=mesh, reshard_after_forward=True)
        self.model.to_empty(device=self.device)

    @torch.no_grad()
    def receive(self, into: Mapping[str, Tensor], name: str, whole: Tensor | None) -> None:
        local = into[name]
        if whole is None:
            whole = torch.empty(local.shape, dtype=local.dtype, device=self.device)
        whole = whole.detach().to(self.device).contiguous()
        if isinstance(local, DTensor):
            local.copy_(distribute_tensor(whole, local.device_mesh, local.placements))
        else:
            dist.broadcast(whole, 0)
            local.copy_(whole)

    def tensors(self) -> dict[str, Tensor]:
        for module in self.model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()
        return tensors(self.model)

    @contextmanager
    def as_original(self) -> Iterator[None]:
        """FSDP holds on to its shards' memory, so the values change places."""

        @torch.no_grad()
        def exchange() -> None:
            weights = self.tensors()
            for name, other in self.original.items():
                self.original[name] = weights[name].clone()
                weights[name].copy_(other)

        exchange()
        try:
            yield
        finally:
            exchange()

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """For forward calls of any number. Whoever has finished joins the others' with a blank."""

        def announce(*_: Any) -> None:
            all_reduce_max(1)

        with self.model.register_forward_pre_hook(announce, prepend=True):
            yield
        blank = torch.zeros(1, 1, dtype=torch.long, device=self.device)
        while all_reduce_max(0):
            with torch.no_grad():
                self.model(input_ids=blank)

    def add_gradients(self, whole: Mapping[str, Tensor]) -> None:
        """To the leader's weights, which the other processes leave empty."""
        for name, weight in self.tensors().items():
            if isinstance(weight.grad, DTensor):
                mean = weight.grad.full_tensor()
                if name in whole:
                    total, earlier = mean.cpu() * dist.get_world_size(), whole[name].grad
                    whole[name].grad = total if earlier is None else total.add_(earlier)
