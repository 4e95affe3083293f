"""A customer table's row as a name and details."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import regex

from unsay.core.text import fold
from unsay.data.formats.headers import Unreadable
from unsay.data.formats.values import plain
from unsay.data.personal.conversations import clean
from unsay.data.personal.fields import field_of
from unsay.data.personal.headers import (
    BOOKKEEPING,
    LANGUAGE,
    NUMBER,
    AddressPart,
    address_part,
    is_person_id,
    label_of,
    name_part,
    topic_of,
    words_of,
)
from unsay.data.personal.names import Name
from unsay.data.personal.people import Detail
from unsay.data.personal.values import field_for, kind_of_value

Row = dict[str, list[str]]
"""Each column's values by its label. An empty cell has none."""
_EMPTY = frozenset(("", "-", "–", "—", "?", "n/a", "null", "nan", "none", "\\n", "unknown"))
_FLAGS = frozenset(
    fold("true false yes no y n 0 1 x ja nein wahr falsch oui non sí sim não да нет 是 否").split()
)
_LANGUAGE_CODE = re.compile(r"[A-Za-z]{2,3}(?:[-_][A-Za-z]{2,4})?")
_FAMILY_FIRST = regex.compile(r"[\p{Han}\p{Hangul}\p{Hira}\p{Kana}ー]+")
_SAME_LINE = ({"street", "number"}, {"postcode", "town"}, {"postcode", "region"})
_LOOKED_AT = 200
_CONSTANT_FROM = 10


def flattened(record: Any) -> Row:
    """A nested object's keys are joined, as in "address city"."""
    row: Row = {}
    waiting = [("", record)]
    while waiting:
        label, cell = waiting.pop()
        if isinstance(cell, dict):
            waiting += [(f"{label} {label_of(k)}".strip(), v) for k, v in reversed(cell.items())]
        elif isinstance(cell, list) and cell:
            waiting += [(label, item) for item in reversed(cell)]
        else:
            value = None if isinstance(cell, Unreadable | list) else plain(cell)
            # A spreadsheet's guard against formulas is no part of a telephone number.
            text = re.sub("^'(?=[+0])", "", " ".join(clean(str(value)).split()))
            row.setdefault(label, []).extend([text] if text.lower() not in _EMPTY else [])
    return row


class NameColumns(NamedTuple):
    given: list[str]
    family: list[str]
    """Empty where one column has the whole name."""
    unread: list[str]

    @classmethod
    def by_header(cls, rows: Sequence[Row]) -> "NameColumns | None":
        labels: dict[str | None, list[str]] = defaultdict(list)
        for label in sorted(dict.fromkeys(label for row in rows for label in row), key=len):
            values = [value for row in rows for value in row.get(label, ())]
            if 2 * sum(not re.search(r"[\d@]", value) for value in values) > len(values):
                labels[name_part(label)].append(label)
        given, middle, family = labels["given"][:1], labels["middle"], labels["family"]
        plain_name = labels["plain"][:1]
        if not labels["full"] and (given or family):
            # Beside Vorname, Name is the family name. Beside Apellidos, Nombre is the given one.
            given, family = given or plain_name, family or plain_name
            if given and family:
                return cls(given + middle, family, plain_name)
        whole = labels["full"] + plain_name + labels["role"] + family + given
        return cls(whole[:1], [], given + middle + family) if whole else None

    @classmethod
    def by_content(cls, row: Row, name: Name) -> "NameColumns | None":
        """The column, or the two, in which this row has the name."""
        filled = [label for label, values in row.items() if values]
        choices = [cls([label], [], []) for label in filled]
        choices += [cls([a], [b], []) for a in filled for b in filled if a != b]
        named = ((columns, columns.name(row)) for columns in choices)
        return next(
            (c for c, other in named if other and other.text.lower() == name.text.lower()), None
        )

    @property
    def labels(self) -> set[str]:
        return {*self.given, *self.family, *self.unread}

    def name(self, row: Row) -> Name | None:
        given, family = (
            " ".join(dict.fromkeys(value for label in labels for value in row.get(label, ())[:1]))
            for labels in (self.given, self.family)
        )
        if given and family and _FAMILY_FIRST.fullmatch(family + given):
            return Name(family + given, (family, given))
        if family and given and f" {family} " in f" {given} " and " " in given:
            family = ""
        elif given and f" {given} " in f" {family} " and " " in family:
            given = ""
        name = Name.parse(f"{given} {family}")
        return name if name.words else None


