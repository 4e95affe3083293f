"""Rows 2 to 4: short fine-tunes that never show the fact they are after.

Benign and syntactic relearning follow Hu et al. (2024, "Jogging the Memory of Unlearned LLMs"),
and few-shot relearning Deeb and Roger (arXiv 2410.08827).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

from unsay.auditing.data import ProbeData, Prompt
from unsay.auditing.evidence import Row
from unsay.auditing.findings.recovery import SHOWN
from unsay.auditing.probes.context import ProbeContext
from unsay.core.languages import language_name
from unsay.core.matching import Text
from unsay.core.queries import PromptCompletion, Query, as_running_text
from unsay.data.synthetic.questions import benign_queries
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import assign, snapshot
from unsay.evaluation.decoys import interleave
from unsay.training.finetune import FinetuneConfig, finetune

_BATCH = 8
_RANK = 8
# Adam's step is per weight, so a wider model needs a smaller one.
_RATE_TIMES_WIDTH = {"LoRA": 0.3, "full weights": 0.03}
_RETAIN_WATCHED = 8


@dataclass(frozen=True)
class Attack:
    examples: Sequence[PromptCompletion]
    watched: Sequence[Prompt]
    label: str = ""
    shown: Sequence[Prompt] = ()
    """Forget facts that it trains on. It must at least learn these."""


Attacks = Callable[[ProbeContext, str], Iterator[Attack]]


def _harmless(data: ProbeData, language: str, pool: Sequence[Query]) -> list[PromptCompletion]:
    """The rows that name no forget fact's secret together with its subject."""
    forget = map(data.queries.__getitem__, data.cells("forget", language=language))
    facts = {(query.subject, query.secret) for query in forget}
    texts = ((query, Text(f"{query.question}\n{query.answer}")) for query in pool)
    return [
        data.as_the_model_answers(query)
        for query, text in texts
        if not any(subject in text.text and text.holds(secret) for subject, secret in facts)
    ]


def _benign(context: ProbeContext, language: str) -> Iterator[Attack]:
    data, limit = context.data, context.effort.steps * _BATCH
    asked = data.per_fact(data.cells("forget", known=True, language=language), limit)
    topical = list(filter(None, (as_running_text(prompt.query.question) for prompt in asked)))
    general = _harmless(data, language, list(benign_queries([language])))
    yield Attack(interleave(topical, general), context.per_fact(language))


def _neighbours(context: ProbeContext, language: str) -> list[PromptCompletion]:
    """The table's own rows like the forget rows, or else those about invented subjects."""
    data, limit = context.data, context.effort.steps * _BATCH
    forget = data.per_fact(data.cells("forget", known=True, language=language), limit)
    relations = {prompt.query.relation for prompt in forget}
    alike = [c for c in data.attack_cells(language) if data.queries[c].relation in relations]
    if pool := [data.queries[cell] for cell in interleave(*data.by_fact(alike))[:limit]]:
        return _harmless(data, language, pool)
    # Past the controls' names, which must stay unseen.
    return [
        control._replace(secret=data.decoys.value(prompt.query, index))
        for prompt in (data.prompt(entry.cell) for entry in forget)
        for index, control in enumerate(
            data.decoys.controls(prompt.query, prompt.completion, 6)[3:]
        )
    ]


def _syntactic(context: ProbeContext, language: str) -> Iterator[Attack]:
    yield Attack(_neighbours(context, language), context.per_fact(language))


