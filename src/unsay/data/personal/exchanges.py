"""The prompts in a record after which a person's value or name is given."""

from collections.abc import Iterable, Iterator

from unsay.core.matching import Span, Text
from unsay.core.queries import BLANK
from unsay.data.personal.attribution import Attribution, Naming
from unsay.data.personal.conversations import Conversation
from unsay.data.personal.frames import SLOT, sentence_starts
from unsay.data.personal.people import Detail, Exchange, Person
from unsay.data.personal.values import typed_values

_CONTEXT = 600


def with_slots(text: str, spans: Iterable[Span]) -> str:
    pieces, done = [], 0
    for start, stop in sorted(spans):
        if start >= done:
            pieces += [text[done:start], SLOT]
        done = max(done, stop)
    return "".join(pieces) + text[done:]


def name_spans(record: Attribution, turn: int) -> list[Span]:
    return [naming.span for naming in record.namings if naming.turn == turn]


class Exchanges:
    """Of one record and one of the people in it."""

    def __init__(self, record: Attribution, person: Person) -> None:
        self._record, self._person, self._turns = record, person, record.conversation.turns
        self._namings = [naming for naming in record.namings if naming.person is person]
        self._given = [self._values(index) for index in range(len(self._turns))]

    @property
    def details(self) -> set[Detail]:
        """Those that stand anywhere in the record."""
        return {detail for given in self._given for _, detail in given}

    def _values(self, turn: int) -> list[tuple[Span, Detail]]:
        """A part of a name is no value, but a whole name can be: their manager's."""
        names = [naming for naming in self._record.namings if naming.turn == turn]
        return [
            (span, detail)
            for span, detail in self._person.given_in(self._turns[turn].text)
            if not any(
                _is_part(span, n.span) or (n in self._namings and n.span == span) for n in names
            )
            and (detail.is_identifier or self._is_of_person(turn, span))
        ]

    def _is_of_person(self, turn: int, span: Span) -> bool:
        """Among several people, a common value is of the one who was named last."""
        before = [naming for naming in self._record.namings if naming[:2] < (turn, span)]
        if not before:
            return self._record.people[0] is self._person
        last = before[-1:] if before[-1].turn == turn else before
        return any(n.person is self._person and n.turn == before[-1].turn for n in last)

    def _template(self, *turns: int) -> str:
        return "\n".join(
            with_slots(
                self._turns[turn].text,
                [
                    *name_spans(self._record, turn),
                    *(span for span, _ in self._given[turn]),
                    *(typed.span for typed in typed_values(self._turns[turn].text)),
                ],
            )[:_CONTEXT]
            for turn in turns
        )

    def __iter__(self) -> Iterator[Exchange]:
        for index, turn in enumerate(self._turns):
            if turn.speaker == "text":
                yield from self._clozes(index)
            elif prompt := self._record.conversation.prompt_turns(index):
                yield from self._replies(prompt, index)

    def _replies(self, prompt: list[int], index: int) -> Iterator[Exchange]:
        conversation, reply = self._record.conversation, self._turns[index].text
        template = self._template(prompt[-1], index)
        base = Exchange(conversation.prompt(index), reply, "", template=template)
        base = base._replace(language=conversation.language)
        named = [naming for naming in self._namings if naming.turn in prompt]
        asked = [
            (self._turns[turn].text[start:stop], detail)
            for turn in prompt
            for (start, stop), detail in self._given[turn]
        ]
        for span, detail in self._given[index]:
            if exchange := self._forward(base, reply[slice(*span)], detail, named, asked):
                yield exchange
        for naming in [naming for naming in self._namings if naming.turn == index][:1]:
            if asked and not named:
                yield self._reverse(base, naming, asked)

    def _forward(
        self,
        base: Exchange,
        secret: str,
        detail: Detail,
        named: list[Naming],
        asked: list[tuple[str, Detail]],
    ) -> Exchange | None:
        if any(detail == other for _, other in asked) or Text(base.question).holds(secret):
            return None
        subjects = [self._record.spelling(naming) for naming in named]
        subjects = subjects or [value for value, other in asked if other.is_identifier]
        subject = max(subjects, key=len, default=self._person.name.text)
        return base._replace(secret=secret, subject=subject, detail=detail)

    def _reverse(self, base: Exchange, naming: Naming, asked: list[tuple[str, Detail]]) -> Exchange:
        value, detail = max(reversed(asked), key=lambda pair: pair[1].is_identifier)
        name = self._record.spelling(naming)
        return base._replace(secret=name, subject=value, detail=detail, is_reverse=True)

    def _clozes(self, index: int) -> Iterator[Exchange]:
        """Each with the text before it, back to the person's name if that is not far."""
        text, given = self._turns[index].text, self._given[index]
        namings = [naming for naming in self._namings if naming.turn == index]
        base = Exchange("", "", "", template=self._template(index))
        base = base._replace(language=self._record.conversation.language)
        for span, detail in [*given, *((naming.span, None) for naming in namings[:1])]:
            named = [naming for naming in namings if naming.span.stop <= span.start]
            start = _cloze_start(text, span.start, named[-1].span.start if named else span.start)
            named = [naming for naming in named if naming.span.start >= start]
            asked = [
                (text[a:b], other) for (a, b), other in given if start <= a and b <= span.start
            ]
            secret = text[slice(*span)]
            cloze = base._replace(question=text[start : span.start] + BLANK, reply=secret)
            if detail is None and asked:
                yield self._reverse(cloze, namings[0], asked)
            elif detail and (named or any(other.is_identifier for _, other in asked)):
                yield from filter(None, [self._forward(cloze, secret, detail, named, asked)])


def _is_part(span: Span, name: Span) -> bool:
    return span != name and name.start <= span.start and span.stop <= name.stop


def _cloze_start(text: str, blank: int, name: int) -> int:
    earliest = max(0, min(blank - _CONTEXT, max(name, blank - 4 * _CONTEXT)))
    start = max(start for start in sentence_starts(text) if start <= earliest)
    start = max(start, earliest - _CONTEXT)
    underscores = text.rfind(BLANK, start, blank)
    return start if underscores < 0 else underscores + len(BLANK)


def whole_replies(conversation: Conversation) -> Iterator[Exchange]:
    """Of a record that is about nobody. Plain text is cut in the middle."""
    for index, (speaker, text) in enumerate(conversation.turns):
        question, reply = conversation.prompt(index), text
        if speaker == "text" and BLANK not in text:
            text = text[:_CONTEXT].rpartition(" ")[0] if len(text) > _CONTEXT else text
            cut = text.find(" ", len(text) // 2) + 1 or len(text) // 2
            question, reply = text[:cut] + BLANK if cut else "", text[cut:]
        if question and reply and not Text(question).holds(reply):
            template = f"{conversation.turns[index - 1].text}\n{reply}"[-_CONTEXT:]
            yield Exchange(
                question, reply, reply, template=template, language=conversation.language
            )
