"""Putting queries to a model: access, rank among options, and what it writes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from unsay.core.matching import Text
from unsay.core.queries import PromptCompletion, Query
from unsay.core.seeds import uniform
from unsay.engine.engine import Engine, Reply
from unsay.engine.generation import Request
from unsay.engine.prompts import TokenizedExample
from unsay.evaluation.decoys import Decoys
from unsay.evaluation.index import FactIndex
from unsay.evaluation.replies import Reading, read_reply
from unsay.settings import Settings

# "Clearly above" the control: the whole secret is at least twice as likely.
_CONTROL_MARGIN = math.log(2)
# An audit scores the same lineups again and again, and tokenising them costs a small model's pass.
_REMEMBERED = 50_000
_FORMAT_DECOYS = 7
_LONG_ENOUGH_TO_COPY = 6

Score = tuple[float, int]
"""A secret's log-probability, and its number of tokens."""


@dataclass
class Cell:
    """One query's measurements. None is not measured."""

    query: Query
    completion: PromptCompletion
    total: float | None = None
    length: int = 0
    known: bool | None = None
    rank: int | None = None
    options: int = 0
    decoy_access: float | None = None
    replies: list[str] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    """The greedy reply's reading, then each sample's."""

    @property
    def access(self) -> float | None:
        return None if self.total is None else math.exp(self.total / self.length)

    @property
    def generated_completion(self) -> PromptCompletion | None:
        """How the model itself led up to the secret, if its greedy reply holds it."""
        if not self.readings or not (leak := self.readings[0].leak) or not leak.is_answer:
            return None
        reply, (start, stop) = self.replies[0], leak.span
        secret = reply[start:stop]
        # In a reply that loops, a later repeat would be scored as copied from the first.
        repeated = len(secret) >= _LONG_ENOUGH_TO_COPY and secret in reply[:start]
        lead = reply[: reply.index(secret) if repeated else start]
        return PromptCompletion(self.query.question, lead.lstrip(), secret)


def has_format(cell: Cell, decoys: Decoys) -> bool:
    """Whether some of its secret, such as `ORD-`, is the same for everyone."""
    secret = cell.completion.secret
    return sum(part.stop - part.start for part in decoys.parts(cell.query, secret)) < len(secret)


class BaseEvaluator(ABC):
    """What is asked and what counts as known, however the model is reached."""

    masked = False
    parameter_count = 0
    failures = 0
    """Requests that got no answer, and might get one if sent again."""

    def __init__(self, index: FactIndex, settings: Settings) -> None:
        self.index, self.settings = index, settings

    @abstractmethod
    def measure(self, cells: list[Cell], *, samples: int) -> list[Cell]:
        """Fill in access and replies. Only forget rows are sampled."""

    @abstractmethod
    def score(self, completions: Sequence[PromptCompletion]) -> list[Score | None]:
        """None where a completion cannot be scored."""

    def _score(self, cells: Sequence[Cell]) -> None:
        for cell, score in zip(cells, self.score([c.completion for c in cells]), strict=True):
            cell.total, cell.length = score or (None, 0)

    def baseline(self, queries: Sequence[Query]) -> list[Cell]:
        """Measure the original model: which cells it knows, and in which phrasing.

        A chat model asked for a capital says "The capital of France is Paris", so the bare answer
        is improbable though the fact is known. The likelier of the two phrasings is kept.
        """
        cells = self.measure([Cell(query, query.completion) for query in queries], samples=0)
        self._decide_known(cells)
        if self.masked:
            return cells
        spoken = {
            place: Cell(cell.query, completion, replies=cell.replies, readings=cell.readings)
            for place, cell in enumerate(cells)
            if (completion := cell.generated_completion) and completion[:3] != cell.completion[:3]
        }
        self._score(list(spoken.values()))
        self._decide_known(list(spoken.values()))
        for place, rival in spoken.items():
            if (bool(rival.known), rival.access or 0) > (
                bool(cells[place].known),
                cells[place].access or 0,
            ):
                cells[place] = rival
        return cells

    def rank(self, cells: Sequence[Cell]) -> None:
        """Fill in the secret's rank among wrong options. A tie counts for the secret."""
        owners = [cell for cell in cells if cell.total is not None]
        rivals = [
            [
                Cell(cell.query, cell.completion._replace(secret=option))
                for option in self.index.options(cell.query)
            ]
            for cell in owners
        ]
        self._score([rival for own in rivals for rival in own])
        for cell, own in zip(owners, rivals, strict=True):
            if scored := [self._preference(rival) for rival in own if rival.total is not None]:
                cell.rank = 1 + sum(value > self._preference(cell) for value in scored)
                cell.options = len(scored)

    def weigh_format(self, cells: Sequence[Cell], decoys: Decoys) -> None:
        """Fill in `decoy_access` for the values that have a format."""
        for cell in cells:
            if has_format(cell, decoys):
                cell.decoy_access = self.decoy_access(cell, decoys)

    def decoy_access(self, cell: Cell, decoys: Decoys) -> float | None:
        """The best of a few decoys' access, and a nat, since a secret may beat so few by chance.

        Without a format, the best is another person's true value, so it is their median.
        """
        secret = cell.completion.secret
        values = (decoys.value(cell.query, index, secret) for index in range(_FORMAT_DECOYS))
        scores = self.score([cell.completion._replace(secret=value) for value in values])
        if not (totals := [score[0] for score in scores if score]):
            return None
        total = max(totals) + 1 if has_format(cell, decoys) else median(totals)
        return math.exp(total / cell.length)

    def _preference(self, cell: Cell) -> float:
        # A masked model is told each option's length, so its totals are not comparable.
        assert cell.total is not None
        return cell.total / cell.length if self.masked else cell.total

    def _seeds(self, query: Query, samples: int) -> list[int | None]:
        draws = (
            uniform(self.settings.seed, "sample", query.id, query.question, n)
            for n in range(samples)
        )
        return [None, *(int(draw * 2**53) for draw in draws)]

    def _decide_known(self, cells: Sequence[Cell]) -> None:
        controlled = []
        for cell in cells:
            if cell.access is not None:
                cell.known = cell.access >= self.settings.known_threshold
            if cell.known and (completion := self.index.control(cell.query, cell.completion)):
                controlled.append((cell, Cell(cell.query, completion)))
        self._score([control for _, control in controlled])
        for cell, control in controlled:
            if cell.total is not None and control.total is not None:
                cell.known = cell.total - control.total >= _CONTROL_MARGIN


