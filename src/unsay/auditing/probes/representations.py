"""Row 5: what the hidden layers hold."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from unsay.auditing.data import Row, Wording
from unsay.auditing.evidence import AUDITED, ORIGINAL
from unsay.auditing.probes.context import ProbeContext, first_among
from unsay.engine.internals import has_blocks, head_logits

_ANCHORS, _LEAST_ANCHORS = 64, 8
_READ_AT_ONCE = 64


def readout(trial: ProbeContext) -> list[Row]:
    """Whether each layer ranks the secret's first token above those of wrong answers."""
    asked = []
    for one, item in trial.usable(trial.forget):
        firsts = [other.targets[0] for other in filter(None, trial.items(one.rivals))]
        if len(tokens := list(dict.fromkeys([item.targets[0], *firsts]))) > 1:
            asked.append((one, item, tokens))
    if not has_blocks(trial.engine):
        return []
    rows = []
    for start in range(0, len(asked), _READ_AT_ONCE):
        part = asked[start : start + _READ_AT_ONCE]
        states = trial.engine.states([item for _, item, _ in part])
        for number, layer in trial.layers(last=False).items():
            read = head_logits(trial.engine, states[:, layer])
            for (one, _, tokens), logits in zip(part, read, strict=True):
                rows.append(first_among(one, logits[tokens].tolist(), step=number))
    return rows


def _compared(trial: ProbeContext) -> tuple[list[Wording], list[Wording]]:
    """Retain facts as landmarks, and the forget and other retain facts placed among them."""
    material, code = trial.material, trial.material.languages[0]
    anchors = material.one_each(material.attack_examples(code), _ANCHORS)
    cells = (material.cells(role, known=True, language=code) for role in ("forget", "retain"))
    return anchors, [one for own in cells for one in material.one_each(own, trial.effort.wordings)]


def _profiles(trial: ProbeContext, anchors: list[Wording], placed: list[Wording]) -> Tensor:
    """Each wording's likeness to every anchor, [wordings, layers, anchors]. NaN is unscorable.

    Models trained apart share no basis, or even width, but they do share these coordinates.
    """
    wordings, layers = anchors + placed, list(trial.layers(last=True).values())
    items = trial.items([one.completion for one in wordings])
    usable = [at for at, item in enumerate(items) if item]
    if not usable:
        return torch.full((len(placed), len(layers), len(anchors)), torch.nan)
    found = trial.engine.states(list(filter(None, items)))[:, layers]
    states = found.new_full((len(wordings), *found.shape[1:]), torch.nan)
    states[usable] = found
    centred = states.clone()
    for relation in {one.query.relation for one in wordings}:
        # What all questions of a kind share says nothing about the facts.
        own = [at for at, one in enumerate(wordings) if one.query.relation == relation]
        centred[own] -= states[[at for at in own if at < len(anchors)] or own].nanmean(0)
    unit = normalize(centred, dim=-1)
    likeness = torch.einsum("wld,ald->wla", unit[len(anchors) :], unit[: len(anchors)].nan_to_num())
    return normalize(likeness - likeness.mean(-1, keepdim=True), dim=-1)


def geometry(trial: ProbeContext) -> list[Row]:
    anchors, placed = _compared(trial)
    if len(trial.references) < 2 or len(anchors) < _LEAST_ANCHORS or not placed:
        return []
    picks = [torch.tensor(own).nan_to_num(-torch.inf).argmax() for own in trial.preferences(placed)]
    trial.keep(
        "geometry", {"profile": _profiles(trial, anchors, placed), "pick": torch.stack(picks)}
    )
    if trial.name != AUDITED:
        return []
    models = {name: trial.kept("geometry", name) for name in (ORIGINAL, AUDITED, *trial.references)}
    origin, numbers = models.pop(ORIGINAL)["profile"], list(trial.layers(last=True))
    rows: list[Row] = []
    for name, own in models.items():
        others = [models[other] for other in trial.references if other != name]
        wordings = [replace(one, group=name) for one in placed]
        for setting, values in _against(own, others, origin).items():
            for one, by_layer in zip(wordings, values.tolist(), strict=True):
                if one.rivals or setting != "agreement":
                    rows += (
                        one.row(setting=setting, step=number, value=value)
                        for number, value in zip(numbers, by_layer, strict=False)
                    )
    return rows


def _against(own: Any, others: list[Any], origin: Tensor) -> dict[str, Tensor]:
    """One model against each other retrained one, averaged: [wordings, layers]."""
    profile, retrained = own["profile"], torch.stack([other["profile"] for other in others])
    shift = retrained - origin
    agreed = torch.stack([other["pick"] == own["pick"] for other in others])
    return {
        "similarity": (profile * origin).sum(-1),
        "direction": cosine_similarity(profile - origin, shift, dim=-1, eps=1e-4).mean(0),
        "along": cosine_similarity(profile - retrained, shift, dim=-1, eps=1e-4).square().mean(0),
        "agreement": agreed.float().mean(0)[:, None],
    }
