"""Whom a training record is about."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from unsay.core.matching import Span, Text
from unsay.data.personal.conversations import Conversation
from unsay.data.personal.mentions import Candidate, Mention, Roster, Strength
from unsay.data.personal.people import Detail, Person, overlap
from unsay.data.personal.scanning import skeleton
from unsay.data.personal.values import kind_of_value, typed_values

_TELLING_LENGTH = 4


class Naming(NamedTuple):
    turn: int
    span: Span
    person: Person


@dataclass
class Attribution:
    conversation: Conversation
    namings: list[Naming] = field(default_factory=list)
    """In the order of the text."""
    identified: list[Person] = field(default_factory=list)
    """Those of whom it has an identifier."""
    doubtful: list[Person] = field(default_factory=list)
    """Those whom a name in it may mean, with nothing to decide."""

    @cached_property
    def text(self) -> Text:
        return Text(self.conversation.text)

    @property
    def spoken(self) -> str:
        """Without the system prompt, whose names and numbers are the company's."""
        return "\n".join(turn.text for turn in self.conversation.turns if turn.speaker != "system")

    @property
    def people(self) -> list[Person]:
        """The one whom it is mainly about comes first."""
        turns = self.conversation.turns
        namings = sorted(self.namings, key=lambda naming: turns[naming.turn].speaker == "system")
        return list(dict.fromkeys([*(naming.person for naming in namings), *self.identified]))

    def spelling(self, naming: Naming) -> str:
        return self.conversation.turns[naming.turn].text[slice(*naming.span)]


class Attributor:
    """For what is known of the person and of the others at one time."""

    def __init__(self, roster: Roster, subject: Person, others: Sequence[Person]) -> None:
        self._roster = roster
        owners: dict[str, list[tuple[Person, Detail]]] = defaultdict(list)
        for person in dict.fromkeys([subject, *others]):
            for detail in (detail for detail in person.details if detail.is_identifier):
                owners[detail.key].append((person, detail))
        self._clues = [
            (clue, person, detail)
            for (person, detail), *rest in owners.values()
            if detail.key not in person.shared and all(other is person for other, _ in rest)
            for clue in sorted(detail.clues)
        ]
        self._subjects_clues = [clue for clue in self._clues if clue[1] is subject]

    def attribute(self, conversation: Conversation) -> Attribution:
        result = Attribution(conversation)
        mentions = [
            (index, mention)
            for index, turn in enumerate(conversation.turns)
            for mention in self._roster.mentions(turn.text)
        ]
        result.identified = self._identified(result, [mention for _, mention in mentions])
        # Frau Müller is Anna Müller in a record that has her whole name too.
        for turn, mention in sorted(mentions, key=lambda pair: -pair[1][0].strength):
            if meant := _meant(mention, result):
                result.namings.append(Naming(turn, meant.span, meant.person))
            elif mention[0].strength > Strength.GIVEN_NAME:
                result.doubtful += [candidate.person for candidate in _rivals(mention)]
        result.namings.sort(key=lambda naming: naming[:2])
        return result

    def _identified(self, result: Attribution, mentions: list[Mention]) -> list[Person]:
        letters = skeleton(result.conversation.text)
        named = [m[0].person for m in mentions if m[0].strength >= Strength.WHOLE]
        # Other people's identifiers matter only where no name says whose the record is.
        clues = self._subjects_clues if named else self._clues
        clued = dict.fromkeys((person, detail) for clue, person, detail in clues if clue in letters)
        return [
            person
            for person, detail in clued
            if detail.is_in(result.text) and not _is_anothers(detail, person, named, result.text)
        ]


def _is_anothers(detail: Detail, person: Person, named: list[Person], text: Text) -> bool:
    """Whether it stands only as a part of a named person's value: their street, in their town."""
    theirs = [
        span for other in named if other is not person for span, _ in other.given_in(text.text)
    ]
    return all(
        any(
            overlap(span, other) and other.stop - other.start > span.stop - span.start
            for other in theirs
        )
        for span in detail.spans(text)
    )


def _rivals(mention: Mention) -> list[Candidate]:
    """Those who fit the whole of what stands there."""
    best = mention[0]
    least = min(best.strength, Strength.WHOLE)
    return [other for other in mention if other.span == best.span and other.strength >= least]


def _meant(mention: Mention, result: Attribution) -> Candidate | None:
    best, rivals = mention[0], _rivals(mention)
    is_whole = best.strength >= Strength.WHOLE
    if is_whole and len(rivals) == 1 and not best.person.has_homonym:
        return best
    people = result.people
    present = [other for other in (rivals if is_whole else mention) if other.person in people]
    if fitting := present or [other for other in rivals if _has_details(other, rivals, result)]:
        return fitting[0] if len(fitting) == 1 else None
    tied = len(rivals) > 1 and rivals[1].strength == best.strength
    if tied or best.person.has_homonym or best.strength < Strength.SHORT:
        return None
    return best if is_whole or not _contradicts(best.person, result) else None


def _has_details(candidate: Candidate, rivals: list[Candidate], result: Attribution) -> bool:
    """Whether the record has a value of theirs that no namesake has."""
    person = candidate.person
    common = {d.key for other in rivals if other is not candidate for d in other.person.details}
    common |= person.shared_with_namesakes
    # Without a table, nothing shows how many other Müllers have asthma.
    return any(
        (len(detail.value) >= _TELLING_LENGTH or candidate.strength >= Strength.WHOLE)
        and detail.key not in common
        and (detail.in_table or candidate.strength >= Strength.SHORT)
        for _, detail in person.given_in(result.text.text)
    )


def _contradicts(person: Person, result: Attribution) -> bool:
    """Whether it gives an e-mail address, say, and the person is known to have another."""
    kinds = {kind_of_value(detail.value) for detail in person.details}
    return any(kind in kinds for _, kind in typed_values(result.spoken))
