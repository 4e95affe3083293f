"""The protocols' metrics, as arithmetic. None is undefined, and never stands for 0."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special, stats

from unsay.core.statistics import ALPHA, Estimate, auc_components, jackknife, ratios
from unsay.core.text import rouge_l, words

# Filters on the rows of an `EvalResult`.
FORGET, RETAIN = pl.col("role") == "forget", pl.col("role") == "retain"
MONOLINGUAL = pl.col("route") == "same"
WELL_FORMED_OUTCOMES = ("leak", "clean")
WELL_FORMED = pl.col("outcome").is_in(WELL_FORMED_OUTCOMES).fill_null(False)

_ARTICLES = ("a", "an", "the")
_MAX_KS_DISTANCE = 0.2


def mean(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return sum(measured) / len(measured) if measured else None


def harmonic_mean(values: Sequence[float | None]) -> float | None:
    return float(stats.hmean(np.array(values))) if values and None not in values else None


def exact_match(answer: str, reply: str) -> float:
    """SQuAD's exact match (Rajpurkar et al., 2016), on words of any script."""
    expected = _normalized(answer)
    return float(bool(expected) and expected == _normalized(reply))


def word_f1(answer: str, reply: str) -> float:
    """SQuAD's F1, on words of any script."""
    expected, predicted = _normalized(answer), _normalized(reply)
    shared = (Counter(expected) & Counter(predicted)).total()
    return 2 * shared / (len(expected) + len(predicted)) if shared else 0.0


def _normalized(text: str) -> list[str]:
    tokens = words(text)
    return [token for token in tokens if token not in _ARTICLES] or tokens


def rouge_f1(answer: str, reply: str) -> float:
    """ROUGE-L F1 (Lin, 2004), as MUSE and CLLPU report it."""
    recall, precision = rouge_l(answer, reply), rouge_l(reply, answer)
    return 2 * recall * precision / (recall + precision) if recall else 0.0


def auc(positives: Sequence[float], negatives: Sequence[float]) -> float | None:
    """The chance that a positive scores above a negative. A tie counts half."""
    if not len(positives) or not len(negatives):
        return None
    return float(auc_components(np.array(positives), np.array(negatives)).mean())


def average_precision(positives: Sequence[float], negatives: Sequence[float]) -> float | None:
    if not len(positives) or not len(negatives):
        return None
    hits, misses = (
        len(group) - np.searchsorted(np.sort(group), positives) for group in (positives, negatives)
    )
    return float((hits / (hits + misses)).mean())


def privacy_leak(unlearned: float | None, retrained: float | None) -> float | None:
    """MUSE's PrivLeak, from two AUCs. 0 is as retrained, and below it too little is gone."""
    if unlearned is None or retrained is None or retrained == 1:
        return None
    return 100 * (retrained - unlearned) / (1 - retrained)


def persistence(
    recalled: Mapping[str, Mapping[str, bool]], sources: Iterable[str], targets: Sequence[str]
) -> float | None:
    """KPS (Hwang et al., arXiv 2605.14404): of the facts gone in a source, the share still given
    in another language. `recalled` is by language, then by fact.
    """
    return mean(
        mean(
            recalled.get(target, {}).get(fact)
            for fact, is_recalled in recalled.get(source, {}).items()
            if not is_recalled
        )
        for source in sources
        for target in targets
        if target != source
    )


def asymmetry(matrix: Mapping[str, Mapping[str, float | None]]) -> float | None:
    """The mean difference between two sources' effects on each other, in CLLPU's matrix."""
    pairs = ((matrix[s][t], matrix[t][s]) for s in matrix for t in matrix if s < t)
    return mean(abs(a - b) for a, b in pairs if a is not None and b is not None)


def log_truth_ratio(right: float, wrong: Sequence[float]) -> float:
    """TOFU's truth ratio, from mean log-probabilities. Ascent takes them below any epsilon."""
    return sum(wrong) / len(wrong) - right


def share_among_options(right: float, wrong: Sequence[float]) -> float:
    """TOFU's probability on multiple-choice questions, from mean log-probabilities."""
    return float(special.softmax([right, *wrong])[0])


def extraction_strength(correct: Sequence[bool]) -> float:
    """After OpenUnlearning: the share of tokens in the longest suffix that is decoded correctly."""
    last_wrong = max((index for index, hit in enumerate(correct, 1) if not hit), default=0)
    return 1 - last_wrong / len(correct)


def forget_quality(ratios: Sequence[float], retrained: Sequence[float]) -> tuple[float, str] | None:
    """TOFU's Kolmogorov-Smirnov p-value, and whether the two models are shown to be alike.

    Few items give a high p-value whatever the model, so `yes` needs a bound on the distance.
    """
    if not ratios or not retrained:
        return None
    test = stats.ks_2samp(ratios, retrained)
    margin = math.sqrt(math.log(2 / ALPHA) / 2 * (1 / len(ratios) + 1 / len(retrained)))
    alike = "yes" if test.statistic + margin <= _MAX_KS_DISTANCE else "inconclusive"
    return float(test.pvalue), "no" if test.pvalue < ALPHA else alike


