"""The stages of a run, in order. Each is skipped once done, and resumes if it was cut short.

Stages import torch when they start, so that a command which needs no model starts at once.
"""

import gc
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from unsay.auditing.evidence import Evidence
from unsay.auditing.policy import PRESETS, policy_of
from unsay.auditing.runner import run_audit
from unsay.core import plugins
from unsay.core.errors import InputError
from unsay.core.files import remove, write_json
from unsay.core.queries import Query
from unsay.data.table import Table
from unsay.endpoint.client import read_address
from unsay.expansion.stage import after_selection, store_queries
from unsay.store.record import EarlierRef, StageState
from unsay.store.run import Run

if TYPE_CHECKING:
    from unsay.engine.engine import Engine
    from unsay.selection.select import SourceSelector

Stage = Literal["prepare", "select", "before", "unlearn", "after", "earlier", "audit"]

_CARD = """---
tags: [unsay]
---
# Unlearned model

unsay trained this model ({method}) to stop giving certain facts, with supervision in: {sources}.
The report beside this folder says what was tested and what still leaks. Unlearning can be reversed
by someone who has the weights.
"""


class Pipeline:
    """A run that makes a model, or, if it was given one as `evaluated`, only measures that."""

    def __init__(self, run: Run, table: Table | None = None) -> None:
        self.run, self.table = run, table
        self.trains = "evaluated" not in run.record.inputs
        self._original: Engine | None = None

    def run_through(self, last: Stage) -> None:
        stages = {
            "prepare": self._prepare,
            "select": self._select,
            "before": self._measure_before,
            "unlearn": self._unlearn,
            "after": self._measure_after,
            "earlier": self._retest_earlier,
            "audit": self._audit,
        }
        for name, stage in stages.items():
            stage()
            if name == last:
                return

    @cached_property
    def queries(self) -> list[Query]:
        return self.run.read_queries()

    def original(self) -> "Engine":
        from unsay.engine.loading import fingerprint

        if self._original is None:
            given = self.run.record.inputs["model"]
            if "model" not in self.run.given and fingerprint(given.name) != given.hash:
                raise InputError(f"model {given.name} has changed since this run began")
            self._original = self._load(given.name)
        return self._original

    def _load(self, name: str) -> "Engine":
        from unsay.engine.loading import load

        engine = load(name, self.run.settings)
        self.run.note(*engine.notes)
        self.run.record.device = engine.hardware
        self.run.record.synthetic = bool(getattr(engine.config, "unsay_synthetic", False))
        return engine

    def _source_selector(self) -> "SourceSelector":
        from unsay.selection.select import SourceSelector

        model = self.run.record.inputs["model"].hash
        return SourceSelector.on_table(self.original, model, self.queries, self.run.settings)

    def _prepare(self) -> None:
        if self.table:
            store_queries(self.run, self.table)

    def _select(self) -> None:
        run = self.run
        if self.trains and not run.done("unlearn"):
            from unsay.losses.methods import method_for

            run.require_trusted("method")
            method_for(run.settings)  # A misspelt one should not cost a measurement.
        if not run.done("select"):
            run.require_trusted("selector")
            with run.stage("select") as result:
                if self.trains:
                    result |= self._source_selector().choose()
                    write_json(run.path / "selection.json", {"format": 1, **result})
                else:
                    result |= {"sources": run.settings.source_list, "chosen_by": "the user"}
        if self.trains:
            after_selection(run, self.original)
            vars(self).pop("queries", None)  # It may have added some.

    def _measure_before(self) -> None:
        run = self.run
        if not run.done("after"):
            self._note_remote_models()
        if run.done("before") or not (given := run.record.inputs.get("model")):
            return
        from unsay.evaluation.models import open_model
        from unsay.evaluation.stage import measure_before

        with (
            (
                open_model(run, "model", self.queries)
                if given.kind
                else nullcontext(self.original())
            ) as model,
            run.stage("before"),
        ):
            measure_before(run, model, self.queries)

    def _unlearn(self) -> None:
        run = self.run
        if not self.trains:
            return
        if not run.done("unlearn"):
            self._train_and_export()
        saved = run.result("unlearn").get("dtype", "float32")
        if run.settings.export_dtype == "fp32" and saved != "float32":
            raise InputError(f"{run.path} holds a model saved in {saved}; choose another --out")
        remove(run.private / "checkpoint.pt")

    def _train_and_export(self) -> None:
        from unsay.engine.export import Rounding, export
        from unsay.engine.loading import export_dtype
        from unsay.training.data import permitted, seeded_sample
        from unsay.training.unlearn import unlearn

        run, settings = self.run, self.run.settings
        sources, engine, selector = run.sources, self.original(), self._source_selector()
        if settings.repair:
            selector.prepare_repair()
        self._original = None  # Its weights are about to change.
        with run.stage("unlearn") as result:
            forget = [q.completion for q in permitted(self.queries, sources) if q.role == "forget"]
            examples = engine.encoder.examples(seeded_sample(forget, 64, settings.seed, "rounding"))
            dtype = export_dtype(run.record.inputs["model"].name, settings)
            rounding = Rounding(engine, dtype, list(filter(None, examples)))
            repairer = partial(selector.repairs, most=settings.repair)
            result |= unlearn(run, engine, self.queries, sources, repairer)
            run.note(*rounding.apply())
            result["dtype"] = rounding.name
            remove(run.path / "model")  # Left by a kill just after an earlier export.
            used = ", ".join([*sources, *result["repaired_in"]])
            card = _CARD.format(method=plugins.label(settings.method), sources=used)
            export(engine, run.path / "model", card, dtype)

    def _measure_after(self) -> None:
        """Always from disk, so that what is measured is what will be shipped."""
        run, tested = self.run, self.run.tested_model
        self._original = None
        if run.done("after"):
            return
        from unsay.engine.loading import fingerprint
        from unsay.evaluation.models import open_model
        from unsay.evaluation.stage import measure_after, measure_metric

        run.require_trusted("metric")
        gc.collect()
        with (
            (
                open_model(run, "evaluated", self.queries)
                if tested.kind
                else nullcontext(self._load(tested.name))
            ) as model,
            run.stage("after") as result,
        ):
            if not tested.kind:
                result["weights"] = fingerprint(tested.name)  # A certificate is for these alone.
            measure_after(run, model, self.queries)
            measure_metric(run, self.queries)

    def _note_remote_models(self) -> None:
        run, inputs = self.run, self.run.record.inputs
        models = [inputs[role] for role in ("evaluated", "model") if role in inputs]
        if run.tested_model.kind:
            run.note(
                "An audit through an API or its replies cannot tell an output filter from erasure."
            )
        if len({model.kind for model in models}) > 1:
            run.note(
                "The two models were reached in different ways, so a different chat template or "
                "precision can pass for a change in access."
            )
        for url in (model.name for model in models if model.kind == "endpoint"):
            if not read_address(url, allow_remote=run.settings.allow_remote).local:
                run.note(f"The questions, with any personal data in them, go to {url}.")

    def _retest_earlier(self) -> None:
        """Put each earlier request that the run names to its measured model."""
        run = self.run
        tested = {entry.name for entry in run.record.earlier}
        if not (waiting := [name for name in run.settings.earlier if name not in tested]):
            return
        if run.record.purged:
            raise InputError(
                f"{run.path} was purged; test earlier requests in a new `unsay evaluate`"
            )
        from unsay.certificate.earlier import lay_out, read_request
        from unsay.evaluation.models import open_model
        from unsay.evaluation.stage import measure_after

        for name in waiting:
            request = read_request(Path(name), run.settings.earlier_facts)
            retest = lay_out(request, run)
            with open_model(run, "evaluated", request.queries, retest) as model:
                measure_after(retest, model, request.queries)
            retest.record.stages["after"] = StageState(done=True)
            retest.save()
            remove(run.private / "earlier")
            run.record.earlier.append(EarlierRef(name=name, folder=retest.path.name))
            run.save()

    def _audit(self) -> None:
        if self.run.settings.audit == "none":
            return
        policy, evidence = policy_of(self.run.settings), Evidence(self.run.path)
        rank = list(PRESETS).index
        # Repeating `unsay run` must not put its quick audit in the place of a later, harder one.
        harder = evidence.exists and rank(evidence.policy.level) > rank(policy.level)
        run_audit(self.run, evidence.policy if harder else policy, {})
