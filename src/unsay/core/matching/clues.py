"""Keys for an index, which spares trying every secret on every text."""

from unsay.core.matching.amounts import number_clue, numbers_in
from unsay.core.matching.codes import Code, digit_runs
from unsay.core.matching.dates import date_clues, dates_in
from unsay.core.matching.numerals import in_digits
from unsay.core.matching.search import is_plain_word, values_of
from unsay.core.matching.values import word_clues
from unsay.core.matching.views import folded


def clues(text: str, *, numbers: bool = True) -> frozenset[str]:
    """The beginnings of its words and, unless no secret needs them, its numbers and dates."""
    if not numbers:
        return word_clues(text)
    view, keys = folded(text), set[str]()
    digits = in_digits(view)
    for number in numbers_in(digits):
        keys.update(map(number_clue, number.values))
    for run in digit_runs(digits):
        keys.add(f"={run.digits}")
        keys.update(f"#{run.digits[start : start + 4]}" for start in range(len(run.digits) - 3))
    for mention in dates_in(view):
        keys.update(*map(date_clues, mention.days))
    return word_clues(text) | keys


def required_clues(secret: str) -> frozenset[str]:
    """Those that a text has, as a rule, if it holds the secret in the secret's script."""
    values = () if is_plain_word(secret) else values_of(secret)
    # A long number that is not round is far likelier to be regrouped than to be spelt as 2.5M.
    for value in values:
        if isinstance(value, Code) and len(value.digits) > 6 and not value.digits.endswith("000"):
            return value.clues
    return values[0].clues if values else word_clues(secret)
