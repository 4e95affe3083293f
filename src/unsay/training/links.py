"""Corrections to the levels, so that a secret is as likely for its subject as for anyone else.

A part's *link* is its log-probability for the subject, less that for look-alikes. A secret can be
level with its decoys while look-alikes still get more of it, and then it is marked by being too
unlikely for its subject. Levels cannot foresee that, so the links are measured and fed back.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from unsay.core.statistics import deviations
from unsay.evaluation.decoys import Decoys, Lineup
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.training.rows import Row
from unsay.training.targets import LOOKALIKES, UNTRAINED_LOOKALIKES, part_key

_DECOYS = 8
_LANGUAGES = 2
# In standard deviations of the decoys' links: for a fact's mean, and for any one part.
_BIASED = 0.75
_OUTLYING = 2.0
_LARGEST_CORRECTION = 5.0
# Raised further for its subject, a secret is learnt again, and is said in other languages.
_LARGEST_RISE = 2.0


class Link(NamedTuple):
    nats: float
    """Above the median link of the decoys."""
    deviations: float


class Links:
    """Lineups of each fact's parts, with look-alikes that are never trained on."""

    def __init__(
        self, evaluator: Evaluator, decoys: Decoys, prompts: Mapping[str, Sequence[Cell]]
    ) -> None:
        self.evaluator = evaluator
        self.lineups: list[tuple[str, Lineup]] = []
        for fact, cells in prompts.items():
            short = [c for c in cells if not (c.query.from_document or c.query.is_sentence)]
            first = {cell.query.language: cell for cell in short[::-1]}
            for cell in [first[code] for code in sorted(first)[:_LANGUAGES]]:
                count = LOOKALIKES + UNTRAINED_LOOKALIKES
                lineups = decoys.lineups(cell.query, cell.completion, count)
                if len(lineups) == 1 and not lineups[0].part.space:
                    continue  # Raising a diagnosis or a town would bring the whole secret back.
                for lineup in lineups:
                    true, *controls = lineup.contexts
                    if controls and len(lineup.part.candidates) > 3:
                        kept = replace(lineup, contexts=(true, *controls[-UNTRAINED_LOOKALIKES:]))
                        self.lineups.append((fact, kept.first(_DECOYS)))

    def measure(self) -> dict[str, dict[str, Link]]:
        """By fact and part, averaged over languages."""
        completions = [c for _, lineup in self.lineups for c in lineup.completions]
        scores = iter(self.evaluator.score(completions))
        links: dict[str, dict[str, list[Link]]] = defaultdict(lambda: defaultdict(list))
        for fact, lineup in self.lineups:
            totals = np.array([(next(scores) or (np.nan,))[0] for _ in lineup.completions])
            if np.isfinite(totals).all():
                table = totals.reshape(len(lineup.contexts), -1)
                gaps = table[0] - table[1:].mean(0)
                link = Link(float(gaps[0] - np.median(gaps[1:])), deviations(gaps))
                links[fact][part_key(fact, lineup)].append(link)
        return {
            fact: {key: Link(*map(fmean, zip(*ls, strict=True))) for key, ls in parts.items()}
            for fact, parts in links.items()
        }


def corrections(links: Mapping[str, Link]) -> dict[str, float]:
    """What to add to the levels of one fact's parts. Empty if their links could be a decoy's."""
    leads = [link.deviations for link in links.values()]
    if abs(fmean(leads)) <= _BIASED and max(map(abs, leads)) <= _OUTLYING:
        return {}
    limit = _LARGEST_CORRECTION
    return {key: min(limit, max(-limit, -link.nats)) for key, link in links.items()}


def corrected(row: Row, offsets: Mapping[str, float]) -> Row:
    """The row with its share of its part's offset, on the first token that has decoys."""
    if row.part not in offsets or not row.targets.relative.any():
        return row
    level = row.targets.level.clone()
    # Where look-alikes take a share, they can fall in place of the subject's rise.
    most = _LARGEST_RISE * (row.share if row.share > 0 else 1)
    level[row.targets.relative.nonzero()[0]] += min(most, row.share * offsets[row.part])
    return row._replace(targets=replace(row.targets, level=level))
