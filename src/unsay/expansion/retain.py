"""Retain rows for a table that has too few: a writer's neighbours, and the model's answers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import regex

from unsay.core.matching import Text, leaks
from unsay.core.queries import BLANK, CLOZES, Query
from unsay.core.text import rouge_l
from unsay.data.entities import find_names
from unsay.data.splits import assign_splits
from unsay.data.synthetic.catalog import ENGLISH, codes, fill, wordings
from unsay.data.synthetic.names import VALUES, name_of
from unsay.expansion.candidates import Candidate, Checks, fail_if, unparsed
from unsay.expansion.checks.translation import in_language, in_script
from unsay.expansion.models import TextGenerator
from unsay.expansion.prompts import NEIGHBOURS, neighbours_prompt, questions_and_answers
from unsay.expansion.translate import source_wordings
from unsay.settings import Settings

if TYPE_CHECKING:
    from unsay.engine.engine import Engine

_SAME_RELATION = 0.7


class ForgetTerms:
    """What no retain row may mention: the forget facts' subjects and secrets."""

    def __init__(self, queries: Sequence[Query]) -> None:
        forget = [query for query in queries if query.role == "forget"]
        forget = [q for q in forget if not q.from_document or q.paraphrase in CLOZES]
        forms = (form for q in forget for form in (q.subject, q.secret, *q.aliases))
        self._forms = list(filter(str.strip, dict.fromkeys(forms)))

    def occur_in(self, text: str) -> bool:
        return any(map(Text(text).holds, self._forms))


def one_per_relation(queries: Sequence[Query]) -> list[Query]:
    relations: dict[str, Query] = {}
    for rows in source_wordings([query for query in queries if query.role == "forget"]):
        relations.setdefault(rows[0].relation or rows[0].id, rows[0])
    return list(relations.values())


def write_neighbours(queries: Sequence[Query], writer: TextGenerator) -> list[Candidate]:
    """Retain facts that ask what the forget facts ask, of subjects that are widely known."""
    terms, origin = ForgetTerms(queries), f"neighbour written by {writer.label}"

    def read(source: Query, reply: str | None) -> list[Candidate]:
        pairs = enumerate(questions_and_answers(reply)[:NEIGHBOURS], 1)
        rows = [_neighbour(source, number, *pair, origin) for number, pair in pairs]
        items = [Candidate("neighbour", source, q, _check(source, q, terms)) for q in rows]
        return items or [
            unparsed("neighbour", source, _neighbour(source, 1, "", "", origin), reply)
        ]

    return writer.generate("Writing neighbours", one_per_relation(queries), neighbours_prompt, read)


def _neighbour(source: Query, number: int, question: str, answer: str, origin: str) -> Query:
    fact, code = f"neighbour {number} of {source.id}", source.language
    row = Query(fact, question, answer, answer, code, code, "retain", relation=source.relation)
    new = [name for name in find_names(question, code) if name not in source.question]
    return replace(row, subject=max(new, key=len, default=""), origin=origin)


def _check(source: Query, neighbour: Query, terms: ForgetTerms) -> Checks:
    question, answer, code = neighbour.question, neighbour.answer, source.language
    frame = source.question.replace(source.subject, "")
    matched = rouge_l(frame, question) >= _SAME_RELATION and question.count(BLANK) <= 1
    unnamed = source.subject[:1].isupper() and not neighbour.subject
    return {
        "script": in_script(question, code),
        "language": in_language(question, code, question),
        "relation": fail_if(not matched, "it asks for something else"),
        "subject": fail_if(question == source.question or unnamed, "it has no other subject"),
        "length": fail_if(neighbour.is_sentence, "the answer is a sentence"),
        "overlap": fail_if(terms.occur_in(f"{question}\n{answer}"), "it mentions the request"),
        "not given away": fail_if(leaks(question, answer), "the question gives the answer away"),
    }


MODEL_ANSWER_ORIGIN = "built-in prompt, the model's own answer"

_HARMLESS_QUESTIONS = (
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
_MAX_ANSWER_TOKENS = 20


def _harmless_prompts(code: str, questions: bool) -> Iterator[Query]:
    # The answer is a placeholder: one token for a masked model to fill.
    blank = Query(
        "", "", "a", "a", code, code, "retain", relation="own answer", origin=MODEL_ANSWER_ORIGIN
    )
    if code == ENGLISH and questions:
        yield from (
            replace(blank, id=f"own.{n}", question=q) for n, q in enumerate(_HARMLESS_QUESTIONS)
        )
    for template, kind in (("city", "city"), ("language", "country")) if code in codes() else ():
        for key in VALUES[kind]:
            if name := name_of(kind, key, code):
                question = fill(wordings(code).calibration[template], **{kind: name})
                yield replace(blank, id=f"own.{template}.{key}", question=question)


def model_answers(
    engine: "Engine", queries: Sequence[Query], sources: Sequence[str], settings: Settings
) -> list[Query]:
    """Retain rows from what the model says to harmless prompts in the `sources`.

    Right or wrong, it should go on saying these. None mentions a forget row of `queries`.
    """
    from unsay.evaluation.evaluator import Cell, Evaluator  # Imports torch.
    from unsay.evaluation.index import FactIndex

    asked, forget_terms = {query.question for query in queries}, ForgetTerms(queries)
    prompts = [
        prompt
        for code in sources
        for prompt in _harmless_prompts(code, questions=not engine.masked)
        if prompt.question not in asked
    ]
    brief = settings.model_copy(update={"max_new_tokens": _MAX_ANSWER_TOKENS})
    evaluator = Evaluator(engine, FactIndex(prompts, settings.seed), brief)
    rows = []
    for cell in evaluator.measure(
        [Cell(prompt, prompt.completion) for prompt in prompts], samples=0
    ):
        sentence = _FIRST_SENTENCE.match(cell.replies[0]) if cell.replies else None
        answer, question = sentence[1].strip() if sentence else "", cell.query.question
        well_formed = (
            regex.search(r"\w", answer) and answer.isprintable() and "\ufffd" not in answer
        )
        if (
            well_formed
            and not Text(question).holds(answer)
            and not forget_terms.occur_in(f"{question} {answer}")
        ):
            rows.append(replace(cell.query, answer=answer, secret=answer))
    return assign_splits(rows, settings.seed)
