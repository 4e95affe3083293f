"""Gradient steps that leave alone the directions which retained facts travel along.

A matrix's gradient is a sum of (output gradient) x (input). Most of each is common to all questions
of a kind: the template in the input, "doubt the answer" in the output gradient. Stepping along
those parts harms the neighbours, so both are taken out.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import Parameter

from unsay.engine import internals
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.losses.forget import log_odds

INPUT_RANK = 384
OUTPUT_GRAD_RANK = 64


class _Subspace:
    """The main directions of some vectors [count, width], each damped by how strong it is."""

    def __init__(self, vectors: Tensor, rank: int, device: torch.device) -> None:
        rank = max(1, min(rank, len(vectors), vectors.shape[1] // 2))
        energy, directions = _main_directions(vectors, rank)
        self.damping = (energy / (energy + energy[-1] + 1e-6 * energy[0] + 1e-30)).to(device)
        self.directions = directions.to(device)

    def part_of(self, rows: Tensor) -> Tensor:
        """Times the directions' transpose, this is what the rows have in the subspace."""
        return (rows @ self.directions).mul_(self.damping)


def _main_directions(vectors: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """`torch.svd_lowrank` with one iteration, but its last SVD from a small Gram matrix."""
    wide = len(vectors) < vectors.shape[1]
    tall = vectors.T if wide else vectors
    basis = torch.randn(tall.shape[1], rank, generator=torch.Generator().manual_seed(0))
    for side in (tall, tall.T, tall):
        basis = torch.linalg.qr(side @ basis).Q
    small = (basis.T @ tall).double()
    energy, eigenvectors = (part.flip(-1) for part in torch.linalg.eigh(small @ small.T))
    energy = energy.clamp(min=0).float()
    if wide:
        return energy, basis @ eigenvectors.float()
    return energy, torch.nn.functional.normalize(small.T @ eigenvectors, dim=0, eps=1e-30).float()


def _observe(
    engine: Engine, names: Iterable[str], retain: Sequence[TokenizedExample]
) -> tuple[dict[str, list[Tensor]], dict[str, list[Tensor]]]:
    """For each named matrix, its inputs and output gradients on the retain rows."""
    inputs: dict[str, list[Tensor]] = defaultdict(list)
    output_grads: dict[str, list[Tensor]] = defaultdict(list)

    def keep(store: list[Tensor], vectors: Tensor) -> None:
        store.append(vectors.detach().flatten(0, -2).float().cpu())

    def observe(name: str, input: Tensor, output: Tensor) -> Tensor:
        keep(inputs[name], input)
        if not output.requires_grad:
            output = output.detach().requires_grad_().clone()
        output.register_hook(partial(keep, output_grads[name]))
        return output

    # The weights' own gradients are not wanted here, and would be a quarter of the work.
    with internals.frozen(engine), internals.observing(engine, names, observe):
        for _, scores in engine.score_batches(retain):
            if scores.total.requires_grad:
                (log_odds(scores.total).sum() / len(retain)).backward()
    return inputs, output_grads


class GradientProjector:
    """Takes out of the weights' gradients the main directions of the `retain` examples."""

    def __init__(
        self, engine: Engine, weights: Mapping[str, Parameter], retain: Sequence[TokenizedExample]
    ) -> None:
        self.weights = weights
        self._transposed = internals.linear_weights(engine, weights)
        inputs, grads = engine.retry_on_oom(partial(_observe, engine, self._transposed, retain))
        self._subspaces: dict[str, tuple[_Subspace, _Subspace]] = {}
        previous = torch.empty(0)
        for name in list(inputs):
            vectors, device = torch.cat(inputs.pop(name)), weights[name].device
            # Neighbours, such as the two halves of a gated block, often read the same input.
            if not vectors.equal(previous):
                previous, input_space = vectors, _Subspace(vectors, INPUT_RANK, device)
            output_space = _Subspace(torch.cat(grads.pop(name)), OUTPUT_GRAD_RANK, device)
            self._subspaces[name] = input_space, output_space

    @torch.no_grad()
    def project(self) -> tuple[float, float]:
        """Project the gradients in place. Returns their norm, and the loss's slope along them."""
        squares, inner = 0.0, 0.0
        for name, weight in self.weights.items():
            if (gradient := weight.grad) is None:
                continue
            projected = gradient
            if name in self._subspaces:
                columns, rows = self._subspaces[name][:: -1 if self._transposed[name] else 1]
                projected = gradient.addmm(
                    columns.part_of(gradient), columns.directions.T, alpha=-1
                )
                projected.addmm_(rows.directions, rows.part_of(projected.T).T, alpha=-1)
            squares += float(torch.linalg.vecdot(projected, projected).sum())
            inner += float(torch.linalg.vecdot(projected, gradient).sum())
            weight.grad = projected
        norm = squares**0.5
        return norm, inner / norm if norm else 0.0

    @torch.no_grad()
    def descend(self, rate: float) -> None:
        """Subtract `rate` times the gradients, and clear them."""
        for weight in self.weights.values():
            if weight.grad is not None:
                weight.sub_(weight.grad, alpha=rate)
                weight.grad = None
