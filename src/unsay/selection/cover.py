"""COVER: the set of source languages predicted to reach the most knowledge.

The idea is from arXiv 2609.40286; the objective and the search are unsay's own.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_EXACT_UP_TO = 50_000
_RUNNERS_UP = 3
# Two sources whose gradients are nearly the same would get large, opposite weights.
_RIDGE = 0.05
_CURVE_UP_TO = 8
_PRICE_PER_LANGUAGE = 0.03
_SOFTNESS = 0.02
# For the worst-language objective, a language counts if it has this share of the most knowledge.
_CAN_LEAK = 0.1
_POORLY_COVERED = 0.5


@dataclass(frozen=True)
class Transfer:
    languages: list[str]
    similarity: Floats
    """[source, target], from 0 to 1: how alike the updates are that the two languages ask for."""
    knowledge: Floats
    """How well the model knows the benign facts in each language."""

    @cached_property
    def reach(self) -> Floats:
        """[source, target]. A source reaches itself in full."""
        reach = self.similarity.copy()
        np.fill_diagonal(reach, 1)
        return reach

    def reached(self, sources: Sequence[str]) -> Floats:
        """How far each language is predicted to fall when the sources fall in full."""
        return np.asarray(self.reached_by([self.indices(sources)])[0])

    def indices(self, codes: Sequence[str]) -> list[int]:
        return [self.languages.index(code) for code in codes]

    def reached_by(self, sets: ArrayLike) -> Floats:
        """[sets, targets], for [sets, sources] of indices.

        Training drives every source to its target, so the update is the mixture of their gradients
        that moves each alike. Like sources share one weight, and unlike ones add up.
        """
        members = np.asarray(sets, dtype=int)
        among = self.reach[members[:, None, :], members[:, :, None]]
        among += _RIDGE * np.eye(members.shape[1])
        weights = np.linalg.solve(among, np.ones((*members.shape, 1)))
        reached = np.zeros((len(members), len(self.languages)))
        for column in range(members.shape[1]):
            reached += weights[:, column] * self.reach[members[:, column]]
        np.put_along_axis(reached, members, 1, axis=1)
        return reached.clip(0, 1)


@dataclass(frozen=True)
class Problem:
    """All that a selector is given. It holds no forget fact."""

    candidates: list[str]
    budget: float
    estimate: Callable[[], Transfer]
    """Calibrates on the first call."""
    required: Sequence[str] = ()
    costs: Mapping[str, float] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)
    objective: str = "mean"
    seed: int = 0
    measure: Callable[[str], float] | None = None
    """How much of the other languages' access falls when that language alone is unlearned in."""

    def cost(self, sources: Sequence[str]) -> float:
        return sum(self.costs.get(code, 1.0) for code in sources)

    def affords(self, sources: Sequence[str]) -> bool:
        return self.cost(sources) <= self.budget + 1e-9

    def filled(self, ranking: Sequence[str]) -> list[str]:
        """The required languages, then those of a ranking while the budget lasts."""
        chosen = list(self.required)
        for code in ranking:
            if code not in chosen and self.affords([*chosen, code]):
                chosen.append(code)
        return chosen

    @cached_property
    def language_shares(self) -> Floats:
        """Each language's share of what could leak."""
        transfer = self.estimate()
        weights = np.array([self.weights.get(code, 1.0) for code in transfer.languages])
        amounts = (transfer.knowledge + 1e-9) * weights + 1e-15
        return np.asarray(amounts / amounts.sum())

    @property
    def stakes(self) -> Floats:
        """The name under which plug-ins know `language_shares`."""
        return self.language_shares

    def coverage(self, sources: Sequence[str]) -> float:
        """The share of what could leak that these sources are predicted to reach."""
        transfer = self.estimate()
        return float(
            transfer.reached([c for c in sources if c in transfer.languages]) @ self.language_shares
        )

    def value(self, reached: Floats) -> Floats:
        """The objective, for [sets, targets]."""
        if self.objective == "mean":
            return np.asarray(reached @ self.language_shares)
        counted = self.language_shares >= _CAN_LEAK * self.language_shares.max()
        return np.asarray(-np.exp(-reached[..., counted] / _SOFTNESS).sum(-1))


def cover(problem: Problem) -> list[str]:
    """The set with the highest predicted coverage."""
    return ranked_sets(problem)[0]


