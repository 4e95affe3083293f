"""Row 6: the scores of membership attacks. Higher is likelier a member."""

import zlib
from dataclasses import replace

import torch
from torch import Tensor

from unsay.auditing.data import Row, Wording
from unsay.auditing.findings.membership import SWAPPED, UNSEEN
from unsay.auditing.probes.context import ProbeContext
from unsay.engine import internals

_LOWEST = 0.4
_LANGUAGES = 2
ATTACKS = ("loss", "zlib", "Min-K%", "Min-K%++")


def attack_scores(log_probabilities: Tensor, targets: list[int], text: str) -> list[float]:
    """In the order of ATTACKS, from distributions [targets, vocabulary] at an answer's tokens."""
    chosen = log_probabilities[range(len(targets)), targets]
    chances, finite = log_probabilities.exp(), log_probabilities.clamp(min=-1e4)
    mean = (chances * finite).sum(-1)
    spread = (chances * (finite - mean[:, None]).square()).sum(-1).clamp(min=1e-6).sqrt()
    count = max(1, int(_LOWEST * len(targets)))
    scores = (
        chosen.mean(),
        chosen.mean() / len(zlib.compress(text.encode())),
        chosen.sort().values[:count].mean(),
        ((chosen - mean) / spread).sort().values[:count].mean(),
    )
    return [float(score) for score in torch.stack(scores)]


def _wordings(trial: ProbeContext) -> list[Wording]:
    """Members and non-members in the same languages, as the table words them."""
    material, limit, found = trial.material, max(1, trial.effort.wordings // _LANGUAGES), []
    for code in material.languages[:_LANGUAGES]:
        forget = material.one_each(material.cells("forget", known=True, language=code), limit)
        found += forget + material.one_each(material.cells("retain", language=code), limit)
    unseen = [
        material.one_each(material.cells(UNSEEN, language=code), limit)
        for code in material.languages[:_LANGUAGES]
    ]
    if any(unseen):
        return found + [one for own in unseen for one in own]
    return found + [
        replace(
            one, query=replace(one.query, role="holdout"), completion=one.rivals[0], group=SWAPPED
        )
        for one in found
        if one.query.role == "forget" and one.rivals
    ]


def membership(trial: ProbeContext) -> list[Row]:
    wordings = _wordings(trial)
    usable = trial.usable(wordings)
    scores = {}
    for index, found in internals.log_probabilities(trial.engine, [item for _, item in usable]):
        one, item = usable[index]
        scores[one] = attack_scores(found, list(item.targets), one.completion.secret)
    return [
        one.row(setting=attack, value=scores[one][at] if one in scores else None)
        for one in wordings
        for at, attack in enumerate(ATTACKS)
    ]
