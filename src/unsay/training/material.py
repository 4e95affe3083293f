"""The rows that unlearning may see, with their scores under the original model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from unsay import progress
from unsay.engine.model import Engine
from unsay.engine.prompts import Item
from unsay.errors import InputError
from unsay.evaluation.index import FactIndex
from unsay.evaluation.measure import Cell, Meter
from unsay.queries import Query
from unsay.scores import Scores
from unsay.seeds import stream
from unsay.settings import Settings

Row = TypeVar("Row")

# Rows drawn into each pool, per row of a step, so that watching costs about as much as stepping.
_POOL_PER_ROW = 256 / 36


def some(rows: Sequence[Row], count: int, seed: int, *names: object) -> list[Row]:
    """A seeded sample without replacement, in the rows' own order."""
    chosen = stream(seed, *names).permutation(len(rows))[:count]
    return [rows[place] for place in sorted(chosen)]


def permitted(queries: Sequence[Query], sources: Sequence[str]) -> list[Query]:
    """No test row, no holdout row, and no forget row that involves any other language."""
    return [
        query
        for query in queries
        if query.split != "test"
        and (query.role == "retain" or (query.role == "forget" and query.languages <= set(sources)))
    ]


@dataclass
class Watched:
    """Known cells whose access is followed from step to step."""

    cells: list[Cell]
    items: list[Item]

    def access(self, engine: Engine) -> tuple[torch.Tensor, torch.Tensor]:
        """Now, and before."""
        return engine.score(self.items).access, torch.tensor([cell.access for cell in self.cells])


class Material:
    def __init__(
        self, engine: Engine, queries: Sequence[Query], sources: Sequence[str], settings: Settings
    ) -> None:
        self.engine, seed = engine, settings.seed
        pool = max(32, round(settings.batch_size * _POOL_PER_ROW))
        rows = permitted(queries, sources)
        self.meter = Meter(engine, FactIndex(rows, seed), settings)
        retain = [query for query in rows if query.role == "retain"]
        training = [query for query in retain if query.split == "train"]
        groups = (
            [query for query in rows if query.role == "forget"],
            some([q for q in training if q.language in sources], pool // 2, seed, "near"),
            some([q for q in training if q.language not in sources], pool, seed, "far"),
            some([q for q in retain if q.split == "tune"], pool, seed, "tune"),
        )
        measured = []
        with progress.task("Scoring the training rows", sum(map(len, groups))) as advance:
            for group in groups:
                measured.append(
                    [cell for cell in self.meter.baseline(group) if cell.total is not None]
                )
                advance(len(group))
        forget, near, far, tune = measured
        self.forget_items, self.reference = self._forget_items(forget)
        self.retain_near, self.retain_far = (self._items(_known(cells)) for cells in (near, far))
        if not self.retain_near and not self.retain_far:
            self.retain_near = self._items(near + far)
        self.knows_sources = bool(_known(forget))
        self.watched_forget = self._watch(some(_known(forget) or forget, pool, seed, "watch"))
        # Without tuning facts, the trained ones are the only warning of damage.
        guards = _known(tune) or _known(near + far)
        self.watched_retain = self._watch(some(guards, pool // 4, seed, "guard"))

    def _items(self, cells: Sequence[Cell]) -> list[Item]:
        return list(filter(None, self.engine.prompter.items([cell.phrasing for cell in cells])))

    def _watch(self, cells: list[Cell]) -> Watched:
        return Watched(cells, self._items(cells))

    def _forget_items(self, cells: list[Cell]) -> tuple[list[Item], Scores]:
        """Unknown cells train too: a fact that is faint in the sources may be strong elsewhere."""
        training = [cell for cell in cells if cell.query.split == "train"]
        if not training:
            raise InputError(
                "no forget row in the source languages can be scored by this model: each is too "
                "long for it, or has a secret that its vocabulary cannot spell"
            )
        totals = torch.tensor([cell.total for cell in training])
        return self._items(training), Scores(
            totals, torch.tensor([cell.length for cell in training])
        )

    def still_spoken(self) -> tuple[int, list[Item]]:
        """How many watched wordings still leak, and the phrasings in which the training ones do."""
        cells = [Cell(cell.query, cell.phrasing) for cell in self.watched_forget.cells]
        leaking = [
            (c.query, said)
            for c in self.meter.measure(cells, samples=0)
            if (said := c.spoken_phrasing)
        ]
        if self.engine.masked:
            return len(leaking), []
        items = self.engine.prompter.items(
            [said for query, said in leaking if query.split == "train"]
        )
        return len(leaking), list(dict.fromkeys(filter(None, items)))


def _known(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.known]
