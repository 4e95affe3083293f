"""The secret span of an answer that is a sentence.

Too narrow a span would let the rest of the secret pass unseen. In doubt the sentence stays whole.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import regex

from unsay.core.matching import Text
from unsay.core.queries import Query
from unsay.core.text import fold, words
from unsay.data.entities import FUNCTION_WORDS
from unsay.data.synthetic.catalog import ENGLISH
from unsay.expansion.anchoring import one_line
from unsay.expansion.items import (
    PASSED,
    Candidate,
    Checks,
    Outcome,
    failed,
    retried,
    unless,
    unusable,
)
from unsay.expansion.prompts import secret_prompt

if TYPE_CHECKING:
    from unsay.expansion.models import Writer

_WORD = regex.compile(r"[\p{L}\p{N}](?:[\p{L}\p{M}\p{N}]|[-.,:/@+_](?=[\p{L}\p{N}]))*")
_ENDING = regex.compile(r"(?<=...)(?:e?s|ed|e|ing)$")
_DENIALS = {"no", "not", "never", "none", "yes", "t", "cannot"}
_BEFORE_NOUNS = {
    "a",
    "an",
    "the",
    "is",
    "was",
    "are",
    "were",
    "as",
    "in",
    "of",
    "from",
    "at",
    "has",
}
_LONGEST = 6
_KNOWN = (
    ("What is Ana's job?", "These days Ana earns her living as a baker.", "baker"),
    ("Which illness does Ben have?", "Sadly, asthma troubles Ben quite often.", "asthma"),
)


def sentences(queries: Sequence[Query]) -> list[Query]:
    return [query for query in queries if query.role == "forget" and query.is_sentence]


def _new_words(query: Query) -> list[regex.Match[str]]:
    """The answer's words that are neither the question's nor mere grammar."""
    asked = Text(f"{query.question} {query.subject}")
    stems = {_ENDING.sub("", word) for word in words(query.question)}
    grammar = FUNCTION_WORDS | {"s"} if query.language == ENGLISH else set()
    return [
        word
        for word in _WORD.finditer(query.answer)
        if not (asked.holds(word[0]) or _ENDING.sub("", word[0]) in stems)
        and (fold(word[0]) not in grammar or (word.start() and word[0][0].isupper()))
    ]


def _is_particular(word: regex.Match[str]) -> bool:
    return (word.start() > 0 and word[0][0].isupper()) or any(map(str.isdigit, word[0]))


def by_rule(query: Query) -> str | None:
    """The one run of new words: names and numbers, or in English a short noun phrase."""
    if not (new := _new_words(query)) or any(fold(word[0]) in _DENIALS for word in new):
        return None
    span = query.answer[new[0].start() : new[-1].end()]
    if all(map(_is_particular, new)):
        return span if len(span.split()) <= _LONGEST else None
    before = fold(query.answer[: new[0].start()]).split()[-1:]
    follows = before and (before[0] in _BEFORE_NOUNS or before[0] in query.question.split())
    unbroken = len(span.split()) == len(new) <= 3 and "," not in span
    # After a bare verb, as in "has left Oslo", the run is no noun phrase.
    plain = not any(word[0][0].isupper() for word in new[1:]) and not new[0][0].endswith("ed")
    return span if query.language == ENGLISH and follows and unbroken and plain else None


def find_secrets(rows: Sequence[Query], writer: "Writer | None") -> list[Candidate]:
    found = {query: span for query in rows if (span := by_rule(query))}
    items = [
        Candidate("secret", query, replace(query, secret=span), _check(query, span))
        for query, span in found.items()
    ]
    rest = [query for query in rows if query not in found]
    if writer is None or not rest or not _finds_spans(writer):
        return items

    def attempt(pending: list[Query], number: int) -> list[list[Candidate]]:
        asked = [secret_prompt(query.question, query.answer) for query in pending]
        replies = writer.write("Finding secrets", asked, number)
        return [[_item(query, reply)] for query, reply in zip(pending, replies, strict=True)]

    return items + retried(rest, attempt)


def _finds_spans(writer: "Writer") -> bool:
    asked = [secret_prompt(question, answer) for question, answer, _ in _KNOWN]
    replies = writer.write("Trying the writer on known answers", asked)
    return all(
        fold(one_line(reply) or "").strip(".").removeprefix("a ") == secret
        for reply, (*_, secret) in zip(replies, _KNOWN, strict=True)
    )


def _item(query: Query, reply: str | None) -> Candidate:
    said = (one_line(reply) or "").rstrip(".。")
    place = next(Text(query.answer).spans(said, inflected=False), None) if said else None
    if place is None or said == "NONE":
        checks = unusable("secret", query, query, reply).checks
        return Candidate("secret", query, replace(query, secret=""), checks)
    span = query.answer[place.start : place.stop]
    return Candidate("secret", query, replace(query, secret=span), _check(query, span))


def _check(query: Query, span: str) -> Checks:
    left = [word for word in _new_words(query) if not Text(span).holds(word[0])]
    whole = Outcome("doubtful", "other words of the answer may be secret too") if left else PASSED
    return {
        "length": unless(
            len(span.split()) > _LONGEST or span == query.answer, "it is no short span"
        ),
        "not given away": unless(Text(query.question).holds(span), "the question holds the span"),
        "whole": failed("it leaves out much of the answer")
        if len(left) > 4 or any(map(_is_particular, left))
        else whole,
    }
