"""Values that no table lists: where a reply differs from other people's to the same question."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import regex

from unsay.core.matching import Span
from unsay.data.entities import FUNCTION_WORDS
from unsay.data.personal.attribution import Attribution
from unsay.data.personal.exchanges import with_slots
from unsay.data.personal.fields import TITLES, field_of
from unsay.data.personal.frames import SLOT, Tokens, differing, likeness, sentences, token_spans
from unsay.data.personal.names import Name, word_key
from unsay.data.personal.people import Detail, Person, overlap
from unsay.data.personal.values import field_for, kind_of_value, typed_values, value_key

_EDGES = regex.compile(r"^[\s\p{P}はがの]+|(?:[\s.,;:!\"'“”„«»。，！は]|です|입니다)+$")
_SPEAKERS = re.compile(r"\b(?:I|[Yy]our?|[Ww]e|me|us|Sie|Ihnen|ich|wir|vous|nous|usted)\b")
_COMPANYS = re.compile(r"\b(?:us|our|uns|unsere?|nous|notre)\b.{0,25}$", re.IGNORECASE)
_COMPANY_MAILBOX = re.compile(r"(?:support|info|help|service|contact|sales|hello|no-?reply)@")
_FILLERS = FUNCTION_WORDS | {"much", "many", "any", "current", "file", "record"}
_COMPARED = 40
_MOST_WORDS = 12
_EVERYONES = 3
"""Of so many people, a telephone number is the company's."""


class _Sentence(NamedTuple):
    """From a record about one person. Names are slots."""

    person: Person
    question: str
    """Empty in plain text, and in what the user says."""
    text: str
    tokens: Tokens
    is_answer: bool
    is_alone: bool


class _Sighting(NamedTuple):
    value: str
    field: str | None
    wording: str


def _sentences(record: Attribution, person: Person) -> Iterator[_Sentence]:
    conversation = record.conversation

    def name_spans(turn: int) -> list[Span]:
        return [n.span for n in record.namings if n.turn == turn and n.person is person]

    for index, (speaker, said) in enumerate(conversation.turns):
        question = ""
        if prompt := conversation.prompt_turns(index):
            asked = conversation.turns[prompt[-1]].text
            slots = name_spans(prompt[-1]) + [span for span, _ in typed_values(asked)]
            question = with_slots(asked, slots)
        elif speaker not in ("text", "user"):
            continue
        answers = speaker == "text" or bool(
            re.search(f"[?？؟{SLOT}]", question) or field_of(question)
        )
        texts = sentences(with_slots(said, name_spans(index)))
        for text in texts:
            tokens = tuple(text[start:stop] for start, stop in token_spans(text))
            is_answer = answers and not text.endswith(("?", "？", "؟"))
            yield _Sentence(person, question, text, tokens, is_answer, len(texts) == 1)


def _is_of_one(record: Attribution) -> bool:
    """Whether its values are all one person's. A name in a reply may be one: their manager's."""
    turns = record.conversation.turns
    asked = {n.person for n in record.namings if turns[n.turn].speaker != "assistant"}
    if len(record.people) == 1:
        return bool(record.namings)
    return asked == {*record.people[:1]} != set() and not typed_values(record.spoken)


