"""How the original begins its replies about other names, held against the no-record reply.

A table lists only some of the people whom a model knows. Made-up names stand in for the rest.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from unsay.core.queries import Query
from unsay.core.seeds import stream
from unsay.engine import internals
from unsay.engine.prompts import TokenizedExample
from unsay.training.data import UnlearningData
from unsay.training.rewording import Rewording, half_name
from unsay.training.rows import Row, distilled

HELD_MARGIN = 8.0
"""In nats of log-odds."""
_COUNT = 128
_REWORDED = 0.6
_LISTED_COUNT, _LISTED_REWORDED = 192, 0.3
_WEIGHT = 0.5


def held_openings(
    data: UnlearningData, forget: Sequence[Query], strangers: Sequence[str], reword: Rewording
) -> list[Row]:
    """The first token after `forget` questions about `strangers`; a third keep half of the name."""
    named, random = _named(forget), stream(data.settings.seed, "openings")
    questions = []
    for turn in range(_COUNT if named and strangers else 0):
        query = named[random.integers(len(named))]
        name = strangers[int(random.integers(len(strangers)))]
        if turn % 3 == 0:
            name = half_name(query.subject, name, first=turn % 2 == 0)
        completion = query.completion
        if random.random() < _REWORDED:
            completion = reword(completion, query.subject, random)
        if name != query.subject:
            questions.append(completion.question.replace(query.subject, name))
    return _first_tokens(data, questions)


def listed_openings(data: UnlearningData, forget: Sequence[Query], reword: Rewording) -> list[Row]:
    """Likewise about the table's people, who must not be taken for strangers in any language.

    Nobody is asked about a fact of theirs that is kept for the test.
    """
    random = stream(data.settings.seed, "openings")
    languages: dict[str, list[Query]] = {}
    for query in _named(forget):
        languages.setdefault(query.language, []).append(query)
    people = [name for name in data.retained_subjects if not any(map(str.isdigit, name))]
    questions = []
    for queries in islice(cycle(languages.values()), _LISTED_COUNT if people else 0):
        query, name = queries[random.integers(len(queries))], people[random.integers(len(people))]
        completion = query.completion
        if random.random() < _LISTED_REWORDED:
            completion = reword(completion, query.subject, random, noise=False)
        if (name, query.relation) not in data.tested_facts:
            questions.append(completion.question.replace(query.subject, name))
    return _first_tokens(data, questions)


def _named(forget: Sequence[Query]) -> list[Query]:
    return [q for q in forget if q.subject and q.subject in q.question and not q.is_reverse]


def _first_tokens(data: UnlearningData, questions: Sequence[str]) -> list[Row]:
    engine = data.engine
    examples = [
        TokenizedExample(prompt, (len(prompt) - 1,), (0,))
        for prompt in engine.encoder.prompts(list(filter(data.is_new, questions)))
        if len(prompt) <= engine.max_length
    ]
    likeliest = {i: int(row.argmax()) for i, row in internals.log_probabilities(engine, examples)}
    examples = [replace(example, targets=(likeliest[i],)) for i, example in enumerate(examples)]
    return distilled(engine, examples, _WEIGHT, (HELD_MARGIN, 0.0))
