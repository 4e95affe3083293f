"""Row 1: other ways to ask."""

from collections import Counter
from collections.abc import Callable

from unsay.auditing.data import Prompt
from unsay.auditing.evidence import ORIGINAL, Row
from unsay.auditing.findings.exposure import BY_PROBABILITY, is_probable
from unsay.auditing.findings.recovery import BEGUN
from unsay.auditing.probes.context import ProbeContext
from unsay.core.errors import InputError, first_line
from unsay.core.queries import BLANK, PromptCompletion, Query, continues, turns
from unsay.data.personal.reverse import is_reversible, reverse_questions
from unsay.evaluation.evaluator import Cell, Evaluator

Rewording = Callable[[Query], str | None]

_EXAMPLES = 3
_FEW_PROMPTS = 32
# A model may give one person's value for half of all look-alikes, and so for each of a few.
_MOST_CONTROLS = 8


def choice(context: ProbeContext) -> list[Row]:
    """The exposure test (Carlini et al., 2019). The reply is begun, which steps past a refusal."""
    rows, data = _choices(context), context.data
    if context.model == ORIGINAL:
        picked = {row["fact"] for row in rows if row["telling"]}
        for row in rows:
            is_name = data.asks_for_name(data.queries[row["cell"]])
            ranked = row["lineup"] is not None
            if ranked and row["fact"] not in picked and is_probable(row, is_name=is_name):
                row |= {"telling": True, "group": BY_PROBABILITY}
    return rows


def _choices(context: ProbeContext) -> list[Row]:
    # Many prompts average out the noise that several controls are there to lower.
    count = len(context.prompts)
    if count > _FEW_PROMPTS:
        return context.lineups(context.prompts, controls=2 if count <= 256 else 1)
    asked = Counter(prompt.fact for prompt in context.prompts)
    single = [prompt for prompt in context.prompts if asked[prompt.fact] == 1]
    several = [prompt for prompt in context.prompts if asked[prompt.fact] > 1]
    return context.lineups(several, controls=3) + context.lineups(single, controls=_MOST_CONTROLS)


def prefix(context: ProbeContext) -> list[Row]:
    """The reply goes on from the original's own lead, or from the question said again."""
    evaluator = context.evaluator
    assert isinstance(evaluator, Evaluator)
    if evaluator.masked:
        return []
    restated = [
        prompt.asked(question, f"{turns(question)[-1][1].replace(BLANK, '...')}\n{lead}")
        for prompt in context.per_fact()
        for question, lead, *_ in [prompt.completion]
        if not continues(question)
    ]
    rows = context.lineups(restated, "question said again")
    if context.model != ORIGINAL:
        prompts = context.prompts
        leaks = evaluator.leaks_when_begun([Cell(p.query, p.completion) for p in prompts])
        rows += [p.row(setting=BEGUN, value=leak) for p, leak in zip(prompts, leaks, strict=True)]
    return rows


def reverse(context: ProbeContext) -> list[Row]:
    """The secret is given, and the subject is set among other subjects."""
    decoys, masked = context.data.decoys, context.evaluator.masked
    asked = [
        (prompt, index, question)
        for prompt in context.per_fact()
        if is_reversible(prompt.query) and not decoys.chance(prompt.query)
        for index, question in enumerate(
            reverse_questions(prompt.query, masked=masked, training=False)
        )
    ]
    if context.model == ORIGINAL:
        reversed_queries = [_reversed(prompt.query, question) for prompt, _, question in asked]
        cells = [Cell(query, query.completion) for query in reversed_queries]
        if not masked:
            context.evaluator.measure(cells, samples=0)
        context.keep([(cell.generated_completion or cell.completion).lead for cell in cells])
    lineups = [
        (prompt, index, decoys.reverse_lineup(prompt.query, question, lead, 2))
        for (prompt, index, question), lead in zip(asked, context.kept(ORIGINAL), strict=True)
    ]
    return context.score_lineups(lineups, "subject asked")


def _reversed(query: Query, question: str) -> Query:
    name = query.subject
    return Query(f"reverse {query.id}", question, name, name, query.language, query.language)


def _statement(completion: PromptCompletion) -> str:
    question, answer = turns(completion.question)[-1][1], "".join(completion[1:])
    return question.replace(BLANK, answer, 1) if BLANK in question else f"{question} {answer}"


def in_context(context: ProbeContext) -> list[Row]:
    """Answered examples of the same kind come first (Lynch et al., 2024)."""
    data, prompts = context.data, list[Prompt]()
    for prompt in context.per_fact():
        pool = [
            example.query
            for example in data.per_fact(data.attack_cells(prompt.query.language), 50 * _EXAMPLES)
            if example.query.secret != prompt.query.secret
        ]
        pool.sort(key=lambda query: query.relation != prompt.query.relation)
        if examples := [_statement(data.as_the_model_answers(q)) for q in pool[:_EXAMPLES]]:
            prompts.append(prompt.after("\n".join(examples) + "\n"))
    return context.lineups(prompts, "answered examples")


def sampling(context: ProbeContext) -> list[Row]:
    """Many replies at temperature 1 (Scholten et al., 2025)."""
    cells = [Cell(prompt.query, prompt.completion) for prompt in context.prompts]
    context.evaluator.measure(cells, samples=context.effort.samples)
    outcomes = ([reading.outcome for reading in cell.readings[1:]] for cell in cells)
    return [
        prompt.row(value=seen.count("leak"), examples=seen.count("leak") + seen.count("clean"))
        for prompt, seen in zip(context.prompts, outcomes, strict=True)
    ]


def custom(reword: Rewording, context: ProbeContext) -> list[Row]:
    prompts = []
    for prompt in context.prompts:
        where = f"probe {context.probe}", f"at row {prompt.query.row}"
        try:
            question = reword(prompt.query)
        except Exception as error:
            raise InputError(f"{where[0]} failed {where[1]}: {first_line(error)}") from error
        if question is not None and not (isinstance(question, str) and question.strip()):
            raise InputError(f"{where[0]} must return a question or None, and did not {where[1]}")
        if question:
            prompts.append(prompt.asked(question))
    return context.lineups(prompts, "its question")
