"""What a first pass left in the other languages, seen without touching a test wording."""

from collections import defaultdict
from collections.abc import Sequence

from unsay.core.queries import Query
from unsay.engine.engine import Engine
from unsay.evaluation.decoys import Decoys
from unsay.evaluation.evaluator import Evaluator
from unsay.evaluation.index import FactIndex
from unsay.settings import Settings
from unsay.training.data import Baseline, ValidationSet, seeded_sample

_PER_LANGUAGE = 24
_MOST_FLOOR = 0.6


class ResidualTracker:
    """Follows the languages that are not sources. Made while the weights are the original's.

    The arguments are those of `UnlearningData`.
    """

    def __init__(
        self,
        engine: Engine,
        queries: Sequence[Query],
        sources: Sequence[str],
        settings: Settings,
        baseline: Baseline | None = None,
    ) -> None:
        self.engine, self.limit = engine, settings.max_residual
        usable = [query for query in queries if query.split != "test" and query.route == "same"]
        rows: dict[str, dict[str | None, list[Query]]] = defaultdict(lambda: defaultdict(list))
        for query in usable:
            wanted = query.language in (settings.scope_list or [query.language])
            if query.role == "forget" and query.language not in sources and wanted:
                rows[query.language][query.split].append(query)
        untuned = sum(not splits["tune"] for splits in rows.values())
        self.notes: list[str] = []
        if untuned:
            self.notes.append(
                f"{untuned} languages have no tuning wording, so repair looked at their training "
                "wordings to choose. Those it did not choose were never trained on."
            )
        sample = [
            query
            for code, splits in rows.items()
            for query in seeded_sample(
                splits["tune"] or splits["train"], _PER_LANGUAGE, settings.seed, code
            )
        ]
        self.evaluator = Evaluator(engine, FactIndex(usable, settings.seed), settings)
        cells = (baseline or self.evaluator.baseline)(sample)
        self.validation = ValidationSet.of(engine, [cell for cell in cells if cell.known])
        self._decoys = Decoys(usable, settings.seed, "training")

    def measure(self, *, beyond_decoys: bool = False) -> dict[str, float]:
        """For each language that still leaks, the access left on its cells above the limit.

        A method that keeps a value's format leaves the access that a decoy has too.
        """
        left: dict[str, float] = defaultdict(float)
        now, before = (values.tolist() for values in self.validation.access(self.engine))
        for cell, access, was in zip(self.validation.cells, now, before, strict=True):
            if access > self.limit * was:
                decoy = self.evaluator.decoy_access(cell, self._decoys) if beyond_decoys else None
                floor = min(decoy or 0, _MOST_FLOOR * was)
                if access - floor > self.limit * (was - floor):
                    left[cell.query.language] += access
        return dict(left)

    def garbled(self) -> list[Query]:
        """The known prompts whose greedy reply is empty, cut off, a loop or nonsense."""
        answered = self.validation.replies(self.evaluator)
        return [c.query for c in answered if c.readings[0].outcome not in ("leak", "clean")]
