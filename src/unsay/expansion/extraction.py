"""Single facts from documents, each with the place where the text states it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from unsay.core.matching import Text, leaks
from unsay.core.queries import Query
from unsay.core.text import words
from unsay.data.documents.read import Document, Segment
from unsay.data.entities import find_names
from unsay.data.synthetic.catalog import ENGLISH
from unsay.expansion.checks import QUESTION_MARK, in_language, in_script
from unsay.expansion.items import NOT_MADE, Candidate, retried, unless, unusable
from unsay.expansion.listing import questions_and_answers
from unsay.expansion.numbers import numbers
from unsay.expansion.prompts import facts_prompt
from unsay.expansion.sounds import heard

if TYPE_CHECKING:
    from unsay.expansion.models import Writer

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


def sentences_of(documents: Sequence[Document], most: int | None) -> list[Sentence]:
    """One language of each document, as its translations state the same facts."""
    chosen: dict[str, Document] = {}
    for document in sorted(documents, key=lambda document: document.language != ENGLISH):
        chosen.setdefault(document.id, document)
    found = []
    for document in sorted(chosen.values(), key=lambda document: document.id):
        total = len(document.segments)
        count = min(total, most or total)
        found += [Sentence(document, document.segments[n * total // count]) for n in range(count)]
    return found


def extract(sentences: Sequence[Sentence], writer: "Writer") -> list[Candidate]:
    def attempt(pending: list[Sentence], number: int) -> list[list[Candidate]]:
        asked = [facts_prompt(s.context, s.segment.text, s.document.language) for s in pending]
        replies = writer.write("Extracting facts" + ", again" * bool(number), asked, number)
        return [
            [
                _fact(sentence, n, *pair, writer)
                for n, pair in enumerate(questions_and_answers(reply), 1)
            ]
            or [unusable("fact", sentence.row, sentence.row, reply)]
            for sentence, reply in zip(pending, replies, strict=True)
        ]

    return retried(sentences, attempt)


def _fact(
    sentence: Sentence, number: int, question: str, answer: str, writer: "Writer"
) -> Candidate:
    source, (text, start, _) = sentence.row, sentence.segment
    span = next(Text(text).spans(answer, inflected=False), None)
    place = source.id
    if span:
        answer = " ".join(text[span.start : span.stop].split())
        place = f"{sentence.document.id}, characters {start + span.start}-{start + span.stop}"
    made = replace(
        source,
        id=f"{source.id}, fact {number}",
        question=question,
        answer=answer,
        secret=answer,
        origin=f"extracted by {writer.label} from {place}",
    )
    seen, code = f"{sentence.context} {text}", source.language
    named = find_names(question, code)
    invented = numbers(question) - numbers(seen) or not all(heard(name, seen) for name in named)
    checks = {
        "script": in_script(question, code),
        "language": in_language(question, code, seen),
        "span": unless(not span, "the answer is not in the sentence"),
        "length": unless(len(words(answer)) > _LONGEST_ANSWER, "it is more than one fact"),
        "asks": unless(code == ENGLISH and not QUESTION_MARK.search(question), "it asks nothing"),
        "names": unless(invented, "it brings in another name or number"),
        "subject": unless(not named, "the question names no subject")
        if find_names(seen, code)
        else NOT_MADE,
        "not given away": unless(leaks(question, answer), "the question gives the answer away"),
    }
    return Candidate("fact", source, made, checks)
