"""Gradient steps that leave alone the directions which retained facts travel along.

A matrix's gradient is a sum of (output error) x (input), and most of each input is common to all
questions of its kind. Stepping along that part harms the neighbours, so it is taken out.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from transformers.pytorch_utils import Conv1D

from unsay.engine.model import Engine
from unsay.engine.prompts import Item

_RANK = 384


class Shield:
    def __init__(
        self, engine: Engine, weights: Mapping[str, Parameter], retain: Sequence[Item]
    ) -> None:
        self.weights = weights
        modules = {name: engine.model.get_submodule(name.rpartition(".")[0]) for name in weights}
        self._transposed = {name for name, module in modules.items() if isinstance(module, Conv1D)}
        inputs: dict[str, list[Tensor]] = {}

        def keep(name: str, module: Any, arguments: tuple[Tensor, ...]) -> None:
            inputs.setdefault(name, []).append(arguments[0].flatten(0, -2).float().cpu())

        hooks = [
            module.register_forward_pre_hook(partial(keep, name))
            for name, module in modules.items()
            if isinstance(module, torch.nn.Linear | Conv1D)
        ]
        try:
            engine.score(retain)
        finally:
            for hook in hooks:
                hook.remove()
        self._bases = {
            name: _principal(torch.cat(inputs.pop(name)), weights[name]) for name in list(inputs)
        }

    @torch.no_grad()
    def project(self) -> tuple[float, float]:
        """Project the gradients in place. Returns their norm, and the loss's slope along them."""
        squares, inner = 0.0, 0.0
        for name, weight in self.weights.items():
            if weight.grad is None:
                continue
            gradient = weight.grad.T if name in self._transposed else weight.grad
            projected = gradient
            if name in self._bases:
                directions, damping = self._bases[name]
                projected = gradient - (gradient @ directions * damping) @ directions.T
            squares += float(projected.square().sum())
            inner += float((projected * gradient).sum())
            gradient.copy_(projected)
        norm = squares**0.5
        return norm, inner / norm if norm else 0.0

    @torch.no_grad()
    def descend(self, rate: float) -> None:
        for weight in self.weights.values():
            if weight.grad is not None:
                weight.sub_(weight.grad, alpha=rate)
                weight.grad = None


def _principal(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The inputs' main directions [width, rank], and the share of each to take out [rank]."""
    rank = min(_RANK, len(inputs), inputs.shape[1] // 2)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        _, strengths, directions = torch.svd_lowrank(inputs, q=rank, niter=1)
    energy = strengths.square()
    damping = energy / (energy + energy[-1] + 1e-6 * energy[0] + 1e-30)
    return directions.to(weight.device), damping.to(weight.device)
