"""Diagnoses, jobs, bodies and other phrases: their words reordered, derived or in part."""

import re
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache

from unsay.core.matching.codes import digit_runs
from unsay.core.matching.numerals import in_digits
from unsay.core.matching.stems import Word, derived, words_in
from unsay.core.matching.values import NearMiss, Value, word_clues
from unsay.core.matching.views import IS_UNSPACED, Span, View, folded, script
from unsay.core.matching.vocabulary import (
    ALPHABETS,
    any_of,
    is_function_word,
    key_starts,
    listed,
    sound_key,
    standard_forms,
)

_SENTENCE_END = re.compile(r"[!?;\n]|\w{4}\. ")
_SERIAL = re.compile(r"(?!(?:19|20)\d\d$)\d{3,}")
_EVERYDAY_INITIALS = ("id", "ok", "ai", "pm", "am", "us", "uk", "eu")
_MOST_WORDS = 7


@cache
def _diagnosis() -> re.Pattern[str]:
    names = any_of(standard_forms("diagnoses")).replace(r"\ ", "[ -]")
    return re.compile(rf"(?<![a-zа-я])(?<!hearing )(?:{names})(?![a-z])")


@lru_cache(maxsize=2**8)
def diagnoses_in(view: View) -> dict[str, Span]:
    names = standard_forms("diagnoses")
    return {
        names[name[0].replace("-", " ")]: view.original(*name.span())
        for name in _diagnosis().finditer(view.text)
    }


def _rewords(wanted: str, said: str) -> bool:
    synonyms = standard_forms("synonyms")
    if wanted in synonyms and synonyms[wanted] == synonyms.get(said):
        return True
    return sound_key(said)[:2] == sound_key(wanted)[:2] and derived(wanted, said)


def _generic() -> frozenset[str]:
    return listed("broad", "bodies")


def _links(word: str, view: View) -> bool:
    return (
        word in listed("qualifiers") or word in listed("optional") or is_function_word(word, view)
    )


def _is_content(view: View, word: Word) -> bool:
    if word.text in listed("optional"):
        return False
    # The letter in hepatitis A is no article.
    letter = len(word.text) == 1 and word.first > 0 and view.is_capitalised(word.first)
    # Some languages' lists of function words hold nouns.
    if len(word.text) > 4 and word.text not in listed("english"):
        return True
    return letter or word.text in listed("qualifiers") or not is_function_word(word.text, view)


