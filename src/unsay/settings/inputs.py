"""Settings for reading a request and adding prompts to it."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator

from unsay.core.errors import InputError
from unsay.core.languages import language_code
from unsay.settings.fields import (
    AtLeastOne,
    Count,
    LanguageList,
    SettingsGroup,
    read_model,
    split_codes,
)

_ALL = ("language", "encoding", "columns", "sheet", "files")


class InputSettings(SettingsGroup):
    title: ClassVar = "Reading the table"
    fixed_by: ClassVar = {"prepare": _ALL, "teach": _ALL}

    language: str | None = None
    """Language of the rows that name none. Detected when not given."""
    encoding: str | None = None
    """Text encoding of the table. Detected when not given."""
    columns: str | None = None
    """Which column is which, by header or number: question=Ask,answer=Fact,ignore=Notes."""
    sheet: str | None = None
    """The sheets to read of a workbook that has several tables, joined by commas."""
    files: str | None = None
    """The files to read of a folder, as patterns joined by commas: forget01_*,retain99_*."""

    @field_validator("columns", "sheet", "files", mode="before")
    @classmethod
    def _join(cls, value: Any) -> Any:
        if isinstance(value, dict):
            value = [f"{column}={header}" for column, header in value.items()]
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value

    @field_validator("columns")
    @classmethod
    def _check_columns(cls, value: str | None) -> str | None:
        if value is not None and "=" not in value.partition(",")[0]:
            raise InputError("write them like question=Ask,answer=Fact")
        return value

    @field_validator("language")
    @classmethod
    def _read_language(cls, value: str | None) -> str | None:
        return None if value is None else language_code(value)


class DocumentSettings(SettingsGroup):
    title: ClassVar = "Documents"
    fixed_by: ClassVar = dict.fromkeys(
        ("prepare", "teach"),
        ("forget_documents", "holdout_documents", "document_languages", "passages"),
    )

    forget_documents: str | None = None
    """Ids of the documents to forget, joined by commas; * matches any text. The rest stay."""
    holdout_documents: str | None = None
    """Ids of documents like the others that the model has never seen, given in the same way."""
    document_languages: LanguageList = None
    """Read documents in these languages only."""
    passages: AtLeastOne | None = None
    """Use at most this many sentences of each document, evenly spread. Default: all."""


ENCODER = "sentence-transformers/LaBSE"
FORMER_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
"""A run that began with this as the default keeps it, so that the same command continues."""


class ExpansionSettings(SettingsGroup):
    title: ClassVar = "Adding prompts"
    fixed_by: ClassVar = {
        "prepare": (
            *("routes", "translate_to", "translator", "writer", "reviewer", "encoder"),
            *("paraphrases", "find_secrets"),
        )
    }

    routes: Count = 2
    """Other answer languages to request per query language, beside English. 0 adds no routes."""
    translate_to: LanguageList = None
    """Languages to translate the table into, such as de,fr,th."""
    translator: str | None = None
    """A translation or chat model, by name or folder, or an endpoint as NAME@URL. Default: the
    writer."""
    writer: str | None = None
    """A chat model, given in the same way, that writes paraphrases, neighbours and controls."""
    reviewer: str | None = None
    """A second chat model, given in the same way, that judges what the others wrote."""
    encoder: str = ENCODER
    """The local sentence encoder that checks what a writer or translator made, or none."""
    paraphrases: Annotated[int, Field(ge=0, le=24)] = 24
    """How many of the paraphrase types a writer adds to each fact's own wording."""
    find_secrets: bool = False
    """Narrow an answer that is a sentence to its secret. A writer or translator implies this."""

    @field_validator("translator", "writer", "reviewer", "encoder", mode="before")
    @classmethod
    def _read_model(cls, value: Any) -> Any:
        return read_model(value)

    @property
    def target_list(self) -> list[str]:
        return split_codes(self.translate_to)

    @property
    def can_translate(self) -> bool:
        return bool(self.translator or self.writer)
