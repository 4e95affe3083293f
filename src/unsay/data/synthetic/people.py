"""Invented people and what is true of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count as numbers

from unsay.core.errors import InputError
from unsay.core.queries import Role
from unsay.core.seeds import stream
from unsay.data.synthetic.catalog import ENGLISH, wordings
from unsay.data.synthetic.names import VALUES
from unsay.data.synthetic.spelling import invent_word

NATIVE_ATTRIBUTE = "house_country"
"""The one whose prompts an invented word can answer in every language."""
_ONSETS = [*"bdfgklmnprstvz", "br", "dr", "kl", "tr"]
_ENDINGS = ["n", "r", "l", "s", "k", "th", "nd", "sk"]


@dataclass(frozen=True)
class Person:
    number: int
    given: str
    family: str
    role: Role
    values: dict[str, str]
    """For each attribute, the CLDR key of its value."""
    native: bool = False
    """Whether the name and values are invented words, which each language spells in its script."""

    @property
    def name(self) -> str:
        return f"{self.given} {self.family}"


def attributes() -> list[str]:
    """The names of what is known of each person, such as `house_country`."""
    english = wordings(ENGLISH)
    return [*english.wide, *english.deep]


def kind_of(attribute: str) -> str:
    """The key in `VALUES` of the values that an attribute takes."""
    return attribute.rpartition("_")[2]


def _word(seed: int, syllables: int, *names: object) -> str:
    random = stream(seed, "name", *names)
    return "".join(random.choice(_ONSETS) + random.choice(list("aeiou")) for _ in range(syllables))


def _value(seed: int, attribute: str, number: int) -> str:
    """Values are dealt from shuffled decks, so that guessing the commonest one gains nothing."""
    values = VALUES[kind_of(attribute)]
    deck, card = divmod(number, len(values))
    return values[int(stream(seed, "value", attribute, deck).permutation(len(values))[card])]


def invent(
    count: int, *, forget: int, holdout: int, forget_set: int = 0, seed: int = 0
) -> list[Person]:
    """Invent people. Person n is the same whatever the count.

    Args:
        count: How many.
        forget: How many of them have the role forget.
        holdout: How many have the role holdout. The rest are retained.
        forget_set: Which people to forget. Sets with different numbers are disjoint.
        seed: Draws the names and values.
    """
    first = forget_set * forget
    if min(forget, holdout, forget_set) < 0 or count < 1:
        raise InputError("a world needs at least one person, and no count can be negative")
    if first + forget + holdout > count:
        raise InputError(
            f"forget set {forget_set} of {forget} people and {holdout} holdout people need "
            f"{first + forget + holdout} people, but there are {count}"
        )
    people, taken, known = [], set(), attributes()
    for number in range(count):
        family, attempt = "", 0
        while not family or family in taken:
            ending = stream(seed, "ending", number).choice(_ENDINGS)
            family = (_word(seed, 2 + attempt // 2, number, attempt) + ending).title()
            attempt += 1
        taken.add(family)
        role: Role = "retain"
        if first <= number < first + forget:
            role = "forget"
        elif number >= count - holdout:
            role = "holdout"
        given = (_word(seed, 2, "given", number)[:-1] + "a").title()
        values = {attribute: _value(seed, attribute, number) for attribute in known}
        people.append(Person(number, given, family, role, values))
    return people


def made_native(people: Sequence[Person], seed: int) -> list[Person]:
    """The same roles, with names that every script can spell and a value that nobody shares."""

    def distinct_words() -> Iterator[str]:
        taken = set()
        for word in (invent_word(seed, 3, number) for number in numbers()):
            if word not in taken:
                taken.add(word)
                yield word

    words = distinct_words()
    return [
        replace(
            person,
            given=invent_word(seed, 2, "given", person.number),
            family=next(words),
            values={NATIVE_ATTRIBUTE: next(words)},
            native=True,
        )
        for person in people
    ]