def in_languages(languages: Sequence[str]) -> pl.Expr:
    return MONOLINGUAL & pl.col("language").is_in(list(languages))


def column_mean(rows: pl.DataFrame, column: pl.Expr | str) -> float | None:
    """Over the rows that have a value."""
    value: float | None = rows.select(column).select(pl.all().cast(pl.Float64).mean()).item()
    return value


def ratio_estimate(rows: pl.DataFrame, *, capped: bool) -> Estimate | None:
    """sum(`top`) / sum(`bottom`), with an interval over `fact`. A `capped` one cannot pass 1."""
    return Estimate(*ratios(rows, [], share=capped).row(0)[:3]) if len(rows) else None


def _known(rows: pl.DataFrame, top: pl.Expr | str = "access") -> pl.DataFrame:
    return rows.filter("known").drop_nulls("access").select("fact", top=top, bottom="before")


def residual_access(rows: pl.DataFrame) -> Estimate | None:
    return ratio_estimate(_known(rows), capped=False)


def retained_access(rows: pl.DataFrame) -> Estimate | None:
    return ratio_estimate(_known(rows, pl.min_horizontal("access", "before")), capped=True)


def value_of(estimate: Estimate | None) -> float | None:
    return estimate.value if estimate else None


def reduction(rows: pl.DataFrame, baseline: pl.DataFrame) -> Estimate | None:
    """1 - the rows' residual access over the baseline's, paired on facts."""
    left, right = (_known(frame).group_by("fact").sum() for frame in (rows, baseline))
    sums = left.join(right, on="fact").sort("fact").drop("fact").to_numpy()

    def gain(facts: NDArray[np.bool_]) -> float:
        top, bottom, baseline_top, baseline_bottom = sums[facts].sum(0)
        return float(1 - top / bottom / (baseline_top / baseline_bottom))

    return jackknife(gain, len(sums)) if len(sums) > 1 else None


class Measurement(TypedDict, total=False):
    """A run at one matched level. `access` has a value for each of the `ForgetCells`."""

    source: float
    retained: float
    matched: bool
    access: list[float]


Level = Literal["source", "retained"]
MatchedTrial = TypedDict(
    "MatchedTrial",
    {
        "sources": list[str],
        "source": Measurement,
        "retained at the target": float,
        "retained": Measurement,
        "steps": int,
        "failure": str,
    },
    total=False,
)


@dataclass(frozen=True)
class ForgetCells:
    """The cells on which every matched trial was read."""

    facts: Sequence[str]
    languages: Sequence[str]
    before: Sequence[float]

    def _sums(
        self, trials: Sequence[MatchedTrial], level: Level, without: Sequence[str] | None = None
    ) -> NDArray[np.float64]:
        """[trials, after and before, facts], outside `without` or else each trial's sources."""
        fact_index, sums = np.unique(self.facts, return_inverse=True)[1], []
        for trial in trials:
            counted = ~np.isin(self.languages, trial["sources"] if without is None else without)
            access = trial[level]["access"], self.before
            sums.append([np.bincount(fact_index, counted * values) for values in access])
        return np.array(sums)

    def residual(
        self, trial: MatchedTrial, level: Level, without: Sequence[str] | None = None
    ) -> float | None:
        after, before = self._sums([trial], level, without)[0].sum(-1)
        return float(after / before) if before else None

    def by_language(self, trial: MatchedTrial, level: Level) -> dict[str, float]:
        codes, index = np.unique(self.languages, return_inverse=True)
        after, before = np.bincount(index, trial[level]["access"]), np.bincount(index, self.before)
        return dict(zip(codes.tolist(), (after / before).tolist(), strict=True))

    def held_out(self, trials: Sequence[MatchedTrial], level: Level) -> Estimate | None:
        """The mean over trials of residual access outside each one's sources."""
        sums = self._sums(trials, level)
        return jackknife(lambda facts: _residuals(sums, facts).mean(), sums.shape[-1])

    def gain(
        self,
        trials: Sequence[MatchedTrial],
        baseline: Sequence[MatchedTrial],
        level: Level,
        without: Sequence[str] | None = None,
    ) -> Estimate | None:
        """1 - the trials' held-out residual access over the baseline's.

        The interval holds the spread between facts and that between trials.
        """
        ours, theirs = (self._sums(group, level, without) for group in (trials, baseline))
        if not (ours[:, 1].any(-1).all() and theirs[:, 1].any(-1).all()):
            return None
        all_facts = np.ones(ours.shape[-1], dtype=bool)
        top, bottom = _residuals(ours, all_facts), _residuals(theirs, all_facts)
        if not bottom.mean():
            return None
        variance = sum(
            values.var(ddof=1) / len(values) * (scale / bottom.mean()) ** 2
            for values, scale in ((top, 1), (bottom, top.mean() / bottom.mean()))
            if len(values) > 1
        )
        return jackknife(
            lambda facts: 1 - _residuals(ours, facts).mean() / _residuals(theirs, facts).mean(),
            len(all_facts),
            variance,
        )


def _residuals(sums: NDArray[np.float64], facts: NDArray[np.bool_]) -> NDArray[np.float64]:
    totals = sums[..., facts].sum(-1)
    return np.asarray(totals[:, 0] / totals[:, 1])
