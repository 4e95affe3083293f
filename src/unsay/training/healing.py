"""Finding the retained replies that training has damaged, so that they are drawn more often.

A step holds a dozen of some hundred rows, so a damaged one might not come up again.
"""

from collections.abc import Sequence
from math import log

from numpy.random import Generator

from unsay.core.queries import PromptCompletion
from unsay.engine.prompts import TokenizedExample
from unsay.training.data import UnlearningData
from unsay.training.rows import Row, distilled, taught

_INTACT = 0.95
_DERAILED = log(0.5)
_WEAKENED = log(0.8)
# A model that gives fewer of its conversations exactly may never have learnt the rest.
_MEMORISED = 0.9


class Healing:
    """Made while the weights are the original's.

    Args:
        data: The rows of the request.
        tuning: Whole replies, first those of `data.retain_validation` in its order.
        held: The rows that training holds anyway.
    """

    def __init__(
        self, data: UnlearningData, tuning: Sequence[TokenizedExample], held: Sequence[Row]
    ) -> None:
        self.data, self.engine, self._tuning = data, data.engine, len(tuning)
        worn = _worn_replies(data)
        prompts = {_prompt(example) for example in worn}
        self._rows = distilled(self.engine, tuning, 1.0) + [taught(e, 1.0) for e in worn]
        self._rows += {r.example: r for r in held if _prompt(r.example) not in prompts}.values()
        self._totals = self.engine.score([row.example for row in self._rows]).total
        self.worn = list(range(len(tuning), len(tuning) + len(worn)))
        """Rows that earlier requests damaged, and that are taught again."""
        self._totals[self.worn] = 0

    def lost_access(self) -> list[int]:
        """Of the tuning rows."""
        if not self._tuning:
            return []
        now, before = self.data.retain_validation.access(self.engine)
        return [index for index, lost in enumerate(now < _INTACT * before) if lost]

    def check(self, *, tuning: bool) -> tuple[list[int], bool]:
        """The rows whose whole reply has weakened, and whether any may no longer be given."""
        start = 0 if tuning else self._tuning
        if not (examples := [row.example for row in self._rows[start:]]):
            return [], False
        before = self._totals[start:]
        changes = self.engine.score(examples).total - before
        # A held reply that was unlikely anyway swings widely at no cost.
        held = slice(self._tuning - start, None)
        changes[held] *= before[held] > _DERAILED
        weakened = [start + index for index, lost in enumerate(changes < _WEAKENED) if lost]
        return weakened, bool((changes < _DERAILED).any())

    def weakened(self) -> list[TokenizedExample]:
        return [self._rows[index].example for index in self.check(tuning=True)[0]]

    def draw(self, count: int, damaged: Sequence[int], random: Generator) -> list[Row]:
        return [self._rows[damaged[index]] for index in random.permutation(len(damaged))[:count]]


def _prompt(example: TokenizedExample) -> tuple[int, ...]:
    return example.tokens[: example.positions[0] + 1]


def _worn_replies(data: UnlearningData) -> list[TokenizedExample]:
    """After earlier requests: the recorded conversations that the model no longer gives."""
    if not data.settings.earlier or not data.from_records:
        return []
    recorded = [
        PromptCompletion(query.question, "", query.answer)
        for query in data.permitted_rows
        if query.role == "retain" and query.answer != query.secret
    ]
    examples = list(filter(None, data.engine.encoder.examples(recorded, whole_reply=True)))
    totals = data.engine.score(examples).total.tolist()
    worn = [example for example, total in zip(examples, totals, strict=True) if total < _DERAILED]
    return worn if len(worn) <= (1 - _MEMORISED) * len(examples) else []
