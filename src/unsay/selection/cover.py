"""COVER: the set of source languages predicted to reach the most of the rest."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

_EXACT_UP_TO = 50_000
_RUNNERS_UP = 3


@dataclass(frozen=True)
class Transfer:
    languages: list[str]
    similarity: NDArray[np.float64]
    """[source, target], from 0 to 1: how alike the updates are that the two languages ask for."""
    knowledge: NDArray[np.float64]
    """The model's mean access to the benign facts in each language."""

    def __post_init__(self) -> None:
        if self.similarity.shape != (len(self.languages), len(self.knowledge)):
            raise ValueError("a transfer estimate needs one row and one column per language")

    def coverage(self, sets: NDArray[np.int64]) -> NDArray[np.float64]:
        """For each set [sets, size]: the other languages' similarity to their nearest source.

        The mean is weighted by knowledge, since a language that knows nothing cannot leak.
        """
        reached = self.similarity[sets[:, 0]]
        for column in sets.T[1:]:
            reached = np.maximum(reached, self.similarity[column])
        weights = np.tile(self.knowledge + 1e-9, (len(sets), 1))
        np.put_along_axis(weights, sets, 0, axis=1)
        total = weights.sum(1)
        shares = np.ones(len(sets))  # With every language a source, nothing is left uncovered.
        np.divide((reached * weights).sum(1), total, out=shares, where=total > 0)
        return shares


def _sets(transfer: Transfer, pool: list[int], budget: int) -> NDArray[np.int64]:
    """Every set where that is few; else the greedy set's last step."""
    if math.comb(len(pool), budget) <= _EXACT_UP_TO:
        return np.array(list(combinations(pool, budget)))
    chosen: list[int] = []
    while True:
        sets = np.array([[*chosen, other] for other in pool if other not in chosen])
        if len(chosen) + 1 == budget:
            return sets
        chosen = sets[transfer.coverage(sets).argmax()].tolist()


def choose(transfer: Transfer, candidates: list[str], budget: int) -> dict[str, Any]:
    pool = [transfer.languages.index(code) for code in candidates]
    # Unlearning in a language that knows little stops at once and reaches nothing.
    strength = np.sort(transfer.knowledge[pool])[::-1]
    least = min(strength[0] / 2, strength[budget - 1])
    sets = _sets(transfer, [place for place in pool if transfer.knowledge[place] >= least], budget)
    coverage = transfer.coverage(sets)
    best, *others = (
        {
            "sources": [transfer.languages[place] for place in sets[rank]],
            "predicted_coverage": float(coverage[rank]),
        }
        for rank in np.argsort(-coverage, kind="stable")[: 1 + _RUNNERS_UP]
    )
    return best | {"runners_up": others}
