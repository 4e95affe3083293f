"""Language-script codes such as `deu_Latn`, from whatever a user calls a language."""

import re
from collections.abc import Iterable
from functools import cache

import langcodes
import regex

from unsay.errors import InputError

_TAG = re.compile(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8})*")
# Codes that name the same written language as the one we use.
_SAME_LANGUAGE = {"no": "nb", "tl": "fil", "pbt": "ps", "quy": "qu", "fuv": "ff"}
_SAME_SCRIPT = {"Kore": "Hang", "Aran": "Arab"}
_UNICODE_SCRIPTS = {"Hans": ["Hani"], "Hant": ["Hani"], "Jpan": ["Hani", "Hira", "Kana"]}


def _by_name(name: str) -> langcodes.Language | None:
    base, _, qualifier = name.partition("(")
    words = base.casefold().split() + qualifier.casefold().strip(") ").split()
    if "chinese" in words and len(words) == 2:
        script = {"simplified": "Hans", "traditional": "Hant"}.get(
            next(w for w in words if w != "chinese")
        )
        if script:
            return langcodes.Language.make("zh", script=script)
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
    script = str(likely.maximize().script)
    return f"{likely.to_alpha3()}_{_SAME_SCRIPT.get(script, script)}"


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


def detect_language(text: str) -> str:
    import py3langid

    return language_code(py3langid.classify(text)[0])
