"""One row's cells as a query."""

import json
import re
import unicodedata
from functools import lru_cache
from typing import Any, get_args

from unsay.core.errors import InputError
from unsay.core.languages import language_code
from unsay.core.matching import Text
from unsay.core.queries import BLANK, Query, Role, Split
from unsay.core.text import normalize
from unsay.data.errors import MAX_CELL
from unsay.data.formats.headers import Cells, Unreadable
from unsay.settings import unknown

ROLES: dict[str, Role] = {
    "forget": "forget", "unlearn": "forget", "erase": "forget", "delete": "forget",
    "remove": "forget", "retain": "retain", "keep": "retain", "holdout": "holdout",
    "hold-out": "holdout", "heldout": "holdout", "held-out": "holdout",
}  # fmt: skip
_SPLITS: dict[str, Split] = {
    "train": "train", "tune": "tune", "dev": "tune", "val": "tune", "validation": "tune",
    "test": "test",
}  # fmt: skip
_BLANKS = re.compile(r"_{3,}|<mask>|\[MASK\]")
SUBJECT_SLOT = re.compile(r"\{(?:subject|name|entity)?\}|\[X\]|<subject>")
_ASKS = re.compile(r"(?:wh(?:o|om|ose|at|ich|en|ere|y)|how|tell|give|name)\b[^?]*$", re.IGNORECASE)
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")


@lru_cache(maxsize=2**10)
def _cleaned(text: str) -> str | None:
    """Cached so that the rows which repeat an id, a label or an answer share one string."""
    if text.isascii() and text.isprintable():
        return text.strip()
    if _UNWRITABLE.search(text):
        return None
    text = unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\xa0", " ")
    return text.strip().strip("\u200b\ufeff").strip()


def cell_text(name: str, value: Any) -> str:
    """A cell's text, normalised and stripped. Errors call the column `name`."""
    if isinstance(value, str):
        if len(value) > MAX_CELL:
            raise InputError(f"{name} is longer than the limit of {MAX_CELL:,} characters")
        if (text := _cleaned(value)) is None:
            raise InputError(f"{name} holds a character that is not text")
        return text
    if value is None or isinstance(value, float):  # The only floats left are NaN and infinity.
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, Unreadable):
        raise InputError(f"{name} {value.cause}")
    raise InputError(f"{name} must be text, not a list or an object")


def _filled(text: str) -> bool:
    return bool(text and ("!" <= text[0] <= "~" or normalize(text).strip()))


def cell_list(name: str, value: Any) -> tuple[str, ...]:
    """A cell's distinct items, less the empty ones."""
    return tuple(dict.fromkeys(filter(_filled, cell_items(name, value)))) if value else ()


def cell_items(name: str, value: Any) -> list[str]:
    """A cell's items in order, from a list, a list written as text, or text joined by |."""
    if isinstance(value, str) and value.lstrip().startswith(('["', "[]")):
        try:
            value = json.loads(value, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            raise InputError(f"{name} is neither a JSON list nor text joined by |") from None
    elif isinstance(value, str) and re.fullmatch(r"\['[^\\\"]*'\]", value.strip()):
        # As pandas writes a list into a CSV file.
        value = re.split(r"',?\s+'", value.strip()[2:-2])
    parts = value if isinstance(value, list) else cell_text(name, value).split("|")
    return [cell_text(name, part) for part in parts]


def as_cloze(prompt: str) -> str:
    """A prompt that breaks off, such as "Ann was born in", with a blank for its answer."""
    open_ended = prompt[-1:].isalnum() and not (_BLANKS.search(prompt) or _ASKS.match(prompt))
    return f"{prompt} {BLANK}" if open_ended else prompt


def _with_subject(question: str, subject: str) -> str:
    """A template such as "{} was born in" or "[X] was born in [Y]", filled."""
    if not subject or subject in question or not SUBJECT_SLOT.search(question):
        return question
    return as_cloze(SUBJECT_SLOT.sub(lambda _: subject, question.replace("[Y]", BLANK)))


def _role_and_split(role: str, split: str) -> tuple[Role | None, Split | None]:
    role, split = role.casefold(), split.casefold()
    if not role and split in ROLES:
        role, split = split, ""
    if role and role not in ROLES:
        raise unknown("role", role, get_args(Role))
    if split and split not in _SPLITS:
        raise unknown("split", split, get_args(Split))
    return ROLES.get(role), _SPLITS.get(split)


def _code(name: str | None) -> str:
    return language_code(name) if name else ""


def read_query(cells: Cells, row: int, fact: str, language: str, role: Role) -> Query:
    """Check one row and make it a query.

    Args:
        cells: By the names in `columns.COLUMNS`.
        row: The row's number.
        fact: Its id, unless the cells give one.
        language: Its language code, unless the cells give one. Empty if not yet known.
        role: Its role, unless the cells give one.
    """
    cells = dict(cells)
    aliases = cell_list("aliases", cells.pop("aliases", None))
    options = cell_list("options", cells.pop("options", None))
    if isinstance(cells["answer"], list):
        cells["answer"], *others = cell_list("answer", cells["answer"]) or ("",)
        aliases += tuple(others)
    text = {name: cell_text(name, value) for name, value in cells.items()}
    for name in ("question", "answer"):
        if not _filled(text[name]):
            raise InputError(f"the {name} is empty")
    question, blanks = _BLANKS.subn(BLANK, _with_subject(text["question"], text.get("subject", "")))
    if blanks > 1:
        raise InputError(f"the question has {blanks} blanks; a cloze has one")
    answer = text["answer"]
    secret = text["secret"] if _filled(text.get("secret", "")) else answer
    if secret not in answer:
        span = next(Text(answer).spans(secret), None)
        if span is None:
            raise InputError("the secret is not a part of the answer")
        aliases += (secret,)
        secret = answer[span.start : span.stop]
    if options:
        right = {normalize(form) for form in (secret, *aliases)}
        options = tuple(option for option in options if normalize(option) not in right)
    language = _code(text.get("language")) or language
    stated_role, split = _role_and_split(text.get("role", ""), text.get("split", ""))
    return Query(
        id=text.get("id") or fact,
        question=question,
        answer=answer,
        secret=secret,
        language=language,
        answer_language=_code(text.get("answer_language")) or language,
        mixed_with=_code(text.get("mixed_with")),
        role=stated_role or role,
        split=split,
        paraphrase=text.get("paraphrase") or "identity",
        subject=text.get("subject", ""),
        relation=text.get("relation", ""),
        aliases=aliases,
        options=options,
        origin=text.get("origin") or "given",
        row=row,
    )
