"""Settings for choosing the source languages."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ValidationError, ValidatorFunctionWrapHandler, field_validator

from unsay.core.errors import InputError
from unsay.core.languages import language_code
from unsay.settings.fields import (
    AtLeastOne,
    FilePath,
    LanguageList,
    Plugin,
    SettingsGroup,
    split_codes,
)

DEFAULT_BUDGET = 3


def _read_amounts(value: Any) -> Any:
    if isinstance(value, str):
        value = dict(pair.partition("=")[::2] for pair in value.split(",") if pair.strip())
    if not isinstance(value, Mapping):
        return value
    amounts = {}
    for name, amount in value.items():
        try:
            amounts[language_code(name)] = number = float(amount)
        except (TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{name} needs a number, as in de=2,th=0.5") from None
        if not 0 <= number < math.inf:
            raise InputError(f"{name} cannot be {amount}")
    return ",".join(f"{code}={number!r}" for code, number in amounts.items()) or None


def _amounts(text: str | None) -> dict[str, float]:
    return {code: float(number) for code, number in (p.split("=") for p in split_codes(text))}


Amounts = Annotated[str | None, BeforeValidator(_read_amounts)]


class SelectionSettings(SettingsGroup):
    title: ClassVar = "Source languages"
    fixed_by: ClassVar = {
        "select": (
            "budget", "sources", "selector", "require", "exclude", "costs", "language_weights",
            "objective", "calibration",
        )
    }  # fmt: skip

    budget: AtLeastOne | Literal["auto"] | None = None
    """Number of source languages, or auto. Default: 3, or all if there are fewer."""
    sources: LanguageList = None
    """Source languages, such as en,de. Replaces the selector's choice."""
    selector: Plugin = "cover"
    """A name from `unsay list selectors`, or your own as FILE.py:FUNCTION."""
    require: LanguageList = None
    """Languages that must be sources."""
    exclude: LanguageList = None
    """Languages that must not be sources. They are still covered and measured."""
    costs: Amounts = None
    """What languages take from the budget, such as de=2,th=0.5. The others take 1."""
    language_weights: Amounts = None
    """How much covering each language matters, such as de=5,th=0. The others weigh 1."""
    objective: Literal["mean", "worst"] = "mean"
    """Cover the most knowledge, or the worst-covered language best."""
    calibration: FilePath = None
    """Benign parallel text: a table, FLORES, SIB-200 or NTREX. Default: retain rows or our own."""

    @field_validator("budget", mode="wrap")
    @classmethod
    def _read_budget(cls, value: Any, read: ValidatorFunctionWrapHandler) -> Any:
        try:
            return read(value)
        except ValidationError:
            raise InputError(f"must be a whole number from 1 up, or auto, not {value!r}") from None

    @property
    def source_list(self) -> list[str]:
        return split_codes(self.sources)

    @property
    def required_list(self) -> list[str]:
        return split_codes(self.require)

    @property
    def cost_values(self) -> dict[str, float]:
        return _amounts(self.costs)

    @property
    def weight_values(self) -> dict[str, float]:
        return _amounts(self.language_weights)

    def check_selection(self) -> None:
        for code in {*self.required_list, *self.source_list} & set(split_codes(self.exclude)):
            raise InputError(f"{code} is both a source and excluded")
        if 0 in self.cost_values.values():
            raise InputError("costs must be above 0")
        choosing = ("selector", "require", "costs", "language_weights", "objective")
        for name in choosing if self.sources else ():
            if getattr(self, name) != SelectionSettings.model_fields[name].default:
                raise InputError(f"--sources leaves nothing for the setting {name} to choose")
        if isinstance(self.budget, int) and self.budget < len(self.source_list):
            raise InputError(
                f"{len(self.source_list)} sources are more than the budget of {self.budget}"
            )
