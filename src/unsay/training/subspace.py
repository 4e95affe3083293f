"""Adam within the directions that tell the forget rows from everything to be kept.

For each matrix these are the generalised eigenvectors of its inputs' second moments on the two
sets, as in the whitened keys of ROME (Meng et al., 2022). The update is a trained matrix times that
fixed basis, so it has low rank and barely touches an input that is like the retained ones.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from unsay.core.errors import UnsayError
from unsay.engine import internals
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample

_MOST_TOKENS = 4096
_BETAS = (0.5, 0.95)


def _activations(
    engine: Engine, names: Sequence[str], examples: Sequence[TokenizedExample]
) -> tuple[dict[str, Tensor], dict[str, float]]:
    """Per matrix, its inputs [tokens, width] on the host, and the usual size of an output."""
    inputs: dict[str, list[Tensor]] = defaultdict(list)
    sizes: dict[str, list[Tensor]] = defaultdict(list)

    def observe(name: str, read: Tensor, written: Tensor) -> None:
        if sum(map(len, inputs[name])) < _MOST_TOKENS:
            inputs[name].append(read.flatten(0, -2).to("cpu", torch.bfloat16))
            sizes[name].append(written.flatten(0, -2).float().abs().mean(-1).cpu())

    with internals.observing(engine, names, observe):
        engine.score(examples)
    return (
        {name: torch.cat(parts) for name, parts in inputs.items()},
        {name: float(torch.cat(parts).median()) for name, parts in sizes.items()},
    )


def discriminating_basis(forget: Tensor, retain: Tensor, rank: int, ridge: float) -> Tensor:
    """[rank, width], scaled so that a forget input's coordinates sum to about 1 in magnitude."""
    typical = retain.square().sum(-1).median()
    # A first token's input can dwarf all others, and would set the ridge for them.
    retain = retain * (4 * typical / retain.square().sum(-1, keepdim=True)).clamp(max=1).sqrt()
    count, width = retain.shape
    damping = ridge * typical * count / width + 1e-12
    if count < width:
        gram = retain @ retain.T + damping * torch.eye(count, device=retain.device)
        whitened = (forget - torch.linalg.solve(gram, retain @ forget.T).T @ retain) / damping
    else:
        moment = retain.T @ retain + damping * torch.eye(width, device=retain.device)
        whitened = torch.linalg.solve(moment, forget.T).T
    ratios, mixtures = torch.linalg.eigh(whitened @ forget.T)
    ratios, mixtures = ratios[-rank:].clamp(min=1e-6), mixtures[:, -rank:]
    # Directions in which the retained inputs are as strong count for less.
    basis: Tensor = (mixtures / (ratios + len(forget) / count * 10)).T @ whitened
    return basis / (forget @ basis.T).abs().sum(-1).mean().clamp(min=1e-12)


class SubspaceAdam:
    """A step of length 1 moves a forget input's output by about that output's usual size."""

    def __init__(
        self,
        engine: Engine,
        weights: Mapping[str, Parameter],
        forget: Sequence[TokenizedExample],
        retain: Sequence[TokenizedExample],
        rank: int,
        ridge: float,
    ) -> None:
        self.weights = weights
        self._transposed = internals.linear_weights(engine, weights)
        names = list(self._transposed)
        forgotten, self._sizes = _activations(engine, names, forget)
        retained, _ = _activations(engine, names, retain)
        self._bases: dict[str, Tensor] = {}
        earlier = torch.empty(0)
        for name in list(forgotten):
            inputs, device = forgotten.pop(name), weights[name].device
            # The two halves of a gated block read the same input.
            if not inputs.equal(earlier):
                sides = (side.to(device, torch.float32) for side in (inputs, retained[name]))
                earlier, basis = inputs, discriminating_basis(*sides, rank, ridge)
            self._bases[name] = basis
            del retained[name]
        self.state: dict[str, Any] = {}

    @torch.no_grad()
    def step(self, length: float) -> None:
        self.state["steps"] = steps = self.state.get("steps", 0) + 1
        for name, weight in self.weights.items():
            if weight.grad is None:
                continue
            transposed, basis = self._transposed.get(name), self._bases.get(name)
            matrix, grad = (weight.T, weight.grad.T) if transposed else (weight, weight.grad)
            grad = grad if basis is None else grad @ basis.T
            mean, square = (
                moment.to(grad)
                for moment in self.state.get(name, (torch.zeros_like(grad), torch.zeros(())))
            )
            mean = mean.lerp(grad, 1 - _BETAS[0])
            square = square.lerp(grad.square().mean() if SHARED else grad.square(), 1 - _BETAS[1]) if square.ndim or SHARED else grad.square() * (1 - _BETAS[1])
            if not square.isfinite().all():
                raise UnsayError("the gradient is not finite; try --precision fp32")
            self.state[name] = mean, square
            change = mean / (1 - _BETAS[0] ** steps)
            change /= (square / (1 - _BETAS[1] ** steps)).sqrt() + 1e-12
            if basis is not None:
                matrix.addmm_(change, basis, alpha=-length * self._sizes[name])
            weight.grad = None


SHARED = False
