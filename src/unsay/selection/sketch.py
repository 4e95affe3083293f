"""Each query's own gradient, made small by random projection, from one shared backward pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from unsay.core.seeds import stream
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.losses.forget import log_odds

_SIZE = 2**15


class Sketcher:
    """A matrix's gradient is a sum over tokens of (output error) x (input). Projecting both
    factors keeps inner products, and never builds the gradient itself.
    """

    def __init__(self, engine: Engine, weights: Mapping[str, Parameter]) -> None:
        self.engine = engine
        self.modules = [engine.model.get_submodule(name.rpartition(".")[0]) for name in weights]
        self.side = max(8, math.isqrt(_SIZE // len(self.modules)))
        self._projections: dict[tuple[int, str], Tensor] = {}

    def sketch(self, items: Sequence[TokenizedExample]) -> tuple[Tensor, Tensor]:
        """The gradients of the items' log-odds [items, size], and their access."""
        sketches = torch.zeros(len(items), len(self.modules), self.side, self.side)
        access = torch.zeros(len(items))
        batches = self.engine.runner.batches([item.tokens for item in items])
        with self._watching() as seen:
            for batch, (places, scores) in zip(
                batches, self.engine.score_batches(items), strict=True
            ):
                owned = torch.zeros(len(places), batch.inputs["input_ids"].numel())
                for row, place in enumerate(places):
                    owned[row, batch.paths[place]] = 1
                owned /= owned.sum(0)  # The error at a shared token is its owners' sum.
                whole = {n: pair for n, pair in seen.items() if len(pair[0]) == owned.shape[1]}
                outputs = [output for _, output in whole.values()]
                errors = torch.autograd.grad(log_odds(scores.total).sum(), outputs)
                for (number, (inputs, _)), error in zip(whole.items(), errors, strict=True):
                    small = self._projected(number, "error", error)
                    sketches[places, number] = (owned[:, None] * small.T) @ inputs
                access[places] = scores.access.detach().cpu()
                seen.clear()
        return sketches.flatten(1), access

    @contextmanager
    def _watching(self) -> Iterator[dict[int, tuple[Tensor, Tensor]]]:
        """Per module, its projected input and its output in the latest pass."""
        seen: dict[int, tuple[Tensor, Tensor]] = {}

        def watch(number: int, module: Any, arguments: tuple[Tensor, ...], output: Any) -> None:
            if isinstance(output, Tensor):
                seen[number] = self._projected(number, "input", arguments[0]), output

        hooks = [
            module.register_forward_hook(partial(watch, number))
            for number, module in enumerate(self.modules)
        ]
        try:
            yield seen
        finally:
            for hook in hooks:
                hook.remove()

    def _projected(self, number: int, kind: str, vectors: Tensor) -> Tensor:
        if (number, kind) not in self._projections:
            drawn = stream(0, "sketch", number, kind).standard_normal(
                (vectors.shape[-1], self.side)
            )
            self._projections[number, kind] = torch.from_numpy(drawn).float().to(vectors.device)
        flat = vectors.detach().flatten(0, -2).float()
        return (flat @ self._projections[number, kind]).float().cpu()
