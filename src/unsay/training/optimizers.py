"""Ways to turn a gradient into a step."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import Parameter

from unsay.core.errors import UnsayError
from unsay.training.projection import GradientProjector

# Singular values this far below the largest are rounding error, as when there are few retain rows.
_NEGLIGIBLE = 1e-4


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


class CollapsedDescent:
    """RepSelect (arXiv 2606.17168), as OpenUnlearning has it. The step length is its strength.

    Made while the retain gradient is on the weights. On each side of a matrix, a later gradient's
    part along a top singular vector of that one is scaled by (the least singular value / its own)².
    """

    def __init__(self, weights: Mapping[str, Parameter], components: int) -> None:
        self.weights = weights
        self.state: dict[str, Any] = {}
        self._directions = {
            name: _shared_directions(weight.grad, components)
            for name, weight in weights.items()
            if weight.grad is not None and weight.ndim > 1
        }

    @torch.no_grad()
    def slope(self) -> float:
        inner = 0.0
        for name, weight in self.weights.items():
            gradient, weight.grad = weight.grad, None
            if gradient is not None and name in self._directions:
                left, removed, right = self._directions[name]
                collapsed = gradient - (gradient @ right * removed) @ right.mT
                weight.grad = collapsed - (left * removed) @ (left.mT @ collapsed)
                inner += float((weight.grad * gradient).sum())
        return _finite(inner)

    @torch.no_grad()
    def step(self, step_length: float) -> None:
        for weight in self.weights.values():
            if weight.grad is not None:
                weight.sub_(weight.grad, alpha=step_length)
                weight.grad = None


def _shared_directions(gradient: Tensor, components: int) -> tuple[Tensor, Tensor, Tensor]:
    """The top left singular vectors, the share to remove along each, and the right ones."""
    _finite(float(gradient.norm()))
    left, values, right = torch.linalg.svd(gradient, full_matrices=False)
    # Collapsing every direction of a narrow matrix would leave nothing to step along.
    width = values.shape[-1]
    count = components if components < width else max(1, width // 2)
    values = values[..., None, :count]
    least = torch.maximum(values[..., -1:], _NEGLIGIBLE * values[..., :1])
    removed = torch.where(values > least, 1 - (least / values).square(), 0.0)
    return left[..., :count].clone(), removed, right.mT[..., :count].clone()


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
