"""The stages of a run, in order. Each is skipped once done, and resumes if it was cut short.

Stages import torch when they start, so that a command which needs no model starts at once.
"""

import gc
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from unsay.auditing.evidence import AUDITED, ORIGINAL, Evidence
from unsay.auditing.policy import Policy
from unsay.auditing.presets import LEVELS, PRESETS
from unsay.auditing.runner import Audit
from unsay.core import plugins, processes
from unsay.core.errors import InputError
from unsay.core.files import model_hash, remove, write_json
from unsay.core.languages import language_name
from unsay.core.progress import warn
from unsay.core.queries import Query
from unsay.data.table import Table
from unsay.endpoint.client import read_address
from unsay.evaluation.index import FactIndex
from unsay.expansion.stage import after_selection, store_queries
from unsay.legacy.upgrade import upgrade
from unsay.reporting.integrity import EVIDENCE, require_audit_record
from unsay.store.record import EarlierRef, InputRef, StageState
from unsay.store.run import Run

if TYPE_CHECKING:
    from unsay.engine.engine import Engine
    from unsay.evaluation.evaluator import BaseEvaluator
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


@dataclass
class Pipeline:
    """A run that makes a model, or, if it was given one as `evaluated`, only measures that."""

    run: Run
    table: Table | None = None
    policy: Policy | None = None
    """The audit to end with. Without one, only outputs are tested."""
    replaces_policy: bool = False
    probes: dict[str, str] = field(default_factory=dict)
    """Users' own, by name."""
    _original: "Engine | None" = None

    @property
    def trains(self) -> bool:
        return "evaluated" not in self.run.record.inputs

    def run_through(self, last: Stage) -> None:
        run = self.run
        if run.is_legacy and not run.record.purged:
            wanted = self.policy and self.policy.level != "outputs"
            # A finished run keeps its rules until an audit is asked of it that it does not have.
            if (
                not run.done("after")
                or self.replaces_policy
                or (wanted and not Evidence(run).exists)
            ):
                upgrade(run)
        self._prepare()
        if last != "prepare":
            self._on_devices(partial(replace(self, table=None)._run_models, last))

    def _on_devices(self, job: Callable[[], None]) -> None:
        settings = self.run.settings
        several = settings.devices > 1 or settings.fsdp or processes.is_launched()
        # An endpoint would be asked by every process.
        if several and not any(given.kind for given in self.run.record.inputs.values()):
            from unsay.engine.loading import on_devices

            on_devices(job, settings, *self.probes.values())
        else:
            if several:
                warn("This run asks an endpoint or reads replies, so it uses one device.")
            job()

    def _run_models(self, last: Stage) -> None:
        stages = {
            "select": self._select,
            "before": self._measure_before,
            "unlearn": self._unlearn,
            "after": self._measure_after,
            "earlier": self._retest_earlier,
            "audit": self._audit,
        }
        for name, stage in stages.items():
            if name == "select" and self.run.is_erasure:  # Its sources are where the model answers.
                self._measure_before()
            stage()
            if name == last:
                return

    @cached_property
    def queries(self) -> list[Query]:
        return self.run.read_queries()

    def original(self) -> "Engine":
        from unsay.evaluation.models import load_engine

        if self._original is None:
            self._original = load_engine(self.run, self.run.record.inputs["model"])
        return self._original

    def _open(
        self, given: InputRef, into: Run | None = None, queries: Sequence[Query] = ()
    ) -> "AbstractContextManager[BaseEvaluator]":
        from unsay.evaluation.models import open_model

        return open_model(self.run, given, queries or self.queries, into)

    def _is_measured(self, stage: str) -> bool:
        """Whether it is done, and none of its evidence has been lost that could be had again."""
        run = self.run
        folders = ("measurements/grid.parquet", f"measurements/{stage}", f"private/replies/{stage}")
        return run.done(stage) and (bool(run.record.purged) or not run.gaps(*folders))

    def _source_selector(self) -> "SourceSelector":
        from unsay.selection.select import SourceSelector

        run, model = self.run, self.run.record.inputs["model"].hash
        if not run.is_erasure:
            return SourceSelector.on_table(self.original, model, self.queries, run.settings)
        from unsay.evaluation.stage import known_cells

        facts = {(c.query.language, c.query.id) for c in known_cells(run, self.queries).values()}
        counts = Counter(language for language, _ in facts)
        return SourceSelector.for_person(self.original, model, self.queries, run.settings, counts)

    def _knows_any(self, language: str) -> bool:
        """Whether the original knows a forget row that would train there, or there is none yet."""
        from unsay.evaluation.evaluator import Evaluator
        from unsay.training.data import permitted, seeded_sample

        settings, rows = self.run.settings, permitted(self.queries, [language])
        forget = seeded_sample([q for q in rows if q.role == "forget"], 64, settings.seed, "known")
        if not forget:
            return True
        evaluator = Evaluator(self.original(), FactIndex(rows, settings.seed), settings)
        return any(cell.known for cell in evaluator.baseline(forget))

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
                    result |= self._source_selector().choose_among_known(cache(self._knows_any))
                    if struck := ", ".join(map(language_name, result.get("struck", ()))):
                        run.note(f"Passed over as sources, since no fact is known there: {struck}.")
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
        if self._is_measured("before") or not (given := run.record.inputs.get("model")):
            return
        from unsay.evaluation.evaluator import Evaluator
        from unsay.evaluation.stage import measure_before

        if run.done("after"):  # What is asked afterwards depends on what the original knew.
            run.record.stages["after"].done = False
            for folder in (
                "measurements/after",
                "private/replies/after",
                "measurements/metric.parquet",
            ):
                run.discard(run.path / folder)
        with ExitStack() as opened:
            if given.kind:
                evaluator = opened.enter_context(self._open(given))
            else:  # Training goes on with the same weights.
                index = FactIndex(self.queries, run.settings.seed)
                evaluator = Evaluator(self.original(), index, run.settings)
            with run.stage("before"):
                measure_before(run, evaluator, self.queries)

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
            result |= unlearn(run, engine, self.queries, sources, selector.repairs)
            run.note(*rounding.apply())
            result["dtype"] = rounding.name
            remove(run.path / "model")  # Left by a kill just after an earlier export.
            used = ", ".join([*sources, *result["repaired_in"]])
            card = _CARD.format(method=plugins.label(settings.method), sources=used)
            export(engine, run.path / "model", card, dtype)
            result["weights"] = model_hash(run.path / "model")

    def _measure_after(self) -> None:
        """Always from disk, so that what is measured is what will be shipped."""
        run, tested = self.run, self.run.tested_model
        self._original = None
        if self.trains and not Path(tested.name).is_dir():
            raise InputError(f"{tested.name} is missing; `unsay report {run.path}` needs no model")
        if self._is_measured("after"):
            return
        from unsay.engine.loading import fingerprint
        from unsay.evaluation.stage import measure_after, measure_metric

        run.require_trusted("metric")
        gc.collect()
        # The audit's prompts are those that were known, and its refusals those that were given.
        run.plan(
            run.path / key
            for key in run.record.evidence
            if key.startswith("audit/") and key.endswith(".parquet")
        )
        with self._open(tested) as evaluator, run.stage("after") as result:
            if not tested.kind:  # A certificate is for these alone.
                result["weights"] = tested.hash or fingerprint(tested.name)
            measure_after(run, evaluator, self.queries)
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
        tested = {
            entry.name
            for entry in run.record.earlier
            if run.record.purged
            or not Run(run.path / "earlier" / str(entry.folder)).gaps(*EVIDENCE)
        }
        if not (waiting := [name for name in run.settings.earlier if name not in tested]):
            return
        if run.record.purged:
            raise InputError(
                f"{run.path} was purged; test earlier requests in a new `unsay evaluate`"
            )
        from unsay.certificate.earlier import lay_out, read_request
        from unsay.evaluation.stage import measure_after

        for name in waiting:
            request = read_request(Path(name), run.settings)
            retest = lay_out(request, run)
            with self._open(run.tested_model, retest, request.queries) as evaluator:
                measure_after(retest, evaluator, request.queries)
                retest.record.stages["after"] = StageState(done=True)
                retest.save()
                if not retest.is_legacy:
                    models = {AUDITED: run.tested_model}
                    audit = Audit(
                        retest,
                        request.queries,
                        models,
                        lambda _: nullcontext(evaluator),
                        self._is_scored(),
                    )
                    audit.run_policy(audit.evidence.record.policy, {})
            remove(run.private / "earlier")
            others = [entry for entry in run.record.earlier if entry.name != name]
            run.record.earlier = [*others, EarlierRef(name=name, folder=retest.path.name)]
            run.save()

    def _is_scored(self) -> bool:
        """Whether every model of the run gives probabilities."""
        inputs, scorers = self.run.record.inputs, self.run.record.log_probabilities
        return all(
            not inputs[role].kind or scorers.get(role)
            for role in ("model", "evaluated")
            if role in inputs
        )

    def _audit(self) -> None:
        """At the policy given, or at that of the audit already there if it is harder."""
        run = self.run
        if run.is_legacy or run.record.purged:
            return
        require_audit_record(run)
        policy, stored = self.policy or PRESETS["outputs"], Evidence(run)
        rank = LEVELS.index
        if (
            stored.exists
            and not self.replaces_policy
            and rank(stored.record.policy.level) > rank(policy.level)
        ):
            policy = stored.record.policy
        models = {AUDITED: run.tested_model}
        if original := run.record.inputs.get("model"):
            models[ORIGINAL] = original
        Audit(run, self.queries, models, self._open, self._is_scored()).run_policy(
            policy, self.probes
        )
