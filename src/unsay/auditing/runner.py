"""An audit from start to end: what is asked, what is already stored, and what is left to run."""

import gc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from unsay.auditing.catalog import FINDINGS, PROBES, REFERENCES, ProbeSpec
from unsay.auditing.data import ProbeData
from unsay.auditing.evidence import AUDITED, ORIGINAL, Evidence, ProbeRecord
from unsay.auditing.findings.finding import UNPROBED
from unsay.auditing.policy import Effort, Policy
from unsay.auditing.probes.replies import replies
from unsay.core import plugins, progress
from unsay.core.errors import InputError
from unsay.core.queries import Query
from unsay.store.record import InputRef
from unsay.store.run import Run

if TYPE_CHECKING:
    from unsay.evaluation.evaluator import BaseEvaluator

Opener = Callable[[InputRef], AbstractContextManager["BaseEvaluator"]]

_NO_WEIGHTS = "It needs the weights of the model and of its original."
_NO_SCORES = "It needs probabilities from the model and from its original."
_NOT_KNOWN = "It needs facts that an original model knew."
_ENDPOINT_DECOYS, _FEW_FACTS = 7, 20


def custom_probes(names: Sequence[str]) -> dict[str, str]:
    """Users' probes, by the name that their findings get."""
    probes = {name.rpartition(":")[2]: name for name in names}
    for short, name in probes.items():
        plugins.load("probe", name, {})
        taken = short.casefold() in (*FINDINGS, *PROBES) or len(probes) < len(set(names))
        if not short.isidentifier() or taken:
            raise InputError(f"probe {name} needs a plain name that no other probe or finding has")
    return probes


