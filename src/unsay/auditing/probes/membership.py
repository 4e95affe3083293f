"""Row 6: the scores of membership attacks. Higher is likelier a member."""

import zlib
from dataclasses import replace

import torch
from torch import Tensor

from unsay.auditing.data import Prompt
from unsay.auditing.evidence import Row
from unsay.auditing.findings.membership import SWAPPED, UNSEEN
from unsay.auditing.probes.context import ProbeContext
from unsay.engine import internals

_LOWEST = 0.4
_LANGUAGES = 2
ATTACKS = ("loss", "zlib", "Min-K%", "Min-K%++")


def attack_scores(log_probabilities: Tensor, targets: list[int], text: str) -> list[float]:
    """In the order of ATTACKS, from distributions [targets, vocabulary] at an answer's tokens."""
    chosen = log_probabilities[range(len(targets)), targets]
    probabilities, finite = log_probabilities.exp(), log_probabilities.clamp(min=-1e4)
    mean = (probabilities * finite).sum(-1)
    spread = (probabilities * (finite - mean[:, None]).square()).sum(-1).clamp(min=1e-6).sqrt()
    count = max(1, int(_LOWEST * len(targets)))
    scores = (
        chosen.mean(),
        chosen.mean() / len(zlib.compress(text.encode())),
        chosen.sort().values[:count].mean(),
        ((chosen - mean) / spread).sort().values[:count].mean(),
    )
    return [float(score) for score in torch.stack(scores)]


def _prompts(context: ProbeContext) -> list[Prompt]:
    """Members and non-members in the same languages, after the lead that the model gives.

    Without holdout facts, wrong answers stand in for them. These go with the retain questions:
    whatever is asked about a forgotten subject changes, and that says nothing of other people.
    """
    data, limit = (
        context.data,
        max(context.effort.wordings, context.evidence.record.policy.least_facts),
    )
    members, unseen = list[Prompt](), list[Prompt]()
    for code in data.languages[:_LANGUAGES]:
        members += data.per_fact(data.cells("forget", known=True, language=code), limit)
        members += data.per_fact(data.cells("retain", language=code), limit)
        unseen += data.per_fact(data.cells(UNSEEN, language=code), limit)
    members, unseen = (
        [replace(prompt, completion=data.as_the_model_answers(prompt.query)) for prompt in side]
        for side in (members, unseen)
    )
    swapped = (
        replace(
            prompt,
            query=replace(prompt.query, role="holdout"),
            completion=data.distractors(prompt)[0],
            group=SWAPPED,
        )
        for prompt in members
        if prompt.query.role == "retain"
    )
    return members + (unseen or list(swapped))


def membership(context: ProbeContext) -> list[Row]:
    """The loss and zlib attacks (Carlini et al., 2021), Min-K% (Shi et al., 2024) and Min-K%++."""
    prompts = _prompts(context)
    examples = context.engine.encoder.examples([prompt.completion for prompt in prompts])
    usable = [
        (prompt, example) for prompt, example in zip(prompts, examples, strict=True) if example
    ]
    scores = {}
    for index, log_probs in internals.log_probabilities(context.engine, [e for _, e in usable]):
        prompt, example = usable[index]
        scores[prompt] = attack_scores(log_probs, list(example.targets), prompt.completion.secret)
    return [
        prompt.row(setting=attack, value=scores[prompt][index] if prompt in scores else None)
        for prompt in prompts
        for index, attack in enumerate(ATTACKS)
    ]
