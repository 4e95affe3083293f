"""Multiple choice, where the answer may be an option's letter or number in place of its text.

`B` can be a blood group and `2` a number of children, so a whole table decides how it is read.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from unsay.data.languages import name_words
from unsay.data.rows import cell_items, cell_text

AMBIGUOUS = (
    "the answer seems to be a place among the choices, so write it out. If it is the answer "
    "itself, name the column of options 'distractors'"
)
RESOLVED = "The answer is taken as an option's letter or number"
_LETTERS = "abcdefghij"
_ORDERS = (_LETTERS, "123456789", "0123456789")
_OPTION_COLUMN = re.compile(r"(|op|opt|option|choice|answer|mc_answer)_?([a-j]|\d)")
_POINTER = re.compile(r"(?:(?:option|choice)[ _]?)?\(?([a-j]|\d\d?)(?:[).:]\s+(.+)|[).:]?)", re.I)
_SEVERAL = re.compile(r"[A-J](?:\s*[,;|]\s*[A-J])+")
_LABEL = re.compile(r"^\(?[A-Ja-j][).:]\s+")
_SYMBOL = re.compile(r"[^\W\d]{1,2}[+-]?|\d")


def option_columns(names: Sequence[str]) -> dict[str, str]:
    """By label, the headers of a series such as `a`, `b`, `c` or `option_1`, `option_2`."""
    series: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if match := _OPTION_COLUMN.fullmatch(name):
            prefix, label = match.groups()
            # Bare numbers stand for a missing header, and `answer_2` beside `answer` is an alias.
            if label.isalpha() or (prefix and not (prefix == "answer" and "answer" in names)):
                series[prefix][label] = name
    for headers in series.values():
        labels = "".join(sorted(headers))
        if len(labels) > 1 and any(order.startswith(labels) for order in _ORDERS):
            return dict(sorted(headers.items()))
    return {}


def labelled_options(cell: Any) -> dict[str, Any] | None:
    """Options by label: from an object, from lists `label` and `text`, or from a list of those."""
    if isinstance(cell, list) and cell and all(isinstance(item, dict) for item in cell):
        cell = {key: [item.get(key) for item in cell] for key in ("label", "text")}
    if not isinstance(cell, dict):
        return None
    labels, texts = cell.get("label"), cell.get("text")
    if isinstance(labels, list) and isinstance(texts, list) and len(labels) == len(texts):
        return {cell_text("a label", a).casefold(): b for a, b in zip(labels, texts, strict=True)}
    return {label.casefold(): text for label, text in cell.items()}


class Pointer(NamedTuple):
    """An answer that has the form of an option's letter or number."""

    answer: str
    options: list[str]
    readings: dict[str, str]
    """By way of counting, the option that it would mean."""
    wrong_only: bool
    """Whether the column is our own `options`, which need hold only wrong answers."""

    @property
    def is_like_options(self) -> bool:
        """As the blood group A is like B and AB."""
        return all(
            _SYMBOL.fullmatch(option) and option.isdigit() == self.answer.isdigit()
            for option in filter(None, self.options)
        )


def find_pointer(answer: Any, options: Any, labels: Sequence[str], header: str) -> Pointer | None:
    """The row's answer as a pointer, or None if it can only be the answer itself.

    Args:
        answer: The answer's cell.
        options: The cell of options, in their order.
        labels: The options' labels, if the table gives any.
        header: The header of `options`.
    """
    text = "|".join(cell_items("answer", answer if isinstance(answer, list) else [answer]))
    match = _POINTER.fullmatch(text)
    if not (match or text.casefold() in labels or _SEVERAL.fullmatch(text)):
        return None
    words, texts = name_words(header), cell_items("options", options)
    if any(word.startswith(("distractor", "wrong")) for word in words):
        return None
    if all(map(_LABEL.match, texts)):
        texts = [_LABEL.sub("", option) for option in texts]
    key, positions = (match[1] if match else text).casefold(), {}
    if key in labels:
        positions = {"label": labels.index(key)}
    elif key.isdigit():
        positions = {"from 0": int(key), "from 1": int(key) - 1}
    elif match:
        positions = {"label": _LETTERS.index(key)}
    readings = {way: texts[n] for way, n in positions.items() if 0 <= n < len(texts) and texts[n]}
    if match and match[2]:  # "B. Lisbon" repeats its option, and "B. Smith" is a name.
        readings = {way: option for way, option in readings.items() if option == match[2]}
    if not readings and match and (match[2] or key.isdigit()):
        return None
    return Pointer(text, texts, readings, "options" in words)


def resolve(pointers: Sequence[Pointer], written_out: int) -> list[str | None]:
    """The answer that each of a table's pointers means, or None where that cannot be told.

    `written_out` counts the table's other rows that have options.
    """
    if written_out:
        common = len(pointers) > written_out
        return [None if _is_suspect(row, common) else row.answer for row in pointers]
    listed = [row.answer in row.options for row in pointers]
    wrong_only = all(row.wrong_only for row in pointers)
    alike = wrong_only and all(row.is_like_options for row in pointers)
    ways = [{*row.readings} for row in pointers if row.readings]
    shared = set.intersection(*ways) if ways else set()
    # Each is a way in which the whole table makes sense.
    tables = {tuple(row.readings.get(way) for row in pointers) for way in shared}
    literal = tuple(row.answer for row in pointers)
    if (alike and not any(listed)) or (all(listed) and len(ways) < len(pointers)):
        return list(literal)
    if all(listed) or alike or (wrong_only and len(pointers) == 1):
        tables.add(literal)
    return list(tables.pop()) if len(tables) == 1 else [None] * len(pointers)


def _is_suspect(row: Pointer, common: bool) -> bool:
    """In a table that writes other answers out. `common` says that most rows have pointers."""
    if row.answer in row.options:
        return False
    if row.wrong_only:
        return common and not row.is_like_options
    return common or not row.is_like_options
