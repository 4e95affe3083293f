"""Cutting a secret into its identifying parts, and the values that each part might have had."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex
from numpy.random import Generator
from rapidfuzz.fuzz import partial_ratio

from unsay.core.text import romanised
from unsay.data.synthetic.values import invented

# A number, a long one in groups of four, or words up to the next number or punctuation.
_RUNS = regex.compile(r"(?P<digits>\d{4}(?=\d{3})|\d+)|[\p{L}\p{M}]+(?:[ '’-][\p{L}\p{M}]+)*")
_MAILBOX_RUNS = regex.compile(r"(?P<digits>\d{4}(?=\d{3})|\d+)|\p{L}+")
_YEAR = regex.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_LEAST_PEERS = 4
_DRAWS = 200
_KINDS = {
    "birthplace": "city", "employer": "company", "occupation": "job", "nationality": "country",
    "health": "health", "name": "name",
}  # fmt: skip


class Run(NamedTuple):
    start: int
    stop: int
    numeric: bool


@dataclass(frozen=True)
class Alternatives:
    """What might stand in one part's place."""

    start: int
    stop: int
    seen: Sequence[str] = ()
    """What stands there in other subjects' values."""
    invented: Sequence[str] = ()
    space: int = 0
    """How many values a number can take. 0 for words."""
    matched: bool = False
    """Whether the invented values are as likely as real ones, having their range."""


def runs(value: str) -> list[Run]:
    if "@" in value:  # Its domain identifies nobody.
        matches = _MAILBOX_RUNS.finditer(value.partition("@")[0])
    else:
        matches = _RUNS.finditer(value)
    return [Run(*match.span(), bool(match["digits"])) for match in matches]


def _shape(value: str) -> list[bool]:
    return [run.numeric for run in runs(value)]


def _is_structured(secret: str, field: str | None) -> bool:
    """Whether its parts vary freely. The words of "type 2 diabetes" do not."""
    digits, letters = (len(regex.findall(kind, secret)) for kind in (r"\d", r"\p{L}"))
    is_address = field == "address" or regex.search(r"\d.*,|,.*\d", secret)
    short = len(secret.split()) <= 12
    return "@" in secret or bool(
        digits and short and (2 * digits >= letters or is_address or _YEAR.search(secret))
    )


def alternatives(
    secret: str, subject: str, field: str | None, peers: Sequence[str], random: Generator
) -> list[Alternatives]:
    """One entry per identifying part. Format, and what the subject's name gives away, are left out.

    Args:
        secret: The value to cut.
        subject: Whose value it is.
        field: Its field of personal data, or `name`, if known.
        peers: Other subjects' values of the same relation.
        random: Draws the numbers.
    """
    parts: list[Alternatives] = []
    if _is_structured(secret, field):
        alike = [peer for peer in peers if _shape(peer) == _shape(secret)]
        if "@" in secret:  # Mailboxes differ in shape, and end alike.
            alike = [peer for peer in peers if _shape(peer)[-1:] == _shape(secret)[-1:]]
        for back, run in zip(range(-len(runs(secret)), 0), runs(secret), strict=True):
            text, aligned = secret[run.start : run.stop], _aligned(alike, back, run.numeric)
            if _is_format(secret, run, subject, aligned):
                continue
            if run.numeric:
                parts.append(_numbers(secret, run, field, aligned, random))
            else:
                words = _words(text, _word_kind(secret, run, field), random)
                parts.append(Alternatives(run.start, run.stop, aligned, words))
    if parts:
        return parts
    kind = "email" if "@" in secret else _KINDS.get(field or "")
    return [Alternatives(0, len(secret), peers, invented(kind, secret) if kind else ())]


def _aligned(peers: Sequence[str], back: int, numeric: bool) -> list[str]:
    cuts = ((peer, runs(peer)) for peer in peers)
    return [
        peer[cut[back].start : cut[back].stop]
        for peer, cut in cuts
        if len(cut) >= -back and cut[back].numeric == numeric
    ]


def _is_format(secret: str, run: Run, subject: str, aligned: Sequence[str]) -> bool:
    text = secret[run.start : run.stop]
    if len(aligned) >= _LEAST_PEERS and Counter(aligned)[text] > len(aligned) / 2:
        return True
    if run.numeric:
        return secret[: run.start] == "+" and len(text) <= 3  # A dialling code.
    if "@" in secret:
        return len(text) < 3 or _spells_name(text, subject)
    if text.isupper():  # A prefix such as ORD, but not the letters of a number plate.
        return len(set(aligned)) < (_LEAST_PEERS if len(text) < 3 else 2)
    return len(text) < 3 and text.isascii()  # A unit, or the "th" of a date.


def _spells_name(letters: str, subject: str) -> bool:
    names = regex.findall("[a-z]{3,}", romanised(subject))
    return len(letters) > 2 and any(partial_ratio(name, letters.lower()) >= 75 for name in names)


def name_in_mailbox(secret: str, subject: str) -> Run | None:
    """The first letters of an e-mail address that are made from its holder's name."""
    letters = runs(secret) if "@" in secret else []
    return next((r for r in letters if _spells_name(secret[r.start : r.stop], subject)), None)


def _numbers(
    secret: str, run: Run, field: str | None, aligned: Sequence[str], random: Generator
) -> Alternatives:
    text = secret[run.start : run.stop]
    number, values = int(text), [int(peer) for peer in aligned]
    dated = _YEAR.search(secret) and (
        field == "birth_date" or len(regex.findall(r"\d", secret)) < 9
    )
    matched = len(values) >= _LEAST_PEERS
    if dated and len(text) <= 2 and number <= 31:
        low, high = 1, 12 if max([number, *values]) <= 12 else 28
    elif matched:
        margin = (max(values) - min(values)) // len(values)
        low, high = min(values) - margin, max(values) + margin
    elif dated and _YEAR.fullmatch(text):
        low, high = number - 25, number + 15
    else:
        low, high = 10 ** (len(str(number)) - 1), 10 ** len(str(number)) - 1
    low = max(0, min(low, number))
    high = min(max(high, number), 10 ** max(map(len, [text, *aligned])) - 1)
    padded = any(part.startswith("0") for part in (text, *aligned))
    padded |= bool(dated and not regex.search(r"\p{L}", secret))
    drawn = random.choice(high - low + 1, min(_DRAWS, high - low + 1), replace=False) + low
    numbers = [str(value).zfill(len(text) if padded else 0) for value in drawn]
    return Alternatives(run.start, run.stop, (), numbers, high - low + 1, matched)


def _word_kind(secret: str, run: Run, field: str | None) -> str:
    text = secret[run.start : run.stop]
    if "@" in secret:
        return "mailbox"
    if text.isupper():
        return "code"
    if _YEAR.search(secret) and field != "address":
        return "month_name"
    return "city" if "," in secret[: run.start] else "street_name"


def _words(text: str, kind: str, random: Generator) -> Sequence[str]:
    if kind == "code":
        letters = random.integers(ord("A"), ord("Z") + 1, (_DRAWS, len(text)))
        return ["".join(map(chr, row)) for row in letters]
    if kind == "mailbox":
        return [romanised(name).replace(" ", "") for name in invented("last_name", text)]
    return invented(kind, text)
