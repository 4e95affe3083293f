"""Which of several rows with one name are the person's."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from anyascii import anyascii
from rapidfuzz import fuzz, process

from unsay.core.errors import InputError
from unsay.data.errors import abridged
from unsay.data.personal.columns import Row
from unsay.data.personal.files import Position, RecordFile
from unsay.data.personal.names import Name
from unsay.data.personal.people import Detail
from unsay.data.personal.values import masked, value_key

_BRACKETS = re.compile(r"<([^<>]*)>")
_SHOWN = 10
_NEAREST = 5
# What tells whether two rows are of one person, the surest first.
_TELLING = (("birth_date",), ("id_number",), ("id", "email"), ("phone", "address"))


class Wanted(NamedTuple):
    name: Name
    identifiers: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Wanted":
        """As in "Anna Müller <anna.m@example.net>"."""
        bare = _BRACKETS.sub(" ", text)
        identifiers = tuple(value.strip() for value in _BRACKETS.findall(text))
        name = Name.parse(bare)
        if not name.words or re.search(r"[<>@\d]", bare) or not all(map(value_key, identifiers)):
            raise InputError(
                f"cannot read the person {text!r}; give a name, or a name and one of the person's "
                'values, as in "Anna Müller <anna.m@example.net>"'
            )
        return cls(name, identifiers)


@dataclass(eq=False)
class NamedRow:
    file: RecordFile
    position: Position
    name: Name
    cells: Row
    details: list[Detail]
    ids: set[tuple[str, str]]
    """The label and value of each cell that numbers the person."""

    @property
    def where(self) -> str:
        sheet, number = self.position
        return f"{self.file.path.name}{f' {sheet!r}' if sheet else ''} row {number}"

    def holds(self, identifier: str) -> bool:
        cells = (value for values in self.cells.values() for value in values)
        return value_key(identifier) in {*map(value_key, cells), *(d.key for d in self.details)}


def date_key(date: str) -> str:
    """Only its year can be told whatever its format."""
    return "".join(re.findall(r"(?:19|20)\d\d", date)[:1]) or date


def _telling_values(rows: Iterable[NamedRow]) -> dict[tuple[str, str], set[str]]:
    """By field, and for those that tables write in their own ways by table or label."""
    values = defaultdict(set)
    for row in rows:
        for label, value in row.ids:
            values["id", label].add(value)
        for detail in row.details:
            if detail.field == "birth_date":
                values["birth_date", ""].add(date_key(detail.value))
                values["birth_date", str(row.file.path)].add(detail.key)
            elif detail.field:
                scope = str(row.file.path) if detail.field == "address" else ""
                values[detail.field, scope].add(detail.key)
    return values


def same_person(rows: Sequence[NamedRow], row: NamedRow) -> bool | None:
    """None if nothing but the name shows it."""
    ours, theirs = _telling_values(rows), _telling_values([row])
    for fields in _TELLING:
        agree = [bool(ours[k] & theirs[k]) for k in ours.keys() & theirs.keys() if k[0] in fields]
        if fields == ("birth_date",) and not all(agree):
            return False
        if agree and fields != ("birth_date",):
            return any(agree)
    return True if ours["birth_date", ""] & theirs["birth_date", ""] else None


def group_rows(rows: Sequence[NamedRow]) -> tuple[list[list[NamedRow]], list[NamedRow]]:
    """Each person's rows, and the rows that could be of several."""
    groups: list[list[NamedRow]] = []
    doubtful = []
    for row in sorted(
        rows, key=lambda row: (row.name.is_abbreviated, -len(_telling_values([row])))
    ):
        verdicts = [(group, same_person(group, row)) for group in groups]
        proven = [group for group, same in verdicts if same]
        possible = [g for g, same in verdicts if same is None and g[0].name.fits(row.name)]
        if proven:
            proven[0].append(row)
        elif len(possible) == 1 and possible[0][0].name.key == row.name.key:
            possible[0].append(row)
        elif len(possible) > 1 or (possible and row.name.is_abbreviated):
            doubtful.append(row)
        else:
            groups.append([row])
    return groups, doubtful


def describe(rows: Sequence[NamedRow], show_secrets: bool) -> str:
    details = sorted(rows[0].details, key=lambda d: (d.field != "email", not d.is_identifier))
    shown = [f"{d.label} {d.value if show_secrets else masked(d.value)}" for d in details[:1]]
    return f"{rows[0].where} ({', '.join([rows[0].name.text, *shown])})"


def ambiguous(name: Name, people: Sequence[str]) -> InputError:
    return InputError(
        f"{len(people)} people fit the name {name.text!r}: {abridged(people, _SHOWN)}. Add a value "
        f'that only one of them has, as in --person "{name.text} <EMAIL OR NUMBER>"'
    )


def chosen_groups(
    wanted: Wanted, groups: list[list[NamedRow]], show_secrets: bool
) -> list[list[NamedRow]]:
    """Those that are the person's: the only one, or one for each identifier."""
    selections = [
        [group for group in groups if any(row.holds(identifier) for row in group)]
        for identifier in wanted.identifiers
    ]
    chosen = [selection[0] for selection in selections if len(selection) == 1]
    if chosen or not groups:
        return [group for group in groups if group in chosen]
    fitting = [g for g in groups if all(g in selection for selection in selections if selection)]
    people = [describe(group, show_secrets) for group in fitting or groups]
    if selections and not any(selections):
        raise InputError(
            f"no row with the name {wanted.name.text!r} has the value in angle brackets. "
            f"Those with the name: {abridged(people, _SHOWN)}"
        )
    if len(people) > 1:
        raise ambiguous(wanted.name, people)
    return fitting


def _sound(text: str) -> str:
    return re.sub("[^a-z ]", "", re.sub("(?<=[a-z])(?=[A-Z])", " ", anyascii(text)).lower())


def not_found(
    name: Name, names: Iterable[str], cause: str = "is in none of the records"
) -> InputError:
    nearest = process.extract(
        name.text, list(dict.fromkeys(names)), scorer=fuzz.WRatio, processor=_sound, limit=_NEAREST
    )
    best = [text for text, score, _ in nearest if score >= nearest[0][1] - 15]
    return InputError(
        f"{name.text!r} {cause}" + (f"; the nearest names: {', '.join(best)}" if best else "")
    )