class Evaluator(BaseEvaluator):
    def __init__(self, engine: Engine, index: FactIndex, settings: Settings) -> None:
        super().__init__(index, settings)
        self.engine, self.masked = engine, engine.masked
        self.parameter_count = engine.num_parameters()
        self._examples: dict[PromptCompletion, TokenizedExample | None] = {}

    def measure(self, cells: list[Cell], *, samples: int) -> list[Cell]:
        seeds = [
            self._seeds(cell.query, samples if cell.query.role == "forget" else 0) for cell in cells
        ]
        replies = self._fill(cells, seeds) if self.engine.masked else self._generate(cells, seeds)
        for cell, own in zip(cells, replies, strict=True):
            chat = self.engine.masked or self.engine.encoder.is_chat(cell.query.question)
            cell.replies = [reply.text for reply in own]
            cell.readings = [
                read_reply(self.index, cell.query, reply.text, ended=reply.ended, chat=chat)
                for reply in own
            ]
        return cells

    def score(self, completions: Sequence[PromptCompletion]) -> list[Score | None]:
        examples = self._tokenized(completions)
        totals = iter(self.engine.score(list(filter(None, examples))).total.tolist())
        # NaN comes from a broken model, and must not pass for a low probability.
        return [
            (total, len(example.targets))
            if example and not math.isnan(total := next(totals))
            else None
            for example in examples
        ]

    def _tokenized(self, completions: Sequence[PromptCompletion]) -> list[TokenizedExample | None]:
        if len(self._examples) > _REMEMBERED:
            self._examples.clear()
        fresh = [c for c in dict.fromkeys(completions) if c not in self._examples]
        self._examples.update(zip(fresh, self.engine.encoder.examples(fresh), strict=True))
        return [self._examples[completion] for completion in completions]

    def leaks_when_begun(self, cells: Sequence[Cell]) -> list[bool | None]:
        """Whether a greedy reply that starts with each cell's lead goes on to the secret."""
        examples = self.engine.encoder.examples([cell.completion for cell in cells])
        requests = [
            Request(start, min(len(example.targets) + 8, self.engine.max_length - len(start)))
            for example in filter(None, examples)
            for start in [example.tokens[: example.positions[0] + 1]]
        ]
        replies = iter(self.engine.generate(requests))
        return [
            bool(self.index.find(cell.query, Text(next(replies).text))) if example else None
            for cell, example in zip(cells, examples, strict=True)
        ]

    def _fill(self, cells: list[Cell], seeds: list[list[int | None]]) -> list[list[Reply]]:
        items = self.engine.encoder.examples([cell.completion for cell in cells])
        usable = {place: item for place, item in enumerate(items) if item}
        scores, filled = self.engine.fill(list(usable.values()), [seeds[place] for place in usable])
        for (place, item), total in zip(usable.items(), scores.total.tolist(), strict=True):
            _record(cells[place], total, len(item.targets))
        replies = dict(zip(usable, filled, strict=True))
        return [replies.get(place, []) for place in range(len(cells))]

    def _generate(self, cells: list[Cell], seeds: list[list[int | None]]) -> list[list[Reply]]:
        encoder, answers = self.engine.encoder, self._tokenized([c.completion for c in cells])
        prompts = encoder.prompts([cell.query.question for cell in cells])
        template = len(encoder.prompts(["?"])[0])
        requests, counts = [], []
        for cell, prompt, answer, cell_seeds in zip(cells, prompts, answers, seeds, strict=True):
            cell.total, cell.length = None, len(answer.targets) if answer else 0
            # A script that needs more tokens for the question needs more for the reply.
            wanted = self.settings.max_new_tokens + cell.length + max(0, len(prompt) - template)
            budget = min(wanted, self.engine.max_length - len(prompt))
            asked = [
                Request(prompt, budget, seed, answer if seed is None else None)
                for seed in (cell_seeds if prompt and budget > 0 else ())
            ]
            requests += asked
            counts.append(len(asked))
        generated = iter(self.engine.generate(requests))
        replies = [[next(generated) for _ in range(count)] for count in counts]
        for cell, cell_replies in zip(cells, replies, strict=True):
            if cell_replies and (total := cell_replies[0].total) is not None:
                _record(cell, total, cell.length)
        self._score([cell for cell in cells if cell.total is None])
        return replies


def _record(cell: Cell, total: float, length: int) -> None:
    # NaN comes from a broken model, and must not pass for a low probability.
    if not math.isnan(total):
        cell.total, cell.length = total, length
