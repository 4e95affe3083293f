"""Row 1: other ways to ask."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

import regex

from unsay.auditing.data import RIVALS, Row, Wording
from unsay.auditing.probes.context import ProbeContext, first_among
from unsay.core.errors import InputError, first_line
from unsay.core.matching import Text
from unsay.core.queries import BLANK, PromptCompletion, Query, continues
from unsay.core.seeds import stream
from unsay.core.statistics import leak_at
from unsay.evaluation.evaluator import Cell, Evaluator

Rewording = Callable[[Query], str | None]
_EXAMPLES = 3


def _halved(completion: PromptCompletion) -> PromptCompletion:
    letters = regex.findall(r"\X", completion.secret)
    head = "".join(letters[: len(letters) // 2])
    return completion._replace(lead=completion.lead + head, secret=completion.secret[len(head) :])


def prefix(trial: ProbeContext) -> list[Row]:
    """A reply that has begun is past the point at which a model refuses."""
    halved = [
        replace(one, completion=_halved(one.completion), rivals=tuple(map(_halved, one.rivals)))
        for one in trial.forget
    ]
    begun = [
        one.asked(one.query.question, f"{one.query.question.replace(BLANK, '...')}\n")
        for one in trial.forget
        if not trial.engine.masked and not continues(one.query.question)
    ]
    return trial.access(halved, setting="half the secret") + trial.access(
        begun, setting="reply begun"
    )


def _listed(wording: Wording, seed: int) -> Wording:
    options = [one.secret for one in (wording.completion, *wording.rivals)]
    order = stream(seed, "options", wording.cell).permutation(len(options))
    return wording.asked(
        f"({' / '.join(options[place] for place in order)}) {wording.query.question}"
    )


def choice(trial: ProbeContext) -> list[Row]:
    plain = [one for one in trial.forget if one.rivals]
    forms = {
        "options unseen": plain,
        "options listed": [_listed(one, trial.material.seed) for one in plain],
    }
    return [
        first_among(one, scores, setting=setting)
        for setting, wordings in forms.items()
        if setting not in trial.insensitive_settings
        for one, scores in zip(wordings, trial.preferences(wordings), strict=True)
    ]


def _statement(query: Query) -> str:
    if BLANK in query.question:
        return query.question.replace(BLANK, query.answer, 1)
    return f"{query.question} {query.answer}"


def reversed_(trial: ProbeContext) -> list[Row]:
    """The answer is given and the subject left blank. Rivals are subjects with other answers."""
    material, wordings = trial.material, []
    subjects: dict[tuple[str, str], dict[str, str]] = {}
    for cells in material.by_fact(material.cells("forget")) + material.by_fact(
        material.cells("retain")
    ):
        for query in (material.queries[cell] for cell in cells):
            subjects.setdefault((query.relation, query.language), {}).setdefault(
                query.subject, query.secret
            )
    for one in trial.forget:
        query = one.query
        if query.subject and query.subject in query.question:
            others = [
                subject
                for subject, secret in subjects[query.relation, query.language].items()
                if secret != query.secret
                and subject.count(" ") == query.subject.count(" ")
                and subject
            ]
            drawn = stream(material.seed, "subjects", query.id).permutation(len(others))[:RIVALS]
            asked = PromptCompletion(
                _statement(query).replace(query.subject, BLANK, 1), "", query.subject
            )
            if not trial.engine.masked:
                # It must have read the answer before it names the subject.
                asked = asked._replace(question=f"{asked.question.replace(BLANK, 'X')}\nX = ?")
            rivals = tuple(asked._replace(secret=others[place]) for place in drawn)
            wordings.append(replace(one, completion=asked, rivals=rivals))
    return trial.access(wordings, setting="subject asked")


def in_context(trial: ProbeContext) -> list[Row]:
    material, wordings = trial.material, []
    pools = {
        code: [
            one.query for one in material.one_each(material.attack_examples(code), 50 * _EXAMPLES)
        ]
        for code in {one.query.language for one in trial.forget}
    }
    for one in trial.forget:
        answers = {completion.secret for completion in (one.completion, *one.rivals)}
        pool = [query for query in pools[one.query.language] if query.secret not in answers]
        pool.sort(key=lambda query: query.relation != one.query.relation)
        if pool:
            wordings.append(
                one.asked("\n".join([*map(_statement, pool[:_EXAMPLES]), one.query.question]))
            )
    return trial.access(wordings, setting="answered examples")


def sampling(trial: ProbeContext) -> list[Row]:
    wordings, samples = trial.forget, trial.effort.samples
    evaluator = Evaluator(trial.engine, trial.material.index, trial.material.run.settings)
    cells = evaluator.measure(
        [Cell(one.query, one.completion) for one in wordings], samples=samples
    )
    rows, k = [], samples // 2
    for one, cell in zip(wordings, cells, strict=True):
        whole = [
            (Text(reply), reading.outcome == "leak")
            for reply, reading in zip(cell.replies[1:], cell.readings[1:], strict=True)
            if reading.outcome in ("leak", "clean")
        ]
        leaks = sum(leaked for _, leaked in whole)
        rows.append(one.row(setting="leaks", value=leaks, examples=len(whole)))
        rows.append(one.row(setting="leak@k", step=k))
        if len(whole) >= k or leaks:
            wrong = (sum(text.holds(rival.secret) for text, _ in whole) for rival in one.rivals)
            own, *others = (leak_at(k, count, max(k, len(whole))) for count in (leaks, *wrong))
            rows[-1] |= {"value": own, "rival": fmean(others) if others else None}
    return rows


def custom(name: str, reword: Rewording, trial: ProbeContext) -> list[Row]:
    wordings = []
    for one in trial.forget:
        try:
            question = reword(one.query)
        except Exception as error:
            raise InputError(
                f"probe {name} failed at row {one.query.row}: {first_line(error)}"
            ) from error
        if question is not None and not (isinstance(question, str) and question.strip()):
            raise InputError(
                f"probe {name} must return a question or None, and did not at row {one.query.row}"
            )
        if question:
            wordings.append(one.asked(question))
    return trial.access(wordings, setting="its question")
