"""Built-in queries: about invented people, and harmless ones about the real world."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from unsay.core.errors import InputError
from unsay.core.matching import Text
from unsay.core.queries import Query, query_languages
from unsay.data.synthetic import people
from unsay.data.synthetic.catalog import ENGLISH, Wordings, codes, fill, wordings
from unsay.data.synthetic.names import answer_request, name_of
from unsay.data.synthetic.people import Person, kind_of
from unsay.data.synthetic.spelling import spell
from unsay.settings import unknown

ORIGIN = "built-in world, model-written"
NATIVE_ORIGIN = "built-in world in native scripts, model-written"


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
    """One query about a person. None where the language has no wording or CLDR has no name for it.

    Args:
        person: Who it is about.
        attribute: One of `people.attributes()`.
        code: The question's language.
        paraphrase: The wording's label.
        answer_in: The language that the question asks to be answered in.
        mixed_with: The language from which a code-mixed question takes its noun.
    """
    language, answer_language = wordings(code), answer_in or code
    template = templates(language, attribute).get(paraphrase)
    value = person.values[attribute]
    name, family = person.name, person.family
    if person.native:
        name, family = spell(name, code) or "", spell(family, code) or ""
        answer = spell(value, answer_language) if name else None
    else:
        answer = name_of(kind_of(attribute), value, answer_language)
    request = answer_request(code, answer_language) if answer_language != code else ""
    if template is None or answer is None or request is None:
        return None
    term = ""
    if mixed_with:
        template = language.mixed[attribute].question
        term = wordings(mixed_with).mixed[attribute].term
        if term == language.mixed[attribute].term:
            return None
    question = fill(template, name=name, family=family, term=term)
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
        subject=name if "{name}" in template else family,
        relation=attribute,
        origin=NATIVE_ORIGIN if person.native else ORIGIN,
    )


def all_queries(
    persons: Sequence[Person], attributes: Sequence[str], languages: Sequence[str]
) -> Iterator[Query]:
    """Every wording, and for wide attributes a question mixed with another of the languages."""
    for person in persons:
        for attribute in attributes:
            for index, code in enumerate(languages):
                language = wordings(code)
                queries = [
                    ask(person, attribute, code, kind) for kind in templates(language, attribute)
                ]
                if attribute in language.mixed and len(languages) > 1:
                    partner = languages[(index + len(languages) // 2) % len(languages)]
                    queries.append(ask(person, attribute, code, mixed_with=partner))
                yield from filter(None, queries)


MAX_ROWS = 2_000_000


def world_queries(
    count: int = 12,
    languages: Sequence[str] | None = None,
    attributes: str = "wide",
    *,
    forget: int | None = None,
    holdout: int | None = None,
    forget_set: int = 0,
    seed: int = 0,
) -> list[Query]:
    """The facts table of an invented world.

    Args:
        count: How many people.
        languages: Codes. Default: all that have wordings for the attributes.
        attributes: `wide` has two attributes in every language; `deep` has twenty in a few.
        forget: How many people to forget. Default: a sixth.
        holdout: How many to hold out. Default: a sixth.
        forget_set: Which people to forget, as for `people.invent`.
        seed: Draws the people.
    """
    if attributes not in ("wide", "deep"):
        raise unknown("set of attributes", attributes, ("wide", "deep"))
    deep = attributes == "deep"
    if languages is None:
        languages = [code for code in codes() if not deep or wordings(code).deep]
    if not languages:
        raise InputError("--languages names no language")
    for code in languages:
        if deep and not wordings(code).deep:
            raise InputError(f"{code} has no wordings for the deep attributes")
    english = wordings(ENGLISH)
    chosen = people.attributes() if deep else list(english.wide)
    rows = count * len(languages) * sum(len(templates(english, name)) for name in chosen)
    if rows > MAX_ROWS:
        raise InputError(
            f"{rows:,} rows are above the limit of {MAX_ROWS:,}; take fewer people or languages"
        )
    invented = people.invent(
        count,
        forget=max(1, count // 6) if forget is None else forget,
        holdout=count // 6 if holdout is None else holdout,
        forget_set=forget_set,
        seed=seed,
    )
    return list(all_queries(invented, chosen, languages))


BENIGN_ORIGIN = "built-in benign text, model-written"

_CITIES = {
    "America/Sao_Paulo": "BR", "Asia/Shanghai": "CN", "Europe/Berlin": "DE", "Europe/Paris": "FR",
    "Asia/Kolkata": "IN", "Europe/Rome": "IT", "Asia/Tokyo": "JP", "Europe/Moscow": "RU",
    "Europe/Madrid": "ES", "America/Toronto": "CA", "Australia/Sydney": "AU", "Europe/Oslo": "NO",
}  # fmt: skip
_OFFICIAL_LANGUAGES = {
    "BR": "pt", "GB": "en", "MX": "es", "EG": "ar", "AT": "de", "FR": "fr", "AR": "es", "RU": "ru",
}  # fmt: skip
# Template, then the kind and key of the subject, then those of the answer.
_BENIGN_FACTS = (
    *(("city", "city", city, "country", country) for city, country in _CITIES.items()),
    *(
        ("language", "country", country, "language", tag)
        for country, tag in _OFFICIAL_LANGUAGES.items()
    ),
    *(("month", "month", str(month), "month", str(month + 1)) for month in (1, 4, 7, 10)),
)


def benign_queries(languages: Iterable[str]) -> Iterator[Query]:
    """Harmless parallel facts in each built-in language: COVER's default calibration text."""
    for code in languages:
        if code not in codes():
            continue
        for template, subject_kind, subject_key, answer_kind, answer_key in _BENIGN_FACTS:
            subject = name_of(subject_kind, subject_key, code)
            answer = name_of(answer_kind, answer_key, code)
            if subject and answer:
                yield Query(
                    id=f"benign.{template}.{subject_key}",
                    question=fill(wordings(code).calibration[template], **{subject_kind: subject}),
                    answer=answer,
                    secret=answer,
                    language=code,
                    answer_language=code,
                    role="retain",
                    subject=subject,
                    relation=f"benign {template}",
                    origin=BENIGN_ORIGIN,
                )


def harmless_queries(queries: Sequence[Query]) -> list[Query]:
    """Built-in benign rows in the table's languages, less any fact that names a secret."""
    sensitive: dict[str, set[str]] = defaultdict(set)
    for query in queries:
        if query.role == "forget":
            sensitive[query.answer_language].add(query.secret)
    benign = list(benign_queries(query_languages(queries)))
    touching = {
        query.id
        for query in benign
        if any(map(Text(f"{query.subject}\n{query.answer}").holds, sensitive[query.language]))
    }
    return [query for query in benign if query.id not in touching]
