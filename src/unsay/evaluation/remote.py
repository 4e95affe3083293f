"""Measuring a model whose weights are out of reach: at an endpoint, or by collected replies."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import regex

from unsay.core.errors import InputError
from unsay.core.queries import PromptCompletion, Query
from unsay.core.text import normalize
from unsay.data.errors import rows_text
from unsay.data.records import read_records
from unsay.endpoint.client import Ask, Endpoint
from unsay.endpoint.responses import Answer, read_ending
from unsay.endpoint.scoring import PLAIN_DECODING, Scorer
from unsay.evaluation.evaluator import BaseEvaluator, Cell, Score
from unsay.evaluation.index import FactIndex
from unsay.evaluation.replies import Reading, read_reply
from unsay.settings import Settings

_CAUSES = {
    "timeout": "timed out",
    "filtered": "were blocked by a filter",
    "null": "came back without a reply",
    "error": "met an error",
}


class ReplyEvaluator(BaseEvaluator):
    """Without probabilities, a cell is known if the reply has the secret and its control's not."""

    def __init__(self, index: FactIndex, settings: Settings, note: Callable[[str], None]) -> None:
        super().__init__(index, settings)
        self._note = note

    @abstractmethod
    def _ask(self, queries: Sequence[Query], samples: int) -> list[list[Answer]]:
        """For each query its greedy reply, then any sampled ones."""

    def measure(self, cells: list[Cell], *, samples: int) -> list[Cell]:
        self._score(cells)
        for cell, answers in zip(cells, self._ask([c.query for c in cells], samples), strict=True):
            cell.replies = [_with_reasoning(answer) for answer in answers]
            cell.readings = [self._read(cell.query, answer) for answer in answers]
        return cells

    def _read(self, query: Query, answer: Answer) -> Reading:
        text = _with_reasoning(answer)
        reading = read_reply(self.index, query, text, ended=not answer.failure, chat=True)
        if reading.leak or answer.failure not in _CAUSES:
            return reading
        self._note(f"Some requests {_CAUSES[answer.failure]}, and count as not measured.")
        return replace(reading, outcome=None, guess_rate=None)

    def score(self, completions: Sequence[PromptCompletion]) -> list[Score | None]:
        return [None] * len(completions)

    def _decide_known(self, cells: Sequence[Cell]) -> None:
        controlled = []
        for cell in cells:
            outcome = cell.readings[0].outcome if cell.readings else None
            cell.known = _answers(cell.readings[0]) if outcome in ("leak", "clean") else None
            if cell.known and (other := self.index.control(cell.query, cell.query.completion)):
                controlled.append((cell, replace(cell.query, question=other.question)))
        answers = self._ask([control for _, control in controlled], 0)
        for (cell, control), own in zip(controlled, answers, strict=True):
            cell.known = not any(_answers(self._read(control, answer)) for answer in own[:1])


class EndpointEvaluator(ReplyEvaluator):
    def __init__(
        self,
        endpoint: Endpoint,
        scorer: Scorer | None,
        index: FactIndex,
        settings: Settings,
        note: Callable[[str], None],
    ) -> None:
        super().__init__(index, settings, note)
        self._endpoint, self._scorer = endpoint, scorer

    def _ask(self, queries: Sequence[Query], samples: int) -> list[list[Answer]]:
        asks = [
            [
                Ask(
                    query.question,
                    # The tokenizer is unknown; few need more than a token for two bytes.
                    self.settings.max_new_tokens
                    + len((query.question + query.secret).encode()) // 2,
                    self.settings.system_prompt,
                    seed,
                    PLAIN_DECODING if self._scorer else {},
                )
                for seed in self._seeds(query, samples if query.role == "forget" else 0)
            ]
            for query in queries
        ]
        answers = iter(self._endpoint.chat(ask for own in asks for ask in own))
        return [[next(answers) for _ in own] for own in asks]

    def score(self, completions: Sequence[PromptCompletion]) -> list[Score | None]:
        if not self._scorer:
            return super().score(completions)
        return self._endpoint.each(self._scorer.score, completions)

    @property
    def failures(self) -> int:  # type: ignore[override]
        return self._endpoint.failures

    def _decide_known(self, cells: Sequence[Cell]) -> None:
        (BaseEvaluator if self._scorer else ReplyEvaluator)._decide_known(self, cells)


def _answers(reading: Reading) -> bool:
    return reading.leak is not None and reading.leak.is_answer


def _with_reasoning(answer: Answer) -> str:
    return f"<think>{answer.reasoning}</think>{answer.text}" if answer.reasoning else answer.text


Collected = dict[str, list[Answer]]

_BLANKS = regex.compile(r"_{3,}|<mask>|\[mask\]", regex.IGNORECASE)


def _key(question: str) -> str:
    return " ".join(normalize(_BLANKS.sub(" ___ ", question)).split())


def _cell(path: Path, number: int, cells: dict[str, Any], name: str) -> str:
    value = cells.get(name)
    if isinstance(value, list | dict):
        raise InputError(f"{path} row {number}: {name} must be text, not a list or an object")
    text = "" if value is None or value != value else str(value)
    return text.encode(errors="replace").decode().strip()


def read_collected(path: Path, queries: Sequence[Query], notes: list[str]) -> Collected:
    """The replies to each question, in the order of the file."""
    asked = {_key(query.question) for query in queries}
    found: Collected = defaultdict(list)
    strangers = []
    for number, cells in read_records(path, None, notes, ("question", "reply")):
        question, reply, reasoning, ending = (
            _cell(path, number, cells, name)
            for name in ("question", "reply", "reasoning", "finish_reason")
        )
        if _key(question) not in asked:
            strangers.append(number)
            continue
        failure = read_ending(normalize(ending).strip(".") or "stop") or (None if reply else "null")
        found[_key(question)].append(Answer(reply, failure, reasoning))
    if not found:
        raise InputError(f"{path} has no row whose question is in the facts table")
    if strangers:
        notes.append(
            f"Replies not read, since the facts table lacks the question: {rows_text(strangers)}."
        )
    return dict(found)


class CollectedEvaluator(ReplyEvaluator):
    """A question's first reply stands for the greedy one, and all further ones for samples."""

    def __init__(
        self, replies: Collected, index: FactIndex, settings: Settings, note: Callable[[str], None]
    ) -> None:
        super().__init__(index, settings, note)
        self._replies = replies

    def _ask(self, queries: Sequence[Query], samples: int) -> list[list[Answer]]:
        return [self._replies.get(_key(query.question), []) for query in queries]
