"""Gradient steps that leave alone the directions which retained facts travel along.

A matrix's gradient is a sum of (output gradient) x (input). Most of each is common to all questions
of a kind: the template in the input, "doubt the answer" in the output gradient. Stepping along
those parts harms the neighbours, so both are taken out.

The experts of a layer share the directions on the side that faces the residual stream, so one that
no retain row reaches is protected too. On the inner side each has its own.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import Parameter

from unsay.core.progress import warn
from unsay.engine import internals, shards
from unsay.engine.engine import Engine
from unsay.engine.experts import ExpertWeight, observing_experts
from unsay.engine.products import matmul
from unsay.engine.prompts import TokenizedExample
from unsay.losses.forget import log_odds

INPUT_RANK = 384
OUTPUT_GRAD_RANK = 64


class _Subspace:
    """The main directions of some vectors [count, width], each damped by how strong it is."""

    def __init__(
        self, vectors: Tensor, rank: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        rank = max(1, min(rank, len(vectors), vectors.shape[1] // 2))
        # MPS has no double precision.
        energy, directions = _main_directions(
            vectors.to(device if device.type == "cuda" else "cpu"), rank
        )
        self.damping = (energy / (energy + energy[-1] + 1e-6 * energy[0] + 1e-30)).to(device)
        self.directions = directions.to(device, dtype).contiguous()

    def part_of(self, rows: Tensor) -> Tensor:
        """Times the directions' transpose, this is what the rows have in the subspace."""
        return matmul(rows.to(self.directions), self.directions).mul_(self.damping)

    def half_removed(self, columns: Tensor) -> Tensor:
        """Done twice, this takes out as much as a projection does."""
        directions, removed = self.directions.float(), 1 - (1 - self.damping).sqrt()
        return columns - directions @ (removed[:, None] * (directions.T @ columns))


