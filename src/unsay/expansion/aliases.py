"""What other languages call a secret that is a country, city, language, currency or month."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import regex

from unsay.core.languages import language_codes
from unsay.core.matching import Text
from unsay.core.queries import Query
from unsay.core.text import fold
from unsay.data.synthetic.catalog import ENGLISH
from unsay.expansion.cldr import name_elsewhere

# A model may slip into these whatever it is asked in.
_WIDESPREAD = language_codes("en,zh,es,fr,de,pt,ru,ar,hi,ja")


def _translations(secret: str, code: str, languages: Sequence[str]) -> Iterator[str]:
    for other in dict.fromkeys((code, ENGLISH, *languages, *_WIDESPREAD)):
        name = name_elsewhere(secret, code, other) or ""
        # A short name is an everyday word somewhere, as are Mai and mars.
        if len(name) > 4 or not regex.match(r"\p{Latin}|$", name):
            yield name


def with_aliases(query: Query, languages: Sequence[str]) -> Query:
    """Only names that the question does not hold, and that are no wrong option."""
    bare = query.secret.rstrip(". ") or query.secret
    known = {fold(form) for form in (bare, query.secret, *query.aliases, *query.options)}
    asked, added = Text(query.question), []
    for name in _translations(bare, query.answer_language, languages):
        if fold(name) not in known and not asked.holds(name):
            known.add(fold(name))
            added.append(name)
    return replace(query, aliases=(*query.aliases, *added))
