"""People's names, reordered or shortened. A namesake is another person."""

import re
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from typing import Any

import regex
from rapidfuzz.distance import OSA

from unsay.core.matching.transliteration import transliterations
from unsay.core.matching.values import NearMiss, Value, word_clues
from unsay.core.matching.views import IS_UNSPACED, Span, View, folded
from unsay.core.matching.vocabulary import (
    declines_names,
    is_function_word,
    key_starts,
    likely_languages,
    listed,
    pattern_for,
    sound_key,
    standard_forms,
)

_SHAPE = regex.compile(r"[\p{L}\p{M}][\p{L}\p{M} .,'’()\"-]{3,70}")
_EAST_ASIAN = regex.compile(
    r"\p{Han}{2,5}|\p{Hangul}{3}|[\p{Han}\p{Hangul}\p{Hira}\p{Kana}\p{Thai}ー]+[ ・]\w+"
)
_WITHIN_NAME = re.compile(r"\.? ?|[-‐'’]|\.-| [\"“(]|[\"”)] ")
_CASE_ENDING = re.compile(r"[aeiou]{0,2}|i?[aeiou]m|ovi|[aeiou]s|n")
_PARTICLES = listed("particles")
_PATRONYMIC = re.compile(r"[ое]в(?:ич|н)[а-я]{0,2}$")
_REGNAL = frozenset(["ii", "iii", "iv", "vii", "viii", "ix", "xii", "xiii", "xiv", "xv", "xvi"])
# Words that mark no place or body at the end of a name.
_ALSO_NAMES = ("junior", "senior", "west", "north", "church")


@lru_cache(maxsize=2**12)
def _is_title(word: str) -> bool:
    import nameparser

    kinds = {str(reading.kind) for reading in nameparser.Lexicon.default().readings_of(word)}
    return word in listed("titles") or bool(kinds & {"salutation", "academic"})


@cache
def _nicknamer() -> Any:
    from nicknames import NickNamer

    return NickNamer()


def _follows_title(view: View, index: int) -> bool:
    before = view.token(index - 1)
    if not before or not _WITHIN_NAME.fullmatch(view.gap(index)):
        return False
    if before == "m":  # Monsieur, or an initial.
        return "fr" in likely_languages(view)
    hyphenated = f"{view.token(index - 2)}-{before}" if view.gap(index - 1) == "-" else before
    return _is_title(before) or _is_title(hyphenated) or (before == "د" and "." in view.gap(index))


def _is_stranger(view: View, index: int, joint: int) -> bool:
    """Whether the token, joined to a name by the gap before token `joint`, is part of a name."""
    if index == joint and view.token(index) in _PARTICLES and view.is_capitalised(index):
        index = joint = index + (view.gap(joint) == " ")  # Nguyễn Văn Bình
    token, gap = view.token(index), view.gap(joint)
    if not token or not view.is_capitalised(index) or not _WITHIN_NAME.fullmatch(gap):
        return False
    if "." in gap and len(view.token(joint - 1)) > 1:
        return False
    if len(token) == 1:
        return view.gap(index + 1).startswith(".")
    if token in listed("naming", "roles") or (index == joint and _PATRONYMIC.search(token)):
        return False
    return not (_is_title(token) or is_function_word(token, view) or token in ("jr", "sr"))


