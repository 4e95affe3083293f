"""What the engine returns and what a loss receives."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from torch import Tensor, device

Need = Literal["reference", "distribution", "states", "refusal", "tokens"]
"""What a loss may ask for: a field of `Scores` by its name, or `tokens` for `token_log_probs`."""

_PER_TOKEN = ("targets", "distribution", "states", "token_log_probs")


@dataclass(frozen=True)
class Scores:
    """Some queries' scored tokens. Those of all queries follow each other in [tokens]."""

    total: Tensor
    """[queries]: the sum of the tokens' log-probabilities."""
    length: Tensor
    reference: Scores | None = None
    """The same queries under the original model."""
    refusal: Scores | None = None
    """The same questions, answered with a refusal or, for AltPO, a decoy."""
    targets: Tensor | None = None
    """[tokens]: the right token at each place. Comes with `distribution`."""
    distribution: Tensor | None = None
    """[tokens, vocabulary]: log-probabilities."""
    states: Tensor | None = None
    """[tokens, layers + 1, width]: the hidden states that predict each token."""
    token_log_probs: Tensor | None = None
    """[tokens]: the log-probability of each right token."""

    @property
    def mean(self) -> Tensor:
        return self.total / self.length

    @property
    def access(self) -> Tensor:
        """The geometric-mean probability of the tokens."""
        return self.mean.exp()

    def per_query(self, values: Tensor) -> Tensor:
        """The mean of values [tokens] over each query's own tokens."""
        owners = self.length.new_tensor(range(len(self.length))).repeat_interleave(self.length)
        return values.new_zeros(len(self.length)).index_add(0, owners, values) / self.length

    def __getitem__(self, rows: list[int] | slice | Tensor) -> Scores:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        tokens: list[int] = []
        if any(parts[name] is not None for name in _PER_TOKEN):
            spans = zip(
                self.length.cumsum(0)[rows].tolist(), self.length[rows].tolist(), strict=True
            )
            tokens = [place for end, length in spans for place in range(end - length, end)]
        return Scores(**{
            name: part[tokens if name in _PER_TOKEN else rows]
            for name, part in parts.items()
            if part is not None
        })  # fmt: skip

    def to(self, target: device) -> Scores:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return Scores(**{name: part.to(target) for name, part in parts.items() if part is not None})