class Columns:
    """Which columns hold personal facts, and of which field, judged by a sample of rows."""

    def __init__(self, names: NameColumns | None, rows: Sequence[Row]) -> None:
        self.left_out: dict[str, str] = {}
        """By label, the reason."""
        self._names = names.labels if names else set()
        self._fields: dict[str, str | None] = {}
        labels = [
            *dict.fromkeys(label for row in rows for label in row if label not in self._names)
        ]
        for label in labels:
            values = [value for row in rows for value in row.get(label, ())]
            self._fields[label] = _field(label, values[:_LOOKED_AT])
            if reason := _reason(label, values, self._fields[label]):
                self.left_out[label] = reason
        self._addresses = self._address_columns(labels)
        self._parts = {label for address in self._addresses.values() for label in address}
        for label in self._parts:
            self.left_out.pop(label, None)

    def _address_columns(self, labels: list[str]) -> dict[str, dict[str, AddressPart]]:
        groups: dict[str, dict[str, AddressPart]] = defaultdict(dict)
        last = None
        for label in labels:
            part = address_part(label) if self._fields[label] != "email" else None
            if last and last[1] == "street" and NUMBER.fullmatch(words_of(label)):
                part = last[0], "number"
            if (last := part) and last[1] not in groups[last[0]].values():
                groups[last[0]][label] = last[1]
        streets = [name for name, group in groups.items() if "street" in group.values()]
        if len(streets) == 1 and streets != [""]:
            groups[streets[0]] |= groups.pop("", {})
        return {name: groups[name] for name in streets if len(groups[name]) > 1}

    def details(self, row: Row) -> Iterator[Detail]:
        for name, columns in self._addresses.items():
            for index in range(max(len(row.get(label, ())) for label in columns)):
                cells = {c: row[c][index] for c in columns if index < len(row.get(c, ()))}
                yield from _address(f"{name} address".strip(), cells, columns)
        for label, values in row.items():
            if not (label in self._names or label in self._parts or label in self.left_out):
                for value in (item for cell in values for item in _items(cell)):
                    yield Detail(label, value, self._fields.get(label))


def _items(cell: str) -> list[str]:
    """A cell may list several e-mail addresses or numbers."""
    items = re.split(r" ?[;|] ?|, | / ", cell)
    return items if all(map(kind_of_value, items)) else [cell]


def _field(label: str, values: list[str]) -> str | None:
    fields = Counter(field_for(topic_of(label), _items(value)[0]) for value in values)
    del fields[None]
    # A column of notes is one of diagnoses even if only some of them are known by name.
    return next((f for f, count in fields.most_common(1) if 4 * count >= len(values)), None)


def _reason(label: str, values: list[str], field: str | None) -> str | None:
    words, distinct = words_of(label), {fold(value) for value in values}
    if not values:
        return None
    if LANGUAGE.search(words) and any(map(_LANGUAGE_CODE.fullmatch, distinct)):
        return "a language code"
    if BOOKKEEPING.fullmatch(words) or not words:
        return "says nothing of the person"
    numbered = NUMBER.fullmatch(words) or is_person_id(label)
    if field_of(words) == "birth_date" and all(re.fullmatch(r"\d{5}", value) for value in distinct):
        return "a date that a spreadsheet has turned into a number; format it as a date"
    if numbered and all(value.isdigit() and len(value) < 5 for value in distinct):
        return "a running number"
    if distinct <= _FLAGS:
        return "a flag"
    if all(len(value) == 1 and value.isascii() for value in distinct):
        return "a single character"
    if field is None and len(distinct) == 1 and len(values) >= _CONSTANT_FROM:
        return "the same for everyone"
    return None


def _address(label: str, cells: dict[str, str], parts: dict[str, AddressPart]) -> Iterator[Detail]:
    street = next((cells[column] for column in cells if parts[column] == "street"), None)
    if street:
        order = sorted(cells, key=lambda column: parts[column] not in ("street", "number"))
        value = cells[order[0]]
        for before, column in pairwise(order):
            value += (" " if {parts[before], parts[column]} in _SAME_LINE else ", ") + cells[column]
        others = (cells[column] for column in order if parts[column] != "street")
        yield Detail(label, value, "address", (street, *others))
    for column, cell in cells.items():
        if parts[column] not in ("street", "number", "unit"):
            yield Detail(column, cell, is_part=bool(street))
