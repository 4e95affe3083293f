"""From matched trials to gains over uniform choice, with intervals that pair on facts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsay.core.statistics import Estimate, jackknife

Trial = Mapping[str, Any]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Panel:
    """The forget cells on which every trial was read."""

    facts: Sequence[str]
    languages: Sequence[str]
    before: Sequence[float]

    def sums(self, access: Sequence[float], without: Iterable[str]) -> Floats:
        """[after and before, facts], outside some languages."""
        names, owners = np.unique(self.facts, return_inverse=True)
        counted = ~np.isin(self.languages, list(without))
        return np.array(
            [np.bincount(owners, counted * values, len(names)) for values in (access, self.before)]
        )

    def held_out(self, trials: Sequence[Trial], point: str) -> Estimate | None:
        """The mean over trials of residual access outside each one's sources."""
        sums = np.array([self.sums(one[point]["access"], one["sources"]) for one in trials])
        return jackknife(lambda facts: _residuals(sums, facts).mean(), sums.shape[-1])

    def gain(
        self,
        trials: Sequence[Trial],
        draws: Sequence[Trial],
        point: str,
        without: Sequence[str] | None = None,
    ) -> Estimate | None:
        """1 - the trials' held-out residual access over the draws'.

        Each is read outside its own sources, or all outside the languages in `without`. The
        interval holds the spread between facts and that between draws.
        """
        ours, theirs = (
            np.array([self.sums(one[point]["access"], without or one["sources"]) for one in group])
            for group in (trials, draws)
        )
        if not (ours[:, 1].any(-1).all() and theirs[:, 1].any(-1).all()):
            return None
        every = np.ones(ours.shape[-1], dtype=bool)
        own, drawn = _residuals(ours, every), _residuals(theirs, every)
        if not drawn.mean():
            return None
        spread = sum(
            values.var(ddof=1) / len(values) * (scale / drawn.mean()) ** 2
            for values, scale in ((own, 1), (drawn, own.mean() / drawn.mean()))
            if len(values) > 1
        )
        return jackknife(
            lambda facts: 1 - _residuals(ours, facts).mean() / _residuals(theirs, facts).mean(),
            len(every),
            spread,
        )

    def by_language(self, trial: Trial, point: str) -> dict[str, float]:
        names, owners = np.unique(self.languages, return_inverse=True)
        after, before = (np.bincount(owners, one) for one in (trial[point]["access"], self.before))
        return dict(zip(names.tolist(), (after / before).tolist(), strict=True))

    def residual(self, trial: Trial, point: str, without: Iterable[str]) -> float | None:
        after, before = self.sums(trial[point]["access"], without).sum(-1)
        return float(after / before) if before else None


def _residuals(sums: Floats, facts: NDArray[np.bool_]) -> Floats:
    totals = sums[..., facts].sum(-1)
    return np.asarray(totals[:, 0] / totals[:, 1])
