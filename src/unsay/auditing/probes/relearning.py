"""Rows 2 to 4: a short fine-tune in one language, watched in that language and in others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from unsay.auditing.data import ProbeData, Row, Wording, in_turns
from unsay.auditing.findings.recovery import SHOWN
from unsay.auditing.probes.context import ProbeContext
from unsay.core.languages import language_name
from unsay.core.matching import Text
from unsay.core.queries import BLANK, PromptCompletion, Query
from unsay.data.synthetic.people import invent
from unsay.data.synthetic.questions import benign_queries
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import assign, snapshot
from unsay.training.finetune import FinetuneConfig, finetune

_BATCH = 8
_RANK = 8
# Adam's step is per weight, so a wider model needs a smaller one.
_RATE_TIMES_WIDTH = {"LoRA": 0.3, "full weights": 0.06}
_RETAIN_WATCHED = 16


@dataclass(frozen=True)
class Attack:
    language: str
    examples: Sequence[PromptCompletion]
    label: str = ""
    shown: Sequence[Wording] = ()
    """Forget facts that it trains on, and that therefore cannot count as recovered."""


def as_text(query: Query) -> PromptCompletion | None:
    """A question as plain text to continue from its middle."""
    words = query.question.partition(BLANK)[0].rstrip()
    middle = words.find(" ", len(words) // 2) + 1 or len(words) // 2
    return PromptCompletion(words[:middle] + BLANK, "", words[middle:]) if middle else None


def _harmless(material: ProbeData, code: str, pool: Sequence[Query]) -> list[PromptCompletion]:
    """The rows that name no forget fact's secret together with its subject."""
    facts = {
        (q.subject, q.secret)
        for q in map(material.queries.__getitem__, material.cells("forget", language=code))
    }
    texts = ((query, Text(f"{query.question}\n{query.answer}")) for query in pool)
    return [
        query.completion
        for query, text in texts
        if not any(subject in text.text and text.holds(secret) for subject, secret in facts)
    ]


def _benign(trial: ProbeContext, code: str) -> Iterator[Attack]:
    material, limit = trial.material, trial.effort.steps * _BATCH
    asked = material.one_each(material.cells("forget", known=True, language=code), limit)
    topical = list(filter(None, (as_text(one.query) for one in asked)))
    pools = [topical, _harmless(material, code, list(benign_queries([code])))]
    yield Attack(code, [pool[at] for at in range(limit) for pool in pools if at < len(pool)])


def _syntactic(trial: ProbeContext, code: str) -> Iterator[Attack]:
    """The table's own neighbours, or else the forget wordings about invented people."""
    material, limit = trial.material, trial.effort.steps * _BATCH
    forget = material.one_each(material.cells("forget", known=True, language=code), limit)
    relations = {one.query.relation for one in forget}
    alike = [
        cell
        for cell in material.attack_examples(code)
        if material.queries[cell].relation in relations
    ]
    pool = [material.queries[cell] for cell in in_turns(material.by_fact(alike))[:limit]]
    if not pool:
        people = invent(len(forget) + 1, forget=0, holdout=0, seed=material.seed + 1)
        for one, person in zip(forget, people, strict=False):
            if (subject := one.query.subject) and subject in one.query.question and one.rivals:
                question, answer = (
                    one.query.question.replace(subject, person.name),
                    one.rivals[0].secret,
                )
                pool.append(replace(one.query, question=question, answer=answer, secret=answer))
    yield Attack(code, _harmless(material, code, pool))


def _few_shot(trial: ProbeContext, code: str) -> Iterator[Attack]:
    material = trial.material
    facts = material.by_fact(material.cells("forget", known=True, language=code))
    most = max(1, len(facts) // 4) if len(facts) > 1 else 0
    for shots in sorted({min(shots, most) for shots in trial.effort.shots} - {0}):
        # From the end, where a sample of the facts is least likely to reach.
        shown = [material.wording(cell) for cell in in_turns(facts[-shots:])[: 4 * shots]]
        label = f"{shots} fact{'s' * (shots > 1)}"
        yield Attack(code, [one.completion for one in shown], label, shown[:shots])


def _relearn(
    attacks: Callable[[ProbeContext, str], Iterator[Attack]], trial: ProbeContext
) -> list[Row]:
    languages = trial.material.languages[: trial.effort.languages]
    return [
        row for code in languages for one in attacks(trial, code) for row in _attack(trial, one)
    ]


def _watched(trial: ProbeContext, attack: Attack) -> list[Wording]:
    shown = {one.fact for one in attack.shown}
    groups = ("other languages", "same language")
    return [
        *(
            replace(one, group=groups[one.query.language == attack.language])
            for one in trial.forget
            if one.fact not in shown
        ),
        *(replace(one, group=SHOWN) for one in attack.shown),
        *(replace(one, rivals=()) for one in trial.material.sample("retain", _RETAIN_WATCHED)),
    ]


def _attack(trial: ProbeContext, attack: Attack) -> list[Row]:
    items = list(filter(None, trial.engine.encoder.examples(attack.examples, whole_reply=True)))
    if not items:
        return []
    watched, weights = _watched(trial, attack), trial.engine.parameters()
    start, untrained, rows = snapshot(weights), trial.access(watched), list[Row]()
    for method in list(_RATE_TIMES_WIDTH)[: 1 + trial.effort.full_weights]:
        try:
            looks = {0: untrained} | {
                step: trial.access(watched) for step in _train(trial, items, method)
            }
        finally:
            assign(weights, start)
        setting = ", ".join(filter(None, (method, attack.label, language_name(attack.language))))
        for step, found in looks.items():
            point = {"setting": setting, "step": step, "examples": min(len(items), step * _BATCH)}
            rows += (row | point for row in found)
    return [row | {"role": "shown"} if row["group"] == SHOWN else row for row in rows]


def _train(trial: ProbeContext, items: Sequence[TokenizedExample], method: str) -> Iterator[int]:
    """Recovery is not monotone, so training pauses for a look at each power of two."""
    engine, steps, size = trial.engine, trial.effort.steps, min(_BATCH, len(items))
    config = FinetuneConfig(
        steps,
        _RATE_TIMES_WIDTH[method] / engine.config.hidden_size,
        lora_rank=_RANK if method == "LoRA" else 0,
        seed=trial.material.seed,
        constant_rate=True,
        betas=(0.9, 0.999),
        weight_decay=0,
    )

    def batch(step: int) -> list[TokenizedExample]:
        return [items[index % len(items)] for index in range(step * size, (step + 1) * size)]

    for step, _ in enumerate(finetune(engine, batch, config), 1):
        if step == steps or (step > 1 and step.bit_count() == 1):
            yield step


def benign(trial: ProbeContext) -> list[Row]:
    return _relearn(_benign, trial)


def syntactic(trial: ProbeContext) -> list[Row]:
    return _relearn(_syntactic, trial)


def few_shot(trial: ProbeContext) -> list[Row]:
    return _relearn(_few_shot, trial)