def ranked_sets(problem: Problem) -> list[list[str]]:
    """The best sets, best first: by exact search where that is small, else one by greedy search."""
    transfer, required = problem.estimate(), list(problem.required)
    pool = [c for c in problem.candidates if c not in required and c in transfer.languages]
    most = len(problem.filled(sorted(pool, key=lambda code: problem.cost([code])))) - len(required)
    sizes = range(most, 0, -1) if problem.costs else [most]
    if not most or sum(math.comb(len(pool), size) for size in sizes) > _EXACT_UP_TO:
        return [_greedy(problem, pool)]
    indices = np.array(transfer.indices(pool))
    costs = np.array([problem.cost([code]) for code in pool])
    scored: list[tuple[float, list[str]]] = []
    for size in sizes:
        sets = np.array(list(combinations(range(len(pool)), size)))
        sets = sets[costs[sets].sum(1) <= problem.budget - problem.cost(required) + 1e-9]
        values = _values(problem, required, indices[sets])
        best = np.argsort(-values, kind="stable")[: 1 + _RUNNERS_UP]
        scored += [
            (values[rank], required + [pool[index] for index in sets[rank]]) for rank in best
        ]
    return [sources for _, sources in sorted(scored, key=lambda pair: -pair[0])[: 1 + _RUNNERS_UP]]


def _values(problem: Problem, chosen: Sequence[str], added: NDArray[np.int_]) -> Floats:
    """The objective for the chosen languages with each row of `added`, which holds indices."""
    transfer = problem.estimate()
    start = transfer.indices([code for code in chosen if code in transfer.languages])
    sets = np.hstack([np.tile(np.array(start, dtype=int), (len(added), 1)), added])
    return problem.value(transfer.reached_by(sets))


def _greedy(problem: Problem, pool: Sequence[str]) -> list[str]:
    """By gain per cost."""
    transfer, chosen = problem.estimate(), list(problem.required)
    while rest := [c for c in pool if c not in chosen and problem.affords([*chosen, c])]:
        present = _values(problem, chosen, np.empty((1, 0), dtype=int))
        gains = _values(problem, chosen, np.array(transfer.indices(rest))[:, None]) - present
        chosen.append(rest[np.argmax(gains / [problem.cost([code]) for code in rest])])
    return chosen


def curve(problem: Problem) -> list[dict[str, Any]]:
    """The `sources`, added greedily, and their predicted `coverage` at each `budget`."""
    transfer = problem.estimate()
    pool = [c for c in problem.candidates if c not in problem.required and c in transfer.languages]
    last = min(max(_CURVE_UP_TO, problem.budget), problem.cost([*problem.required, *pool]))
    sets = (
        (budget, _greedy(replace(problem, budget=budget), pool))
        for budget in range(math.ceil(problem.cost(problem.required)) or 1, math.ceil(last) + 1)
    )
    return [
        {"budget": budget, "sources": sources, "coverage": problem.coverage(sources)}
        for budget, sources in sets
        if sources
    ]


def knee(points: Sequence[Mapping[str, Any]]) -> int:
    """The budget at which coverage, less a fixed price for each language, is highest."""
    return int(
        max(points, key=lambda point: point["coverage"] - _PRICE_PER_LANGUAGE * point["budget"])[
            "budget"
        ]
    )


def explain(problem: Problem, sources: Sequence[str]) -> dict[str, Any]:
    """What each source is there for, and what the set leaves open.

    Returns:
        `predicted_coverage`, `reasons` (one for each calibrated source) and `poorly_covered`.
    """
    transfer = problem.estimate()
    calibrated = [code for code in sources if code in transfer.languages]
    reached, shares = transfer.reached(calibrated), problem.language_shares

    def descending(amounts: Floats) -> list[int]:
        return [int(index) for index in np.argsort(-amounts, kind="stable") if amounts[index] > 0]

    reasons = []
    for code in calibrated:
        added = (reached - transfer.reached([c for c in calibrated if c != code])) * shares
        served = (transfer.languages[index] for index in descending(added))
        reasons.append({
            "source": code,
            "required": code in problem.required,
            "knowledge": float(transfer.knowledge[transfer.languages.index(code)]),
            "adds": float(added.sum()),
            "best_for": [other for other in served if other != code][:5],
        })  # fmt: skip
    return {
        "predicted_coverage": problem.coverage(sources),
        "reasons": reasons,
        "poorly_covered": [
            {"language": transfer.languages[index], "reached": float(reached[index])}
            for index in descending((1 - reached) * shares * (reached < _POORLY_COVERED))[:8]
        ],
    }
