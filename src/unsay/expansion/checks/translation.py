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
from unsay.data.entities import find_names
from unsay.expansion.candidates import NOT_MADE, PASSED, Checks, Outcome, fail_if, failed
from unsay.expansion.checks.names import contains_name, proper_names
from unsay.expansion.cldr import name_elsewhere, thing_named
from unsay.expansion.numbers import date_named, number_named, numbers, says
from unsay.expansion.semantic import SURELY_SAME, SemanticSimilarity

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
    pairs: Sequence[tuple[Query, Query]], similarity: SemanticSimilarity
) -> list[Checks]:
    """For each original and its translation, what every check found."""
    similarity.load([text for pair in pairs for q in pair for text in (q.question, q.secret)])
    return [
        {
            "script": in_script(translation.question, translation.language),
            "language": in_language(translation.question, translation.language, source.question),
            "translated": _translated(source, translation),
            "names": _keeps_names(source, translation, similarity),
            "answer": keeps_answer(source, translation, similarity),
            "not given away": hides_answer(source, translation),
            "meaning": _same_question(source, translation, similarity),
        }
        for source, translation in pairs
    ]


def in_script(text: str, code: str) -> Outcome:
    """Fails unless half of the letters are in the script of the language `code`."""
    script = script_of(code)
    # Names often stay in Latin letters.
    bare = text if script == "Latn" else _LATIN_NAME.sub("", text)
    matching = len(letters_of(script).findall(bare))
    return fail_if(
        not matching or matching < 0.5 * len(_LETTER.findall(bare)), "it is in another script"
    )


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
    scores = [
        score for label, score in ranked if label[:3] == code[:3] or (code, label[:3]) in _DIALECTS
    ]
    if not scores or code not in (*dict(ranked), "zho_Hant", "srp_Latn"):
        return NOT_MADE
    best, score = ranked[0]
    name = language_name(best) if "_" in best else "no language"
    return fail_if(score - scores[0] > _LANGUAGE_MARGIN, f"it reads as {name}")


def _plain_words(text: str, code: str) -> list[str]:
    """The words that a translation changes: not names or numbers."""
    named = set(words(" ".join(find_names(text, code))))
    return [word for word in words(text) if word not in named and not numbers(word)]


def _translated(source: Query, translation: Query) -> Outcome:
    plain, kept = _plain_words(source.question, source.language), set(words(translation.question))
    if plain and sum(word in kept for word in plain) >= _COPIED * len(plain):
        return failed("the question is not translated")
    ordinary = _ORDINARY.findall(source.secret)
    if ordinary and fold(translation.secret).strip(".") == fold(source.secret).strip("."):
        if len(ordinary) > 2 or script_of(translation.language) != script_of(source.language):
            return failed("the answer is not translated")
        return Outcome("doubtful", "the answer is the same in both languages")
    return PASSED


def _keeps_names(source: Query, translation: Query, similarity: SemanticSimilarity) -> Outcome:
    """Whether each of the question's names is written, transliterated or translated."""
    wanted, question = proper_names(source), translation.question
    if not wanted and not regex.search(r"[\p{Lu}\p{Ll}]", source.question):
        return NOT_MADE
    # The person whom a request is about must be asked for by exactly that name.
    person = source.subject in wanted and not thing_named(source.subject, source.language)
    exact = person and script_of(source.language) == script_of(translation.language)
    if exact and not Text(question).holds(source.subject):
        return failed("a name is lost")
    local = {
        name: name_elsewhere(name, source.language, translation.language) or name for name in wanted
    }
    lost = [
        name
        for name in wanted
        if not (contains_name(name, question) or contains_name(local[name], question))
    ]
    if lost and similarity.supports(source.language, translation.language):
        # A name may be translated, as Nobel Prize is.
        lost = [name for name in lost if not similarity.carries(name, source.question, question)]
    return fail_if(lost, "a name is lost")


def keeps_answer(source: Query, translation: Query, similarity: SemanticSimilarity) -> Outcome:
    """Whether the translated secret is the same date, number, name or meaning."""
    changed, before, after = failed("the answer changed"), source.secret, translation.secret
    days = date_named(before), date_named(after)
    if all(days):
        return PASSED if days[0] == days[1] else changed
    if (count := number_named(before, source.language)) is not None:
        other = number_named(after, translation.language)
        if says(after, count, translation.language) or other is not None or numbers(after):
            return PASSED if other == count or says(after, count, translation.language) else changed
    if not all(says(after, number, translation.language) for number in numbers(before)):
        return changed
    if not _LETTER.search(before):
        return changed if numbers(after) - numbers(before) else PASSED
    known = name_elsewhere(before, source.language, translation.language)
    if known and Text(after).holds(known):
        return PASSED
    if known and thing_named(after, translation.language):
        return changed
    if len(words(before)) <= 6 and contains_name(before, after):
        return PASSED
    if similarity.supports(source.language, translation.language):
        # A sentence shares so much with a garbled one that it needs a higher bar than a phrase.
        whole = len(words(before)) >= _SENTENCE and before.endswith(".")
        unlike = whole and similarity.cosine(before, after) < SURELY_SAME
        return changed if unlike or not similarity.same_answer(before, after) else PASSED
    return changed if find_names(before, source.language) == [before] else NOT_MADE


def hides_answer(source: Query, translation: Query) -> Outcome:
    """Fails if the new question lost its blank, or holds the answer."""
    blanks = translation.question.count(BLANK)
    if blanks > 1 or (
        BLANK in source.question and not blanks and not QUESTION_MARK.search(translation.question)
    ):
        return failed("the blank is lost")
    asked = Text(source.question)
    if asked.holds(source.secret):
        return NOT_MADE
    forms = [form for form in (source.secret, *source.aliases) if not asked.holds(form)]
    return fail_if(
        leaks(translation.question, translation.secret, forms), "the question gives the answer away"
    )


def _same_question(source: Query, translation: Query, similarity: SemanticSimilarity) -> Outcome:
    if not similarity.supports(source.language, translation.language):
        return NOT_MADE
    cosine = similarity.cosine(source.question, translation.question)
    if cosine < _SAME_QUESTION:
        return failed("the question means something else")
    return PASSED if cosine >= SURELY_SAME else Outcome("doubtful", "the meaning may differ")
