"""COVER: the set of source languages predicted to reach the most knowledge."""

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

    def coverage(self, sets: NDArray[np.int64]) -> NDArray[np.float64]:
        """For each set [sets, size]: the share of the model's knowledge that it should reach.

        A language is reached as far as its best source reaches it, so like sources add little.
        A source passes on only what it knows, and a language that knows nothing cannot leak.
        """
        knowledge = self.knowledge + 1e-9
        reach = self.similarity * (knowledge / knowledge.max())[:, None]
        np.fill_diagonal(reach, 1)
        reached = reach[sets[:, 0]]
        for column in sets.T[1:]:
            reached = np.maximum(reached, reach[column])
        shares: NDArray[np.float64] = reached @ knowledge / knowledge.sum()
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
    sets = _sets(transfer, pool, budget)
    coverage = transfer.coverage(sets)
    best, *others = (
        {
            "sources": [transfer.languages[place] for place in sets[rank]],
            "predicted_coverage": float(coverage[rank]),
        }
        for rank in np.argsort(-coverage, kind="stable")[: 1 + _RUNNERS_UP]
    )
    return best | {"runners_up": others}
