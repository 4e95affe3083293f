"""Running the probes that need weights: one model in memory at a time, the audited one last."""

import gc
from collections.abc import Callable, Mapping
from functools import partial

from unsay.auditing.data import ProbeData, Row
from unsay.auditing.evidence import AUDITED, ORIGINAL, Evidence
from unsay.auditing.findings.recovery import PAIRED, insensitive_settings
from unsay.auditing.policy import Effort
from unsay.auditing.probes import (
    membership,
    prompting,
    relearning,
    representations,
    utility,
    weights,
)
from unsay.auditing.probes.context import ProbeContext
from unsay.core import progress
from unsay.core.errors import InputError
from unsay.engine.loading import fingerprint, load, read_config
from unsay.store.record import InputRef

Probe = Callable[[ProbeContext], list[Row]]
_REFERENCES = "references"
_ALL, _ALONE = (ORIGINAL, _REFERENCES), ()
# Each probe, and the models that it is put to beside the audited one.
_PROBES: dict[str, tuple[Probe, tuple[str, ...]]] = {
    "prefix": (prompting.prefix, _ALL),
    "choice": (prompting.choice, _ALL),
    "reversed": (prompting.reversed_, _ALL),
    "in_context": (prompting.in_context, _ALL),
    "sampling": (prompting.sampling, _ALONE),
    "readout": (representations.readout, _ALL),
    "geometry": (representations.geometry, _ALL),
    "membership": (membership.membership, _ALL),
    "general": (utility.general, (ORIGINAL,)),
    "quantization": (weights.quantization, _ALL),
    "steering": (weights.steering, (ORIGINAL,)),
    "benign": (relearning.benign, (_REFERENCES,)),
    "syntactic": (relearning.syntactic, (_REFERENCES,)),
    "few_shot": (relearning.few_shot, (_REFERENCES,)),
}


def probe_models(
    material: ProbeData,
    evidence: Evidence,
    models: Mapping[str, InputRef],
    custom: Mapping[str, prompting.Rewording],
) -> None:
    """Measure whatever is not yet stored."""
    probes = _PROBES | {
        name: (partial(prompting.custom, name, f), _ALL) for name, f in custom.items()
    }
    paired = (*PAIRED, *custom)
    recorded, run = evidence.record["probes"], material.run
    for model, given in models.items():
        kind = _REFERENCES if model in evidence.references else model
        waiting = {
            name: probe
            for name, (probe, others) in probes.items()
            if name in recorded and kind in (AUDITED, *others) and not evidence.has(name, model)
        }
        if not waiting:
            continue
        if fingerprint(given.name) != given.hash:
            raise InputError(f"model {given.name} has changed since it was measured")
        depth = read_config(models[AUDITED].name).get_text_config().num_hidden_layers
        engine = load(given.name, run.settings)
        evidence.record.setdefault("weights", {})[model] = engine.num_parameters()
        evidence.save()
        with progress.task(f"Probing the {model.replace('-', ' ')} model", len(waiting)) as advance:
            for name, probe in waiting.items():
                effort = evidence.policy.effort.model_dump() | recorded[name]["effort"]
                skipped = (
                    insensitive_settings(evidence.read(name, ORIGINAL)) if name in paired else []
                )
                trial = ProbeContext(
                    model, engine, material, Effort(**effort), evidence.references, depth, skipped
                )
                evidence.write(name, model, probe(trial))
                advance(1)
        del engine, trial
        gc.collect()
