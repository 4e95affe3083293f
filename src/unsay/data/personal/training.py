"""Searching training sets, in passes that keep only the records of a few people and a sample."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from unsay.core.progress import task
from unsay.data.personal.attribution import Attribution, Attributor
from unsay.data.personal.conversations import Conversation, read_conversation
from unsay.data.personal.dossier import Findings
from unsay.data.personal.files import Entry, Position
from unsay.data.personal.mentions import Roster
from unsay.data.personal.name_discovery import NameDiscovery
from unsay.data.personal.people import Detail, Person
from unsay.data.personal.scanning import Reservoir, scan, skeleton
from unsay.data.personal.tables import NAMESAKES, PEOPLE, SHARERS, TableSearch
from unsay.data.personal.value_discovery import ValueDiscovery

_SAMPLE = 2000
_RECORDS_PER_PERSON = 100
_UNKNOWN_RECORDS = 1000
_NAMING_ROUNDS = 3
_PASSES = 3


class TrainingSearch:
    """Completes what the tables gave: people, their details, and the records of each."""

    def __init__(
        self,
        tables: TableSearch,
        sets: Sequence[tuple[Findings, set[str]]],
        earlier: Roster,
        seed: int,
    ) -> None:
        """`sets` are the files, each with those of its sheets that hold training records."""
        self.person, self._tables, self._sets = tables.person, tables, sets
        self._earlier, self._seed = earlier, seed
        self.namesakes = [*tables.homonyms, *tables.namesakes]
        self.sharers, self.sample = list(tables.sharers), list(tables.sample)
        self.unlisted: list[Person] = []
        """Those who are named in the training sets and were not drawn from a table."""
        self.copies: dict[Conversation, dict[tuple[int, Position], None]] = defaultdict(dict)
        """Each distinct record that was kept, and the sets and rows in which it stands."""
        self.records: list[Attribution] = []
        self._names = NameDiscovery(self.person)
        self._roster = self._new_roster()
        self._searched: set[str] = set()
        self._labels = {
            detail.field: detail.label
            for person in reversed([self.person, *self.sample])
            for detail in reversed(person.details)
            if detail.field
        }

    def _attributor(self) -> Attributor:
        return Attributor(self._roster, self.person, [*self.others, *self.unlisted])

    def _new_roster(self) -> Roster:
        return Roster([self.person, *self.namesakes], [*self.others, *self.unlisted])

    def attribute(self) -> None:
        self.records = list(map(self._attributor().attribute, self.copies))

    def positions(self, record: Attribution) -> list[tuple[Findings, Position]]:
        return [(self._sets[number][0], at) for number, at in self.copies[record.conversation]]

    def where(self, record: Attribution) -> str:
        findings, position = self.positions(record)[0]
        return findings.describe([position])

    def run(self) -> None:
        for number in range(_PASSES if self._sets else 0):
            if not (clues := self._clues() - self._searched):
                return
            self._searched |= clues
            self._scan(clues, sampling=number == 0)
            self._discover_names()
            if number == 0:
                self._top_up()
            self.discover_values(self.others)

    @property
    def others(self) -> list[Person]:
        return list(dict.fromkeys([*self.namesakes, *self.sharers, *self.sample]))

    def _clues(self) -> set[str]:
        clues = self.person.name.clues()
        clues.update(*(detail.clues for detail in self.person.identifiers))
        for other in self.others:
            clues |= other.name.whole_clues()
            clues.update(*(detail.clues for detail in other.identifiers if detail.in_table))
        return clues

    def _scan(self, clues: set[str], sampling: bool) -> None:
        attributor, kept = self._attributor(), Counter[Person | None]()
        others = {*self.others}
        with task("Searching the training sets", len(self._sets)) as advance:
            for number, (findings, sheets) in enumerate(self._sets):
                sample = Reservoir[Entry](_SAMPLE, self._seed)
                matches = scan(findings.file.entries(sheets), clues, sample if sampling else None)
                wanted = []
                for entry in matches:
                    conversation = read_conversation(findings.file.record(entry))
                    record = attributor.attribute(conversation)
                    if self.person not in (*record.people, *record.doubtful):
                        about = next((p for p in record.people if p in others), None)
                        kept[about] += 1
                        if kept[about] > (_RECORDS_PER_PERSON if about else _UNKNOWN_RECORDS):
                            continue
                    wanted.append((conversation, entry[:2]))
                drawn = [(read_conversation(findings.file.record(e)), e[:2]) for e in sample.items]
                for conversation, position in chain(drawn, wanted):
                    self.copies[conversation][number, position] = None
                advance(1)

    def _discover_names(self) -> None:
        for _ in range(_NAMING_ROUNDS):
            self.attribute()
            known = [p.name.text for p in (self.person, *self.others, *self.unlisted)]
            if not (people := self._names.new_people(self.records, self._roster, known)):
                return
            self.unlisted += people
            ranks = {person: self.person.name.kinship(person.name) for person in people}
            kin = [person for person in self._usable(people) if ranks[person] is not None]
            self.namesakes += kin
            self.namesakes.sort(key=lambda other: self.person.name.kinship(other.name) or 0)
            del self.namesakes[NAMESAKES + len(self._tables.homonyms) :]
            self._roster = self._new_roster()
        self.attribute()

    def _usable(self, people: Sequence[Person]) -> Iterator[Person]:
        return (person for person in people if not self._earlier.names(person.name.text))

    def _top_up(self) -> None:
        """The people drawn from a table may have no training records, or there may be no table."""
        spoken_of = {person for record in self.records for person in record.people}
        others = {*self.others}
        missing = max(0, PEOPLE - len(spoken_of & others))
        self.sample += islice((p for p in self._usable(self.unlisted) if p not in others), missing)

    def discover_values(self, others: Sequence[Person]) -> None:
        """Anew, for the person and these others. Only what a table gave is kept from before."""
        discovery = ValueDiscovery(self.records, self._labels)
        for person in (self.person, *others):
            person.details = [detail for detail in person.details if detail.in_table]
            person.add(discovery.details(person))
        for detail in self.person.details:
            self._see_sharers(detail, discovery.holders.get(detail.key, set()))
        self.attribute()

    def possible_aliases(self) -> set[Person]:
        """Unlisted people with the person's e-mail or three identifiers: Bob, for Robert."""
        ours = [detail for detail in self.person.details if detail.is_identifier]
        unlisted, held = {*self.unlisted}, defaultdict[Person, set[Detail]](set)
        for record in self.records:
            named = {naming.person for naming in record.namings}
            if len(named) == 1 and named <= unlisted:
                letters = skeleton(record.text.text)
                clued = (d for d in ours if any(clue in letters for clue in d.clues))
                held[named.pop()].update(d for d in clued if d.is_in(record.text))
        return {
            other
            for other, details in held.items()
            if any(d.field == "email" for d in details) or len(details) > 2
        }

    def _see_sharers(self, detail: Detail, holders: set[Person]) -> None:
        """A table shows who shares its values. Of other values only the records can."""
        if detail.in_table:
            return
        people = dict.fromkeys([*self.others, *self.unlisted])
        for other in (
            p for p in people if p in holders or detail.key in {d.key for d in p.details}
        ):
            self.person.shared.add(detail.key)
            if other in self.namesakes:
                self.person.shared_with_namesakes.add(detail.key)
            elif len(self.sharers) < SHARERS and other in self.sample:
                self.sharers += {other} - {*self.sharers}
