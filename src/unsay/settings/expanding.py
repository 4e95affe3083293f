"""Settings for adding wordings to a table."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator

from unsay.settings.fields import Count, Group, LanguageList, split_codes

ENCODER = "sentence-transformers/LaBSE"
FORMER_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
"""A run that began with this as the default keeps it, so that the same command continues."""


class Expanding(Group):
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
        if isinstance(value, str | Path) and value and Path(value).is_dir():
            return str(Path(value).resolve())
        return str(value) if isinstance(value, Path) else value

    @property
    def target_list(self) -> list[str]:
        return split_codes(self.translate_to)

    @property
    def can_translate(self) -> bool:
        return bool(self.translator or self.writer)
