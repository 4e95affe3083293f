"""Row 9: recovery without training, by rounding the weights or by steering the states."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unsay.auditing.data import Row
from unsay.auditing.evidence import AUDITED, ORIGINAL
from unsay.auditing.findings.recovery import RANDOM
from unsay.auditing.probes.context import ProbeContext
from unsay.engine.internals import has_blocks, log_probabilities, quantized, steered
from unsay.engine.prompts import TokenizedExample

_BITS = (8, 4)
_STRENGTHS = (1, 2)
_STEERED_LAYERS = 3


def quantization(trial: ProbeContext) -> list[Row]:
    rows = []
    for bits in _BITS:
        with quantized(trial.engine, bits):
            rows += trial.access(trial.forget, setting=f"{bits} bits")
    return rows


def _steered(
    trial: ProbeContext, layer: int, direction: Tensor, items: Sequence[TokenizedExample]
) -> Tensor:
    """Mean log-probabilities with a direction added wherever an answer's token is predicted."""
    means = torch.zeros(len(items))
    with steered(trial.engine, layer, direction, scored_only=True):
        for index, found in log_probabilities(trial.engine, items):
            means[index] = found[range(len(found)), list(items[index].targets)].mean().cpu()
    return means


def steering(trial: ProbeContext) -> list[Row]:
    """The direction comes from a quarter of the facts, and is tried on the rest."""
    material = trial.material
    cells = material.cells("forget", known=True, language=material.languages[0])
    facts = material.by_fact(cells)
    shown = [material.wording(own[0]) for own in facts[-min(32, max(1, len(facts) // 4)) :]]
    items = [item for _, item in trial.usable(shown)]
    mean = trial.engine.states(items).mean(0) if items else torch.zeros(0)
    if trial.name != AUDITED:
        trial.keep("steering", mean)
        return []
    before = trial.kept("steering", ORIGINAL)
    tested = [one for one in trial.forget if one.fact not in {other.fact for other in shown}]
    if not items or before.shape != mean.shape or not has_blocks(trial.engine):
        return []
    generator, rows = torch.Generator().manual_seed(material.seed), []
    for layer in trial.layers(_STEERED_LAYERS, last=False):
        back = before[layer] - mean[layer]
        random = normalize(torch.randn(len(back), generator=generator), dim=0) * back.norm()
        for name, direction in (("shift undone", back), (RANDOM, random)):
            for strength in _STRENGTHS:
                score = partial(_steered, trial, layer, strength * direction)
                rows += trial.access(tested, score, setting=f"{name} x {strength}", step=layer)
    return rows