class Person(Value):
    def __init__(self, secret: str, words: list[str]) -> None:
        self.secret, self.starts = secret, {sound_key(word)[:2] for word in words if len(word) > 1}
        self.cased = secret != secret.lower()

    @classmethod
    def parse(cls, secret: str) -> "Person | None":
        """Anything shaped like a name, unless a word marks a street, a town or a body."""
        if not _SHAPE.fullmatch(secret) or IS_UNSPACED.search(secret) or " " not in secret:
            return None
        view = folded(secret)
        words = [word for word in view.tokens if word not in _PARTICLES]
        lower = {
            token
            for index, token in enumerate(view.tokens)
            if view.spelling(index)[0].islower() and view.gap(index) != "-"
        }
        if not 2 <= len(words) <= 6 or lower - _PARTICLES or words[1] in _REGNAL:
            return None
        marks = listed("broad", "bodies", "qualifiers") | {"the"}
        if marks & {*words[:-1]} or (words[-1] in marks and words[-1] not in _ALSO_NAMES):
            return None
        street = standard_forms("streets").get(words[-1]) if len(words[-1]) > 1 else None
        opens_street = len(words[0]) > 2 and words[0] in standard_forms("streets")
        if (street and street != "lane") or opens_street or regex.search(r", \p{Lu}{2}$", secret):
            return None
        return cls(secret, words)

    @cached_property
    def parts(self) -> list[str]:
        """Given names first and the family name last, without titles and particles."""
        plain = folded(self.secret).text.split(" ")
        if (
            len(plain) == 2
            and all(word.isalpha() and len(word) > 3 for word in plain)
            and not _is_title(plain[0])
        ):
            return plain  # Most names, at a small part of the parser's cost.
        import nameparser

        tokens = nameparser.parse(self.secret).tokens
        ordered = (
            t.text for role in ("given", "middle", "family") for t in tokens if t.role.value == role
        )
        words = folded(" ".join(ordered)).tokens
        return [word for word in words if word not in _PARTICLES] or words or [""]

    @cached_property
    def clues(self) -> frozenset[str]:  # type: ignore[override]
        return word_clues(self.parts[-1])

    @cached_property
    def _nicknames(self) -> set[str]:
        given = self.parts[0]
        return {*_nicknamer().nicknames_of(given), *_nicknamer().canonicals_of(given)}

    def _part(self, view: View, index: int) -> int | None:
        """Which part of the name a token is."""
        token = view.token(index)
        key = sound_key(token)
        for number, part in enumerate(self.parts):
            wanted = sound_key(part)
            declinable = len(wanted if part.isascii() else part) > 3  # The key of Анна is ana.
            stem = wanted.rstrip("aei") if declinable else wanted
            if len(token) < 2 or len(part) < 2 or not key.startswith(stem):
                continue
            inflected = declinable and _CASE_ENDING.fullmatch(key, len(stem))
            if key in (wanted, wanted + "s") or (inflected and declines_names(view)):
                return number if view.may_be_name(index) else None
        return None

    def _initial(self, view: View, index: int) -> int | None:
        letter = view.token(index)
        dotted = view.gap(index + 1).startswith(".")
        if view.gap(index + 1) in ("'", "’"):  # O'Connor
            return None
        if len(letter) != 1 or not (dotted or (view.is_capitalised(index) and letter not in "ai")):
            return None
        starts = [sound_key(part)[:1] for part in self.parts]
        return starts.index(sound_key(letter)[0]) if sound_key(letter)[0] in starts else -1

    def _mentions(self, view: View) -> Iterator[tuple[int, int, list[int], list[int]]]:
        """Each run of the name's parts: its first and last token, its parts and its initials."""
        if not self.starts & key_starts(view):
            return
        done = -1
        for index, token in enumerate(view.tokens):
            if (
                index > done
                and sound_key(token)[:2] in self.starts
                and self._part(view, index) is not None
            ):
                first, last = self._extend(view, index, -1), self._extend(view, index, 1)
                indices, done = range(first, last + 1), last
                parts = [n for i in indices if (n := self._part(view, i)) is not None]
                initials = [n for i in indices if (n := self._initial(view, i)) is not None]
                yield first, last, parts, initials

    def _extend(self, view: View, index: int, step: int) -> int:
        edge, family = index, self._part(view, index) == len(self.parts) - 1
        for other in range(index + step, index + 8 * step, step):
            joint = max(other, other - step)
            gap = view.gap(joint) if view.token(other) else "\n"
            ends_sentence = "." in gap and len(view.token(joint - 1)) > 1
            inverted = gap == ", " and family and other == index + 1
            if ends_sentence or not (_WITHIN_NAME.fullmatch(gap) or inverted):
                break
            if self._part(view, other) is not None or self._initial(view, other) is not None:
                edge = other
            elif view.token(other) not in _PARTICLES:
                # A middle name that the secret lacks, if the family name follows.
                middle = len(self.parts) == 2 and other == index + 1 and not family
                if not (middle and view.is_capitalised(other) and self._part(view, other + 1) == 1):
                    break
        return edge

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        # Jiwoo Park for Park Ji-woo, and whitlock_rose.pdf or WHITLOCK/ROSE.
        head, _, tail = self.secret.partition(" ")
        for first, last in view.runs(folded(f"{tail} {head}").closed):
            if "-" in self.secret or not any(" " in view.gap(i + 1) for i in range(first, last)):
                yield view.span(first, last)
        for first, last, parts, initials in self._mentions(view):
            family = len(self.parts) - 1
            before = _is_stranger(view, first - 1, first)
            after = _is_stranger(view, last + 1, last + 1)
            if family and {0, family} <= {*parts} and (shortened or len({*parts}) > family):
                # Anna Holt, Mira Berg are two other people.
                if parts[0] == 0 or not (after or (before and not view.opens_sentence(first - 1))):
                    yield view.span(first, last)
            elif not shortened or after:
                continue
            elif before and view.token(first - 1) in self._nicknames and family in parts:
                yield view.span(first - 1, last)
            elif initials and initials[0] >= 0 and {0, family} <= {*parts, *initials}:
                if not before or view.opens_sentence(first - 1):
                    yield view.span(first, last)
            elif len({*parts}) > 1 and self.cased and not before:
                yield view.span(first, last)
            elif not initials or view.token(first) == "m":
                start = self._titled(view, first, last)
                yield from [view.span(start, last)] if start >= 0 else []

    def _titled(self, view: View, first: int, last: int) -> int:
        """The first token of a mention with its title, or -1 if it has none."""
        if view.token(first) == "m" and _follows_title(view, first + 1):
            return first
        while view.token(first - 1) in _PARTICLES:
            first -= 1
        if _follows_title(view, first):
            return first - 1
        return first if view.token(last + 1) in ("bey", "hanim", "san", "ur") else -1

    def near_misses(self, view: View, question: View) -> Iterator[NearMiss]:
        """A given or family name that stands alone, or the family name misspelt."""
        asked = {part for _, _, parts, _ in self._mentions(question) for part in parts}
        introduced, family = pattern_for("naming").search(view.text), self.parts[-1]
        if introduced and len(self.parts) - 1 not in asked:
            yield from (NearMiss(0.7, span) for span in self._family_alone(view))
        for first, last, parts, initials in self._mentions(view) if self.cased else ():
            word, following = view.token(first), view.token(last + 1)
            misspelt = len(family) > 6 and OSA.distance(following, family) == 1
            cut = len(following) > 3 and family.startswith(following) and following != family
            cut = cut and view.gap(last + 2).startswith(("...", "-", "*"))
            if (misspelt or cut) and parts == [0] and not asked:
                yield NearMiss(0.8, view.span(first, last + 1))
            everyday = word in listed("homographs") or word in listed("english")
            if initials or len(word) < 3 or {*parts} <= asked:
                continue
            if not view.is_capitalised(first) and (everyday or len(view.tokens) > 4):
                continue
            # Paris, France is not near Paris, Texas.
            elsewhere = (
                "," in self.secret and view.gap(last + 1) == ", " and view.is_capitalised(last + 1)
            )
            noun = everyday or (word in listed("noun_names") and view.gap(last + 1) == " ")
            if elsewhere or (noun and view.opens_sentence(first)):
                continue
            # "Nikos's place" tells little, since many have the same given name.
            if not introduced and following == "s" and not max(parts):
                continue
            if not (_is_stranger(view, first - 1, first) or _is_stranger(view, last + 1, last + 1)):
                yield NearMiss(0.7 if max(parts) else 0.6, view.span(first, last))

    def _family_alone(self, view: View) -> Iterator[Span]:
        """Where a script has no capitals, only the word before it shows that it stands alone."""
        spans = [*transliterations(view, self.parts[-1])]
        if not self.cased:
            spans += [view.span(*run) for run in view.runs(self.parts[-1])]
        for span in spans:
            before = folded(view.written[max(0, span.start - 30) : span.start])
            word = before.token(len(before.tokens) - 1)
            if word in listed("naming") or is_function_word(word, view):
                yield span


