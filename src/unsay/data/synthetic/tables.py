"""A whole world as the rows of a facts table."""

from collections.abc import Sequence

from unsay.core.errors import InputError
from unsay.core.queries import Query
from unsay.data.synthetic import catalog, people
from unsay.data.synthetic.questions import all_queries, templates
from unsay.settings import unknown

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
    """`wide` has two attributes in every language; `deep` has twenty in a few."""
    if attributes not in ("wide", "deep"):
        raise unknown("set of attributes", attributes, ("wide", "deep"))
    deep = attributes == "deep"
    if languages is None:
        languages = [code for code in catalog.codes() if not deep or catalog.wordings(code).deep]
    if not languages:
        raise InputError("--languages names no language")
    for code in languages:
        if deep and not catalog.wordings(code).deep:
            raise InputError(f"{code} has no wordings for the deep attributes")
    english = catalog.wordings(catalog.ENGLISH)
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
