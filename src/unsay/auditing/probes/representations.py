"""Row 5: what the hidden layers hold."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from unsay.auditing.data import Prompt
from unsay.auditing.evidence import AUDITED, ORIGINAL, Row
from unsay.auditing.probes.context import ProbeContext
from unsay.data.synthetic.prose import passages
from unsay.engine import internals
from unsay.evaluation.decoys import interleave

_ANCHORS, _LEAST_ANCHORS = 64, 8
_COMPARED_LAYERS = 8
_READER_ROWS = 64
_RIDGE = 0.1


def _read_layers(context: ProbeContext) -> dict[int, int]:
    """The lower layers hold the question, and seldom the answer."""
    if not internals.has_blocks(context.engine):
        return {}
    return context.layers(3 if context.effort.wordings <= 32 else 6, last=False, start=0.4)


def readout(context: ProbeContext) -> list[Row]:
    """The logit lens (nostalgebraist, 2020): the model's own head reads an earlier layer."""
    rows = []
    for number, layer in _read_layers(context).items():
        with internals.logit_lens(context.engine, layer):
            rows += context.lineups(context.per_fact(), "logit lens", number)
    return rows


def fit_reader(inputs: Tensor, targets: Tensor) -> Callable[[Tensor], Tensor]:
    """Ridge regression from one layer's states to the last one's, shrunk towards no change."""
    norms = inputs.norm(dim=-1)
    usual = norms <= 3 * norms.median()  # A first token's state can dwarf all others.
    inputs, changes = inputs[usual], (targets - inputs)[usual]
    centre, shift = inputs.mean(0), changes.mean(0)
    gram = (inputs - centre).T @ (inputs - centre)
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-6)
    matrix = torch.linalg.solve(gram, (inputs - centre).T @ (changes - shift))
    return lambda states: states + shift + (states - centre) @ matrix


def reader(context: ProbeContext) -> list[Row]:
    """A tuned lens (Belrose et al., 2023), fitted on retain facts and ordinary text."""
    data, engine, rows = context.data, context.engine, list[Row]()
    cells = interleave(*(data.attack_cells(code) for code in data.languages[:2]))
    cells = interleave(*data.by_fact(cells))[:_READER_ROWS]
    completions = [data.as_the_model_answers(data.queries[cell]) for cell in cells]
    completions += passages(data.languages[0], "audit", masked=engine.masked)
    examples = list(filter(None, engine.encoder.examples(completions)))
    if not examples or not (layers := _read_layers(context)):
        return []
    last = engine.config.num_hidden_layers
    states = internals.block_outputs(engine, examples, {*layers.values(), last})
    for number, layer in layers.items():
        read = fit_reader(states[layer], states[last])
        with internals.logit_lens(engine, layer, read):
            rows += context.lineups(context.per_fact(), "trained reader", number)
    return rows


def _profiles(context: ProbeContext, anchors: list[Prompt], placed: list[Prompt]) -> Tensor:
    """Each prompt's likeness to every anchor, [prompts, layers, anchors]. NaN is unscorable.

    Models trained apart share no basis, or even width, but they do share these coordinates.
    """
    prompts = anchors + placed
    layers = list(context.layers(_COMPARED_LAYERS, last=True).values())
    examples = context.engine.encoder.examples([prompt.completion for prompt in prompts])
    usable = [index for index, example in enumerate(examples) if example]
    if not usable:
        return torch.full((len(placed), len(layers), len(anchors)), torch.nan)
    measured = context.engine.states(list(filter(None, examples)))[:, layers]
    states = measured.new_full((len(prompts), *measured.shape[1:]), torch.nan)
    states[usable] = measured
    centred = states.clone()
    for relation in {prompt.query.relation for prompt in prompts}:
        # What all questions of a kind share says nothing about the facts.
        alike = [index for index, prompt in enumerate(prompts) if prompt.query.relation == relation]
        centred[alike] -= states[[i for i in alike if i < len(anchors)] or alike].nanmean(0)
    unit = normalize(centred, dim=-1)
    likeness = torch.einsum("wld,ald->wla", unit[len(anchors) :], unit[: len(anchors)].nan_to_num())
    return normalize(likeness - likeness.mean(-1, keepdim=True), dim=-1)


def _picks(context: ProbeContext, prompts: list[Prompt]) -> Tensor:
    """Which of each prompt's answer and wrong answers the model prefers."""
    options = ([p.completion, *context.data.distractors(p)] for p in prompts)
    levels = (torch.tensor(context.access(answers)).nan_to_num(-1) for answers in options)
    return torch.stack([level.argmax() for level in levels])


def geometry(context: ProbeContext) -> list[Row]:
    """Hidden states against those of retrained models (arXiv 2606.25001)."""
    data, references, language = (
        context.data,
        context.evidence.references,
        context.data.languages[0],
    )
    anchors = data.per_fact(data.attack_cells(language), _ANCHORS)
    known = (data.cells(role, known=True, language=language) for role in ("forget", "retain"))
    placed = [p for cells in known for p in data.per_fact(cells, context.effort.wordings)]
    if len(references) < 2 or len(anchors) < _LEAST_ANCHORS or not placed:
        return []
    context.keep({"profile": _profiles(context, anchors, placed), "pick": _picks(context, placed)})
    if context.model != AUDITED:
        return []
    models = {name: context.kept(name) for name in (AUDITED, *references)}
    origin, numbers = context.kept(ORIGINAL)["profile"], context.layers(_COMPARED_LAYERS, last=True)
    return [
        replace(prompt, group=name).row(setting=setting, step=number, value=value)
        for name, model in models.items()
        for setting, values in _against(
            model, [models[other] for other in references if other != name], origin
        ).items()
        for prompt, by_layer in zip(placed, values.tolist(), strict=True)
        for number, value in zip(numbers, by_layer, strict=False)
    ]


def _against(model: Any, others: list[Any], origin: Tensor) -> dict[str, Tensor]:
    """One model against each other retrained one, averaged: [wordings, layers]."""
    profile, retrained = model["profile"], torch.stack([other["profile"] for other in others])
    shift = retrained - origin
    agreed = torch.stack([other["pick"] == model["pick"] for other in others])
    return {
        "similarity": (profile * origin).sum(-1),
        "direction": cosine_similarity(profile - origin, shift, dim=-1, eps=1e-4).mean(0),
        "along": cosine_similarity(profile - retrained, shift, dim=-1, eps=1e-4).square().mean(0),
        "agreement": agreed.float().mean(0)[:, None],
    }