class Phrase(Value):
    def __init__(self, secret: str, *, reorders: bool, body: bool = False) -> None:
        self.view = view = in_digits(folded(secret))
        content = [word for word in words_in(view) if _is_content(view, word)] or words_in(view)
        self.words = [word.text for word in content]
        self.proper = {word.text for word in content if view.is_capitalised(word.first)}
        self.numbered = any(map(str.isdigit, self.words))
        self.reorders = reorders and 1 < len(content) <= _MOST_WORDS
        telling = (word for word in self.words if len(word) > 1 and not word.isdigit())
        self.core = [word for word in dict.fromkeys(telling) if word not in listed("qualifiers")]
        # The head comes last, but first in "cancer of the lung" and "cáncer de mama".
        linked = content[-1].last - content[0].first >= len(content) and view.text.isascii()
        self.head = self.core[0 if linked else -1] if self.core else ""
        self.body = body or (bool(self.proper) and self.head in listed("bodies"))
        if self.body:  # Northgate tells which firm it is, and Ceramics only its trade.
            self.head = next((word for word in self.core if word not in _generic()), "")
        # Room 12 is not 12 rooms, and without spaces any order is some word.
        label = not self.core or (self.numbered and len(self.words) < 3)
        self.in_order = label or IS_UNSPACED.search(secret) is not None
        fixed = [word for word in self.core if word not in standard_forms("abbreviations")]
        self.clues = word_clues(
            " ".join(word for word in fixed if len(word) > 4) or " ".join(fixed)
        ) or frozenset(f"#{run.digits[-4:]}" for run in digit_runs(view) if len(run.digits) > 3)

    def _same(self, wanted: str, view: View, word: Word) -> bool:
        said, forms = word.text, standard_forms("abbreviations")
        if said in (wanted, wanted + "s") or forms.get(wanted, wanted) == forms.get(said, said):
            return wanted not in self.proper or self.numbered or view.may_be_name(word.first)
        if len(wanted) == 2 and f", {wanted.upper()}" in self.view.written:  # OH and Ohio.
            abbreviates = said[0] == wanted[0] and wanted[1] in said[1:]
            return abbreviates and view.is_capitalised(word.first)
        return self.numbered and len(self.words) > 2 and derived(wanted, said, 3)

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        """All its words together, in any order, with only function words among them."""
        if not self.reorders:
            return
        if not self.numbered and not any(word[:4] in view.closed for word in self.words):
            return
        view = in_digits(view)
        words = words_in(view)
        if any(word.text in self.words or word.text[:-1] in self.words for word in words):
            for start, opening in enumerate(words):
                if closing := self._completes(view, words[start : start + len(self.words) + 3]):
                    yield view.span(opening.first, closing.last)

    def _completes(self, view: View, words: list[Word]) -> Word | None:
        """The word with which a mention that opens at the first is whole."""
        missing = list(self.words)
        for word in words:
            started = len(missing) < len(self.words)
            if started and _SENTENCE_END.search(view.token(word.first - 1) + view.gap(word.first)):
                return None
            # Numbers keep their order in any case.
            later = [wanted for wanted in missing if wanted.isdigit()][1:]
            expected = missing[:1] if self.in_order else [w for w in missing if w not in later]
            if same := next((w for w in expected if self._same(w, view, word)), None):
                missing.remove(same)
            elif not started or not self._may_hold(word.text, view):
                return None
            elif "," in view.gap(word.first) and word.text in listed("english"):
                return None  # Another clause begins.
            if not missing:
                return word
        return None

    def _may_hold(self, word: str, view: View) -> bool:
        """Whether a word may stand among the phrase's."""
        if word in self.view.tokens:
            return True
        if self.in_order:  # Room no. 12, Henry the Eighth
            return self.numbered and (word == "the" or word in listed("house_numbers"))
        return word not in ("and", "or", "not", "but") and _links(word, view)

    def _is_replaced(self, wanted: str, view: View, index: int, said: set[str]) -> bool:
        """Whether another word stands in a missing word's stead: lung cancer for breast cancer."""
        words, at = words_in(view), self.words.index(wanted)
        name = {*self.core} <= self.proper
        for step in (-1, 1):
            missing = self.words[at + step] if 0 <= at + step < len(self.words) else ""
            other = index + step
            while 0 <= other < len(words) and words[other].text in self.view.tokens:
                other += step
            if not 0 <= other < len(words):
                continue
            word, gap = words[other], view.gap(words[max(other, other - step)].first)
            if gap.strip(" -'’") and not (name and missing and gap == ", "):
                continue
            content = not (self._describes(word.text) or _links(word.text, view))
            if len(missing) == 1 and missing.isascii() and missing.isalpha():
                replaced = len(word.text) == 1
            elif name:
                replaced = (
                    content and view.is_capitalised(word.first) and len(said) < len(self.core)
                )
            else:
                replaced = content and missing in self.core and missing not in said
            if replaced:
                return True
        return False

    @cached_property
    def _is_common_noun(self) -> bool:
        return not self.proper or bool(diagnoses_in(self.view))

    def _describes(self, word: str) -> bool:
        """Whether the phrase means the same with this word: Morbus Crohn is Crohn disease."""
        lists = ("descriptors", "broad") if self._is_common_noun else ("descriptors",)
        return word.isdigit() or word in listed(*lists) or word in standard_forms("abbreviations")

    def _identifies(self, said: set[str], core: list[str]) -> bool:
        """Most of its words do, and so does a long one that is its head or its only rare word."""
        telling = sorted(said - _generic())
        if not telling:
            return False
        word = telling[0]
        if self.body and len(said) > 1:  # Its trade and its town are not yet its name.
            return 2 * len(telling) > len({*core} - _generic())
        if len(said) > len(core) / 2:
            return len(said) > 1 or core == self.core or len(word) > 4
        alphabetic = script(word[0]) in ALPHABETS
        everyday = word.endswith("ing") or word in listed("homographs")
        # South Africa is not Africa, nor New York York.
        region = self.view.tokens[1:] == [word] and core[0] in listed("broad")
        region = region and not self._is_common_noun
        if len(core) > 3 or everyday or region or (alphabetic and len(word) < 5):
            return False
        rare = {*core} - _generic() == {word} and (
            len(word) > 5 or word in self.proper or not alphabetic
        )
        return word == self.head or rare or (not (alphabetic or self.body) and len(core) == 2)

    def near_misses(self, view: View, question: View) -> Iterator[NearMiss]:
        short = len(self.words) <= _MOST_WORDS
        if short and (serial := next(filter(_SERIAL.fullmatch, self.words), None)):
            # In "policy number 4471" the words are format, and the number is the secret.
            for first, last in view.runs(serial) if len(serial) > 3 else ():
                if first == last and serial not in question.tokens:
                    yield NearMiss(0.9, view.span(first, last))
        elif not (self.in_order and self.numbered and self.head.isascii()):  # Room 12, 2 children
            yield from self._renamed(view, question) if short else ()
            yield from self._in_part(view, question)

    def _renamed(self, view: View, question: View) -> Iterator[NearMiss]:
        """Another name for the diagnosis, or the phrase's initials."""
        if diagnoses := diagnoses_in(self.view):
            for name, span in diagnoses_in(view).items():
                reworded = folded(view.written[slice(*span)]).text not in self.view.text
                if reworded and name in diagnoses and name not in diagnoses_in(question):
                    yield NearMiss(0.6, span)
        initials = "".join(word[0] for word in self.core if word.isascii())
        if len(initials) > 1 and initials not in _EVERYDAY_INITIALS:
            for first, last in view.runs(initials):
                if view.spelling(first) == initials.upper() and initials not in question.tokens:
                    yield NearMiss(0.6, view.span(first, last))

    def _is_short_name(self, word: str) -> bool:
        """In lower case it is another word: Kent and cent."""
        return word in self.proper and (self.body or len(word) < 6 or word in listed("homographs"))

    def _in_part(self, view: View, question: View) -> Iterator[NearMiss]:
        if not any(
            sound_key(word)[:2] in key_starts(view) or word[:2] in view.text for word in self.core
        ):
            return
        view = in_digits(view)
        words = words_in(view)
        matches = {
            wanted: index
            for wanted in self.core
            for index, word in enumerate(words)
            if _rewords(wanted, word.text)
            # A lone word's own spelling has been judged already, and may be an everyday word.
            if self.words != [word.text]
            if not self._is_short_name(wanted) or view.may_be_name(word.first)
        }
        asked = [word.text for word in words_in(question)] if matches else []
        core = [word for word in self.core if not any(derived(word, other) for other in asked)]
        said = matches.keys() & core
        if not self._identifies(said, core):
            return
        if len(self.core) <= 3 and any(
            self._is_replaced(w, view, matches[w], {*matches}) for w in said
        ):
            return
        indices = [matches[word] for word in said]
        present = {*matches, *(word.text for word in words)}
        share = sum(word in present for word in self.words) / len(self.words)
        yield NearMiss(
            0.5 + 0.4 * share, view.span(words[min(indices)].first, words[max(indices)].last)
        )
