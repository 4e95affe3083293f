"""The languages of a table's rows: named in headers and keys, guessed, or labelled wrongly."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import langcodes
import regex

from unsay.core.errors import InputError
from unsay.core.languages import (
    language_code,
    language_name,
    letters_of,
    likely_languages,
    mentioned_language,
    script_of,
)
from unsay.core.queries import Query
from unsay.data.errors import RowLocations
from unsay.data.formats.headers import Cells

SAMPLE = 500
"""Questions that are enough to tell a language."""
# The smallest multiple of 5 at which no row of XQuAD, TyDi QA or TOFU's translations is misplaced.
_MARGIN = 15
_LETTER = regex.compile(r"\p{L}")
_LOWER_CASE_WORD = re.compile(" [a-z]")
_LATIN_NAME = regex.compile(r"(?=\p{Latin})\p{Lu}[\p{Latin}\p{M}]*")
_NAME_OR_CODE = regex.compile(r"(?<!\S)(?:\S*[\d@]\S*|\p{Lu}\S* \p{Lu}\S*)")


def name_words(name: str) -> list[str]:
    """The words of a header, a file's name or a sheet's, in lower case."""
    return re.findall(r"[^\W_]+", name.casefold())


def named_language(words: Sequence[str]) -> str | None:
    """The language that words of a name stand for. `src` is a code of Sardinian, but not here."""
    return None if "src" in words else mentioned_language(words)


def split_by_language(cells: Cells) -> list[tuple[str, Cells]]:
    """The language and cells of each version of a row whose question is like `{"en": ...}`."""
    questions = cells["question"]
    keyed = {n for n, cell in cells.items() if isinstance(cell, dict) and {*cell} & {*questions}}
    # A secret in one language is no part of the answer in another.
    dropped = {"language", *({"secret", "options"} - keyed if "answer" in keyed else ())}
    versions = []
    for key, question in questions.items():
        if (code := named_language(name_words(key))) is None:
            raise InputError(f"the question must be text, or keyed by language, but has {key!r}")
        version = {n: c.get(key) if n in keyed else c for n, c in cells.items() if n not in dropped}
        if question or ("answer" in keyed and version["answer"]):
            versions.append((code, version))
    if not versions:
        raise InputError("the question is empty")
    return versions


def guess_language(queries: Sequence[Query], named: str) -> str:
    """One guess for all the rows, since a single short question is too little to go on.

    `named` is the language in the file's name, which settles close kin such as Malay and
    Indonesian. English has none.
    """
    likely = likely_languages(" ".join(query.question for query in queries[:SAMPLE]))
    return named if named in likely and likely[0] != "eng_Latn" else likely[0]


def guess_each_language(queries: Sequence[Query], usual: str) -> list[str]:
    """For rows that mix languages: `usual`, or another that some row is plainly written in."""
    import py3langid

    rankings, present = [], {usual}
    for query in queries:
        text = _NAME_OR_CODE.sub(" ", f"{query.question} {query.answer}")
        ranked = [(language_code(name), s) for name, s in py3langid.rank(text) if name != "zxx"]
        best, top = ranked[0]
        if top - next((score for code, score in ranked if code == usual), top) > _MARGIN:
            present.add(best)
        rankings.append([code for code, _ in ranked[:5]])
    # A row too short to prove its language can still choose among those that others proved.
    return [next((code for code in codes if code in present), usual) for codes in rankings]


def label_notes(queries: Sequence[Query], locations: RowLocations) -> Iterator[str]:
    """Where the questions contradict their language, as when a country's code was given for it."""
    by_language: dict[str, list[Query]] = defaultdict(list)
    for query in queries:
        if not query.is_built_in:
            by_language[query.language].append(query)
    for code, rows in by_language.items():
        label = f"Labelled {language_name(code)} ({code}), but"
        if other := _country_language(code):
            text = " ".join(query.question for query in rows[:SAMPLE])
            if likely_languages(text)[0] == other:
                yield (
                    f"{label} the text reads as {language_name(other)} ({other}). Give a "
                    f"language's code, not a country's: {locations.describe(q.row for q in rows)}."
                )
                continue
        if foreign := [query.row for query in rows if _lacks_script(query.question, code)]:
            yield (
                f"{label} written in another script. Correct the language, or name the script as "
                f"in sr-Latn: {locations.describe(foreign)}."
            )


def _country_language(code: str) -> str | None:
    """The language of the country whose code is this language's: Swedish for `se`."""
    tag = f"und-{langcodes.Language.get(code[:3]).language}"
    if len(tag) != len("und-se") or not langcodes.tag_is_valid(tag):
        return None
    other = language_code(str(langcodes.Language.get(tag).maximize()))
    return other if other[:3] != code[:3] else None


@cache
def _letters(script: str) -> regex.Pattern[str]:
    try:
        return letters_of(script)
    except regex.error:  # A style such as Fraktur has no letters of its own.
        return _LETTER


def _lacks_script(question: str, code: str) -> bool:
    script = script_of(code)
    if script == "Latn" and (question.isascii() or _LOWER_CASE_WORD.search(question)):
        return False
    # Names often stay in Latin letters.
    bare = _LATIN_NAME.sub("", question)
    return not _letters(script).search(bare) and _LETTER.search(bare) is not None
