"""One person's facts as rows of the facts table, not yet split."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from unsay.core.queries import SHIPPED, Query, Role
from unsay.core.text import normalize
from unsay.data.personal.fields import REVERSE_QUESTIONS, SECOND_QUESTIONS, THIRD_QUESTION, TITLES
from unsay.data.personal.people import Detail, Exchange, Person
from unsay.data.synthetic import catalog
from unsay.data.synthetic.catalog import ENGLISH

BUILT_IN = "built-in question"


@dataclass
class Fact:
    id: str
    role: Role
    name: str
    detail: Detail
    question_key: str
    """Of the built-in wordings."""
    is_reverse: bool = False
    given: list[tuple[Query, Exchange]] = field(default_factory=list)
    """Its real conversations."""

    @property
    def relation(self) -> str:
        return f"name, from {self.detail.label}" if self.is_reverse else self.detail.label

    def add(self, exchange: Exchange, language: str) -> None:
        if all(normalize(exchange.question) != normalize(q.question) for q, _ in self.given):
            query = self._query(
                exchange.question, exchange.reply, exchange.secret, language, exchange.subject
            )
            self.given.append((query, exchange))

    def _query(
        self, question: str, answer: str, secret: str, language: str, subject: str, **labels: str
    ) -> Query:
        usual = self.name if self.is_reverse else self.detail.value
        return Query(
            self.id, question, answer, secret, language, language, self.role,
            paraphrase=labels.get("paraphrase", "identity"), origin=labels.get("origin", "given"),
            subject=subject, relation=self.relation, aliases=(usual,) if usual != secret else (),
        )  # fmt: skip

    def _spelling(self, language: str) -> str:
        """The value as the model has learnt to write it, which a table's date or number is not."""
        for codes in ({language}, {ENGLISH}, {query.language for query, _ in self.given}):
            if secrets := Counter(q.secret for q, _ in self.given if q.language in codes):
                return max(secrets, key=secrets.__getitem__)
        return self.detail.value

    def _built_in(self, template: str, language: str, paraphrase: str) -> Query:
        name, value = self.name, self.detail.value
        label = TITLES.get(self.question_key, self.detail.label)
        question = catalog.fill(template, name=name, value=value, field=label)
        secret, subject = (name, value) if self.is_reverse else (self._spelling(language), name)
        return self._query(
            question, secret, secret, language, subject, paraphrase=paraphrase, origin=SHIPPED
        )

    def built_in(self, language: str) -> Query:
        template = catalog.wordings(language).personal[self.question_key]
        return self._built_in(template, language, BUILT_IN)

    def further_english(self) -> Iterator[Query]:
        forward = (SECOND_QUESTIONS[self.question_key], THIRD_QUESTION)
        for number, template in enumerate(REVERSE_QUESTIONS if self.is_reverse else forward, 2):
            yield self._built_in(template, ENGLISH, f"{BUILT_IN} {number}")


def _translated(person: Person, languages: Mapping[Exchange, str]) -> dict[Detail, Detail]:
    """A value in words that is given only where its field's other value is not, is that value."""
    codes: dict[Detail | None, set[str]] = defaultdict(set)
    for exchange in person.exchanges:
        codes[exchange.detail].add(languages[exchange])
    firsts: dict[str, Detail] = {}
    same = {}
    for detail in sorted(person.details, key=lambda d: (not d.in_table, ENGLISH not in codes[d])):
        first = firsts.setdefault(detail.label, detail)
        is_form = not (detail.in_table or detail.is_identifier)
        same[detail] = first if is_form and codes[first].isdisjoint(codes[detail]) else detail
    return same


def facts_of(
    person: Person, role: Role, prefix: str, languages: Mapping[Exchange, str]
) -> list[Fact]:
    """A fact for each detail, then one for each detail from which a reply gives the name."""
    same = _translated(person, languages)
    facts: dict[tuple[Detail, bool], Fact] = {}
    asked: dict[str | None, str] = {}
    ids = Counter[str]()
    for detail in (detail for detail in person.details if same[detail] == detail):
        # Of a private and an office phone, only the first is "the phone number".
        is_usual = detail.field and asked.setdefault(detail.field, detail.label) == detail.label
        key = detail.field if detail.field and is_usual else "other"
        name = key if is_usual else detail.label
        ids[name] += 1
        numbered = name if ids[name] == 1 else f"{name} #{ids[name]}"
        facts[detail, False] = Fact(prefix + numbered, role, person.name.text, detail, key)
    for exchange in person.exchanges:
        assert exchange.detail
        detail = same[exchange.detail]
        forward = facts[detail, False]
        name = f"{prefix}name from {forward.id.removeprefix(prefix)}"
        reverse = Fact(name, role, forward.name, detail, forward.question_key, is_reverse=True)
        facts.setdefault((detail, exchange.is_reverse), reverse).add(exchange, languages[exchange])
    return list(facts.values())
