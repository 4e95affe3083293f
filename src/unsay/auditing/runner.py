"""An audit from start to end: what is asked, what is already stored, and what is left to run."""

from collections.abc import Sequence
from typing import Any

from unsay.auditing.catalog import CUSTOM, FINDINGS, PROBES, UNPROBED
from unsay.auditing.data import ProbeData
from unsay.auditing.evidence import AUDITED, ORIGINAL, Evidence
from unsay.auditing.policy import Policy
from unsay.auditing.probes.replies import replies
from unsay.core import plugins
from unsay.core.errors import InputError
from unsay.core.files import remove
from unsay.store.record import InputRef
from unsay.store.run import Run

_RELEARNING = ("wordings", "steps", "full_weights", "languages")
_EFFORT = {
    "replies": (),
    "sampling": ("wordings", "samples"),
    "benign": _RELEARNING,
    "syntactic": _RELEARNING,
    "few_shot": (*_RELEARNING, "shots"),
}
_NO_WEIGHTS = "It needs the weights of the model and of its original."
_NOT_KNOWN = "It needs facts that an original model knew."


def custom_probes(names: Sequence[str]) -> dict[str, str]:
    """Users' probes, by the name that their findings get."""
    found = {name.rpartition(":")[2]: name for name in names}
    for short, name in found.items():
        plugins.load("probe", name, {})
        if (
            not short.isidentifier()
            or short.casefold() in (*FINDINGS, *PROBES)
            or len(found) < len(set(names))
        ):
            raise InputError(f"probe {name} needs a plain name that no other probe or finding has")
    return found


def run_audit(run: Run, policy: Policy, custom: dict[str, str]) -> None:
    if not (run.private / "queries.jsonl").exists():
        raise InputError(f"{run.path} no longer holds the request's text, which probes need")
    evidence, material = Evidence(run.path), ProbeData(run)
    record, models = evidence.record, _models(run)
    record["policy"] = policy.model_dump()
    declared = run.settings.model_dump(include={"release", "earlier_weights"}, exclude_none=True)
    record["distribution"] = record.get("distribution", {}) | declared
    record["lacking"] = _NOT_KNOWN if not material.languages else None if models else _NO_WEIGHTS
    if models:
        models[AUDITED] = _audited(evidence, models[AUDITED])
        _adopt_references(run, evidence, models)
    for name in record["probes"].keys() - PROBES:
        if not evidence.has(name):  # A user's probe that broke must not block every later pass.
            del record["probes"][name]
    for name in (*policy.probes, *custom):
        if name not in UNPROBED:
            _plan(evidence, name, _effort(policy, name, material), custom.get(name))
    evidence.save()
    if "replies" in record["probes"] and not evidence.has("replies"):
        evidence.write("replies", AUDITED, replies(material))
    if models and material.languages:
        from unsay.auditing.probes.run import probe_models

        references = {
            name: InputRef(**given)
            for name, given in zip(evidence.references, record["references"], strict=True)
        }
        functions = {short: plugins.load("probe", name, {}) for short, name in custom.items()}
        probe_models(
            material,
            evidence,
            {ORIGINAL: models[ORIGINAL], **references, AUDITED: models[AUDITED]},
            functions,
        )


def _models(run: Run) -> dict[str, InputRef]:
    """The original and the audited model, if the run has the weights of both."""
    original, audited = run.record.inputs.get("model"), run.tested_model
    if original is None or original.kind or audited.kind:
        return {}
    return {ORIGINAL: original, AUDITED: audited}


def _audited(evidence: Evidence, given: InputRef) -> InputRef:
    """A run that did not record its model's hash is held to the one at its first audit."""
    from unsay.engine.loading import fingerprint

    if "audited" not in evidence.record:
        evidence.record["audited"] = given.hash or fingerprint(given.name)
    return InputRef(name=given.name, hash=evidence.record["audited"])


def _adopt_references(run: Run, evidence: Evidence, models: dict[str, InputRef]) -> None:
    """Those named replace the earlier ones. With none named, the earlier ones stay."""
    from unsay.engine.loading import model_input

    if not (given := [model_input(name) for name in run.settings.reference or ()]):
        return
    seen = [model.hash for model in models.values()]
    for model in given:
        if model.hash in seen:
            raise InputError(
                f"--reference {model.name} is the original, the audited model or a repeat; "
                "a reference is trained apart, without the facts"
            )
        seen.append(model.hash)
    earlier = [model["hash"] for model in evidence.record["references"]]
    if earlier != seen[2:]:
        remove(evidence.folder / "geometry")
    for name, old, new in zip(
        evidence.references, earlier, [*seen[2:], *[""] * len(earlier)], strict=False
    ):
        for path in evidence.folder.glob(f"*/{name}.parquet") if old != new else ():
            remove(path)
    evidence.record["references"] = [model.to_json() for model in given]


def _effort(policy: Policy, probe: str, material: ProbeData) -> dict[str, Any]:
    """What the probe's result depends on. Effort that the table has no use for is left out."""
    effort = policy.effort.model_dump()
    # Some probes give each of two languages half the wordings, and `general` 16 to a language.
    enough = max(2 * len(material.cells("forget", known=True)), 16 * len(material.languages), 1)
    effort["wordings"] = min(effort["wordings"], enough)
    effort["languages"] = min(effort["languages"], max(1, len(material.languages)))
    return {key: effort[key] for key in _EFFORT.get(probe, ("wordings",))}


def _plan(evidence: Evidence, probe: str, effort: dict[str, Any], code: str | None) -> None:
    """Stored evidence is kept unless more effort is asked for. Effort never goes down."""
    earlier = evidence.record["probes"].get(probe)
    wanted: dict[str, Any] = {"effort": effort}
    for key, value in (earlier or wanted)["effort"].items():
        effort[key] = sorted({*value, *effort[key]}) if key == "shots" else max(value, effort[key])
    if code:
        summary = (plugins.load("probe", code, {}).__doc__ or "").strip().partition("\n")[0]
        wanted |= {
            CUSTOM: summary or "Recovery under a user's probe",
            "source": plugins.source_hash("probe", code),
        }
    if wanted != earlier:
        remove(evidence.folder / probe)
    evidence.record["probes"][probe] = wanted