def _main_directions(vectors: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """`torch.svd_lowrank` with one iteration, but its last SVD from a small Gram matrix."""
    wide = len(vectors) < vectors.shape[1]
    tall = vectors.T if wide else vectors
    basis = torch.randn(tall.shape[1], rank, generator=torch.Generator().manual_seed(0))
    basis = basis.to(vectors.device)
    for side in (tall, tall.T, tall):
        basis = torch.linalg.qr(matmul(side, basis)).Q
    small = matmul(basis.T, tall).double()
    energy, eigenvectors = (part.flip(-1) for part in torch.linalg.eigh(small @ small.T))
    energy = energy.clamp(min=0).float()
    if wide:
        return energy, basis @ eigenvectors.float()
    return energy, torch.nn.functional.normalize(small.T @ eigenvectors, dim=0, eps=1e-30).float()


_Vectors = dict[str, dict[int, list[Tensor]]]
"""By weight and then by expert. A plain matrix counts as expert 0."""
_Sides = tuple[_Subspace | None, _Subspace | None]
"""The subspaces of a matrix's inputs and of its output gradients."""


def _observe(
    engine: Engine,
    names: Iterable[str],
    experts: Mapping[str, ExpertWeight],
    retain: Sequence[TokenizedExample],
) -> tuple[_Vectors, _Vectors]:
    """For each matrix, its inputs and output gradients on the retain rows."""
    inputs: _Vectors = defaultdict(lambda: defaultdict(list))
    output_grads: _Vectors = defaultdict(lambda: defaultdict(list))

    def keep(store: dict[int, list[Tensor]], owners: Tensor | None, vectors: Tensor) -> None:
        rows = vectors.detach().flatten(0, -2).float().cpu()
        if owners is None:
            store[0].append(rows)
            return
        for expert in owners[owners >= 0].unique().tolist():
            store[expert].append(rows[owners == expert])

    def observe(name: str, input: Tensor, output: Tensor, owners: Tensor | None = None) -> Tensor:
        if owners is not None:  # Llama 4 gives an expert zeros for the tokens that go elsewhere.
            owners = owners.where(input.flatten(0, -2).any(1).cpu(), -1)
        keep(inputs[name], owners, input)
        if not output.requires_grad:
            output = output.detach().requires_grad_().clone()
        output.register_hook(partial(keep, output_grads[name], owners))
        return output

    # The weights' own gradients are not wanted here, and would be a quarter of the work.
    with (
        internals.frozen(engine),
        internals.observing(engine, names, observe),
        observing_experts(experts, observe),
    ):
        for _, scores in engine.score_batches(retain):
            if scores.total.requires_grad:
                (log_odds(scores.total).sum() / len(retain)).backward()
    return inputs, output_grads


def _expert_subspaces(
    vectors: dict[int, list[Tensor]],
    count: int,
    rank: int,
    build: Callable[[Tensor, int], _Subspace],
    *,
    shared: bool,
) -> list[_Subspace | None]:
    if shared and vectors:
        pooled = torch.cat([part for parts in vectors.values() for part in parts])
        return [build(pooled, rank)] * count
    return [
        build(torch.cat(vectors[expert]), rank) if expert in vectors else None
        for expert in range(count)
    ]


def _remove(matrix: Tensor, columns: _Subspace | None, rows: _Subspace | None) -> None:
    if columns:
        matrix.sub_(matmul(columns.part_of(matrix), columns.directions.T))
    if rows:
        matrix.sub_(matmul(rows.directions, rows.part_of(matrix.T).T))


class GradientProjector:
    """Takes out of the weights' gradients the main directions of the `retain` examples.

    Attributes:
        notes: For the report, if some experts cannot be protected.
    """

    def __init__(
        self,
        engine: Engine,
        weights: Mapping[str, Parameter],
        retain: Sequence[TokenizedExample],
        ranks: tuple[int, int] = (INPUT_RANK, OUTPUT_GRAD_RANK),
    ) -> None:
        self._input_rank, self._output_rank = ranks
        self.weights = weights
        # A gradient that was computed in bf16 is no more exact than that.
        self._subspace = partial(_Subspace, device=engine.device, dtype=engine.compute_dtype)
        self._experts = internals.expert_weights(engine, weights)
        self._transposed = internals.linear_weights(
            engine, (name for name in weights if name not in self._experts)
        )
        inputs, grads = engine.retry_on_oom(
            partial(_observe, engine, self._transposed, self._experts, retain)
        )
        self._subspaces: dict[str, list[_Sides]] = {}
        previous = torch.empty(0)
        for name in list(inputs):
            if name in self._experts:
                self._subspaces[name] = self._expert_sides(name, inputs.pop(name), grads.pop(name))
                continue
            vectors = torch.cat(inputs.pop(name)[0])
            # Neighbours, such as the two halves of a gated block, often read the same input.
            if not vectors.equal(previous):
                previous, input_space = vectors, self._subspace(vectors, self._input_rank)
            output_space = self._subspace(torch.cat(grads.pop(name)[0]), self._output_rank)
            self._subspaces[name] = [(input_space, output_space)]
        self.notes: list[str] = []
        unseen = weights.keys() - self._subspaces.keys() - self._transposed.keys()
        matrices = (name for name in unseen if weights[name].ndim > 1 and "bias" not in name)
        if retain and any("expert" in name for name in matrices):
            self.notes.append(
                "Gradient projection cannot observe this model's experts, so they train without "
                "it, and retained facts may suffer more."
            )
            warn(self.notes[0])

    def _expert_sides(
        self, name: str, inputs: dict[int, list[Tensor]], grads: dict[int, list[Tensor]]
    ) -> list[_Sides]:
        stack, weight = self._experts[name], self.weights[name]
        (reads, writes), count, last = stack.sides, len(stack.matrices(weight)), stack.is_last
        build = partial(_expert_subspaces, count=count, build=self._subspace)
        columns = build(inputs if reads else {}, rank=self._input_rank, shared=not last)
        rows = build(grads if writes else {}, rank=self._output_rank, shared=last)
        return list(zip(columns, rows, strict=True))

    def half_projected(self, name: str, columns: Tensor, *, inputs: bool) -> Tensor:
        """Vectors [width, count] of a matrix's inputs or output gradients, under the square root.

        The inner product of two gradients so treated is that of one with the other's projection.
        """
        sides = None if name in self._experts else self._subspaces.get(name)
        subspace = sides[0][not inputs] if sides else None
        return subspace.half_removed(columns) if subspace else columns

    @torch.no_grad()
    def project(self) -> tuple[float, float]:
        """Project the gradients in place. Returns their norm, and the loss's slope along them."""
        squares, inner = 0.0, 0.0
        for name, weight in self.weights.items():
            if weight.grad is None:
                continue
            projected = gradient = shards.whole(weight.grad)
            if sides := self._subspaces.get(name):
                projected = gradient.clone()
                if stack := self._experts.get(name):
                    for matrix, pair in zip(stack.matrices(projected), sides, strict=True):
                        _remove(matrix, *pair)
                else:
                    _remove(projected, *sides[0][:: -1 if self._transposed[name] else 1])
            squares += float(torch.linalg.vecdot(projected, projected).sum())
            inner += float(torch.linalg.vecdot(projected, gradient).sum())
            weight.grad = shards.sharded_like(weight, projected)
        norm = squares**0.5
        return norm, inner / norm if norm else 0.0
