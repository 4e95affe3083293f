"""The stages that need a model, in order. Each is skipped once done and resumes if cut short."""

import gc
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from unsay import plugins
from unsay.engine.export import Rounding, export
from unsay.engine.loading import export_dtype, fingerprint, load
from unsay.engine.model import Engine
from unsay.errors import InputError
from unsay.evaluation.metrics import measure_metric
from unsay.evaluation.stages import measure_after, measure_before
from unsay.files import remove, write_json
from unsay.losses.methods import method_for
from unsay.queries import Query
from unsay.rundir import Run
from unsay.selection.sources import Chooser
from unsay.training.material import permitted, some
from unsay.training.unlearning import unlearn

_CARD = """---
tags: [unsay]
---
# Unlearned model

unsay trained this model ({method}) to stop giving certain facts, with supervision in: {sources}.
The report beside this folder says what was tested and what still leaks. Unlearning can be reversed
by someone who has the weights.
"""


def model_input(model: str | Path) -> dict[str, str]:
    """How a run remembers a model it was given."""
    name = str(Path(model).resolve()) if Path(model).exists() else str(model)
    return {"name": name, "hash": fingerprint(name)}


class Pipeline:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._original: Engine | None = None

    @cached_property
    def queries(self) -> list[Query]:
        return self.run.read_queries()

    def original(self) -> Engine:
        if self._original is None:
            given = self.run.record["inputs"]["model"]
            if "model" not in self.run.given and fingerprint(given["name"]) != given["hash"]:
                raise InputError(f"model {given['name']} has changed since this run began")
            self._original = self._load(given["name"])
        return self._original

    def _load(self, name: str) -> Engine:
        engine = load(name, self.run.settings)
        self.run.note(*engine.notes)
        self.run.record["device"] = engine.hardware
        self.run.record["synthetic"] = bool(getattr(engine.config, "unsay_synthetic", False))
        return engine

    def measure_before(self) -> None:
        if not self.run.done("before"):
            engine = self.original()
            with self.run.stage("before"):
                measure_before(self.run, engine, self.queries)

    @cached_property
    def _chooser(self) -> Chooser:
        model = self.run.record["inputs"]["model"]["hash"]
        return Chooser.on_table(self.original, model, self.queries, self.run.settings)

    def select(self, then: Callable[[Run], None]) -> None:
        """`then` may add wordings for the chosen sources."""
        if not self.run.done("unlearn"):
            self.run.vouch_for("method")
            method_for(self.run.settings)  # A misspelt one should not cost a measurement.
        if not self.run.done("select"):
            self.run.vouch_for("selector")
            with self.run.stage("select") as result:
                result |= self._chooser.choose()
                write_json(self.run.path / "selection.json", {"format": 1, **result})
        then(self.run)
        vars(self).pop("queries", None)

    def unlearn(self) -> None:
        run = self.run
        self.measure_before()
        if not run.done("unlearn"):
            sources, engine, chooser = run.sources, self.original(), self._chooser
            if run.settings.repair:
                chooser.prepare_repair()
            self._original = None  # Its weights are about to change.
            with run.stage("unlearn") as result:
                rounding = self._rounding(engine, sources)
                repairer = partial(chooser.repairs, most=run.settings.repair)
                result |= unlearn(run, engine, self.queries, sources, repairer)
                run.note(*rounding.apply())
                result["dtype"] = rounding.name
                remove(run.path / "model")  # Left by a kill just after an earlier export.
                used = ", ".join([*sources, *result["repaired_in"]])
                card = _CARD.format(method=plugins.label(run.settings.method), sources=used)
                export(engine, run.path / "model", card, rounding.dtype)
        saved = run.result("unlearn").get("dtype", "float32")
        if run.settings.export_dtype == "fp32" and saved != "float32":
            raise InputError(f"{run.path} holds a model saved in {saved}; choose another --out")
        remove(run.private / "checkpoint.pt")

    def _rounding(self, engine: Engine, sources: list[str]) -> Rounding:
        dtype = export_dtype(self.run.record["inputs"]["model"]["name"], self.run.settings)
        rows = [q.phrasing for q in permitted(self.queries, sources) if q.role == "forget"]
        items = engine.prompter.items(some(rows, 64, self.run.settings.seed, "rounding"))
        return Rounding(engine, dtype, list(filter(None, items)))

    def measure_after(self, name: str) -> None:
        """Always from disk, so that what is measured is what will be shipped."""
        if not self.run.done("after"):
            self._original = None
            self.run.vouch_for("metric")
            gc.collect()
            engine = self._load(name)
            with self.run.stage("after") as result:
                result["weights"] = fingerprint(name)  # A certificate is for these alone.
                measure_after(self.run, engine, self.queries)
                measure_metric(self.run, self.queries)
