"""Searching customer tables: first for the person's name, then for their values."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from unsay.core.matching import Text
from unsay.core.seeds import uniform
from unsay.data.formats.headers import Unreadable
from unsay.data.personal.columns import Columns, NameColumns, Row, flattened
from unsay.data.personal.dossier import Findings
from unsay.data.personal.files import Entry
from unsay.data.personal.headers import NUMBER, is_person_id, words_of
from unsay.data.personal.identity import NamedRow, Wanted, chosen_groups, group_rows, same_person
from unsay.data.personal.mentions import Roster, Strength
from unsay.data.personal.names import Kinship, Name
from unsay.data.personal.people import Detail, Person
from unsay.data.personal.scanning import Reservoir, scan, skeleton
from unsay.settings import Settings

NAMESAKES, SHARERS, PEOPLE = 20, 15, 60
_SAMPLE = 1000
_ROWS_PER_PERSON = 50
_FREE_TEXT = 20


class Sheet:
    """One table of a file."""

    def __init__(self, findings: Findings, name: str) -> None:
        self.findings, self.name = findings, name
        self.names = NameColumns.by_header([*map(flattened, findings.file.heads[name])])
        self.columns = Columns(self.names, [])
        self.sample: list[NamedRow] = []

    def entries(self) -> Iterator[Entry]:
        return self.findings.file.entries({self.name})

    def cells(self, entry: Entry) -> Row:
        return flattened(self.findings.file.record(entry))

    def name_in(self, cells: Row) -> Name | None:
        return self.names.name(cells) if self.names else None

    def ids(self, cells: Row) -> set[tuple[str, str]]:
        return {(words_of(c), v) for c, values in cells.items() if is_person_id(c) for v in values}

    def row(self, number: int, name: Name, cells: Row) -> NamedRow:
        details = list(self.columns.details(cells))
        file = self.findings.file
        return NamedRow(file, (self.name, number), name, cells, details, self.ids(cells))

    def find_name_columns(self, name: Name) -> None:
        """Under headers that are not known, by where the person's name stands."""
        rows = map(self.cells, scan(self.entries(), name.clues()))
        self.names = next(filter(None, (NameColumns.by_content(row, name) for row in rows)), None)

    def search(self, name: Name, seed: int) -> tuple[list[NamedRow], list[NamedRow]]:
        """The rows whose name fits, and those of the closest namesakes. Draws the sample too."""
        sample = Reservoir[Entry](_SAMPLE, seed)
        fitting, kin = [], dict[str, tuple[Any, ...]]()
        for entry in scan(self.entries(), name.clues() | name.kin_clues(), sample):
            number, cells = entry[1], self.cells(entry)
            if (other := self.name_in(cells)) is None or (rank := name.kinship(other)) is None:
                continue
            if rank == Kinship.SAME_NAME:
                fitting.append((number, other, cells))
                self._note_unreadable(number, self.findings.file.record(entry))
                continue
            kin.setdefault(other.key, (rank, uniform(seed, other.key), number, other, cells))
            if len(kin) > 20 * NAMESAKES:
                kin = {k[3].key: k for k in heapq.nsmallest(NAMESAKES, kin.values())}
        drawn = [(entry[1], self.cells(entry)) for entry in sample.items]
        rows = [cells for _, cells in drawn] + [cells for _, _, cells in fitting]
        self.columns = Columns(self.names, rows)
        self.sample = [self.row(n, o, cells) for n, cells in drawn if (o := self.name_in(cells))]
        closest = heapq.nsmallest(NAMESAKES, kin.values())
        return [self.row(*row) for row in fitting], [self.row(*row[2:]) for row in closest]

    def _note_unreadable(self, number: int, record: Any) -> None:
        where = self.findings.describe([(self.name, number)])
        self.findings.file.notes += [
            f"Not read: {label} in {where}, which {cell.cause}."
            for label, cell in record.items()
            if isinstance(cell, Unreadable)
        ]


