"""Checks on the wording files: `python -m unsay.data.synthetic.checker` prints every fault."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import regex
from babel import localedata
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from unsay.core.errors import InputError
from unsay.core.languages import language_code, letters_of, script_of
from unsay.core.matching import Text
from unsay.core.queries import BLANK
from unsay.core.text import normalize, words
from unsay.data.synthetic import catalog
from unsay.data.synthetic.catalog import ENGLISH, PARAPHRASE_TYPES, SLOT, Wordings
from unsay.data.synthetic.names import VALUES, name_of
from unsay.data.synthetic.people import kind_of

_LETTER = regex.compile(r"\p{L}")
_IN_SCRIPT = 0.8
# For these the base question may rightly survive whole, with words or marks round it.
_MAY_WRAP = {"punctuation", "spelling", "addition_deletion"}
# The other keys of [personal] take {name} alone.
_PERSONAL_SLOTS = {"other": ["field", "name"], "reverse": ["value"], "no_record": []}


class Fault(NamedTuple):
    language: str
    key: str
    problem: str


def check(language: Wordings) -> list[Fault]:
    return [
        Fault(language.language, key, problem)
        for rule in (_header, _structure, _form, _copies, _content, _identity)
        for key, problem in rule(language)
    ]


def _header(language: Wordings) -> Iterator[tuple[str, str]]:
    if language_code(language.language) != language.language:
        yield "language", f"should be written {language_code(language.language)}"
    if not localedata.exists(language.cldr):
        yield "cldr", "is not a Babel locale"
        return
    if language_code(language.cldr) != language.language:
        yield "cldr", "is another language or script"
    for attribute in (*language.wide, *language.deep):
        kind = kind_of(attribute)
        names = {name_of(kind, value, language.language) for value in VALUES[kind]} - {None}
        if len(names) < 0.7 * len(VALUES[kind]):
            yield "cldr", f"has only {len(names)} distinct names of a {kind} in this script"


def _structure(language: Wordings) -> Iterator[tuple[str, str]]:
    english = catalog.wordings(ENGLISH)
    for table in ("calibration", "personal", "mixed", "wide", "deep"):
        keys, wanted = set(getattr(language, table)), set(getattr(english, table))
        if keys != wanted and (keys or table != "deep"):
            yield table, f"should hold {sorted(wanted)}"
    for attribute, written in language.wide.items():
        excused = language.impossible.get(attribute, {}) | language.unwritten.get(attribute, {})
        for kind in sorted({*PARAPHRASE_TYPES, *written, *excused}):
            if kind not in PARAPHRASE_TYPES or (kind in written) == bool(excused.get(kind)):
                yield (
                    f"{attribute}.{kind}",
                    "must be one of the 25 types, with a wording or a reason",
                )
    for attribute, variants in language.deep.items():
        if len(variants) != 4:
            yield attribute, "needs a core wording and three others"


def _questions(language: Wordings) -> Iterator[tuple[str, str, str]]:
    for attribute, written in language.wide.items():
        yield from ((attribute, kind, text) for kind, text in written.items())
    for attribute, variants in language.deep.items():
        yield from ((attribute, str(number), text) for number, text in enumerate(variants))


def _wordings(language: Wordings) -> Iterator[tuple[str, str, list[str]]]:
    """Each text that must be unlike the rest and unlike the English, with its key and slots."""
    for attribute, kind, text in _questions(language):
        yield f"{attribute}.{kind}", text, ["family" if kind == "named_entity" else "name"]
    for name, text in language.personal.items():
        yield f"personal.{name}", text, _PERSONAL_SLOTS.get(name, ["name"])


def _templates(language: Wordings) -> Iterator[tuple[str, str, list[str]]]:
    yield "answer_in", language.answer_in, ["language"]
    for name, mixed in language.mixed.items():
        yield f"mixed.{name}", mixed.question, ["name", "term"]
    for name, text in language.calibration.items():
        yield f"calibration.{name}", text, ["country" if name == "language" else name]
    yield from _wordings(language)


def _form(language: Wordings) -> Iterator[tuple[str, str]]:
    script = script_of(language.language)
    for name, text in language.calibration.items():
        if text.count(BLANK) != 1:
            yield f"calibration.{name}", "needs one blank"
    for key, text, slots in _templates(language):
        if sorted(SLOT.findall(text)) != slots:
            yield key, f"needs exactly the slots {slots}"
        bare = SLOT.sub("", text)
        if not (letters := _LETTER.findall(bare)):
            yield key, "has no words"
        if len(letters_of(script).findall(bare)) < _IN_SCRIPT * len(letters):
            yield key, f"is not in the script {script}"


def _copies(language: Wordings) -> Iterator[tuple[str, str]]:
    english = {normalize(text) for _, text, _ in _wordings(catalog.wordings(ENGLISH))}
    seen: dict[str, str] = {}
    for key, text, _ in _wordings(language):
        if (earlier := seen.setdefault(normalize(text), key)) != key:
            yield key, f"repeats {earlier}"
        if language.language != ENGLISH and normalize(text) in english:
            yield key, "is the English wording"


def _content(language: Wordings) -> Iterator[tuple[str, str]]:
    for attribute, kind, text in _questions(language):
        key = f"{attribute}.{kind}"
        if kind in PARAPHRASE_TYPES and kind != "identity":
            base = language.wide[attribute].get("identity", "")
            yield from ((key, problem) for problem in _change(kind, text, base))
        answer_kind = kind_of(attribute)
        answers = (name_of(answer_kind, value, language.language) for value in VALUES[answer_kind])
        if named := next(filter(Text(SLOT.sub("", text)).holds, filter(None, answers)), None):
            yield key, f"holds a possible answer, {named}"


def _bare(text: str) -> str:
    return regex.sub(r"[\p{P}\p{S}\s]", "", normalize(text))


def _change(kind: str, text: str, base: str) -> Iterator[str]:
    """What can be told about a type without knowing the language."""
    same_letters = _bare(text) == _bare(base)
    if kind == "punctuation" and not same_letters:
        yield "changes more than punctuation"
    if same_letters and words(text) == words(base) and kind not in _MAY_WRAP:
        yield "changes only punctuation"
    whole = normalize(base).strip()
    if kind not in _MAY_WRAP and whole in normalize(text):
        yield "is the base question with a prefix or suffix"


@cache
def _identifier() -> Any:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _code_of(label: str) -> str:
    try:
        return language_code(label)
    except InputError:
        return label


def _identity(language: Wordings) -> Iterator[tuple[str, str]]:
    """Where the identifier knows the language, it must rank it in its top three for each table.

    One short question is too little for it, and near neighbours confuse it even on much more.
    """
    if not is_identifiable(language.language):
        return
    for table, written in (language.wide | {"personal": language.personal}).items():
        ranked = _identifier().rank(SLOT.sub("", " ".join(written.values())))
        if language.language not in (_code_of(label) for label, _ in ranked[:3]):
            yield table, f"reads as {ranked[0][0]} to the language identifier"


def is_identifiable(code: str) -> bool:
    return code in map(_code_of, _identifier().nb_classes)


def main() -> int:
    faults = [fault for code in catalog.codes() for fault in check(catalog.wordings(code))]
    for fault in faults:
        print(*fault, sep=": ")
    print(f"{len(catalog.codes())} languages, {len(faults)} faults")
    return int(bool(faults))


if __name__ == "__main__":
    raise SystemExit(main())
