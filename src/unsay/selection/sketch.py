"""Each query's own gradient, made small by random projection, from one shared backward pass."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unsay.core.seeds import stream
from unsay.engine.engine import Engine
from unsay.engine.internals import observing, token_owners
from unsay.engine.prompts import TokenizedExample
from unsay.losses.forget import log_odds
from unsay.training.projection import GradientProjector

_SIZE = 2**15


class Sketcher:
    """Sketches the gradients of a projector's matrices, as far as its projection leaves them.

    A matrix's gradient is a sum over tokens of (output gradient) x (input). Projecting both
    factors keeps inner products, and never builds the gradient itself.
    """

    def __init__(self, engine: Engine, projector: GradientProjector) -> None:
        self.engine, self.projector, self.names = engine, projector, list(projector.weights)
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.side = max(8, math.isqrt(_SIZE // len(self.names)))
        self._projections: dict[tuple[int, str], Tensor] = {}

    def sketch(self, examples: Sequence[TokenizedExample]) -> tuple[Tensor, Tensor]:
        """The gradients of the examples' log-odds [examples, size], and their access."""
        engine, access = self.engine, torch.zeros(len(examples))
        sketches = torch.zeros(len(examples), len(self.numbers), self.side, self.side)
        observed: dict[int, tuple[Tensor, Tensor]] = {}

        def observe(name: str, input: Tensor, output: Tensor) -> None:
            number = self.numbers[name]
            observed[number] = self._projected(number, "input", input), output

        with observing(engine, self.numbers, observe):
            calls = zip(token_owners(engine, examples), engine.score_batches(examples), strict=True)
            for owners, (indices, scores) in calls:
                owners /= owners.sum(0)  # The gradient at a shared token is its owners' sum.
                whole = {n: pair for n, pair in observed.items() if len(pair[0]) == owners.shape[1]}
                outputs = [output for _, output in whole.values()]
                output_grads = torch.autograd.grad(log_odds(scores.total).sum(), outputs)
                for (number, (inputs, _)), grad in zip(whole.items(), output_grads, strict=True):
                    small = self._projected(number, "error", grad)
                    sketches[indices, number] = (owners[:, None] * small.T) @ inputs
                access[indices] = scores.access.detach().cpu()
                observed.clear()
        return sketches.flatten(1), access

    def _projected(self, number: int, kind: str, vectors: Tensor) -> Tensor:
        if (number, kind) not in self._projections:
            shape = (vectors.shape[-1], self.side)
            drawn = stream(0, "sketch", number, kind).standard_normal(shape)
            columns = torch.from_numpy(drawn).float().to(vectors.device)
            self._projections[number, kind] = self.projector.half_projected(
                self.names[number], columns, inputs=kind == "input"
            )
        flat = vectors.detach().flatten(0, -2).float()
        return (flat @ self._projections[number, kind]).float().cpu()
