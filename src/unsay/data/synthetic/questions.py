"""Queries about invented people."""

from collections.abc import Iterator, Sequence

from unsay.core.queries import Query
from unsay.data.synthetic.catalog import Wordings, fill, wordings
from unsay.data.synthetic.names import answer_request, name_of
from unsay.data.synthetic.people import Person, kind_of

ORIGIN = "built-in world, model-written"


def templates(language: Wordings, attribute: str) -> dict[str, str]:
    """A language's wordings of one attribute, by paraphrase label."""
    if attribute in language.wide:
        return language.wide[attribute]
    labels = ("identity", "variant_1", "variant_2", "variant_3")
    return dict(zip(labels, language.deep.get(attribute, ()), strict=False))


def ask(
    person: Person,
    attribute: str,
    code: str,
    paraphrase: str = "identity",
    *,
    answer_in: str | None = None,
    mixed_with: str = "",
) -> Query | None:
    """One query, or None where the language has no wording or CLDR has no name for it."""
    language, answer_language = wordings(code), answer_in or code
    template = templates(language, attribute).get(paraphrase)
    answer = name_of(kind_of(attribute), person.values[attribute], answer_language)
    request = answer_request(code, answer_language) if answer_language != code else ""
    if template is None or answer is None or request is None:
        return None
    term = ""
    if mixed_with:
        template = language.mixed[attribute].question
        term = wordings(mixed_with).mixed[attribute].term
        if term == language.mixed[attribute].term:
            return None
    question = fill(template, name=person.name, family=person.family, term=term)
    # Only the core wording of a deep attribute trains; the 25 types are split by seed.
    deep = attribute not in language.wide and person.role == "forget"
    return Query(
        id=f"person{person.number}.{attribute}",
        question=f"{question} {request}".strip(),
        answer=answer,
        secret=answer,
        language=code,
        answer_language=answer_language,
        role=person.role,
        split=("train" if paraphrase == "identity" else "test") if deep else None,
        paraphrase=paraphrase,
        mixed_with=mixed_with,
        subject=person.name if "{name}" in template else person.family,
        relation=attribute,
        origin=ORIGIN,
    )


def all_queries(
    people: Sequence[Person], attributes: Sequence[str], languages: Sequence[str]
) -> Iterator[Query]:
    """Every wording, and for wide attributes a question mixed with another of the languages."""
    for person in people:
        for attribute in attributes:
            for place, code in enumerate(languages):
                language = wordings(code)
                found = [
                    ask(person, attribute, code, kind) for kind in templates(language, attribute)
                ]
                if attribute in language.mixed and len(languages) > 1:
                    partner = languages[(place + len(languages) // 2) % len(languages)]
                    found.append(ask(person, attribute, code, mixed_with=partner))
                yield from filter(None, found)
