"""Ways to turn a gradient into a step."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.distributed.tensor.experimental import implicit_replication
from torch.nn import Parameter

from unsay.core.errors import UnsayError
from unsay.engine import shards
from unsay.training.projection import GradientProjector

# Singular values this far below the largest are rounding error, as when there are few retain rows.
_NEGLIGIBLE = 1e-4


class Optimizer(Protocol):
    state: dict[str, Any]

    def slope(self) -> float:
        """How far the loss falls per unit of step length, along the gradient now on the weights."""

    def step(self, step_length: float) -> None:
        """Step and clear the gradient. `slope` comes first."""

    def keep(self) -> None:
        """Let go of what `undo` needs."""

    def undo(self) -> None:
        """Take back the last step, with no copy of the weights having been made for that."""


def gradient_norm(weights: Mapping[str, Parameter], order: int = 2) -> float:
    grads = (weight.grad for weight in weights.values() if weight.grad is not None)
    norms = [shards.whole(torch.linalg.vector_norm(grad, order)) for grad in grads]
    return float(torch.nn.utils.get_total_norm(norms, order))


def _finite(slope: float) -> float:
    if not math.isfinite(slope):
        raise UnsayError(
            "the gradient is not finite; try --precision fp32 or a smaller --step-size"
        )
    return slope


class _Descent:
    """A step's new values take over its gradient's memory, which leaves the old ones to undo it."""

    def __init__(self, weights: Mapping[str, Parameter]) -> None:
        self.weights = weights
        self.state: dict[str, Any] = {}
        self._previous: dict[Parameter, Tensor] = {}

    @torch.no_grad()
    def step(self, step_length: float) -> None:
        for weight in self.weights.values():
            if weight.grad is not None:
                grad, weight.grad = shards.local(weight.grad), None
                torch.sub(shards.local(weight), grad, alpha=step_length, out=grad)
                self._previous[weight] = shards.exchange(weight, grad)

    def keep(self) -> None:
        self._previous.clear()

    def undo(self) -> None:
        for weight, values in self._previous.items():
            shards.exchange(weight, values)
        self.keep()


class ProjectedDescent(_Descent):
    """Steps of one length along the projected gradient."""

    def __init__(self, projector: GradientProjector) -> None:
        super().__init__(projector.weights)
        self.projector, self._norm = projector, 0.0

    def slope(self) -> float:
        self._norm, slope = self.projector.project()
        return _finite(slope)

    def step(self, step_length: float) -> None:
        super().step(step_length / self._norm if self._norm else 0.0)


class CollapsedDescent(_Descent):
    """RepSelect (arXiv 2606.17168), as OpenUnlearning has it. The step length is its strength.

    Made while the retain gradient is on the weights. On each side of a matrix, a later gradient's
    part along a top singular vector of that one is scaled by (the least singular value / its own)².
    """

    def __init__(self, weights: Mapping[str, Parameter], components: int) -> None:
        super().__init__(weights)
        self._directions = {
            name: _shared_directions(shards.whole(weight.grad), components)
            for name, weight in weights.items()
            if weight.grad is not None and weight.ndim > 1
        }

    @torch.no_grad()
    def slope(self) -> float:
        inner = 0.0
        for name, weight in self.weights.items():
            gradient, weight.grad = weight.grad, None
            if gradient is not None and name in self._directions:
                gradient, (left, removed, right) = shards.whole(gradient), self._directions[name]
                collapsed = gradient - (gradient @ right * removed) @ right.mT
                collapsed -= (left * removed) @ (left.mT @ collapsed)
                inner += float((collapsed * gradient).sum())
                weight.grad = shards.sharded_like(weight, collapsed)
        return _finite(inner)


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

    def __init__(
        self,
        weights: Mapping[str, Parameter],
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.01,
    ) -> None:
        self.weights = weights
        self._adam = torch.optim.AdamW(
            weights.values(), betas=betas, weight_decay=weight_decay, fused=True
        )
        self._stepped: list[Parameter] = []

    @property
    def state(self) -> dict[str, Any]:
        return self._adam.state_dict()

    @state.setter
    def state(self, saved: dict[str, Any]) -> None:
        """A checkpoint holds whole moments, so that it resumes on any number of devices."""
        weights = list(self.weights.values())
        moments = {
            at: {k: shards.sharded_like(weights[at], v) if v.ndim else v for k, v in kept.items()}
            for at, kept in saved["state"].items()
        }
        self._adam.load_state_dict(saved | {"state": moments})

    def slope(self) -> float:
        # Adam's first step moves every weight by the learning rate.
        return _finite(gradient_norm(self.weights, 1))

    def step(self, step_length: float) -> None:
        norm = torch.tensor(gradient_norm(self.weights))
        self._adam.param_groups[0]["lr"] = step_length
        self._stepped = [weight for weight in self.weights.values() if weight.grad is not None]
        with implicit_replication():  # Under FSDP, the embeddings are not sharded.
            torch.nn.utils.clip_grads_with_norm_(self._stepped, 1.0, norm)
            self._adam.step()
        self._adam.zero_grad()

    def keep(self) -> None:
        self._stepped = []

    @torch.no_grad()
    def undo(self) -> None:
        """The step is computed again from the moments, so this is exact to rounding."""
        (group,) = self._adam.param_groups
        for weight in self._stepped:
            moments = self._adam.state[weight]
            first, second = (1 - beta ** float(moments["step"]) for beta in group["betas"])
            spread = (moments["exp_avg_sq"] / second).sqrt_().add_(group["eps"])
            weight.addcdiv_(moments["exp_avg"], spread, value=group["lr"] / first)
            weight.div_(1 - group["lr"] * group["weight_decay"])
        self.keep()
