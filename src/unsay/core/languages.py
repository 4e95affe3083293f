"""Language-script codes such as `deu_Latn`, from whatever a user calls a language."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice

import langcodes
import regex

from unsay.core.errors import InputError

_TAG = re.compile(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8})*")
# Codes that name the same written language as the one we use.
_SAME_LANGUAGE = {"no": "nb", "tl": "fil", "pbt": "ps", "quy": "qu", "fuv": "ff"}
_SAME_SCRIPT = {"Kore": "Hang", "Aran": "Arab"}
# The library has no usual script for these, and would guess Latin.
_USUAL_SCRIPT = dict.fromkeys(("acm", "ajp", "azb"), "Arab")
_WELL_KNOWN = ("ast", "bho", "ceb", "ckb", "fil", "gsw", "haw", "kab", "kok", "pcm", "yue")
_OTHER_NAMES = "bengali chinese farsi norwegian slovene tagalog"
_UNICODE_SCRIPTS = {"Hans": ["Hani"], "Hant": ["Hani"], "Jpan": ["Hani", "Hira", "Kana"]}


def _qualified(name: str, qualifier: str) -> langcodes.Language | None:
    """As in Serbian (Latin), Portuguese (Brazil) and English (US)."""
    if (language := _by_name(name)) is None:
        return None
    if len(qualifier) == 2 and langcodes.tag_is_valid(tag := f"{language}-{qualifier}"):
        return langcodes.Language.get(tag)
    for kind in ("script", "territory"):
        with suppress(LookupError):
            return language.update(langcodes.find_name(kind, qualifier, "en"))
    return None


def _by_name(name: str) -> langcodes.Language | None:
    base, _, qualifier = name.partition("(")
    words = base.casefold().split() + qualifier.casefold().strip(") ").split()
    if "chinese" in words and len(words) == 2:
        script = {"simplified": "Hans", "traditional": "Hant"}.get(
            next(w for w in words if w != "chinese")
        )
        if script:
            return langcodes.Language.make("zh", script=script)
    if qualifier and (found := _qualified(base.strip(), qualifier.strip(") "))):
        return found
    try:
        found = langcodes.find(name)
    except LookupError:
        return None
    # The library ignores trailing words, which would turn "German Sign" into German.
    shorter = name.rpartition(" ")[0]
    return None if shorter and _by_name(shorter) == found else found


@cache
def language_code(name: str) -> str:
    """`de`, `deu_Latn`, `de-AT` and `German` all give `deu_Latn`."""
    name = name.strip()
    found: langcodes.Language | None = None
    if _TAG.fullmatch(name) and langcodes.tag_is_valid(name):
        found = langcodes.Language.get(name)
    elif len(name) > 3:
        found = _by_name(name)
    if found is None or found.language in (None, "und", "mul", "mis", "zxx"):
        raise InputError(f"unknown language {name!r}; write it like de, deu_Latn, zh-TW or German")
    found = found.prefer_macrolanguage()
    language = _SAME_LANGUAGE.get(str(found.language), found.language)
    likely = langcodes.Language.make(language, script=found.script, territory=found.territory)
    script = found.script or _USUAL_SCRIPT.get(str(language)) or str(likely.maximize().script)
    return f"{likely.to_alpha3()}_{_SAME_SCRIPT.get(script, script)}"


def mentioned_language(words: Sequence[str]) -> str | None:
    """The language that these words of a header or file name stand for, if plainly any.

    Most three-letter words are some rare language's code, so only well-known ones count alone.
    """
    return _mentioned(tuple(words)) if 0 < len(words) < 3 else None


@lru_cache(maxsize=2**12)
def _mentioned(words: tuple[str, ...]) -> str | None:
    text = " ".join(words)
    if re.fullmatch("[a-z]{2,3}( [a-z]{2}| [a-z]{4})?", text):
        text = "-".join(words)
    elif not text.replace(" ", "").isalpha():
        return None
    try:
        code = language_code(text)
    except (InputError, LookupError):
        return None
    language = langcodes.Language.get(code.partition("_")[0])
    if "-" in text and len(words[1]) == 4:
        return code
    if len(str(language)) > 2 and str(language) not in _WELL_KNOWN:
        return None
    names = (language.language_name(), language.autonym(), _OTHER_NAMES)
    named = {word for name in names for word in name.casefold().split()}
    return code if len(words[0]) < 4 or named & {*words} else None


def language_codes(names: str | Iterable[str]) -> tuple[str, ...]:
    """Distinct codes, in order, from a list or from text joined by commas."""
    parts = [names] if isinstance(names, str) else names
    split = (name for part in parts for name in part.split(",") if name.strip())
    return tuple(dict.fromkeys(map(language_code, split)))


def script_of(code: str) -> str:
    return code.partition("_")[2]


@cache
def language_name(code: str) -> str:
    """The English name, with the script where it is not the language's usual one."""
    language, script = code.split("_")
    name = langcodes.Language.get(language).language_name()
    if language_code(language) == code:
        return name
    return f"{name} ({langcodes.Language.make(script=script).script_name()})"


@cache
def letters_of(script: str) -> regex.Pattern[str]:
    """Matches one letter of an ISO 15924 script."""
    classes = "".join(rf"\p{{scx={name}}}" for name in _UNICODE_SCRIPTS.get(script, [script]))
    return regex.compile(rf"(?=\p{{L}})[{classes}]")


def likely_languages(text: str) -> list[str]:
    """The three likeliest, in order."""
    import py3langid

    names = (name for name, _ in py3langid.rank(text) if name != "zxx")
    return [language_code(name) for name in islice(names, 3)]


def detect_language(text: str) -> str:
    return likely_languages(text)[0]
