"""Reading numbers that are written in words, in roman numerals or as years of an era."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cache, lru_cache

from icu4py.messageformat import MessageFormat

from unsay.core.matching.number_words import Term, number_words
from unsay.core.matching.views import View, script
from unsay.core.matching.vocabulary import function_word_in, likely_languages

ORDINAL = "th"
"""Follows the digits of an ordinal that was written in words, in whatever language."""
_Reading = tuple[int, list[Term], str]
"""The last token of a number, its terms and its language."""

_MOST_TERMS = 40
# With no other word to tell the language by, "fire" is not taken for the Danish four.
_WIDESPREAD = ("en", "de", "fr", "es")
_VIETNAMESE = ("một", "hai", "ba", "bốn", "sáu", "bảy", "tám", "chín", "mười")
_STOPWORD_CODES = {"nb": "no", "fil": "tl"}
_JOINS = re.compile(r"[ \-‐‑]?")
_DIGITS = re.compile(
    r"(?<![\d.,])(\d{1,3}(?:,\d{3})|\d{1,4})(?:[.,](\d{1,2}|\d{3}(?=[万萬亿億])))?(?!\d)"
)
_COUNTERS = {
    "CJK": re.compile(r"[个個人岁歲歳才名位只条次年月日号號楼階匹つ台天型期级級丁番口で]|\W|$"),
    "HANGUL": re.compile(r" ?(?:명|살|개|마리)|[월일년층]|\W*$"),
}
_ERAS = {
    "明治": 1867, "大正": 1911, "昭和": 1925, "平成": 1988, "令和": 2018,
    "meiji": 1867, "taisho": 1911, "showa": 1925, "heisei": 1988, "reiwa": 2018,
    "民國": 1911, "民国": 1911, "พ.ศ.": -543, "พุทธศักราช": -543,
}  # fmt: skip
_ERA_YEAR = re.compile(rf"({'|'.join(map(re.escape, _ERAS))}) ?(\d{{1,4}}(?!\d)|元)")


@cache
def roman_numerals() -> dict[str, int]:
    """Small numbers and years. Between them lie too many abbreviations: CV, DC, MD, XL."""
    roman = MessageFormat("{n,number}", "en@numbers=roman")
    return {roman.format({"n": n}).lower(): n for n in (*range(1, 40), *range(1800, 2100))}


def _compose(terms: Sequence[Term]) -> list[str] | None:
    """The digits of each number that the terms spell in a row: 19 and 84, or just 1984."""
    numbers: list[str] = []
    summands: list[Decimal] = []
    decimals, repeat, room = "", 1, 0
    for index, (kind, value) in enumerate(terms):
        if kind == "repeat":
            repeat = value
        elif kind == "and" or (room >= 100 and not value and kind == "number"):  # 一百零五
            if room < 100:
                return None
        elif kind == "point":
            if not summands or decimals:
                return None
            decimals = f".{value or ''}"
        elif kind.endswith("scale"):
            smaller = sum(part for part in summands if part < value) + Decimal(f"0{decimals}")
            if not smaller and kind == "bound scale":
                return None
            summands = [
                *(part for part in summands if part >= value),
                (smaller or 1) * Decimal(value),
            ]
            decimals, room = "", value
        elif decimals:
            decimals += str(value)
        elif 0 < value < room and repeat == 1:
            summands.append(Decimal(value))
            room = _room(value)
        elif kind == "ordinal" and index:
            return None
        else:
            numbers += [_written(summands)] * bool(summands) + [str(value)] * (repeat - 1)
            summands, repeat, room = [Decimal(value)], 1, _room(value)
    return [*numbers, _written(summands) + decimals]


def _room(value: int) -> int:
    """What may be added to a number is below this: 100 for 900."""
    return int(10 ** (len(str(value)) - len(str(value).rstrip("0")))) if value >= 100 else 0


def _written(summands: Sequence[Decimal]) -> str:
    return f"{sum(summands, Decimal()).normalize():f}"


def _readings(
    view: View, first: int, name: str, language: str, terms: list[Term]
) -> list[_Reading]:
    """Every stop that a number can have, by taking the longest term that leads to one."""
    lexicon, readings = number_words(name), []
    stack = [(view.closed_starts[first], terms)]
    seen = set()
    while stack:
        offset, terms = stack.pop()
        if offset in seen:
            continue
        seen.add(offset)
        if terms and offset in view.token_at and terms[-1].kind not in ("and", "point", "repeat"):
            readings.append((view.token_at[offset] - 1, terms, language))
        if len(terms) >= _MOST_TERMS or (terms and terms[-1].kind == "ordinal"):
            continue
        digits = view.token(view.token_at.get(offset, -1))
        if (
            digits.isdigit() and len(digits) < 5 and terms and terms[0].kind != "and"
        ):  # 8万5000, 8 lakh 75 thousand
            stop, (kind, scale) = offset + len(digits), terms[-1 - (terms[-1].kind == "and")]
            scaled = any(
                language in meanings and meanings[language].kind.endswith("scale")
                for _, meanings in lexicon.at(view.closed, stop)
            )
            # In "2 million 10 years ago" they are two numbers.
            joins = name in _COUNTERS or scaled or (scale == 1000 and len(digits) == 3)
            if joins and kind.endswith("scale") and int(digits) < scale:
                stack.append((stop, [*terms, Term("number", int(digits))]))
            continue
        for stop, meanings in reversed(lexicon.at(view.closed, offset)):
            if language in meanings:
                stack.append((stop, [*terms, meanings[language]]))
    return readings


def _joined(view: View, first: int, last: int) -> bool:
    return all(
        _JOINS.fullmatch(view.gap(index))
        or (view.gap(index) == ", " and view.tokens[index - 1] in ("thousand", "million"))
        for index in range(first + 1, last + 1)
    )


def _is_meant(view: View, first: int, reading: _Reading, count: int) -> bool:
    """Whether these words are a number here. Most short ones are everyday words elsewhere."""
    last, terms, language = reading
    word, name = "".join(view.tokens[first : last + 1]), script(view.tokens[first][0])
    start, stop = view.bounds[first][0], view.bounds[last][1]
    if all(term.kind == "oh" for term in terms):
        return False
    if name in _COUNTERS:
        if (
            name == "HANGUL"
            and first
            and not view.gap(first)
            and script(view.text[start - 1]) == name
        ):
            return False
        if count > 1 and any(term.value > 9 for term in terms):  # 십오일 is the 15th, not 15 and 1.
            return False
        return len(word) > count or len(word) > 2 or bool(_COUNTERS[name].match(view.text, stop))
    if name in ("THAI", "LAO", "KHMER", "MYANMAR"):
        return len(terms) > 2 or (start in view.word_breaks and stop in view.word_breaks)
    if first == last and count > 1 and len(word) < 10:
        return False
    if language == "vi" and first == last:  # Its tones tell sáu, six, from sau, after.
        return view.spelling(first).lower() in _VIETNAMESE
    if len(word) > 6 or (language == "en" and len(word) > 3):
        return True
    named = view.is_capitalised(first) and not view.opens_sentence(first)
    if name == "LATIN" and named and language != "en":
        return False
    if likely := likely_languages(view, without=word):
        # Polish and Danish share function words, and "to" is one in Polish.
        counting = {
            _STOPWORD_CODES.get(code, code) for code in number_words(name).entries.get(word, ())
        }
        disputed = language not in _WIDESPREAD and function_word_in(word) & likely - counting
        return (_STOPWORD_CODES.get(language, language) in likely and not disputed) or len(word) > 5
    return name != "LATIN" or language in _WIDESPREAD or len(word) > 4


def _scaled(view: View, first: int) -> tuple[int, str] | None:
    """Digits and a scale, as in 1.2 million and 8万5千: the last token, and the value."""
    if not (digits := _DIGITS.match(view.text, view.bounds[first][0])):
        return None
    after = first + len(re.findall(r"\d+", digits[0]))
    if not view.token(after) or view.token(after).isdigit():
        return None
    terms = [Term("number", int(digits[1].replace(",", "")))]
    if digits[2]:
        terms += [Term("point"), *(Term("number", int(digit)) for digit in digits[2])]
    name, readings = script(view.token(after)[0]), []
    for stop, meanings in number_words(name).at(view.closed, view.closed_starts[after]):
        for language, term in meanings.items():
            word = view.closed[view.closed_starts[after] : stop]
            sure = (
                name != "LATIN"
                or len(word) > 4
                or word in ("mil", "lakh", "lpa", "juta", "ribu", "bin")
            )
            if term.kind.endswith("scale") and (sure or language in likely_languages(view)):
                readings += _readings(view, after, name, language, terms)
    for last, parts, _ in sorted(readings, key=lambda reading: -reading[0]):
        sums = _compose(parts) or []
        if last >= after and _joined(view, after - 1, last) and len(sums) == 1:
            return last, sums[0]
    return None


def _spelt_out(view: View, first: int) -> tuple[int, str] | None:
    token, name = view.tokens[first], script(view.tokens[first][0])
    if len(token) > 1 and token in roman_numerals() and view.spelling(first).isupper():
        return first, str(roman_numerals()[token])
    starts = number_words(name).at(view.closed, view.closed_starts[first])
    if not starts:
        return None
    languages = dict.fromkeys(language for _, meanings in starts for language in meanings)
    readings = [r for language in languages for r in _readings(view, first, name, language, [])]
    for reading in sorted(readings, key=lambda reading: -reading[0]):
        last, terms, _ = reading
        numbers = _compose(terms) if _joined(view, first, last) else None
        if numbers and _is_meant(view, first, reading, len(numbers)):
            return last, "".join(numbers) + (ORDINAL if terms[-1].kind == "ordinal" else "")
    return None


def _numerals(view: View) -> Iterator[tuple[int, int, str]]:
    done = -1
    for first, token in enumerate(view.tokens):
        if first > done and (read := (_scaled if token.isdigit() else _spelt_out)(view, first)):
            done, digits = read
            yield view.bounds[first][0], view.bounds[done][1], digits


@lru_cache(maxsize=2**8)
def in_digits(view: View) -> View:
    """The view with its numbers in digits and its years in the common era."""
    view = view.rewritten(_numerals(view))
    return view.rewritten(
        (*year.span(), str(_ERAS[year[1]] + int(year[2].replace("元", "1"))))
        for year in _ERA_YEAR.finditer(view.text)
    )


def with_digits(view: View) -> tuple[View, ...]:
    """Both spellings, since a word may be misread as a number: Sept is seven in French."""
    digits = in_digits(view)
    return (view,) if digits is view else (view, digits)


def may_be_number(word: str) -> bool:
    """A quick test of a word in ASCII, which errs towards yes."""
    lexicon = number_words("LATIN")
    rests = (word[stop:] for stop, _ in lexicon.at(word, 0))
    return word in roman_numerals() or any(not rest or lexicon.at(rest, 0) for rest in rests)
