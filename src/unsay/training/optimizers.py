"""Two ways to turn a gradient into a step. Both size it by the fall in loss that it predicts."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch.nn import Parameter

from unsay.core.errors import UnsayError
from unsay.training.projection import GradientProjector


class Optimizer(Protocol):
    state: dict[str, Any]

    def slope(self) -> float:
        """How far the loss falls per unit of step length, along the gradient now on the weights."""

    def step(self, step_length: float) -> None:
        """Step and clear the gradient. `slope` comes first."""


def gradient_norm(weights: Mapping[str, Parameter], order: int = 2) -> float:
    gradients = [weight.grad for weight in weights.values() if weight.grad is not None]
    return float(torch.nn.utils.get_total_norm(gradients, order))


def _finite(slope: float) -> float:
    if not math.isfinite(slope):
        raise UnsayError(
            "the gradient is not finite; try --precision fp32 or a smaller --step-size"
        )
    return slope


class ProjectedDescent:
    """Steps of one length along the projected gradient."""

    def __init__(self, projector: GradientProjector) -> None:
        self.projector, self._norm = projector, 0.0
        self.state: dict[str, Any] = {}

    def slope(self) -> float:
        self._norm, slope = self.projector.project()
        return _finite(slope)

    def step(self, step_length: float) -> None:
        self.projector.descend(step_length / self._norm if self._norm else 0.0)


class AdamW:
    """As the published methods use it. The step length is the learning rate."""

    def __init__(self, weights: Mapping[str, Parameter]) -> None:
        self.weights = weights
        self._adam = torch.optim.AdamW(weights.values(), weight_decay=0.01, fused=True)

    @property
    def state(self) -> dict[str, Any]:
        return self._adam.state_dict()

    @state.setter
    def state(self, saved: dict[str, Any]) -> None:
        self._adam.load_state_dict(saved)

    def slope(self) -> float:
        # Adam's first step moves every weight by the learning rate.
        return _finite(gradient_norm(self.weights, 1))

    def step(self, step_length: float) -> None:
        torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0)
        self._adam.param_groups[0]["lr"] = step_length
        self._adam.step()
        self._adam.zero_grad()
