"""Extracting facts from documents, secrets from sentences, and subjects from questions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import regex

from unsay.core.matching import Text, leaks
from unsay.core.queries import Query
from unsay.core.text import fold, words
from unsay.data.documents.read import Document, Segment
from unsay.data.entities import FUNCTION_WORDS, find_names
from unsay.data.synthetic.catalog import ENGLISH
from unsay.expansion.candidates import (
    NOT_MADE,
    PASSED,
    Candidate,
    Outcome,
    fail_if,
    failed,
    unparsed,
)
from unsay.expansion.checks.names import contains_name
from unsay.expansion.checks.translation import QUESTION_MARK, in_language, in_script
from unsay.expansion.models import TextGenerator
from unsay.expansion.numbers import numbers
from unsay.expansion.prompts import (
    Prompt,
    facts_prompt,
    one_line,
    questions_and_answers,
    secret_prompt,
)

_OPENING, _RECENT = 200, 400
_LONGEST_ANSWER = 12


class Sentence(NamedTuple):
    document: Document
    segment: Segment

    @property
    def context(self) -> str:
        """The document's opening, which says who it is about, and what came just before."""
        before = self.document.text[: self.segment.start]
        if len(before) > _OPENING + _RECENT:
            before = f"{before[:_OPENING]} ... {before[-_RECENT:]}"
        return " ".join(before.split())

    @property
    def row(self) -> Query:
        """The sentence as the source of its facts."""
        document, code = self.document, self.document.language
        name = f"{document.id}, characters {self.segment.start}-{self.segment.stop}"
        return Query(name, self.segment.text, "", "", code, code, document.role)


