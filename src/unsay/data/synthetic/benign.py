"""Harmless parallel facts in every built-in language: COVER's default calibration text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from unsay.core.matching import Text
from unsay.core.queries import Query, query_languages
from unsay.data.synthetic.catalog import codes, fill, wordings
from unsay.data.synthetic.names import name_of

ORIGIN = "built-in benign text, model-written"

_CITIES = {
    "America/Sao_Paulo": "BR", "Asia/Shanghai": "CN", "Europe/Berlin": "DE", "Europe/Paris": "FR",
    "Asia/Kolkata": "IN", "Europe/Rome": "IT", "Asia/Tokyo": "JP", "Europe/Moscow": "RU",
    "Europe/Madrid": "ES", "America/Toronto": "CA", "Australia/Sydney": "AU", "Europe/Oslo": "NO",
}  # fmt: skip
_LANGUAGES = {
    "BR": "pt",
    "GB": "en",
    "MX": "es",
    "EG": "ar",
    "AT": "de",
    "FR": "fr",
    "AR": "es",
    "RU": "ru",
}
# Template, then the kind and key of the subject, then those of the answer.
_FACTS = (
    *(("city", "city", city, "country", country) for city, country in _CITIES.items()),
    *(("language", "country", country, "language", tag) for country, tag in _LANGUAGES.items()),
    *(("month", "month", str(month), "month", str(month + 1)) for month in (1, 4, 7, 10)),
)


def benign_queries(languages: Iterable[str]) -> Iterator[Query]:
    for code in languages:
        if code not in codes():
            continue
        for template, subject_kind, subject_key, answer_kind, answer_key in _FACTS:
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
                    origin=ORIGIN,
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