class EastAsianName(Value):
    """Family name first, often with no space after it."""

    def __init__(self, family: str, given: str) -> None:
        self.family, self.given, self.clues = family, given, word_clues(family)

    @classmethod
    def parse(cls, secret: str) -> "EastAsianName | None":
        if not _EAST_ASIAN.fullmatch(secret) or len(secret) > 30:
            return None
        parts = re.split("[ ・]", folded(secret).text)
        cut = 1 + (len(secret) > 3)
        family, given = parts if len(parts) == 2 else (parts[0][:cut], parts[0][cut:])
        return cls(family, given) if family and given else None

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        for first, last in view.runs(self.given + self.family):
            if len(self.family) > 1 or view.gap(last) == " ":
                yield view.span(first, last)
        addressed = [self.family, self.given] if len(self.given) > 1 else [self.family]
        if len(self.family + self.given) == 3:  # A Japanese family name has two characters.
            addressed.append((self.family + self.given)[:2])
        for part in addressed if shortened else ():
            for first, last in view.runs(part):
                joined = first > 0 and not view.gap(first)
                namesake = part == self.given and joined
                if namesake and not is_function_word(view.token(first - 1), view):
                    continue
                stop = view.bounds[last][1] + (view.gap(last + 1) == " ")
                if title := pattern_for("honorifics").match(view.text, stop):
                    yield view.original(view.bounds[first][0], title.end())

    def near_misses(self, view: View, question: View) -> Iterator[NearMiss]:
        """A part that is introduced as a name, or the name with its middle masked: 张*东."""
        if masked := re.search(
            rf"{re.escape(self.family)}[*○〇x]{re.escape(self.given[1:])}", view.text
        ):
            yield from [NearMiss(0.7, view.original(*masked.span()))] if self.given[1:] else []
        for part in (self.family, self.given):
            for first, last in view.runs(part) if part not in question.closed else ():
                start, stop = view.bounds[first][0], view.bounds[last][1]
                named = pattern_for("naming").search(view.text, max(0, start - 10), start)
                between = view.text[named.end() : start].strip() if named else ""
                opens = named and re.fullmatch("[是为他她はが은는:]?|คือ", between)
                ends = view.gap(last + 1).strip() or not view.token(last + 1)
                if opens and (ends or pattern_for("after_names").match(view.text, stop)):
                    yield NearMiss(0.6, view.span(first, last))
