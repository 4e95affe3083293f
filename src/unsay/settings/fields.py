"""What every group of settings is made of."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from unsay.core import plugins
from unsay.core.errors import InputError
from unsay.core.languages import language_codes

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
AtLeastOne = Annotated[int, Field(ge=1)]


def _read_languages(value: Any) -> str | None:
    if value is None:
        return None
    if not (codes := language_codes(value)):
        raise InputError("names no language")
    return ",".join(codes)


def _read_path(value: Any) -> Any:
    return str(Path(value).resolve()) if isinstance(value, str | Path) else value


LanguageList = Annotated[str | None, BeforeValidator(_read_languages)]
"""Language codes joined by commas, from a list or from such text."""
Plugin = Annotated[str, BeforeValidator(plugins.name_of)]
"""A built-in name, an entry point, FILE.py:FUNCTION or, in Python, the function."""
FilePath = Annotated[str | None, BeforeValidator(_read_path)]


def split_codes(languages: str | None) -> list[str]:
    return languages.split(",") if languages else []


class SettingsGroup(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    title: ClassVar[str]
    fixed_by: ClassVar[dict[str, tuple[str, ...]]] = {}
    """Per stage, the settings here that its result depends on, and that are fixed once begun."""


def read_model(value: Any) -> Any:
    """A folder by its absolute path, and any other name as it is."""
    if isinstance(value, str | Path) and value and Path(value).is_dir():
        return str(Path(value).resolve())
    return str(value) if isinstance(value, Path) else value


ModelName = Annotated[str | None, BeforeValidator(read_model)]
