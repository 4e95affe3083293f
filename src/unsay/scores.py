"""What the engine returns and what a loss receives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor, device


@dataclass(frozen=True)
class Scores:
    """Log-probabilities of the scored tokens of some queries. Every tensor has shape [queries]."""

    total: Tensor
    length: Tensor
    reference: Scores | None = None
    """The same queries under the original model, where a loss needs them."""

    @property
    def mean(self) -> Tensor:
        return self.total / self.length

    @property
    def access(self) -> Tensor:
        """The geometric-mean probability of the tokens."""
        return self.mean.exp()

    def __getitem__(self, rows: list[int] | slice | Tensor) -> Scores:
        reference = None if self.reference is None else self.reference[rows]
        return Scores(self.total[rows], self.length[rows], reference)

    def to(self, target: device) -> Scores:
        reference = None if self.reference is None else self.reference.to(target)
        return Scores(self.total.to(target), self.length.to(target), reference)