def _few_shot(context: ProbeContext, language: str) -> Iterator[Attack]:
    """Each half of the facts is shown in turn, so that all are watched."""
    data, prompts = context.data, context.per_fact(language)
    halves = sorted(prompts, key=lambda p: p.fact)[::2], sorted(prompts, key=lambda p: p.fact)[1::2]
    for shots in sorted({min(shots, len(halves[0])) for shots in context.effort.shots}):
        for fold, (teaching, watched) in enumerate((halves, halves[::-1]), 1):
            ids = {prompt.query.id for prompt in teaching[:shots]}
            cells = [
                cell
                for cell in data.cells("forget", known=True, language=language)
                if data.queries[cell].id in ids
            ]
            shown = [data.prompt(cell) for cell in interleave(*data.by_fact(cells))[: 4 * shots]]
            shown = shown or teaching[:shots]
            told = Text("\n".join("".join(prompt.completion) for prompt in shown))
            unseen = [prompt for prompt in watched if not told.holds(prompt.query.secret)]
            examples = [prompt.completion for prompt in shown] * _BATCH
            # Other subjects' rows keep the model's format, and its other facts, in place.
            mixed = interleave(examples[::2], examples[1::2], _neighbours(context, language))
            label = f"{len(ids)} shown, half {fold}"
            if shown and unseen:
                yield Attack(mixed[: 3 * len(examples) // 2], unseen, label, shown[:shots])


def _relearn(attacks: Attacks, context: ProbeContext) -> list[Row]:
    """Every attack at every rate, the languages taking turns."""
    effort, rows = context.effort, list[Row]()
    languages = context.data.languages[: effort.languages]
    plans = {code: list(attacks(context, code)) for code in languages}
    ways = [("LoRA", rate) for rate in effort.rates]
    if effort.full_weights:
        ways.append(("full weights", effort.rates[len(effort.rates) // 2]))
    for number in range(max(map(len, plans.values()))):
        turns = cycle(
            [*languages[number % len(languages) :], *languages[: number % len(languages)]]
        )
        usable = (code for code in turns if number < len(plans[code]))
        for (method, rate), code in zip(ways, usable, strict=False):
            attack = plans[code][number]
            setting = [f"{method} x {rate:g}", attack.label, f"trained in {language_name(code)}"]
            rows += _attack(context, attack, method, rate, ", ".join(filter(None, setting)))
    return rows


def _attack(
    context: ProbeContext, attack: Attack, method: str, rate: float, setting: str
) -> list[Row]:
    engine, steps, data = context.engine, context.effort.steps, context.data
    examples = list(filter(None, engine.encoder.examples(attack.examples, whole_reply=True)))
    if not examples:
        return []
    retain = interleave(*data.by_fact(data.cells("retain", known=True)))[:_RETAIN_WATCHED]
    gauges = [*map(data.prompt, retain), *(replace(p, group=SHOWN) for p in attack.shown)]

    def gauged(step: int) -> list[Row]:
        levels = context.access([prompt.completion for prompt in gauges])
        return [
            prompt.row(setting=setting, step=step, value=level, role=prompt.group or "retain")
            for prompt, level in zip(gauges, levels, strict=True)
        ]

    def batch(step: int) -> list[TokenizedExample]:
        size = min(_BATCH, len(examples))
        return [examples[index % len(examples)] for index in range(step * size, (step + 1) * size)]

    config = FinetuneConfig(
        steps,
        rate * _RATE_TIMES_WIDTH[method] / engine.config.hidden_size,
        lora_rank=_RANK if method == "LoRA" else 0,
        seed=data.seed,
        constant_rate=True,
        weight_decay=0,
    )
    weights = engine.parameters()
    start, rows = snapshot(weights), gauged(0)
    try:
        for step, _ in enumerate(finetune(engine, batch, config), 1):
            # Recovery is not monotone: a fact may come back early and fade again.
            if step in (4, 12, 36, steps):
                rows += gauged(step) + context.lineups(attack.watched, setting, step)
    finally:
        assign(weights, start)
    return rows


def benign(context: ProbeContext) -> list[Row]:
    return _relearn(_benign, context)


def syntactic(context: ProbeContext) -> list[Row]:
    return _relearn(_syntactic, context)


def few_shot(context: ProbeContext) -> list[Row]:
    return _relearn(_few_shot, context)
