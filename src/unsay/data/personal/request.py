"""The facts table for erasing one person: what must go, and what of other people must stay."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from unsay.core.languages import language_codes, language_name
from unsay.core.matching import Text
from unsay.core.queries import Query, Split
from unsay.core.seeds import uniform
from unsay.core.text import normalize
from unsay.data.personal.dossier import Dossier
from unsay.data.personal.facts import Fact, facts_of
from unsay.data.personal.languages import with_languages
from unsay.data.personal.people import Exchange
from unsay.data.personal.retain import retain_rows
from unsay.data.synthetic import catalog
from unsay.data.synthetic.catalog import ENGLISH
from unsay.data.table import Table
from unsay.settings import Settings

_ENOUGH_TO_HOLD_OUT = 3
_RETAIN_LANGUAGES = 5


def build_request(dossier: Dossier, settings: Settings, languages: Sequence[str] | None) -> Table:
    """The same records and seed give the same table, with every row split and numbered.

    Args:
        dossier: From `find_person`.
        settings: `seed` and `language` are used.
        languages: Those in which the built-in questions are asked, beside English. None is all.
    """
    given = language_codes(languages or ())
    codes = list(dict.fromkeys([ENGLISH, *(catalog.codes() if languages is None else given)]))
    people = (dossier.person, *dossier.others)
    exchanges = [*(e for person in people for e in person.exchanges), *dossier.small_talk]
    spoken = with_languages(exchanges, settings.language)
    facts = facts_of(dossier.person, "forget", "", spoken)
    forget = [row for fact in facts for row in _forget_rows(fact, facts, codes, settings.seed)]
    asked_in = list(dict.fromkeys([ENGLISH, *given[:_RETAIN_LANGUAGES]]))
    retain = retain_rows(dossier, forget, spoken, asked_in, settings.seed)
    queries = [replace(query, row=row) for row, query in enumerate([*forget, *retain], 1)]
    lost = [fact for fact in facts if all(query.id != fact.id for query in forget)]
    notes = [*dossier.notes, *_notes(lost, dossier, spoken, settings)]
    return Table(queries, notes, left_out_facts=len(lost))


def _real_rows(fact: Fact, facts: Sequence[Fact], seed: int) -> Iterator[Query]:
    """The one that is held out has, if possible, a prompt on which no other fact trains."""
    uses = Counter(query.question for other in facts for query, _ in other.given)
    for language in dict.fromkeys(query.language for query, _ in fact.given):
        rows = [pair for pair in fact.given if pair[0].language == language]
        rows.sort(
            key=lambda pair: (
                -uses[pair[0].question],
                uniform(seed, pair[1].template),
                pair[0].question,
            )
        )
        for number, (query, _) in enumerate(rows, 1):
            held_out = number == len(rows) >= _ENOUGH_TO_HOLD_OUT
            yield replace(query, split="test" if held_out else "train")


def _forget_rows(fact: Fact, facts: Sequence[Fact], codes: Sequence[str], seed: int) -> list[Query]:
    rows = list(_real_rows(fact, facts, seed))
    spoken = {query.language for other in facts for query, _ in other.given} - {ENGLISH}
    trained = {query.language for query in rows}

    def add(query: Query, split: Split) -> None:
        wordings = (normalize(row.question) for row in rows if row.language == query.language)
        if normalize(query.question) not in wordings and not Text(query.question).holds(
            query.secret
        ):
            rows.append(replace(query, split=split))

    for code in () if fact.is_reverse else codes:
        add(fact.built_in(code), "test" if code in trained | spoken else "train")
    for query in fact.further_english():
        english = {row.split for row in rows if row.language == ENGLISH}
        if not {"train", "test"} <= english:
            add(query, "test" if "train" in english else "train")
    return rows


def _notes(
    lost: list[Fact], dossier: Dossier, spoken: Mapping[Exchange, str], settings: Settings
) -> Iterator[str]:
    if lost:
        labels = ", ".join(fact.relation for fact in lost)
        yield f"Left out, since every question would hold its answer: {labels}."
    guessed = Counter(spoken[e] for e in dossier.person.exchanges if not e.language)
    if guessed and not settings.language:
        shown = ", ".join(f"{language_name(code)} ({n})" for code, n in guessed.most_common())
        yield (
            f"The person's replies were taken as {shown}; set --language or give the records a "
            "language key if that is wrong."
        )
