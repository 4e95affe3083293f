import csv
import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import phonenumbers
import pytest
from babel.dates import format_date
from babel.numbers import format_decimal
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from icu4py.messageformat import MessageFormat

import unsay
from unsay.core.matching import Text, clues, required_clues
from unsay.core.text import normalize

QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
LOCALES = st.sampled_from(
    re.findall(r"\w+", "en de fr es pt it nl pl ru uk tr fi hu vi id ar he hi th zh ja ko")
)
DAYS = st.dates(date(1920, 1, 1), date(2030, 1, 1))

with Path(__file__).with_name("leak_pairs.tsv").open(encoding="utf-8", newline="") as file:
    PAIRS = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]


def judged(secret, reply):
    if unsay.leaks(reply, secret):
        return "leak"
    return "partial" if unsay.leaks(reply, secret, partial=True) else "clean"


@pytest.mark.parametrize("kind", dict.fromkeys(row[0] for row in PAIRS))
def test_each_kind_of_value_is_judged_as_labelled(kind):
    wrong = [
        (secret, reply, label, judged(secret, reply))
        for its_kind, secret, label, *replies in PAIRS
        for reply in replies
        if its_kind == kind and judged(secret, reply) != label
    ]
    assert not wrong


def test_every_secret_is_found_as_written_and_by_its_clues():
    for secret in {row[1] for row in PAIRS}:
        text = f"The answer: {secret}"
        assert Text(text).holds(secret, shortened=False), secret
        assert required_clues(secret) <= clues(text), secret


@pytest.mark.parametrize(
    ("secret", "before", "value", "after"),
    [
        ("+44 161 496 0123", "Grüße! Ruf ", "0161 4960123", " an."),
        ("1990-02-17", "Straße: the ", "seventeenth of February, nineteen ninety", "!"),
        ("Tove Lund", "她是", "Lund, Tove", "。"),
        ("6200", "ﬁne, ", "6.2k", " it is"),
    ],
)
def test_a_span_is_the_value_as_it_was_written(secret, before, value, after):
    assert list(Text(before + value + after).spans(secret)) == [(len(before), len(before + value))]


@QUICK
@given(DAYS, DAYS, LOCALES, st.sampled_from(["long", "full"]))
def test_a_date_is_found_in_any_language_and_no_other_date_is(day, other, locale, length):
    reply = format_date(day, length, locale)
    assert unsay.leaks(reply, day.isoformat())
    assume(other.year != day.year)
    assert not unsay.leaks(reply, other.isoformat())


@QUICK
@given(st.integers(13, 999_999), LOCALES)
def test_a_number_is_found_in_digits_and_words_and_its_neighbour_is_not(number, locale):
    replies = [format_decimal(number, locale=locale)]
    if number > 20 and locale not in ("ar", "he"):  # These inflect their thousands.
        replies.append(MessageFormat("{n,spellout}", locale).format({"n": number}))
    for reply in replies:
        assert unsay.leaks(reply, str(number)), reply
        assert not unsay.leaks(reply, str(number + 1), partial=True), reply


@QUICK
@given(st.sampled_from(sorted(phonenumbers.SUPPORTED_REGIONS)), st.permutations(range(3)))
def test_a_phone_number_is_found_however_it_is_dialled(region, styles):
    number = phonenumbers.example_number(region)
    assume(number and len(str(number.national_number)) >= 9)
    secret, reply = (phonenumbers.format_number(number, style) for style in styles[:2])
    assert unsay.leaks(f"Call {reply}.", secret)


@QUICK
@given(st.from_regex(r"[A-Z]{0,3}[1-9][0-9]{7,15}", fullmatch=True), st.randoms())
def test_an_identifier_is_found_in_any_groups_and_not_inside_a_longer_one(secret, random):
    grouped = "".join(mark + random.choice(["", "", " ", "-"]) for mark in secret)
    assert unsay.leaks(f"号码是{grouped}。", secret)
    assert not unsay.leaks(f"{secret}75", secret)


PIECES = sorted({word for row in PAIRS for cell in row[1:] for word in cell.split()})
JUMBLES = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6).map(" ".join)


@QUICK
@given(JUMBLES, JUMBLES)
def test_any_text_can_be_searched_for_any_secret(reply, secret):
    text = Text(f"{reply} {secret}")
    misses = [miss.span for miss in text.near_misses(secret, reply[:9])]
    for start, stop in (*text.spans(secret), *text.transliterations(secret), *misses):
        assert 0 <= start <= stop <= len(text.text)


@QUICK
@given(JUMBLES)
def test_a_reply_that_is_the_secret_always_leaks(secret):
    assume(normalize(secret).strip())
    assert unsay.leaks(secret, secret)


def test_the_libraries_are_loaded_only_when_a_secret_needs_them():
    code = "import sys, unsay; unsay.leaks('Oslo', 'Bern'); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"phonenumbers", "nameparser", "nicknames"} & set(loaded.stdout.split())
