"""Every setting of a run: the one source for flags, keyword arguments and `settings.toml`."""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from unsay.core.errors import InputError, unknown
from unsay.settings.evaluation import AuditSettings, EarlierSettings, EvaluationSettings
from unsay.settings.fields import SettingsGroup, split_codes
from unsay.settings.inputs import DocumentSettings, ExpansionSettings, InputSettings
from unsay.settings.runtime import DeviceSettings, EndpointSettings
from unsay.settings.selection import DEFAULT_BUDGET, SelectionSettings
from unsay.settings.training import DEFAULT_BETA, FORMER_METHOD, HARDENED, TrainingSettings

__all__ = ["FORMAT", "GROUPS", "Settings", "depends_on", "describe", "read_settings", "unknown"]

FORMAT = 1


# The help lists the last base first.
class Settings(
    DeviceSettings,
    EndpointSettings,
    EarlierSettings,
    AuditSettings,
    EvaluationSettings,
    TrainingSettings,
    SelectionSettings,
    ExpansionSettings,
    DocumentSettings,
    InputSettings,
):
    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        for name in values:
            if name not in cls.model_fields:
                raise unknown("setting", name, cls.model_fields)
        try:
            settings = cls(**(HARDENED if values.get("harden") else {}) | _with_method(values))
        except ValidationError as error:
            raise InputError(describe(error)) from None
        if settings.first_layer >= settings.last_layer:
            raise InputError("first_layer must be below last_layer")
        settings.check_selection()
        if settings.scope:
            for code in {*settings.source_list, *settings.required_list} - {*settings.scope_list}:
                raise InputError(f"the source {code} is outside the scope")
        return settings

    def revised(self, values: Mapping[str, Any]) -> Self:
        hardened = {
            name: value
            for name, value in HARDENED.items()
            if values.get("harden") and not self.harden
            if getattr(self, name) == type(self).model_fields[name].default
        }
        default = self.method == type(self).model_fields["method"].default
        given = _with_method(values) if default else dict(values)
        return self.checked(self.model_dump() | hardened | given)

    def eligible(self, candidates: Sequence[str]) -> list[str]:
        """Those of the languages with forget rows that may be sources."""
        allowed = set(self.scope_list or candidates) - set(split_codes(self.exclude))
        return [code for code in candidates if code in allowed]

    def source_count(self, candidates: Sequence[str]) -> int:
        """The budget among these candidates, or why it cannot be met."""
        given = ", ".join(candidates[:8]) + (", ..." if len(candidates) > 8 else "")
        if not candidates:
            raise InputError("no forget row has the split train, so there is nothing to unlearn on")
        named = (("source", self.source_list + self.required_list), ("scope", self.scope_list))
        for kind, codes in named:
            for code in (code for code in codes if code not in candidates):
                raise InputError(
                    f"{kind} {code} has no forget row to train on; there are rows in {given}"
                )
        costs = {code: self.cost_values.get(code, 1.0) for code in self.eligible(candidates)}
        if not costs:
            raise InputError("every language is excluded")
        everything = math.ceil(sum(costs.values()))
        required = math.ceil(sum(costs[code] for code in self.required_list))
        if not isinstance(self.budget, int):
            wanted = everything if self.scope else max(DEFAULT_BUDGET, required)
            return len(self.source_list) or min(wanted, everything)
        if self.budget > max(everything, len(costs)):
            raise InputError(
                f"the budget of {self.budget} is above the {len(costs)} "
                f"language{'s' * (len(costs) != 1)} given ({given})"
            )
        if self.budget < required:
            raise InputError(f"the required languages take more than the budget of {self.budget}")
        return len(self.source_list) or self.budget


def _with_method(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that only NPO has, given without a method, still mean the method they were for."""
    tuned = any(
        values.get(name) not in (None, "auto")
        for name in ("optimizer", "learning_rate", "beta", "target")
    )
    tuned |= bool(re.search(r"\b(?:beta|rho)\b", str(values.get("options") or "")))
    return ({"method": FORMER_METHOD} if tuned else {}) | dict(values)


GROUPS = [base for base in reversed(Settings.__bases__) if issubclass(base, SettingsGroup)]


def depends_on(stage: str) -> list[str]:
    """The settings that a stage's result depends on."""
    return [name for group in reversed(GROUPS) for name in group.fixed_by.get(stage, ())]


def describe(error: ValidationError) -> str:
    faults = (
        (".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, "))
        for fault in error.errors()
    )
    return "; ".join(": ".join(filter(None, fault)) for fault in faults)


def _plain_text(data: bytes) -> str:
    """As PowerShell saves it, or pasted from a page with no-break spaces round its keys."""
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    text = re.sub(r"\r\n?", "\n", text)
    return re.sub(r"(?m)^[\w \xa0]*=[ \xa0]*", lambda key: key[0].replace("\xa0", " "), text)


def read_settings(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(_plain_text(path.read_bytes()))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"settings file {path}: {error}") from error
    if "format" in values and values.get("beta") == DEFAULT_BETA:
        del values["beta"]  # A run's own file lists it even if nobody gave it.
    if str(version := values.pop("format", FORMAT)) != str(FORMAT):
        raise InputError(
            f"settings file {path} has format {version!r}; this release reads {FORMAT}"
        )
    return values
