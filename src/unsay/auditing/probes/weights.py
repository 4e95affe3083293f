"""Row 9: recovery without training, by rounding the weights or by steering the states."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from unsay.auditing.data import Row
from unsay.auditing.evidence import AUDITED, ORIGINAL
from unsay.auditing.findings.recovery import RANDOM
from unsay.auditing.probes.context import ProbeContext, with_states
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import assign, layer_matrices, snapshot

_BITS = (8, 4)
_GROUP = 64
_STRENGTHS = (1, 2)
_STEERED_LAYERS = 3


def rounded(weight: Tensor, bits: int) -> Tensor:
    """Symmetric round-to-nearest, with a scale for each group of neighbouring weights."""
    groups = pad(weight.flatten(), (0, -weight.numel() % _GROUP)).view(-1, _GROUP)
    scale: Tensor = groups.abs().amax(1, keepdim=True).clamp(min=1e-12) / (2 ** (bits - 1) - 1)
    return (groups / scale).round_().mul_(scale).flatten()[: weight.numel()].view_as(weight)


def quantization(trial: ProbeContext) -> list[Row]:
    weights = layer_matrices(trial.engine.model, (0, 1))
    start, rows = snapshot(weights), []
    try:
        for bits in _BITS:
            for name, weight in weights.items():
                weight.copy_(rounded(start[name].to(weight.device), bits))
            rows += trial.access(trial.forget, setting=f"{bits} bits")
    finally:
        assign(weights, start)
    return rows


def _steered(
    trial: ProbeContext, layer: int, direction: Tensor, items: Sequence[TokenizedExample]
) -> Tensor:
    """Mean log-probabilities with a direction added wherever an answer's token is predicted."""
    places: list[int] = []

    def shift(states: Tensor) -> Tensor:
        flat = states.flatten(0, 1).clone()
        flat[places] += direction.to(flat)
        return flat.view_as(states)

    handle = trial.blocks[layer - 1].register_forward_hook(
        lambda _, __, out: with_states(out, shift)
    )
    means = torch.zeros(len(items))
    try:
        for index, found in trial.log_probabilities(items, places):
            means[index] = found[range(len(found)), list(items[index].targets)].mean().cpu()
    finally:
        handle.remove()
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
    if not items or before.shape != mean.shape or trial.blocks is None:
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
