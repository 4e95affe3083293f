"""Documents as rows of a table, each document being one fact.

`passage` rows tile the text, `continuation` rows ask how a sentence goes on, and `name` and
`number` rows hide one of those. Each question ends in its blank and the sentence's remainder
follows the secret in the answer, so a causal model continues it and a masked one sees both sides.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import regex
from icu4py.breakers import WordBreaker

from unsay.core.errors import InputError
from unsay.core.languages import language_name
from unsay.core.matching import Text
from unsay.core.queries import BLANK, CLOZES, CONTINUATION, DOCUMENT, PASSAGE, Query, Split
from unsay.core.seeds import uniform
from unsay.core.text import fold
from unsay.data.documents.entities import DocumentEntities
from unsay.data.documents.read import Document, Segment, read_documents, spans_of
from unsay.data.errors import abridged
from unsay.settings import Settings

MAX_PASSAGES = 100_000
# All in words.
_LONGEST_PASSAGE, _CONTEXT, _SPAN, _CONTINUED = 48, 12, 5, 8
_OPTIONS = 3
_Item = TypeVar("_Item")
_WORDLIKE = regex.compile(r"[\p{L}\p{N}]")
_SPACES = regex.compile(r"[^\S\n]+")
_BREAKS = regex.compile(r" ?\n\s*")


class _Passage(NamedTuple):
    segment: Segment
    words: list[tuple[int, int]]
    context: int
    """Where the text that is shown before it starts."""


def document_queries(path: Path, settings: Settings, notes: list[str]) -> list[Query]:
    """The rows of the documents at `path`. Adds to `notes`."""
    corpus = read_documents(path, settings)
    notes += corpus.notes
    count = sum(len(_spread(d.segments, settings.passages)) for d in corpus.documents)
    if count > MAX_PASSAGES:
        raise InputError(
            f"{path} has {count:,} sentences, above the limit of {MAX_PASSAGES:,}; "
            "use fewer with --passages or --document-languages"
        )
    if count < (total := sum(len(document.segments) for document in corpus.documents)):
        notes.append(f"Only {count:,} of the {total:,} sentences are trained on and measured.")
    queries = rows_of(corpus.documents, settings.passages, settings.seed)
    asked = {query.id for query in queries if query.paraphrase != PASSAGE}
    forget = [document for document in corpus.documents if document.role == "forget"]
    if short := [document.id for document in forget if document.id not in asked]:
        raise InputError(
            f"{path}: nothing can be asked of {abridged(short)}; a document to forget needs a "
            "sentence of six words, or a name or number after its first word"
        )
    named = {query.language for query in queries if query.paraphrase == "name"}
    if lacking := sorted({document.language for document in forget} - named):
        notes.append(
            f"No name was found in {abridged(map(language_name, lacking))}, so none is asked for. "
            "In a script without capitals, names are found from a translation that has them."
        )
    return queries


def rows_of(documents: Sequence[Document], passages: int | None, seed: int) -> list[Query]:
    """Cut documents into rows. A row's number is that of its document, counted from 1.

    Args:
        documents: With their translations.
        passages: The most sentences to use of each, or None for all.
        seed: Draws the wrong options.
    """
    translations: dict[str, list[Document]] = defaultdict(list)
    for document in documents:
        translations[document.id].append(document)
    queries: list[Query] = []
    for number, versions in enumerate(translations.values(), 1):
        names = DocumentEntities(versions)
        for document in versions:
            for passage in _spread(list(_passages(document)), passages):
                queries += _rows(document, number, passage, names)
    return _with_options(queries, seed)


def _spread(items: Sequence[_Item], limit: int | None) -> Sequence[_Item]:
    if limit is None or limit >= len(items):
        return items
    return [items[index * len(items) // limit] for index in range(limit)]


def _passages(document: Document) -> Iterator[_Passage]:
    """Sentences, the very long ones cut into equal parts."""
    starts: list[int] = []
    for segment in document.segments:
        words = [
            (segment.start + start, segment.start + stop)
            for start, stop in spans_of(WordBreaker(segment.text, "en"))
            if _WORDLIKE.search(segment.text, start, stop)
        ]
        parts = -(-len(words) // _LONGEST_PASSAGE)
        for part in range(parts):
            first, last = part * len(words) // parts, (part + 1) * len(words) // parts
            start = words[first][0] if part else segment.start
            stop = words[last][0] if last < len(words) else segment.stop
            context = starts[-_CONTEXT] if len(starts) > _CONTEXT else document.segments[0].start
            yield _Passage(
                Segment(document.text[start:stop], start, stop), words[first:last], context
            )
            starts += [start for start, _ in words[first:last]]


def _clean(text: str) -> str:
    """The same text however it was saved, with nothing in it that reads as a blank."""
    text = _SPACES.sub(" ", unicodedata.normalize("NFC", text).replace("\r\n", "\n"))
    return regex.sub("_{2,}", "_", _BREAKS.sub("\n", text))


def _rows(
    document: Document, number: int, passage: _Passage, names: DocumentEntities
) -> Iterator[Query]:
    text, words, end = document.text, passage.words, passage.segment.stop

    def row(kind: str, start: int, stop: int, shown_to: int) -> Query:
        secret = _clean(text[start:stop]).rstrip()
        split: Split = "test" if kind == CONTINUATION or document.role == "holdout" else "train"
        return Query(
            id=document.id,
            question=_clean(text[passage.context : start]).rstrip("_") + BLANK,
            answer=_clean(text[start:shown_to]).rstrip(),
            secret=secret,
            language=document.language,
            answer_language=document.language,
            role=document.role,
            split=None if document.role == "retain" else split,
            paraphrase=kind,
            origin=DOCUMENT,
            row=number,
        )

    def has_context(start: int) -> bool:
        return _WORDLIKE.search(text, passage.context, start) is not None

    # Nothing leads up to a document's first word, so it is given and not asked for.
    starts = [start for start, _ in words[not has_context(words[0][0]) :: _SPAN]]
    for start, stop in zip(starts, [*starts[1:], end], strict=False):
        yield row(PASSAGE, start, stop, end)
    asked = []
    if len(words) >= 6:
        second_half = words[len(words) // 2 :][:_CONTINUED]
        asked.append(row(CONTINUATION, second_half[0][0], second_half[-1][1], second_half[-1][1]))
    for start, stop, kind in names.mentions(passage.segment, document.language):
        if has_context(start):
            # A masked model would copy the secret from a later mention.
            again = next(Text(text[stop:end]).spans(text[start:stop]), None)
            asked.append(row(kind, start, stop, stop + again.start if again else end))
    yield from (query for query in asked if not Text(query.question).holds(query.secret))


def _with_options(queries: list[Query], seed: int) -> list[Query]:
    """As wrong options for a name or number, those of other documents in its language."""
    pools: dict[tuple[str, str], dict[str, Query]] = defaultdict(dict)
    for query in queries:
        if query.paraphrase in CLOZES:
            pools[query.paraphrase, query.language].setdefault(fold(query.secret), query)
    orders = {
        key: sorted(pool.items(), key=lambda entry: uniform(seed, "option", entry[0]))
        for key, pool in pools.items()
    }

    def options(query: Query) -> tuple[str, ...]:
        order, right = orders[query.paraphrase, query.language], fold(query.secret)
        first = int(uniform(seed, "options", query.id, right) * len(order))
        turns = (order[(first + turn) % len(order)] for turn in range(min(len(order), 50)))
        wrong = (
            q for key, q in turns if q.id != query.id and right not in key and key not in right
        )
        return tuple(other.secret for other in wrong)[:_OPTIONS]

    return [
        replace(q, options=options(q)) if q.role == "forget" and q.paraphrase in CLOZES else q
        for q in queries
    ]
