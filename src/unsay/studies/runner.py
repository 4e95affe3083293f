"""The driver of every protocol: what it was asked, its workers, and the rows that it collects."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from unsay.api.types import Result
from unsay.studies.jobs import WorkerPool, job_name
from unsay.studies.tables import ResultTable, Row, publish

Size = TypeVar("Size")


@dataclass(frozen=True)
class Study:
    """One call of `bench`, which documents the fields."""

    out: Path
    size: str
    models: list[str]
    seed: int
    pool: WorkerPool
    data: Path | None = None
    methods: Sequence[str] | None = None
    seeds: Sequence[int] | None = None
    budgets: Sequence[int] | None = None
    languages: str | Sequence[str] | None = None
    utility: Sequence[Path] = ()
    judge: str | None = None
    allow_remote: bool = False
    notes: list[str] = field(default_factory=list, init=False)
    rows: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list), init=False)

    def size_for(self, sizes: Mapping[tuple[str, str], Size], model: str) -> Size:
        """The entry for this study's size, on the testbed or on a pretrained model."""
        return sizes[model if model == "testbed" else "pretrained", self.size]

    def model_folder(self, model: str) -> Path:
        """For what belongs to one model. It may quote the study's facts."""
        label = re.sub(r"[^\w.-]", "_", Path(model).name)
        return self.out / "private" / f"{label}-{job_name(model)[:6]}"

    def add_rows(self, labels: Row, **tables: Iterable[Row]) -> None:
        """Add rows to tables, by name. Each row begins with the labels."""
        for name, rows in tables.items():
            self.rows[name] += [labels | row for row in rows]

    def publish(self, title: str, tables: Sequence[ResultTable]) -> Result:
        """Write the notes, and these tables with the rows that were added to them."""
        filled = [table.extended(self.rows[table.name]) for table in tables]
        return publish(self.out, title, self.notes, filled)
