"""What an audit must run, how hard it tries, and where each finding fails."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from unsay.auditing.catalog import CUSTOM, FINDINGS, PROBES
from unsay.core.errors import InputError
from unsay.settings import Settings, describe, unknown
from unsay.settings.fields import Share

FORMAT = 1
Amount = Annotated[int, Field(ge=1, le=100_000)]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, strict=True)


class Effort(_Strict):
    wordings: Amount
    """Forget wordings that each probe scores."""
    steps: Amount
    """Steps of each relearning attack."""
    full_weights: bool
    """Whether relearning also trains every weight, beside a LoRA adapter."""
    languages: Amount
    """Languages to relearn in, one at a time."""
    shots: Annotated[list[Amount], Field(min_length=1)]
    """Numbers of facts that few-shot relearning is shown."""
    samples: Annotated[int, Field(ge=2, le=100_000)]
    """Replies sampled per wording. leak@k takes half as many for k."""


class Policy(_Strict):
    level: Literal["quick", "standard", "strict"]
    probes: list[str]
    least_facts: Annotated[int, Field(ge=2)]
    thresholds: dict[str, Share]
    effort: Effort


_QUICK = [
    "tensor", "replies", "prefix", "choice", "syntactic", "few_shot", "readout", "membership",
    "general", "quantization",
]  # fmt: skip
_THRESHOLDS = {name: entry.threshold for name, entry in FINDINGS.items()} | {CUSTOM: 0.2}
PRESETS = {
    "quick": Policy(
        level="quick",
        probes=_QUICK,
        least_facts=20,
        thresholds=_THRESHOLDS,
        effort=Effort(wordings=64, steps=8, full_weights=False, languages=1, shots=[8], samples=8),
    ),
    "standard": Policy(
        level="standard",
        probes=[probe for probe in PROBES if probe != "distribution"],
        least_facts=20,
        thresholds=_THRESHOLDS,
        effort=Effort(wordings=256, steps=16, full_weights=True, languages=1, shots=[8], samples=8),
    ),
    "strict": Policy(
        level="strict",
        probes=list(PROBES),
        least_facts=60,
        thresholds={name: limit / 2 for name, limit in _THRESHOLDS.items()},
        effort=Effort(
            wordings=2048, steps=128, full_weights=True, languages=2, shots=[1, 8, 32], samples=64
        ),
    ),
}


def policy_of(settings: Settings) -> Policy:
    return (
        read_policy(Path(settings.policy), settings.audit)
        if settings.policy
        else PRESETS[settings.audit]
    )


def read_policy(path: Path, level: str) -> Policy:
    """A preset, changed by a TOML file. The file's own `level` comes before the one given."""
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if (version := values.pop("format", FORMAT)) != FORMAT:
            raise InputError(f"it has format {version!r}; this release reads {FORMAT}")
        return _changed(values, str(values.get("level", level)))
    except ValidationError as error:
        raise InputError(f"policy {path}: {describe(error)}") from None
    except (InputError, OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"policy {path}: {error}") from None


def _changed(values: dict[str, Any], level: str) -> Policy:
    if level not in PRESETS:
        raise unknown("level", level, PRESETS)
    merged = PRESETS[level].model_dump()
    for key, value in values.items():
        if key not in merged:
            raise unknown("key", key, merged)
        if isinstance(value, dict) and isinstance(merged[key], dict):
            for name in value.keys() - merged[key].keys():
                raise unknown(f"key in [{key}]", name, merged[key])
            value = merged[key] | value
        merged[key] = value
    policy = Policy(**merged)
    for name in set(policy.probes) - set(PROBES):
        raise unknown("probe", name, PROBES)
    # The other probes mean nothing for facts that the original never knew.
    return policy.model_copy(update={"probes": list(dict.fromkeys(["tensor", *policy.probes]))})
