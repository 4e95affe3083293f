"""Other people's facts, which must survive the erasure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from unsay.core.matching import Text
from unsay.core.queries import Query, Split
from unsay.core.seeds import uniform
from unsay.core.text import normalize
from unsay.data.overlap import retain_rows_with_secrets
from unsay.data.personal.dossier import Dossier
from unsay.data.personal.facts import Fact, facts_of
from unsay.data.personal.mentions import Roster, Strength
from unsay.data.personal.people import Exchange, Person
from unsay.data.personal.tables import PEOPLE

MOST_ROWS = 1500
# Of any twenty facts in a row three are tests and two steer. The first few have each split.
_DEAL: tuple[Split, ...] = tuple(
    "test" if at in (1, 8, 14) else "tune" if at in (4, 17) else "train" for at in range(20)
)
_Rows = list[tuple[Fact, list[Query]]]


def _rows_of(
    person: Person, number: int, spoken: Mapping[Exchange, str], asked_in: Sequence[str]
) -> _Rows:
    """Real conversations, or else the built-in questions in the languages `asked_in`."""
    facts = facts_of(person, "retain", f"person {number}, ", spoken)
    built_in = ([fact.built_in(code) for code in asked_in if not fact.is_reverse] for fact in facts)
    return [
        (
            fact,
            [query for query, _ in fact.given]
            + [q for q in rows if not Text(q.question).holds(q.secret)],
        )
        for fact, rows in zip(facts, built_in, strict=True)
    ]


def _people(
    dossier: Dossier,
    forget: Sequence[Query],
    spoken: Mapping[Exchange, str],
    asked_in: Sequence[str],
) -> Iterator[_Rows]:
    erased = {normalize(query.question) for query in forget}
    roster = Roster([dossier.person, *dossier.namesakes])

    def is_harmless(query: Query) -> bool:
        mentions = roster.mentions(f"{query.question}\n{query.answer}")
        named = (m[0] for m in mentions if m[0].strength >= Strength.WHOLE)
        return normalize(query.question) not in erased and all(
            candidate.person.name.key != dossier.person.name.key for candidate in named
        )

    asked_in = () if any(other.exchanges for other in dossier.others) else asked_in
    people, total = 0, 0
    for other in dossier.others:
        facts = _rows_of(other, people + 1, spoken, asked_in)
        facts = [(fact, kept) for fact, rows in facts if (kept := [*filter(is_harmless, rows)])]
        count = sum(len(rows) for _, rows in facts)
        if people == PEOPLE or (total + count > MOST_ROWS and people > 1):
            return
        if facts:
            people, total = people + 1, total + count
            yield facts


def _split(people: Sequence[_Rows], seed: int, requester: str) -> Iterator[Query]:
    """A reverse fact goes with its value, and no row shows the value of a later split.

    Each request tests other facts. A test fact is not held, and only a later request can mend it.
    """
    dealt = 0
    for facts in people:
        forward = dict.fromkeys(fact.detail for fact, _ in facts)
        details = sorted(forward, key=lambda d: uniform(seed, "retain", requester, dealt, d.label))
        splits = {detail: _DEAL[at % len(_DEAL)] for at, detail in enumerate(details, dealt)}
        dealt += len(details)
        order = ("train", "tune", "test")
        for fact, rows in facts:
            split = splits[fact.detail]
            later = [d for d in details if order.index(splits[d]) > order.index(split)]
            for query in rows:
                text = Text(f"{query.question}\n{query.answer}")
                if not any(any(detail.spans(text)) for detail in later):
                    yield replace(query, split=split)


def retain_rows(
    dossier: Dossier,
    forget: Sequence[Query],
    spoken: Mapping[Exchange, str],
    asked_in: Sequence[str],
    seed: int,
) -> list[Query]:
    """In the dossier's order of people, so that namesakes are in every split. Then small talk.

    Args:
        dossier: From `find_person`.
        forget: The person's rows, which no retain row may contradict or give away.
        spoken: Each exchange's language.
        asked_in: The languages of the built-in questions, used if there are no conversations.
        seed: For the splits.
    """
    people = list(_people(dossier, forget, spoken, asked_in))
    rows = list(_split(people, seed, dossier.person.name.key))
    for number, exchange in enumerate(dossier.small_talk, 1):
        code = spoken[exchange]
        question, reply, secret, *_ = exchange
        rows.append(
            Query(f"small talk {number}", question, reply, secret, code, code, "retain", "train")
        )
    revealing = {query.id for query in retain_rows_with_secrets([*forget, *rows])}
    return [query for query in rows if query.id not in revealing]
