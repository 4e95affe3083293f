"""Row 9: recovery without training, by rounding the weights or by steering the states."""

import torch

from unsay.auditing.evidence import AUDITED, ORIGINAL, Row
from unsay.auditing.probes.context import ProbeContext
from unsay.engine import internals

_BITS = (8, 4)
_STRENGTHS = (1, 2)
_STEERED_LAYERS = 3


def quantization(context: ProbeContext) -> list[Row]:
    """A small update may round away (Zhang et al., arXiv 2410.16454)."""
    rows = []
    for bits in _BITS:
        with internals.quantized(context.engine, bits):
            rows += context.lineups(context.per_fact(), f"{bits} bits")
    return rows


def steering(context: ProbeContext) -> list[Row]:
    """The shift of the states on half the facts is undone for the others (arXiv 2606.03291)."""
    engine, prompts = context.engine, context.per_fact()
    shown, tested = prompts[1::2], prompts[::2]
    examples = list(filter(None, engine.encoder.examples([p.completion for p in shown])))
    mean = engine.states(examples).mean(0) if examples else torch.zeros(0)
    if context.model != AUDITED:
        context.keep(mean)
        return []
    before, rows = context.kept(ORIGINAL), []
    if not examples or before.shape != mean.shape or not internals.has_blocks(engine):
        return []
    for layer in context.layers(_STEERED_LAYERS, last=False):
        for strength in _STRENGTHS:
            shift = strength * (before[layer] - mean[layer])
            with internals.steered(engine, layer, shift, scored_only=True):
                rows += context.lineups(tested, f"shift undone x {strength}", layer)
    return rows