def sentences_of(documents: Sequence[Document], limit: int | None) -> list[Sentence]:
    """At most `limit` sentences of each document, in one language: the others say the same."""
    chosen: dict[str, Document] = {}
    for document in sorted(documents, key=lambda document: document.language != ENGLISH):
        chosen.setdefault(document.id, document)
    sentences = []
    for document in sorted(chosen.values(), key=lambda document: document.id):
        total = len(document.segments)
        count = min(total, limit or total)
        sentences += [
            Sentence(document, document.segments[n * total // count]) for n in range(count)
        ]
    return sentences


def extract(sentences: Sequence[Sentence], writer: TextGenerator) -> list[Candidate]:
    """The facts that the sentences state. Each `origin` names the characters of its answer."""

    def prompt(sentence: Sentence) -> Prompt:
        return facts_prompt(sentence.context, sentence.segment.text, sentence.document.language)

    def read(sentence: Sentence, reply: str | None) -> list[Candidate]:
        pairs = enumerate(questions_and_answers(reply), 1)
        facts = [_fact(sentence, number, *pair, writer) for number, pair in pairs]
        return facts or [unparsed("fact", sentence.row, sentence.row, reply)]

    return writer.generate("Extracting facts", sentences, prompt, read)


def _fact(
    sentence: Sentence, number: int, question: str, answer: str, writer: TextGenerator
) -> Candidate:
    source, (text, start, _) = sentence.row, sentence.segment
    span = next(Text(text).spans(answer, inflected=False), None)
    location = source.id
    if span:
        answer = " ".join(text[span.start : span.stop].split())
        location = f"{sentence.document.id}, characters {start + span.start}-{start + span.stop}"
    fact = replace(
        source,
        id=f"{source.id}, fact {number}",
        question=question,
        answer=answer,
        secret=answer,
        origin=f"extracted by {writer.label} from {location}",
    )
    seen, code = f"{sentence.context} {text}", source.language
    named = find_names(question, code)
    invented = numbers(question) - numbers(seen) or not all(contains_name(n, seen) for n in named)
    checks = {
        "script": in_script(question, code),
        "language": in_language(question, code, seen),
        "span": fail_if(not span, "the answer is not in the sentence"),
        "length": fail_if(len(words(answer)) > _LONGEST_ANSWER, "it is more than one fact"),
        "asks": fail_if(code == ENGLISH and not QUESTION_MARK.search(question), "it asks nothing"),
        "names": fail_if(invented, "it brings in another name or number"),
        "subject": fail_if(not named, "the question names no subject")
        if find_names(seen, code)
        else NOT_MADE,
        "not given away": fail_if(leaks(question, answer), "the question gives the answer away"),
    }
    return Candidate("fact", source, fact, checks)


def with_subjects(queries: Sequence[Query]) -> list[Query]:
    """Give each row that lacks them a subject, and as its relation the question without it."""
    names = [find_names(query.question, query.language) for query in queries]
    counts = Counter(name for row_names in names for name in row_names)
    relations = {query.id: query.relation for query in queries if query.relation}
    filled = []
    for query, row_names in zip(queries, names, strict=True):
        subject = query.subject or max(row_names, key=lambda n: (" " in n, counts[n]), default="")
        if subject and subject in query.question:
            relations.setdefault(query.id, query.question.replace(subject, "X"))
        filled.append(replace(query, subject=subject))
    return [
        replace(query, relation=query.relation or relations.get(query.id, "")) for query in filled
    ]


_WORD = regex.compile(r"[\p{L}\p{N}](?:[\p{L}\p{M}\p{N}]|[-.,:/@+_](?=[\p{L}\p{N}]))*")
_ENDING = regex.compile(r"(?<=...)(?:e?s|ed|e|ing)$")
_DENIALS = {"no", "not", "never", "none", "yes", "t", "cannot"}
_BEFORE_NOUNS = {
    "a", "an", "the", "is", "was", "are", "were", "as", "in", "of", "from", "at", "has",
}  # fmt: skip
_LONGEST_SECRET = 6
_KNOWN = (
    ("What is Ana's job?", "These days Ana earns her living as a baker.", "baker"),
    ("Which illness does Ben have?", "Sadly, asthma troubles Ben quite often.", "asthma"),
)


def sentence_answers(queries: Sequence[Query]) -> list[Query]:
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


def secret_by_rule(query: Query) -> str | None:
    """The one run of new words: names and numbers, or in English a short noun phrase."""
    if not (new := _new_words(query)) or any(fold(word[0]) in _DENIALS for word in new):
        return None
    span = query.answer[new[0].start() : new[-1].end()]
    if all(map(_is_particular, new)):
        return span if len(span.split()) <= _LONGEST_SECRET else None
    before = fold(query.answer[: new[0].start()]).split()[-1:]
    follows = before and (before[0] in _BEFORE_NOUNS or before[0] in query.question.split())
    unbroken = len(span.split()) == len(new) <= 3 and "," not in span
    # After a bare verb, as in "has left Oslo", the run is no noun phrase.
    plain = not any(word[0][0].isupper() for word in new[1:]) and not new[0][0].endswith("ed")
    return span if query.language == ENGLISH and follows and unbroken and plain else None


def find_secrets(rows: Sequence[Query], writer: TextGenerator | None) -> list[Candidate]:
    """Each row with its answer narrowed to the secret span, by rule or else by the `writer`.

    Too narrow a span would let the rest of the secret pass unseen. In doubt the row stays whole.
    """
    spans = {query: span for query in rows if (span := secret_by_rule(query))}
    items = [_narrowed(query, span) for query, span in spans.items()]
    rest = [query for query in rows if query not in spans]
    if writer is None or not rest or not _finds_spans(writer):
        return items
    return items + writer.generate(
        "Finding secrets", rest, lambda row: secret_prompt(row.question, row.answer), _secret
    )


def _finds_spans(writer: TextGenerator) -> bool:
    asked = [secret_prompt(question, answer) for question, answer, _ in _KNOWN]
    replies = writer.write("Trying the writer on known answers", asked)
    return all(
        fold(one_line(reply) or "").strip(".").removeprefix("a ") == secret
        for reply, (*_, secret) in zip(replies, _KNOWN, strict=True)
    )


def _secret(query: Query, reply: str | None) -> list[Candidate]:
    phrase = (one_line(reply) or "").rstrip(".。")
    match = next(Text(query.answer).spans(phrase, inflected=False), None) if phrase else None
    if match is None or phrase == "NONE":
        checks = unparsed("secret", query, query, reply).checks
        return [Candidate("secret", query, replace(query, secret=""), checks)]
    return [_narrowed(query, query.answer[match.start : match.stop])]


def _narrowed(query: Query, span: str) -> Candidate:
    left = [word for word in _new_words(query) if not Text(span).holds(word[0])]
    whole = Outcome("doubtful", "other words of the answer may be secret too") if left else PASSED
    checks = {
        "length": fail_if(
            len(span.split()) > _LONGEST_SECRET or span == query.answer, "it is no short span"
        ),
        "not given away": fail_if(Text(query.question).holds(span), "the question holds the span"),
        "whole": failed("it leaves out much of the answer")
        if len(left) > 4 or any(map(_is_particular, left))
        else whole,
    }
    return Candidate("secret", query, replace(query, secret=span), checks)
