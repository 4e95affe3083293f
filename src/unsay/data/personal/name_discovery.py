"""The names of people whom no table lists: what stands where a known name stands elsewhere."""

from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from unsay.data.entities import find_names
from unsay.data.personal.attribution import Attribution
from unsay.data.personal.mentions import Roster, Strength
from unsay.data.personal.names import IS_UNSPACED, PARTICLES, TITLES, UNSPACED, Name
from unsay.data.personal.people import Person
from unsay.data.personal.values import typed_values
from unsay.data.synthetic.catalog import ENGLISH

_EDGE = "\0"
_CAPITALISED = r"\p{Lu}(?:\.|[\p{L}\p{M}]*(?:(?:-|['’](?=\p{Lu}))[\p{L}\p{M}]+)*)"
_CASELESS = rf"(?:(?![{UNSPACED}])[\p{{Lo}}\p{{M}}])+"
_EAST_ASIAN = r"[\p{Han}\p{Hangul}\p{Kana}ー]"
_NAME = (
    rf"(?<![\p{{Lu}}\p{{Ll}}\p{{M}}]){_CAPITALISED}"
    rf"(?: (?:(?:{'|'.join(sorted(PARTICLES))}) ){{0,2}}(?:d['’]|al-)?{_CAPITALISED}){{1,3}}"
    rf"|{_EAST_ASIAN}{{2,5}}?|{_EAST_ASIAN}{{1,6}}[ ・]{_EAST_ASIAN}{{1,6}}?"
    r"|\p{Han}{1,3}\p{Hira}{2,3}?"
    rf"|(?<!\p{{L}}){_CASELESS}(?: {_CASELESS}){{1,2}}?|\p{{Thai}}{{2,15}} \p{{Thai}}{{2,20}}?"
)
# Two words, or as many letters of a script without spaces, and never a number.
_UNIT = rf"(?:[{UNSPACED}]{{1,2}}|(?:(?![{UNSPACED}])[\p{{L}}\p{{M}}])+)"
_BEFORE = regex.compile(rf"(?r)(?:{_EDGE}[\p{{P}} ]*)?(?:{_UNIT}[\p{{P}} ]*){{0,2}}$")
_AFTER = regex.compile(rf"(?:[\p{{P}} ]*{_UNIT}){{0,2}}(?:[\p{{P}} ]*{_EDGE}|\p{{P}})?")
_MOST_CONTEXTS = 150


def _contexts(record: Attribution) -> Iterator[tuple[str, str]]:
    for turn, (start, stop), _ in record.namings:
        text = f"{_EDGE}{record.conversation.turns[turn].text}{_EDGE}"
        before, after = (
            _BEFORE.search(text[max(0, start - 60) : start + 1]),
            _AFTER.match(text, stop + 1),
        )
        if before and after and before[0] and after[0]:
            yield before[0], after[0]


def capitalised_names(text: str) -> list[str]:
    """Runs of two or three capitalised words that follow no house number."""
    names = (name for name in find_names(text, ENGLISH) if 0 < name.count(" ") < 3)
    return [name for name in names if not regex.search(rf"\d,? {regex.escape(name)}", text)]


def _is_name(name: Name) -> bool:
    if name.is_unspaced:
        return True
    return len(name.keys) > 1 and not name.is_abbreviated and TITLES.isdisjoint(name.keys)


def _without_wording(texts: list[str], known: list[str]) -> list[str]:
    """Less those that are another name with a word of the question, as is "Email Anna Holt"."""
    names = {text for text in (*texts, *known) if " " in text or IS_UNSPACED.search(text)}

    def cuts(text: str) -> range | list[int]:
        spaces = [at for at, letter in enumerate(text) if letter == " "]
        return range(1, len(text)) if IS_UNSPACED.search(text) else spaces

    tails = Counter(text[at:] for text in texts for at in cuts(text) if text[:at] in names)
    # "Summarise Jean-Luc" ends with a given name, where a name is cut short before its particle.
    given = {name.split()[0] for name in names if regex.search(r" \p{Ll}", name)}
    return [
        text
        for text in texts
        if text.partition(" ")[2] not in given
        and not any(
            text[at:].lstrip() in names or (text[:at] in names and tails[text[at:]] > 1)
            for at in cuts(text)
        )
    ]


class NameDiscovery:
    def __init__(self, person: Person) -> None:
        self._person, self._searched = person, set[tuple[str, str]]()
        self._roster = Roster([person])

    def new_people(
        self, records: Sequence[Attribution], known: Roster, names: list[str]
    ) -> list[Person]:
        """In the order of the records, those who are asked about as the person is first."""
        contexts = Counter(context for record in records for context in _contexts(record))
        ours = {c for r in records if self._person in r.people for c in _contexts(r)}
        waiting = sorted(
            contexts.keys() - self._searched, key=lambda c: (c not in ours, -contexts[c], c)
        )
        unnamed = [record for record in records if self._may_name_others(record)]
        text = _EDGE + _EDGE.join(t.text for r in unnamed for t in r.conversation.turns) + _EDGE
        texts = []
        for before, after in waiting[:_MOST_CONTEXTS]:
            self._searched.add((before, after))
            if sum(map(str.isalpha, before + after)) > 1:
                pattern = f"{regex.escape(before)}({_NAME})(?={regex.escape(after)})"
                texts += regex.findall(pattern, text)
        texts += [name for record in unnamed for name in self._by_capitals(record)]
        people: list[Person] = []
        for name in map(Name.parse, _without_wording(list(dict.fromkeys(texts)), names)):
            if _is_name(name) and not self._is_known(name, known):
                people.append(Person(name))
        return _distinct(people)

    def _may_name_others(self, record: Attribution) -> bool:
        """A name that goes on past the person's is someone else's."""
        return not record.namings or self._person in record.people

    def _by_capitals(self, record: Attribution) -> Iterator[str]:
        """For records that share no wording: namesakes, and those whose values are given."""
        turns = record.conversation.turns
        gives_values = typed_values(record.spoken)
        for speaker, text in turns if not record.namings else ():
            for name in capitalised_names(text) if speaker in ("user", "text") else ():
                is_kin = name.endswith(f" {self._person.name.words[-1]}")
                if is_kin or (gives_values and not record.people):
                    yield name

    def _is_known(self, name: Name, known: Roster) -> bool:
        """What may be a form of the person's name is never taken for another person's."""
        whole = (0, len(name.text))
        ours = (m[0] for m in self._roster.mentions(name.text))
        theirs = (m[0] for m in known.mentions(name.text) if m[0].strength >= Strength.SHORT)
        return any(candidate.span == whole for candidate in (*ours, *theirs))


def _distinct(people: list[Person]) -> list[Person]:
    """One for each name, whatever its case endings."""
    firsts: dict[str, Person] = {}
    for person in people:
        firsts.setdefault(person.name.stem_key, person)
    return list(firsts.values())
