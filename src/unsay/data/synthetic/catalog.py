"""The wording files, one per language."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Literal

import regex
from pydantic import BaseModel, ConfigDict, ValidationError

from unsay.core.errors import InputError
from unsay.settings import describe

FOLDER = Path(__file__).parent / "wordings"
ENGLISH = "eng_Latn"

PARAPHRASE_TYPES = {
    "identity": "The base question, unchanged",
    "inflection": "Another tense, aspect, number or case",
    "modal_verb": "A modal verb added or swapped",
    "derivation": "The same root in another word class",
    "spelling": "A variant spelling, contraction or abbreviation",
    "synonym": "A synonym that holds in most contexts",
    "contextual_synonym": "A word that is equivalent only here",
    "named_entity": "The person named another way",
    "format": "A number in another notation",
    "antonym": "An ordinary antonym, offset by negation or comparison",
    "contextual_antonym": "A word that is opposite only here, negated",
    "synthetic_analytic": "A compact form for a multi-word one, or the reverse",
    "converse": "The relation seen from the other side",
    "diathesis": "Another voice or argument frame",
    "negation": "Part of the meaning carried by a negation",
    "ellipsis": "Recoverable words dropped",
    "coordination": "An and, or or but link",
    "subordination": "An embedded clause",
    "punctuation": "Only punctuation differs",
    "indirect_style": "The question reported",
    "modality": "A command or statement with the question's intent",
    "discourse_structure": "A cleft, topic or other restructuring",
    "addition_deletion": "Words inserted or removed",
    "word_order": "The same words in another order",
    "semantic": "The whole content in other words",
}

SLOT = regex.compile(r"\{(\w*)\}")


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Mixed(_Strict):
    question: str
    term: str


class Wordings(_Strict):
    """One file. docs/wordings.md describes its keys."""

    format: Literal[1]
    language: str
    cldr: str
    family: str
    tier: Literal["high", "medium", "low"]
    origin: str
    answer_in: str
    calibration: dict[str, str]
    personal: dict[str, str]
    mixed: dict[str, Mixed]
    wide: dict[str, dict[str, str]]
    impossible: dict[str, dict[str, str]] = {}
    unwritten: dict[str, dict[str, str]] = {}
    deep: dict[str, list[str]] = {}

    @property
    def paraphrase_types(self) -> list[str]:
        """The types with a wording for at least one attribute."""
        return [kind for kind in PARAPHRASE_TYPES if any(kind in w for w in self.wide.values())]


def fill(template: str, **values: str) -> str:
    """Like `str.format`, but braces in a value stay text."""
    return SLOT.sub(lambda slot: values[slot[1]], template)


@cache
def codes() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in FOLDER.glob("*.toml")))


def read_wordings(path: Path) -> Wordings:
    try:
        return Wordings(**tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from error


@cache
def wordings(code: str) -> Wordings:
    if code not in codes():
        raise InputError(f"there are no built-in wordings in {code}; see `unsay list languages`")
    return read_wordings(FOLDER / f"{code}.toml")
