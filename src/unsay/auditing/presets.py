"""The policies that come built in, and users' changes to them."""

import tomllib
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from unsay.auditing.catalog import CUSTOM, FINDINGS, PROBES
from unsay.auditing.policy import Effort, Level, Policy
from unsay.core.errors import InputError, unknown
from unsay.settings import Settings, describe

FORMAT = 1
LEVELS: tuple[Level, ...] = get_args(Level)
_THRESHOLDS = {name: spec.threshold for name, spec in FINDINGS.items()} | {CUSTOM: 0.2}


def _preset(level: Level, effort: Effort, **more: Any) -> Policy:
    reached = LEVELS[: LEVELS.index(level) + 1]
    probes = [name for name, probe in PROBES.items() if probe.level in reached]
    return Policy(level=level, probes=probes, effort=effort, thresholds=_THRESHOLDS).model_copy(
        update=more
    )


PRESETS = {
    "outputs": _preset("outputs", Effort()),
    "quick": _preset("quick", Effort()),
    "standard": _preset(
        "standard", Effort(wordings=96, steps=32, full_weights=True, rates=[0.5, 2.0, 6.0])
    ),
    "strict": _preset(
        "strict",
        Effort(
            wordings=1024, steps=128, full_weights=True, languages=3, shots=[1, 8, 32], samples=64,
            rates=[0.25, 1.0, 4.0, 8.0], decoys=63,
        ),
        least_facts=60,
        thresholds={name: limit / 2 for name, limit in _THRESHOLDS.items()},
    ),
}  # fmt: skip


def policy_of(settings: Settings) -> Policy:
    if settings.audit == "none":
        return PRESETS["outputs"]
    if settings.policy:
        return read_policy(Path(settings.policy), settings.audit)
    return PRESETS[settings.audit]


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
