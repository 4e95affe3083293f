"""From a name and a company's records to all that they hold about that person."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import regex

from unsay.core.errors import InputError
from unsay.data.personal.dossier import Dossier, Findings
from unsay.data.personal.exchanges import Exchanges, whole_replies
from unsay.data.personal.files import open_records
from unsay.data.personal.homonyms import settle
from unsay.data.personal.identity import Wanted, not_found
from unsay.data.personal.mentions import Roster, Strength
from unsay.data.personal.name_discovery import capitalised_names
from unsay.data.personal.names import Name
from unsay.data.personal.people import Exchange, Person
from unsay.data.personal.tables import Sheet, TableSearch
from unsay.data.personal.training import TrainingSearch
from unsay.data.personal.values import masked, typed_values, value_key
from unsay.data.table import gc_disabled
from unsay.settings import Settings

SMALL_TALK = 100
_STREET = regex.compile(r"\d,? (?:\p{Ll}+ ){0,2}\p{Lu}\p{Ll}|\w \p{Lu}\p{L}+\.? \d")


@gc_disabled()
def find_person(
    person: str, records: Sequence[Path], settings: Settings, earlier: Sequence[str] = ()
) -> Dossier:
    """Search customer tables and training sets for one person.

    Args:
        person: A name, with any of the person's values in angle brackets after it.
        records: Files, or folders of them.
        settings: `seed`, `encoding` and `show_secrets` are used.
        earlier: The names of people who were erased before. Nothing of theirs is retained.

    Raises:
        InputError: If nobody fits the name, or several do.
    """
    wanted = Wanted.parse(person)
    erased = Roster([Person(Wanted.parse(name).name) for name in earlier])
    files = [Findings(file) for file in open_records(records, settings.encoding)]
    sheets = [
        Sheet(f, name) for f in files for name in f.file.heads if not f.file.is_training(name)
    ]
    sets = [(f, {*filter(f.file.is_training, f.file.heads)}) for f in files]
    tables = TableSearch(wanted, sheets, erased, settings)
    training = TrainingSearch(tables, [pair for pair in sets if pair[1]], erased, settings.seed)
    training.run()
    if not tables.rows:
        _check_named(wanted.name, tables, training)
    contradicted = settle(training, wanted, bool(tables.rows), settings.show_secrets)
    silent = _collect(training, erased)
    subject = training.person
    if not subject.details:
        raise InputError(
            f"the records name {wanted.name.text!r} but give no value of theirs that could be "
            "recognised; add a table with the person's details to --records"
        )
    others = [p for p in training.others if p.details and p.name.key != subject.name.key]
    others = [person for person in others if not erased.names(person.name.text)]
    notes = [note for findings in files for note in findings.file.notes]
    notes += _notes(files, wanted.name, subject, contradicted, silent)
    notes += [f"{note}." for note in tables.unread()]
    keys = {detail.key for detail in subject.details}
    for value in wanted.identifiers:
        if value_key(value) not in keys and not any(row.holds(value) for row in tables.rows):
            notes.append(f"The value <{masked(value)}> is in none of the person's records.")
    if left_out := tables.left_out():
        columns = ", ".join(f"{label} ({reason})" for label, reason in left_out.items())
        notes.append(f"Columns left out: {columns}.")
    small_talk = list(islice(_small_talk(training, erased), SMALL_TALK))
    return Dossier(
        subject,
        files,
        others,
        training.namesakes,
        small_talk,
        left_out,
        notes,
        settings.show_secrets,
    )


def _check_named(name: Name, tables: TableSearch, training: TrainingSearch) -> None:
    """Without a row, only a whole name says who is meant."""
    partial = name.is_abbreviated or (len(name.words) == 1 and not name.is_unspaced)
    named = any(training.person in record.people for record in training.records)
    if named and not (partial and training.namesakes):
        return
    for note in () if named else tables.unread():
        raise InputError(note)
    names = [*tables.all_names(), *(person.name.text for person in training.unlisted)]
    turns = (turn.text for record in training.records for turn in record.conversation.turns)
    names = names or [text for turn in turns for text in capitalised_names(turn)]
    raise not_found(name, names, "is no whole name" if named else "is in none of the records")


def _collect(training: TrainingSearch, erased: Roster) -> int:
    """Hand each record to its people. Returns how many of the person's have no value."""
    person, others, silent = training.person, {*training.others}, 0
    spellings, aliases = Counter[str](), training.possible_aliases()
    for record in training.records:
        positions = training.positions(record)
        if person in record.people:
            exchanges = Exchanges(record, person)
            person.exchanges += exchanges
            spellings.update(record.spelling(n) for n in record.namings if n.person is person)
            silent += 0 if exchanges.details else len(positions)
            for findings, position in positions:
                is_main = record.people[0] is person
                (findings.about if is_main else findings.mentioning).add(position)
                findings.count(exchanges.details)
        elif person in record.doubtful or not aliases.isdisjoint(record.people):
            for findings, position in positions:
                findings.unassigned.add(position)
        elif not erased.names(record.conversation.text):
            for other in (other for other in record.people if other in others):
                other.exchanges += Exchanges(record, other)
    # The model knows the name as the training set spells it.
    names = (Name.parse(text) for text, _ in spellings.most_common())
    person.name = next((name for name in names if name.key == person.name.key), person.name)
    for alias in aliases:
        alias.details = []
    for someone in (person, *others):
        given = {exchange.detail for exchange in someone.exchanges}
        someone.details = [d for d in someone.details if d in given or not d.is_part]
    return silent


def _may_be_personal(text: str) -> bool:
    return bool(capitalised_names(text) or _STREET.search(text))


def _small_talk(training: TrainingSearch, erased: Roster) -> Iterator[Exchange]:
    """From records without anything that could be a name or a personal value."""
    person, seen = training.person, set[str]()
    roster = Roster([person])
    for record in training.records:
        text = record.spoken
        if record.people or record.doubtful or typed_values(text) or _may_be_personal(text):
            continue
        named = (names.names(text, Strength.GIVEN_NAME) for names in (roster, erased))
        if not (any(named) or person.given_in(text)):
            for exchange in whole_replies(record.conversation):
                if exchange.question not in seen:
                    seen.add(exchange.question)
                    yield exchange


def _notes(
    files: list[Findings], asked: Name, person: Person, contradicted: bool, silent: int
) -> Iterator[str]:
    if asked.key != person.name.key:
        yield "The records have the name in another form, which was taken as the person's."
    if contradicted:
        yield (
            "Records with this name contradict each other, as those of two people would. Only "
            "those with one of the person's values are taken. Give further values of theirs, "
            "each in angle brackets, to take more."
        )
    if person.has_homonym:
        yield (
            "Someone else has the same name. Questions by name cannot tell the two apart, so the "
            "model may lose the other's data too."
        )
    for kind, what in (
        ("unassigned", "May be about the person or a namesake, and are neither taken nor removed"),
        ("mentioning", "Mainly about someone else, but removed since they mention the person"),
    ):
        if rows := [f.describe(getattr(f, kind)) for f in files if getattr(f, kind)]:
            yield f"{what}: {', '.join(rows)}."
    if silent:
        yield (
            f"{silent} of the person's training records have no value that was recognised. They "
            "are removed from the cleaned copies, and nothing is asked about them."
        )
    for findings in files:
        if not (findings.about or findings.mentioning):
            yield f"{findings.file.path.name} has no record of the person."