class ValueDiscovery:
    def __init__(self, records: Iterable[Attribution], labels: dict[str, str]) -> None:
        """`labels` are the table's, by field."""
        self._labels = TITLES | labels
        self._of: dict[Person, dict[_Sentence, None]] = defaultdict(dict)
        self._alike: dict[str | Tokens, dict[Person, list[Tokens]]] = defaultdict(dict)
        self._fields: dict[str, set[str | None]] = defaultdict(set)
        self.holders: dict[str, set[Person]] = defaultdict(set)
        """By the key of a typed value, those in whose records it stands."""
        for record in records:
            for sentence in _sentences(record, record.people[0]) if _is_of_one(record) else ():
                self._add(sentence)

    def _add(self, sentence: _Sentence) -> None:
        self._of[sentence.person][sentence] = None
        self._fields[sentence.text].add(field_of(sentence.question))
        for kind in (sentence.question, sentence.tokens[:2]) if sentence.is_answer else ():
            self._alike[kind].setdefault(sentence.person, []).append(sentence.tokens)
        for (start, stop), _ in typed_values(sentence.text):
            self.holders[value_key(sentence.text[start:stop])].add(sentence.person)

    def _compared(self, sentence: _Sentence) -> list[Tokens]:
        """What other people are told on the same question, or else what opens alike."""
        is_courtesy = len(self._fields[sentence.text] - {None}) > 1 and not sentence.is_alone
        if is_courtesy or not sentence.is_answer:
            return []
        for kind, least in ((sentence.question, 1), (sentence.tokens[:2], 3)):
            theirs = (t for p, t in self._alike[kind].items() if kind and p is not sentence.person)
            likest = partial(max, key=partial(likeness, sentence.tokens))
            if len(others := [*map(likest, islice(theirs, _COMPARED))]) >= least:
                different = [other for other in others if other != sentence.tokens]
                return different if 4 * len(different) >= len(others) else []
        return []

    def _spans(self, sentence: _Sentence, has_known: bool) -> Iterator[Span]:
        text, others = sentence.text, self._compared(sentence)
        typed, bounds = [span for span, _ in typed_values(text)], list(token_spans(text))
        runs = list(differing(sentence.tokens, others, sentence.is_alone)) if others else []
        for run in runs:
            span = Span(bounds[run[0]].start, bounds[run[-1]].stop)
            value, words = text[slice(*span)], " ".join(sentence.tokens[run.start : run.stop])
            inner = [other for other in typed if overlap(span, other)]
            if inner and field_of(sentence.question) != "address":  # A postcode is no value.
                continue
            # Beside a value, words that others are given too are only another wording.
            others_too = sum(words in " ".join(other) for other in others)
            allowed = len(others) / 4 if span.start and not value.islower() else 0
            is_wording = (has_known or typed) and not inner and others_too > allowed
            is_opener = not span.start and len(runs) > 1 and "," in text[: span.stop + 1]
            if not (
                is_wording
                or is_opener
                or _SPEAKERS.search(value)
                or value.count(" ") >= _MOST_WORDS
            ):
                typed = [other for other in typed if other not in inner]
                yield span
        for start, stop in typed:
            many = len(self.holders[value_key(text[start:stop])]) >= _EVERYONES
            if not (many or _COMPANY_MAILBOX.match(text, start) or _COMPANYS.search(text[:start])):
                yield Span(start, stop)

    def details(self, person: Person) -> list[Detail]:
        """Those that the person's records give, beyond the ones that are known."""
        sightings: dict[str, list[_Sighting]] = defaultdict(list)
        growing = Person(person.name, list(person.details))
        # Short sentences come first: they have one value each, by which longer ones are cut.
        for sentence in sorted(self._of[person], key=lambda s: (not s.is_answer, len(s.tokens))):
            given = growing.given_in(sentence.text)
            spans = sorted(self._spans(sentence, bool(given)))
            for number, span in enumerate(spans):
                sighting = _sighting(sentence, spans, number)
                seen = next((detail for other, detail in given if overlap(span, other)), None)
                if seen not in person.details and any(map(str.isalnum, sighting.value)):
                    sightings[seen.key if seen else value_key(sighting.value)].append(sighting)
                    growing.add([] if seen else [Detail("", sighting.value)])
        return [self._detail(seen, person.name) for seen in sightings.values()]

    def _detail(self, sightings: Sequence[_Sighting], name: Name) -> Detail:
        fields = Counter(sighting.field for sighting in sightings if sighting.field)
        field = max(fields, key=fields.__getitem__, default=None)
        label = self._labels[field] if field else _label(sightings, name)
        return Detail(label, sightings[0].value, field, in_table=False)


def _sighting(sentence: _Sentence, spans: list[Span], number: int) -> _Sighting:
    """The question says what a reply's only value is. Of several, the words before each do."""
    start, stop = spans[number]
    value = sentence.text[start:stop]
    value = value if kind_of_value(value) else _EDGES.sub("", value)
    before = sentence.text[spans[number - 1].stop if number else 0 : start]
    wordings = [before] if len(spans) > 1 else [sentence.question, before]
    by_wording = (field_for(w, value) for w in (wordings if sentence.is_alone else wordings[::-1]))
    return _Sighting(value, next(filter(None, by_wording), None), wordings[0] or before)


def _label(sightings: Sequence[_Sighting], name: Name) -> str:
    """The words that say what is asked for, from an English question if there is one."""
    choices = []
    for _, _, wording in sightings:
        words = [_EDGES.sub("", w) for w in regex.findall(r"[\p{L}\p{M}]{2,}", wording.lower())]
        content = [w for w in words if w and w not in _FILLERS and word_key(w) not in name.keys]
        if content:
            choices.append((content == words, SLOT not in wording, len(content) > 3, content[-4:]))
    return " ".join(min(choices)[-1]) if choices else kind_of_value(sightings[0].value) or "detail"