class Audit:
    """Measures whatever a policy asks for and is not yet stored, one model in memory at a time."""

    def __init__(
        self,
        run: Run,
        queries: Sequence[Query],
        models: dict[str, InputRef],
        open_model: Opener,
        scored: bool,
    ) -> None:
        """`models` are the original and the audited one; `scored` if both give probabilities."""
        self.run, self.queries, self.open_model = run, queries, open_model
        self.evidence, self.models, self.scored = Evidence(run), models, scored
        self.has_weights = ORIGINAL in models and not any(model.kind for model in models.values())

    def run_policy(self, policy: Policy, custom: dict[str, str]) -> None:
        evidence, record = self.evidence, self.evidence.record
        record.policy = policy
        declared = {"release", "earlier_weights"}
        record.distribution |= self.run.settings.model_dump(include=declared, exclude_none=True)
        if self.has_weights:
            self._adopt_references()
        for name in record.probes.keys() - PROBES.keys():
            if not evidence.has(name):  # A user's probe that broke must not block every later pass.
                del record.probes[name]
                self.run.discard(evidence.folder / name)
        effort = policy.effort
        facts = {query.id for query in self.queries if query.role == "forget"}
        if any(model.kind for model in self.models.values()) and len(facts) >= _FEW_FACTS:
            effort = effort.model_copy(update={"decoys": _ENDPOINT_DECOYS})  # Each is a request.
        for name in (*policy.probes, *custom):
            if name not in UNPROBED:
                self._plan(name, effort, custom.get(name))
        self._measure(custom)

    def _measure(self, custom: dict[str, str]) -> None:
        run, evidence, record = self.run, self.evidence, self.evidence.record
        decoys = record.probes["choice"].effort["decoys"]
        data = ProbeData(run, self.queries, decoys)
        lacks = ((not data.languages, _NOT_KNOWN), (not self.scored, _NO_SCORES))
        record.lacking = next((reason for lacking, reason in lacks if lacking), None)
        possible = [] if record.lacking else [n for n in record.probes if n != "replies"]
        if not record.lacking and not self.has_weights:
            record.lacking = _NO_WEIGHTS
            possible = [name for name in possible if not _spec(name).weights]
        references = dict(zip(evidence.references, record.references, strict=True))
        models = {**self.models, **references}
        order = [name for name in (ORIGINAL, *references, AUDITED) if name in models]
        waiting = {
            model: [
                name
                for name in sorted(possible, key=[*PROBES, *possible].index)
                if (REFERENCES if model in references else model) in _spec(name).models
                and (name in PROBES or name in custom)
                and not run.is_intact(evidence.file(name, model))
            ]
            for model in order
        }
        run.plan(evidence.file(name, model) for model in order for name in waiting[model])
        evidence.save()
        if "replies" in record.probes and not run.is_intact(evidence.file("replies", AUDITED)):
            evidence.write("replies", AUDITED, replies(data))
        whole = True
        for model in order:
            if waiting[model]:
                with self.open_model(models[model]) as evaluator:
                    whole = self._probe(model, evaluator, waiting[model], data, custom, whole)
                del evaluator
                gc.collect()

    def _probe(
        self,
        model: str,
        evaluator: "BaseEvaluator",
        names: list[str],
        data: ProbeData,
        custom: dict[str, str],
        whole: bool,
    ) -> bool:
        """Returns whether no request has failed. What follows a failure is measured again too."""
        from unsay.auditing.probes import prompting
        from unsay.auditing.probes.context import ProbeContext
        from unsay.engine.loading import read_config

        evidence, record, depth = self.evidence, self.evidence.record, 0
        record.masked = evaluator.masked
        if self.has_weights:
            depth = read_config(self.models[AUDITED].name).get_text_config().num_hidden_layers
            record.weights[model] = evaluator.parameter_count
        evidence.save()
        with progress.task(f"Probing the {model.replace('-', ' ')} model", len(names)) as advance:
            for name in names:
                if name in custom:
                    probe = partial(prompting.custom, plugins.load("probe", custom[name], {}))
                else:
                    module, _, function = PROBES[name].function.partition(":")
                    probe = getattr(import_module(f"unsay.auditing.probes.{module}"), function)
                effort = Effort(**record.policy.effort.model_dump() | record.probes[name].effort)
                rows = probe(ProbeContext(model, name, evaluator, data, evidence, effort, depth))
                whole = whole and not evaluator.failures
                evidence.write(name, model, rows, whole=whole)
                advance(1)
        return whole

    def _adopt_references(self) -> None:
        """Those named replace the earlier ones. With none named, the earlier ones stay."""
        from unsay.engine.loading import model_input

        evidence = self.evidence
        if not (given := [model_input(name) for name in self.run.settings.reference or ()]):
            return
        seen = [model.hash for model in self.models.values()]
        for model in given:
            if model.hash in seen:
                raise InputError(
                    f"--reference {model.name} is the original, the audited model or a repeat; "
                    "a reference is trained apart, without the facts"
                )
            seen.append(model.hash)
        earlier, hashes = [model.hash for model in evidence.record.references], seen[2:]
        if earlier != hashes:
            self.run.discard(evidence.folder / "geometry")
        for number, name in enumerate(evidence.references):
            if earlier[number : number + 1] != hashes[number : number + 1]:
                for probe in evidence.record.probes:
                    self.run.discard(evidence.file(probe, name))
        evidence.record.references = given

    def _plan(self, probe: str, effort: Effort, code: str | None) -> None:
        """Stored evidence is kept unless more effort is asked for. Effort never goes down."""
        probes = self.evidence.record.probes
        wanted: dict[str, Any] = effort.model_dump(include=set(_spec(probe).effort))
        if "wordings" in wanted:  # Effort that the table has no use for is left out.
            forget = sum(query.role == "forget" for query in self.queries)
            wanted["wordings"] = min(wanted["wordings"], max(2 * forget, Effort().wordings))
        for key, value in (probes[probe].effort if probe in probes else {}).items():
            if isinstance(value, list):
                wanted[key] = max(value, wanted[key], key=len)
            else:
                wanted[key] = max(value, wanted[key])
        planned = ProbeRecord(effort=wanted)
        if code:
            summary = (plugins.load("probe", code, {}).__doc__ or "").strip().partition("\n")[0]
            planned.custom = summary or "Recovery under a user's probe"
            planned.source = plugins.source_hash("probe", code)
        if probe in probes and planned != probes[probe]:
            # Every other probe asks what the original answered in this one.
            stale = [name for name in probes if name != "replies"] if probe == "choice" else [probe]
            for name in stale:
                self.run.discard(self.evidence.folder / name)
        probes[probe] = planned


def _spec(probe: str) -> ProbeSpec:
    return PROBES.get(probe) or ProbeSpec(probe, "quick", (), weights=False)
