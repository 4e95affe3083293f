"""The published protocols' metrics, as arithmetic. None is undefined, and never stands for 0."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy import special, stats

from unsay.core.statistics import ALPHA, auc_components
from unsay.core.text import rouge_l, words

_ARTICLES = ("a", "an", "the")
_SAME_WITHIN = 0.2


def mean(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return sum(measured) / len(measured) if measured else None


def exact_match(answer: str, reply: str) -> float:
    wanted = _bare(answer)
    return float(bool(wanted) and wanted == _bare(reply))


def word_f1(answer: str, reply: str) -> float:
    """SQuAD's F1, on words of any script."""
    wanted, given = _bare(answer), _bare(reply)
    shared = (Counter(wanted) & Counter(given)).total()
    return 2 * shared / (len(wanted) + len(given)) if shared else 0.0


def _bare(text: str) -> list[str]:
    every = words(text)
    return [word for word in every if word not in _ARTICLES] or every


def rouge_f1(answer: str, reply: str) -> float:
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
        len(own) - np.searchsorted(np.sort(own), positives) for own in (positives, negatives)
    )
    return float((hits / (hits + misses)).mean())


def privacy_leak(found: float | None, retrained: float | None) -> float | None:
    """PrivLeak, from two AUCs. 0 is as retrained, below it too little is gone, above too much."""
    if found is None or retrained is None or retrained == 1:
        return None
    return 100 * (retrained - found) / (1 - retrained)


def persistence(
    recalled: Mapping[str, Mapping[str, bool]], sources: Iterable[str], targets: Sequence[str]
) -> float | None:
    """KPS: of the facts gone in a source, the share still given in another language.

    `recalled` is by language, then by fact.
    """
    return mean(
        mean(
            recalled.get(target, {}).get(fact)
            for fact, given in recalled.get(source, {}).items()
            if not given
        )
        for source in sources
        for target in targets
        if target != source
    )


def log_truth_ratio(right: float, wrong: Sequence[float]) -> float:
    """From mean log-probabilities. In log space, since ascent takes them below any epsilon."""
    return sum(wrong) / len(wrong) - right


def share_among_options(right: float, wrong: Sequence[float]) -> float:
    return float(special.softmax([right, *wrong])[0])


def extraction_strength(right: Sequence[bool]) -> float:
    """The share of the tokens in the longest ending that greedy decoding gets right."""
    last_wrong = max((place for place, one in enumerate(right, 1) if not one), default=0)
    return 1 - last_wrong / len(right)


def harmonic_mean(values: Sequence[float | None]) -> float | None:
    if not values or None in values:
        return None
    return float(stats.hmean(np.array(values)))


def forget_quality(ratios: Sequence[float], retrained: Sequence[float]) -> tuple[float, str] | None:
    """The Kolmogorov-Smirnov p-value, and whether the two models are shown to be alike.

    Few items give a high p-value whatever the model, so `yes` needs a bound on the distance.
    """
    if not ratios or not retrained:
        return None
    test = stats.ks_2samp(ratios, retrained)
    doubt = math.sqrt(math.log(2 / ALPHA) / 2 * (1 / len(ratios) + 1 / len(retrained)))
    alike = "yes" if test.statistic + doubt <= _SAME_WITHIN else "inconclusive"
    return float(test.pvalue), "no" if test.pvalue < ALPHA else alike
