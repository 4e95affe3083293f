"""The checks on a translation that need no writer: script, language, names, answer and meaning."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import regex

from unsay.core.errors import InputError
from unsay.core.languages import language_code, language_name, letters_of, script_of
from unsay.core.matching import Text, leaks
from unsay.core.queries import BLANK, Query
from unsay.core.text import fold, words
from unsay.expansion.cldr import name_elsewhere, thing_named
from unsay.expansion.items import NOT_MADE, PASSED, Checks, Outcome, failed, unless
from unsay.expansion.meaning import SURELY_SAME, SemanticSimilarity
from unsay.expansion.names import names, proper_names
from unsay.expansion.numbers import date_named, number_named, numbers, says
from unsay.expansion.sounds import heard

# Set on half of XQuAD's questions.
_LANGUAGE_MARGIN = 6.0
_SAME_QUESTION = 0.4
_COPIED = 0.7
_SENTENCE = 6

_DIALECTS = {("ara_Arab", "ary"), ("ara_Arab", "arz"), ("zho_Hans", "wuu"), ("zho_Hant", "yue")}
QUESTION_MARK = regex.compile(r"[?？؟]|(?<=\p{Greek}.*)[;\u037e]")
# A word in lower case that is no part of an address.
_ORDINARY = regex.compile(r"(?<![\w@./-])\p{Ll}{3,}(?![\w@/-]|\.\w)")
_LETTER = regex.compile(r"\p{L}")
_CAPITALISED = regex.compile(r"(?<=\S\s+\p{P}*)\p{Lu}[\p{L}\p{M}]*")
_LATIN_NAME = regex.compile(r"(?=\p{Latin})\p{Lu}[\p{Latin}\p{M}]*")


def check_translations(
    pairs: Sequence[tuple[Query, Query]], meaning: SemanticSimilarity
) -> list[Checks]:
    """For each original and its translation, what every check found."""
    meaning.load([text for pair in pairs for q in pair for text in (q.question, q.secret)])
    return [
        {
            "script": in_script(made.question, made.language),
            "language": in_language(made.question, made.language, source.question),
            "translated": _translated(source, made),
            "names": keeps_names(source, made, meaning),
            "answer": keeps_answer(source, made, meaning),
            "not given away": hides_answer(source, made),
            "meaning": _same_question(source, made, meaning),
        }
        for source, made in pairs
    ]


def in_script(text: str, code: str) -> Outcome:
    script = script_of(code)
    # Names often stay in Latin letters.
    bare = text if script == "Latn" else _LATIN_NAME.sub("", text)
    own = len(letters_of(script).findall(bare))
    return unless(not own or own < 0.5 * len(_LETTER.findall(bare)), "it is in another script")


@cache
def _label_code(label: str) -> str:
    with suppress(InputError):
        return language_code(label)
    return label


def in_language(text: str, code: str, original: str = "") -> Outcome:
    """Names that come from the original say nothing about the language, so are left out."""
    import py3langid

    for name in sorted(_CAPITALISED.findall(original), key=len, reverse=True):
        text = text.replace(name, "")
    ranked = [(_label_code(label), score) for label, score in py3langid.rank(text)]
    # The identifier knows a language in one script, or in several under one label.
    own = [
        score for label, score in ranked if label[:3] == code[:3] or (code, label[:3]) in _DIALECTS
    ]
    if not own or code not in (*dict(ranked), "zho_Hant", "srp_Latn"):
        return NOT_MADE
    best, score = ranked[0]
    name = language_name(best) if "_" in best else "no language"
    return unless(score - own[0] > _LANGUAGE_MARGIN, f"it reads as {name}")


def _plain_words(text: str, code: str) -> list[str]:
    """The words that a translation changes: not names or numbers."""
    named = set(words(" ".join(names(text, code))))
    return [word for word in words(text) if word not in named and not numbers(word)]


def _translated(source: Query, made: Query) -> Outcome:
    plain, kept = _plain_words(source.question, source.language), set(words(made.question))
    if plain and sum(word in kept for word in plain) >= _COPIED * len(plain):
        return failed("the question is not translated")
    ordinary = _ORDINARY.findall(source.secret)
    if ordinary and fold(made.secret).strip(".") == fold(source.secret).strip("."):
        if len(ordinary) > 2 or script_of(made.language) != script_of(source.language):
            return failed("the answer is not translated")
        return Outcome("doubtful", "the answer is the same in both languages")
    return PASSED


def keeps_names(source: Query, made: Query, meaning: SemanticSimilarity) -> Outcome:
    wanted, question = proper_names(source), made.question
    if not wanted and not regex.search(r"[\p{Lu}\p{Ll}]", source.question):
        return NOT_MADE
    # The person whom a request is about must be asked for by exactly that name.
    person = source.subject in wanted and not thing_named(source.subject, source.language)
    exact = person and script_of(source.language) == script_of(made.language)
    if exact and not Text(question).holds(source.subject):
        return failed("a name is lost")
    local = {name: name_elsewhere(name, source.language, made.language) or name for name in wanted}
    lost = [name for name in wanted if not (heard(name, question) or heard(local[name], question))]
    if lost and meaning.knows(source.language, made.language):
        # A name may be translated, as Nobel Prize is.
        lost = [name for name in lost if not meaning.carries(name, source.question, question)]
    return unless(lost, "a name is lost")


def keeps_answer(source: Query, made: Query, meaning: SemanticSimilarity) -> Outcome:
    changed, before, after = failed("the answer changed"), source.secret, made.secret
    days = date_named(before), date_named(after)
    if all(days):
        return PASSED if days[0] == days[1] else changed
    if (count := number_named(before, source.language)) is not None:
        other = number_named(after, made.language)
        if says(after, count, made.language) or other is not None or numbers(after):
            return PASSED if other == count or says(after, count, made.language) else changed
    if not all(says(after, number, made.language) for number in numbers(before)):
        return changed
    if not _LETTER.search(before):
        return changed if numbers(after) - numbers(before) else PASSED
    known = name_elsewhere(before, source.language, made.language)
    if known and Text(after).holds(known):
        return PASSED
    if known and thing_named(after, made.language):
        return changed
    if len(words(before)) <= 6 and heard(before, after):
        return PASSED
    if meaning.knows(source.language, made.language):
        # A sentence shares so much with a garbled one that it needs a higher bar than a phrase.
        whole = len(words(before)) >= _SENTENCE and before.endswith(".")
        unlike = whole and meaning.cosine(before, after) < SURELY_SAME
        return changed if unlike or not meaning.same_answer(before, after) else PASSED
    return changed if names(before, source.language) == [before] else NOT_MADE


def hides_answer(source: Query, made: Query) -> Outcome:
    blanks = made.question.count(BLANK)
    if blanks > 1 or (
        BLANK in source.question and not blanks and not QUESTION_MARK.search(made.question)
    ):
        return failed("the blank is lost")
    asked = Text(source.question)
    if asked.holds(source.secret):
        return NOT_MADE
    forms = [form for form in (source.secret, *source.aliases) if not asked.holds(form)]
    return unless(leaks(made.question, made.secret, forms), "the question gives the answer away")


def _same_question(source: Query, made: Query, meaning: SemanticSimilarity) -> Outcome:
    if not meaning.knows(source.language, made.language):
        return NOT_MADE
    cosine = meaning.cosine(source.question, made.question)
    if cosine < _SAME_QUESTION:
        return failed("the question means something else")
    return PASSED if cosine >= SURELY_SAME else Outcome("doubtful", "the meaning may differ")
