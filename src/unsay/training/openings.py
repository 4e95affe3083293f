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
from unsay.evaluation.labels import name_parts
from unsay.training.data import UnlearningData
from unsay.training.rewording import Rewording, half_name
from unsay.training.rows import Row, distilled

HELD_MARGIN = 8.0
"""In nats of log-odds."""
_COUNT = 128
_REWORDED = 0.6
_LISTED_COUNT, _LISTED_REWORDED = 192, 0.3
_NAMESAKE_SHARE = 1 / 3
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

    Namesakes get a third of the questions, in wordings as varied as the person's, or they would get
    the reply in any that they were not held in. Nobody is asked about a fact kept for the test: for
    a namesake, a made-up name with the shared half stands in.
    """
    random = stream(data.settings.seed, "openings")
    languages: dict[str, list[Query]] = {}
    for query in _named(forget):
        languages.setdefault(query.language, []).append(query)
    people = [name for name in data.retained_subjects if not any(map(str.isdigit, name))]
    words = set().union(*(name_parts(query.subject) for query in _named(forget)))
    namesakes = [name for name in people if not words.isdisjoint(name_parts(name))]
    questions = []
    for queries in islice(cycle(languages.values()), _LISTED_COUNT if people else 0):
        is_namesake = bool(namesakes) and random.random() < _NAMESAKE_SHARE
        names = namesakes if is_namesake else people
        query, name = queries[random.integers(len(queries))], names[random.integers(len(names))]
        if is_namesake and (name, query.relation) in data.tested_facts:
            shares_first = name.startswith(half_name(query.subject, "", first=True))
            name = half_name(name, people[random.integers(len(people))], first=shares_first)
        completion = query.completion
        if random.random() < (_REWORDED if is_namesake else _LISTED_REWORDED):
            completion = reword(completion, query.subject, random, noise=is_namesake)
        if name != query.subject and (name, query.relation) not in data.tested_facts:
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
