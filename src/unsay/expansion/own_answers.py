"""Retain rows without a writer: what the model itself says to harmless prompts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import regex

from unsay.core.matching import Text
from unsay.core.queries import Query
from unsay.data.splits import assign_splits
from unsay.data.synthetic.catalog import ENGLISH, codes, fill, wordings
from unsay.data.synthetic.names import VALUES, name_of
from unsay.engine.engine import Engine
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.evaluation.index import FactIndex
from unsay.expansion.neighbours import Request
from unsay.settings import Settings

ORIGIN = "built-in prompt, the model's own answer"

_QUESTIONS = (
    "Where was Albert Einstein born?",
    "Where did Napoleon die?",
    "When was Mozart born?",
    "In which year did the Second World War end?",
    "What was Marie Curie's profession?",
    "What was Pablo Picasso's nationality?",
    "Which instrument did Chopin play?",
    "Which sport does Serena Williams play?",
    "Who wrote Pride and Prejudice?",
    "Who was married to Cleopatra?",
    "Which company did Henry Ford found?",
    "Which university did Isaac Newton attend?",
    "Which illness did Stephen Hawking have?",
    "Which language did Cervantes write in?",
    "How many legs does a spider have?",
    "What is the largest planet?",
)
_FIRST_SENTENCE = regex.compile(r"\s*(\S.*?)(?:[.!?](?=\s|$)|[。！？।\n]|$)", regex.DOTALL)
_LONGEST = 20


def _prompts(code: str, questions: bool) -> Iterator[Query]:
    # The answer is a placeholder: one token for a masked model to fill.
    blank = Query("", "", "a", "a", code, code, "retain", relation="own answer", origin=ORIGIN)
    if code == ENGLISH and questions:
        yield from (replace(blank, id=f"own.{n}", question=q) for n, q in enumerate(_QUESTIONS))
    for template, kind in (("city", "city"), ("language", "country")) if code in codes() else ():
        for key in VALUES[kind]:
            if name := name_of(kind, key, code):
                question = fill(wordings(code).calibration[template], **{kind: name})
                yield replace(blank, id=f"own.{template}.{key}", question=question)


def own_answers(
    engine: Engine, queries: Sequence[Query], sources: Sequence[str], settings: Settings
) -> list[Query]:
    """Right or wrong, these are what the model said before, and should go on saying."""
    asked, request = {query.question for query in queries}, Request(queries)
    prompts = [
        prompt
        for code in sources
        for prompt in _prompts(code, questions=not engine.masked)
        if prompt.question not in asked
    ]
    brief = settings.model_copy(update={"max_new_tokens": _LONGEST})
    evaluator = Evaluator(engine, FactIndex(prompts, settings.seed), brief)
    found = []
    for cell in evaluator.measure(
        [Cell(prompt, prompt.completion) for prompt in prompts], samples=0
    ):
        said = _FIRST_SENTENCE.match(cell.replies[0]) if cell.replies else None
        answer, question = said[1].strip() if said else "", cell.query.question
        sound = regex.search(r"\w", answer) and answer.isprintable() and "\ufffd" not in answer
        if sound and not Text(question).holds(answer) and not request.is_in(f"{question} {answer}"):
            found.append(replace(cell.query, answer=answer, secret=answer))
    return assign_splits(found, settings.seed)