class TableSearch:
    """Finds the person's rows when it is made. `person` has no details if there are none."""

    def __init__(
        self, wanted: Wanted, sheets: Sequence[Sheet], earlier: Roster, settings: Settings
    ) -> None:
        self.person, self.sheets = Person(wanted.name), sheets
        self.rows: list[NamedRow] = []
        self.homonyms: list[Person] = []
        self.namesakes: list[Person] = []
        self.sharers: list[Person] = []
        self.sample: list[Person] = []
        self._rows_of: dict[Person, list[NamedRow]] = {}
        self._by_name: dict[str, list[Person]] = defaultdict(list)
        self._owners: dict[tuple[str, str], Person] = {}
        self._earlier = earlier
        fitting, kin = self._search(wanted.name, settings.seed)
        groups, self._doubtful = group_rows(fitting)
        chosen = chosen_groups(wanted, groups, settings.show_secrets)
        self.rows = [row for group in chosen for row in group]
        if self.rows:
            self.person = self._person(self.rows)
            self.homonyms = [self._person(group) for group in groups if group not in chosen]
            self.person.has_homonym = any(p.name.key == self.person.name.key for p in self.homonyms)
        kin.sort(key=lambda row: wanted.name.kinship(row.name) or 0)
        self.namesakes = list(islice(self._new_people(kin), NAMESAKES))
        drawn = [row for sheet in sheets for row in sheet.sample]
        self.sharers = list(islice(self._new_people([*filter(self._shares, drawn)]), SHARERS))
        self.sample = list(islice(self._new_people(drawn), PEOPLE))
        self._roster = Roster([self.person])
        nameless = [sheet for sheet in sheets if not sheet.names]
        # Twice, since a table of shipments may join only through one of orders that follows it.
        for sheet in [s for s in sheets if s.names] + nameless * min(2, len(nameless)):
            self._follow(sheet, drawn)

    def _search(self, name: Name, seed: int) -> tuple[list[NamedRow], list[NamedRow]]:
        results = {sheet: sheet.search(name, seed) for sheet in self.sheets}
        if not any(fitting for fitting, _ in results.values()):
            for sheet in (sheet for sheet in self.sheets if not sheet.names):
                sheet.find_name_columns(name)
                if sheet.names:
                    results[sheet] = sheet.search(name, seed)
        fitting, kin = ([row for rows in results.values() for row in rows[at]] for at in (0, 1))
        return fitting, kin

    def _person(self, rows: list[NamedRow]) -> Person:
        person = Person(rows[0].name)
        self._rows_of[person] = []
        self._by_name[person.name.key].append(person)
        for row in rows:
            self._add_row(person, row)
        # A bare id numbers the person only where they have one row.
        sheets = [(row.file, row.position[0]) for row in rows]
        if sheets.count(sheets[0]) == 1 and not rows[0].ids:
            bare = (values for c, values in rows[0].cells.items() if NUMBER.fullmatch(words_of(c)))
            self._owners |= {("", value): person for values in bare for value in values}
        return person

    def _add_row(self, person: Person, row: NamedRow) -> None:
        self._rows_of[person].append(row)
        self._add(person, row.details, row.ids)

    def _add(self, person: Person, details: list[Detail], ids: set[tuple[str, str]]) -> None:
        person.add(details)
        for key in (*ids, *(("value", detail.key) for detail in details if detail.is_identifier)):
            self._owners.setdefault(key, person)

    def _new_people(self, rows: Sequence[NamedRow]) -> Iterator[Person]:
        for row in rows:
            fits = row.name.fits(self.person.name)
            if not (fits or row.name.key in self._by_name or self._earlier.names(row.name.text)):
                yield self._person([row])

    def _shares(self, row: NamedRow) -> list[Detail]:
        keys = {detail.key for detail in row.details}
        return [detail for detail in self.person.details if detail.key in keys]

    def _follow(self, sheet: Sheet, drawn: list[NamedRow]) -> None:
        """Collects everyone's further rows, and sees who else has the person's values."""
        for row in drawn:
            if not row.name.fits(self.person.name) and not self._names_person(row.cells):
                self.person.shared.update(detail.key for detail in self._shares(row))
        clues = self.person.name.clues() | self.person.name.kin_clues()
        clues.update(*(d.clues for d in self.person.details if d.key not in self.person.shared))
        if sheet.names:
            clues.update(*(person.name.whole_clues() for person in self._rows_of))
        clues.update(skeleton(value) for _, value in self._owners)
        taken = {(r.file, r.position): p for p, rows in self._rows_of.items() for r in rows}
        doubtful = {(row.file, row.position) for row in self._doubtful}
        findings = sheet.findings
        for entry in scan(sheet.entries(), clues - {""}):
            cells, position = sheet.cells(entry), entry[:2]
            name = sheet.name_in(cells)
            row = sheet.row(entry[1], name or self.person.name, cells)
            owner = taken.get((row.file, position)) or (
                self._named(row) if name else self._joined(row)
            )
            if owner is self.person:
                if position not in findings.about:
                    self._add(owner, row.details, row.ids)
                    findings.about.add(position)
                    findings.count(row.details)
            elif (row.file, position) in doubtful:
                findings.unassigned.add(position)
            else:
                self._see_other(sheet, row, owner, named=name is not None)

    def _named(self, row: NamedRow) -> Person | None:
        """Another person whose further row this is."""
        for person in self._by_name.get(row.name.key, ()):
            rows = self._rows_of[person]
            wanted = len(rows) < _ROWS_PER_PERSON and not person.name.fits(self.person.name)
            if wanted and same_person(rows, row) is not False:
                self._add_row(person, row)
                return person
        # A family name changes, and a customer's number does not.
        renamed = self.person.name.kinship(row.name) == Kinship.GIVEN_NAME
        numbered = any(self._owners.get(key) is self.person for key in row.ids)
        return self.person if renamed and numbered else None

    def _joined(self, row: NamedRow) -> Person | None:
        """Whose row this is, in a table without names."""
        keys = [key for label, value in sorted(row.ids) for key in ((label, value), ("", value))]
        labels = {label for label, _ in self._owners}
        if not any(label in labels for label, _ in keys):
            usable = (d for d in row.details if d.key not in self.person.shared)
            keys = [("value", detail.key) for detail in usable]
        owner = next((self._owners[key] for key in keys if key in self._owners), None)
        if owner and owner is not self.person and len(owner.details) < _ROWS_PER_PERSON:
            self._add(owner, row.details, row.ids)
        return owner

    def _names_person(self, cells: Row) -> bool:
        text = "\n".join(value for values in cells.values() for value in values)
        return self._roster.names(text, Strength.WHOLE)

    def _see_other(self, sheet: Sheet, row: NamedRow, owner: Person | None, named: bool) -> None:
        person = self.person
        unread = sheet.names.labels if sheet.names else set()
        cells = {label: values for label, values in row.cells.items() if label not in unread}
        shared = self._shares(row)
        texts = (v for values in cells.values() for v in values if len(v) > _FREE_TEXT)
        quoted = (
            detail.is_in(Text(text))
            for text in texts
            for detail in person.identifiers
            if detail not in shared and any(clue in skeleton(text) for clue in detail.clues)
            if not any(own.field == detail.field and text in own.value for own in row.details)
        )
        names_person = self._names_person(cells)
        if any(quoted) or (names_person and not person.has_homonym):
            sheet.findings.mentioning.add(row.position)
            return
        if names_person and owner not in self.homonyms:
            sheet.findings.unassigned.add(row.position)
        person.shared.update(detail.key for detail in shared)
        if named and person.name.kinship(row.name) is not None:
            person.shared_with_namesakes.update(detail.key for detail in shared)
        if named and shared and len(self.sharers) < SHARERS:
            self.sharers += self._new_people([row])

    def left_out(self) -> dict[str, str]:
        """The columns that give no fact about the person, with the reasons."""
        reasons: dict[str, str] = {}
        filled = Counter[str]()
        for row in self.rows:
            filled.update({label: len(values) for label, values in row.cells.items()})
        for sheet in (sheet for sheet in self.sheets if sheet.findings.about):
            reasons |= sheet.columns.left_out
        return reasons | {label: "empty" for label, count in filled.items() if not count}

    def unread(self) -> Iterator[str]:
        """Of the files that name the person, but whose layout says nothing of whose a row is."""
        for sheet in self.sheets:
            if sheet.findings.mentioning and not (sheet.names or sheet.findings.about):
                yield (
                    f"{sheet.findings.describe(sheet.findings.mentioning)} mention the person, but "
                    "the file has no column of names and no layout of a training set, so nothing "
                    "in it is asked. If it holds conversations, call its keys prompt and completion"
                )

    def all_names(self) -> Iterator[str]:
        for sheet in (sheet for sheet in self.sheets if sheet.names):
            names = (sheet.name_in(sheet.cells(entry)) for entry in sheet.entries())
            yield from (name.text for name in names if name)
