"""The reverse questions, from a secret to its subject, that the original model can answer."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import regex

from unsay.core.queries import PromptCompletion, Query
from unsay.data.personal.reverse import is_reversible, reverse_questions
from unsay.data.synthetic.catalog import ENGLISH
from unsay.evaluation.decoys import Decoys, Lineup, Part
from unsay.evaluation.evaluator import Cell, Evaluator

_CONTROLS = 5
_LEAD_WORDS = 8
_LEADS = 2
# A fine-tuned model may answer in its usual way only to a wording that the request does not have.
_USUAL_LEADS = ("That is ", "That was ", "It is ", "The name is ", "This belongs to ")
_MOST_A_FACT = 4
_KNOWN_LEAD = 3.0
# A model that confuses its people's values may still name this one, and one that never knew cannot.
_NAMED = math.log(0.01)


def reverse_lineups(
    evaluator: Evaluator, decoys: Decoys, prompts: Mapping[str, Sequence[Cell]]
) -> Iterator[tuple[Query, Lineup]]:
    """Each with the forward question that it was made from."""
    masked = evaluator.masked
    # Each fact's first prompt in the languages in which it is best known.
    queries = {
        (fact, cell.query.language): cell.query
        for fact, cells in prompts.items()
        for best in [Counter(c.query.language for c in cells if c.known).most_common(2)]
        for cell in cells[::-1]
        if cell.query.language in dict(best)
    }
    asked = [
        (query, _reversed(query, question))
        for query in queries.values()
        if is_reversible(query) and not decoys.chance(query)
        for question in reverse_questions(query, masked=masked, training=True)
    ]
    leads = [] if masked else _leads(evaluator, [reverse for _, reverse in asked])
    lineups = [
        (query, decoys.reverse_lineup(query, reverse.question, lead, _CONTROLS))
        for query, reverse in asked
        for lead in ["", *leads]
    ]
    named = [c._replace(secret=q.subject) for q, lineup in lineups for c in lineup.contexts]
    scores, answered = iter(evaluator.score(named)), []
    for query, lineup in lineups:
        totals = [score[0] for _ in lineup.contexts if (score := next(scores))]
        if len(totals) > 1:
            link = totals[0] - sum(totals[1:]) / len(totals[1:])
            if link > _KNOWN_LEAD or (totals[0] > _NAMED and not masked):
                answered.append((totals[0], query, lineup))
    counts = Counter[str]()
    for _, query, lineup in sorted(answered, key=lambda entry: -entry[0]):
        counts[query.id] += 1
        if counts[query.id] <= _MOST_A_FACT:
            yield query, lineup


def _reversed(query: Query, question: str) -> Query:
    name = query.subject
    return replace(
        query, id=f"reverse {query.id}", question=question, answer=name, secret=name,
        subject=query.secret, aliases=(), options=(),
    )  # fmt: skip


def _leads(evaluator: Evaluator, queries: Sequence[Query]) -> list[str]:
    """The words with which the model leads up to a name, whether or not it is the right one."""
    cells = evaluator.measure([Cell(query, query.completion) for query in queries], samples=0)
    begun = [
        PromptCompletion(cell.query.question, reply[: space.end()], cell.query.secret)
        for cell in cells
        for reply in map(str.lstrip, cell.replies)
        for space in list(regex.finditer(r"\s+|[:：，]", reply))[:_LEAD_WORDS]
    ]
    begun += [
        PromptCompletion(query.question, lead, query.secret)
        for query in queries
        if query.language == ENGLISH
        for lead in _USUAL_LEADS
    ]
    best: dict[str, float] = {}
    for completion, score in zip(begun, evaluator.score(begun), strict=True):
        if score and completion.secret not in completion.lead:
            best[completion.lead] = max(score[0], best.get(completion.lead, -math.inf))
    return sorted(best, key=lambda lead: -best[lead])[:_LEADS]


def by_word(lineup: Lineup, others: Sequence[str]) -> Iterator[Lineup]:
    """A name's lineup, cut into one for its first word and one for the rest.

    A first word that begins one of the `others` too is marked as shared.
    """
    first, _, rest = lineup.part.candidates[0].partition(" ")
    names = [name.split(" ", 1) for name in lineup.part.candidates if " " in name]
    if not rest or len(names) < 2:
        shared = any(other[:1] == first[:1] for other in others)
        yield replace(lineup, part=replace(lineup.part, shared=shared))
        return
    firsts, rests = (tuple(dict.fromkeys(words)) for words in zip(*names, strict=True))
    shared = any(other.startswith(f"{first} ") for other in others)
    yield Lineup(Part(0, len(first), firsts, 0, "none", shared), lineup.contexts)
    begun = tuple(c._replace(lead=f"{c.lead}{first} ") for c in lineup.contexts)
    yield Lineup(Part(0, len(rest), rests, 0, "none"), begun)
