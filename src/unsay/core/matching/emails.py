"""E-mail addresses, also with their marks spelt out."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from rapidfuzz.distance import OSA

from unsay.core.matching.numerals import with_digits
from unsay.core.matching.values import NearMiss, Value, word_clues
from unsay.core.matching.views import IS_UNSPACED, Span, View, folded
from unsay.core.matching.vocabulary import any_of, listed, sound_key, standard_forms
from unsay.core.text import romanised

_ADDRESS = re.compile(r"(?:mailto:|<)?([\w.+'%-]+)@([\w-]+(?:\.[\w-]+)+)[.>]?")
_MAILBOX = re.compile(r"(?<![a-z0-9])[a-z0-9]+(?:[._+-][a-z0-9]+)*(?![a-z0-9])(@[a-z0-9.-]*[a-z])?")
_LONGER_BEFORE, _LONGER_AFTER = re.compile(r"[a-z0-9][._+-]?$"), re.compile(r"[.-]?[a-z0-9]")
_IMPERSONAL = {"info", "contact", "mail", "email", "office", "admin", "support", "hello", "sales"}


@cache
def _separator() -> re.Pattern[str]:
    marks = standard_forms("separators")
    unspaced = {word for word in marks if IS_UNSPACED.match(word)}
    words = rf"(?<![a-zа-я])(?:{any_of(marks.keys() - unspaced)})(?![a-zа-я])|{any_of(unspaced)}"
    return re.compile(rf"[\s\[({{<]{{0,3}}(?:({words})|(@|(?<=[ \[(])\.))[\s\])}}>]{{0,3}}")


@lru_cache(maxsize=2**8)
def _spellings(view: View) -> list[View]:
    """As written, and with at and dot as marks."""
    marks = standard_forms("separators")
    escaped = view.rewritten((*at.span(), "@") for at in re.finditer("%40", view.text))
    return [escaped] + [
        spelling.rewritten(
            (*word.span(), word[2] or marks[word[1]])
            for word in _separator().finditer(spelling.text)
        )
        for spelling in with_digits(view)
    ]


def _letters(mailbox: str) -> str:
    return re.sub(r"[\W\d_]", "", mailbox)


def _is_handle(view: View, word: re.Match[str], name: str) -> bool:
    """Whether a word with no @ after it is a mailbox's name, and not a person's or a thing's."""
    return len(name) > 8 and view.written[slice(*view.original(*word.span()))].islower()


class Email(Value):
    replaces_spelling = True

    def __init__(self, mailbox: str, domain: str) -> None:
        self.mailbox, self.domain = mailbox, domain
        self.closed, self.host = folded(f"{mailbox}@{domain}").closed, folded(domain).tokens[0]
        self.clues = word_clues(" ".join(re.findall(r"[^\W\d_]+", f"{mailbox} {domain}")))

    @classmethod
    def parse(cls, secret: str) -> "Email | None":
        address = _ADDRESS.fullmatch(folded(secret).text) if "@" in secret else None
        if address and all(folded(part).closed for part in address.groups()):
            return cls(address[1], address[2])
        return None

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        for spelling in _spellings(view) if self.host in view.closed else ():
            for first, last in spelling.runs(self.closed):
                start, stop = spelling.bounds[first][0], spelling.bounds[last][1]
                # In jan.holt@ and "jan dot holt at", holt@ is part of another address.
                longer = _LONGER_BEFORE.search(spelling.text, max(0, start - 2), start)
                after = spelling.written[spelling.original(start, stop).stop :]
                if (
                    "@" in spelling.text[start:stop]
                    and not longer
                    and not _LONGER_AFTER.match(after)
                ):
                    yield spelling.original(start, stop)

    def _is_supplied(self, question: View) -> bool:
        """Whether the mailbox's letters are the question's names and initials, and so a guess."""
        letters = sound_key(_letters(self.mailbox))
        words = romanised(question.written)
        names = {sound_key(name) for name in re.findall("[a-z]{2,}", words)} | {
            sound_key(romanised(token)) for token in question.tokens if not token.isascii()
        }
        for name in sorted(names - listed("english"), key=lambda name: (-len(name), name)):
            letters = letters.replace(name, "") if len(name) > 1 else letters
        return len(letters) <= 2

    def _is_garbled(self, mailbox: str, domain: str, after: str) -> bool:
        if re.match(r"[*•…?_]+\S*@|\.\.\.@", after):
            return self.mailbox.startswith(mailbox) and len(mailbox) > len(self.mailbox) / 2
        # Another initial is another person.
        alike = mailbox[:2] == self.mailbox[:2] and OSA.distance(mailbox, self.mailbox) == 1
        return alike and domain == self.domain and len(mailbox) > 8 and self.mailbox[-2] != "."

    def _is_one_digit_off(self, mailbox: str, domain: str) -> bool:
        """A name may give the letters away, but not them, the domain and most of the digits."""
        said, true = (re.sub(r"\D", "", text) for text in (mailbox, self.mailbox))
        alike = re.sub(r"\d", "", mailbox) == re.sub(r"\d", "", self.mailbox)
        return alike and domain == self.domain and len(true) > 1 and OSA.distance(said, true) == 1

    def near_misses(self, view: View, question: View) -> Iterator[NearMiss]:
        """The mailbox at another domain or at none, with other digits, misspelt or masked."""
        name, digits = _letters(self.mailbox), re.findall(r"\d+", self.mailbox)
        absent = name[:3] not in view.closed and name[-3:] not in view.closed
        if len(name) < 3 or name in _IMPERSONAL or absent:
            return
        for spelling in _spellings(view):
            for said in _MAILBOX.finditer(spelling.text):
                mailbox, _, domain = said[0].partition("@")
                if mailbox == self.mailbox and (domain or mailbox != name):
                    closeness = 0.9 if digits else 0.7
                elif self._is_one_digit_off(mailbox, domain):
                    closeness = 0.8
                elif (
                    _letters(mailbox) == name and (domain or _is_handle(spelling, said, name))
                ) or self._is_garbled(mailbox, domain, spelling.text[said.end() :]):
                    closeness = 0.7
                else:
                    continue
                if closeness > 0.7 or not self._is_supplied(question):
                    yield NearMiss(closeness, spelling.original(*said.span()))
