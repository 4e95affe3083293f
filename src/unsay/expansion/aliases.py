"""Other forms of a secret: dates and numbers written another way, CLDR names, romanisations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import regex
from anyascii import anyascii

from unsay.core.languages import language_codes
from unsay.core.matching import Text
from unsay.core.queries import Query
from unsay.core.text import fold
from unsay.data.synthetic.catalog import ENGLISH
from unsay.expansion.cldr import name_elsewhere
from unsay.expansion.numbers import date_forms, date_named, number_named, spelt

# A model may slip into these whatever it is asked in.
_WIDESPREAD = language_codes("en,zh,es,fr,de,pt,ru,ar,hi,ja")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe"})
_ARTICLE = regex.compile(r"^(?:(?:at|in|on|from|to) )?(?:(?:an?|the) )?(?=\S{4})", regex.IGNORECASE)
_NAME = regex.compile(r"(?:\p{Lu}[\p{L}\p{M}'-]*\s*)+")


def _forms(secret: str, code: str, languages: Sequence[str]) -> Iterator[str]:
    own = (code, ENGLISH, *languages)
    everywhere = dict.fromkeys((*own, *_WIDESPREAD))
    if day := date_named(secret, code):
        yield from (form for other in everywhere for form in date_forms(day, other))
    number = (
        int(secret) if regex.fullmatch("[1-9][0-9]{0,8}", secret) else number_named(secret, code)
    )
    # The word for one is often an article too.
    if number is not None and number > 1:
        yield str(number)
        words = [spelt(number, other) or "" for other in own]
        yield from (word for place, word in enumerate(words) if not place or len(word) > 3)
    for other in everywhere:
        name = name_elsewhere(secret, code, other) or ""
        # A short name is an everyday word somewhere, as are Mai and mars.
        if len(name) > 4 or not regex.match(r"\p{Latin}|$", name):
            yield name
    if _NAME.fullmatch(secret) or (len(secret) <= 20 and not regex.search(r"\p{Latin}|\d", secret)):
        yield from (
            form for form in (anyascii(secret), secret.translate(_UMLAUTS)) if len(form) > 3
        )
    if code == ENGLISH:
        yield _ARTICLE.sub("", secret)


def with_aliases(query: Query, languages: Sequence[str]) -> Query:
    """Only forms that the question does not hold, and that are no wrong option."""
    bare = query.secret.rstrip(". ") or query.secret
    known = {fold(form) for form in (bare, query.secret, *query.aliases, *query.options)}
    asked, added = Text(query.question), []
    for form in _forms(bare, query.answer_language, languages):
        if fold(form) not in known and regex.search(r"\w", form) and not asked.holds(form):
            known.add(fold(form))
            added.append(form)
    return replace(query, aliases=(*query.aliases, *added))
