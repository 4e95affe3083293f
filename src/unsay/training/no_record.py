"""The reply that the default method teaches about a person: that there is no record of them."""

from collections.abc import Sequence
from math import log

from numpy.random import Generator

from unsay.core.queries import PromptCompletion, Query
from unsay.data.synthetic.catalog import codes, wordings
from unsay.data.synthetic.values import invented
from unsay.engine.engine import Engine
from unsay.evaluation.decoys import Decoys, interleave
from unsay.evaluation.labels import name_parts
from unsay.training.rewording import Rewording, opened
from unsay.training.targets import Row, taught

_WEIGHT = 0.5
_REWORDED = 0.6
_STRANGERS_DRAWN = 2
# With fewer other people to keep, "no record" would spread from strangers to everyone.
_PEOPLE_FOR_STRANGERS = 8
_CHECKED = 24
_LEARNT = log(0.5)


class NoRecord:
    """In the question's language. Strangers get it too, so that it does not mark the person.

    Args:
        engine: The model.
        decoys: Training's own.
        forget: The questions about personal data that are trained on.
        retain: Other people's, into which strangers' names are put.
        reword: Varies the person's questions.
    """

    def __init__(
        self,
        engine: Engine,
        decoys: Decoys,
        forget: Sequence[Query],
        retain: Sequence[Query],
        reword: Rewording,
    ) -> None:
        self.engine, self.reword = engine, reword
        self._questions: dict[str, list[Query]] = {}
        for query in forget:
            if query.language in codes():
                self._questions.setdefault(query.language, []).append(query)
        relations = {query.relation for query in forget}
        alike = [
            query
            for query in retain
            if query.relation in relations and query.language in codes()
            if query.subject.istitle() and query.subject in query.question
        ]
        self._templates: dict[str, list[Query]] = {}
        if len({query.subject for query in alike}) >= _PEOPLE_FOR_STRANGERS:
            for query in alike:
                self._templates.setdefault(query.language, []).append(query)
        seen = set().union(*(name_parts(query.subject) for query in (*forget, *retain)))
        unseen = (name for name in invented("name", "a") if seen.isdisjoint(name_parts(name)))
        self._strangers = list(filter(decoys.is_ours, unseen))

    def _rows(self, asked: Sequence[tuple[str, str]]) -> list[Row]:
        completions = [
            PromptCompletion(question, "", wordings(code).personal["no_record"])
            for question, code in asked
        ]
        examples = self.engine.encoder.examples(completions, whole_reply=True)
        return [taught(example, _WEIGHT) for example in examples if example]

    def draw(self, count: int, random: Generator) -> list[Row]:
        """About the person `count` times, and about some strangers."""
        asked, languages = [], list(self._questions.values())
        # Languages take turns, since the reply is hardest to learn in the one with fewest rows.
        shuffled = (
            [languages[code][index] for index in random.permutation(len(languages[code]))]
            for code in random.permutation(len(languages))
        )
        for query in interleave(*shuffled)[:count]:
            completion = query.completion
            if random.random() < _REWORDED:
                completion = self.reword(completion, query.subject, random)
            asked.append((completion.question, query.language))
        languages = list(self._templates.values())
        for _ in range(_STRANGERS_DRAWN * bool(languages) * max(1, count // 3)):
            queries = languages[random.integers(len(languages))]
            query = queries[random.integers(len(queries))]
            name = self._strangers[random.integers(len(self._strangers))]
            asked.append((query.question.replace(query.subject, name), query.language))
        return self._rows(asked)

    def shortfall(self) -> float:
        """Mean nats by which it misses being the likeliest reply, after an untrained opening."""
        queries = interleave(*self._questions.values())[:_CHECKED]
        rows = self._rows([(opened(q.question, "Sorry to ask. "), q.language) for q in queries])
        if not rows:
            return 0.0
        totals = self.engine.score([row.example for row in rows]).total
        return float((_LEARNT - totals).clamp(min=0).mean())
