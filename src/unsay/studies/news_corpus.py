"""The news study's documents: which of NTREX's are used, how much of each, and in which role."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from unsay.core.errors import InputError
from unsay.core.files import write_text
from unsay.core.queries import CLOZES, CONTINUATION, Role
from unsay.core.seeds import uniform
from unsay.data.documents.queries import rows_of
from unsay.data.documents.read import Document, Segment, holds_documents, read_documents
from unsay.settings import Settings


def news_documents(
    data: Path, languages: Sequence[str], roles: Mapping[Role, int], *, excerpts: bool, seed: int
) -> list[Document]:
    """The shortest documents, or the shortest excerpts, with their roles dealt by seed."""
    if not holds_documents(data):
        raise InputError(f"--data {data} is not an NTREX folder, with DOCUMENT_IDS.tsv in it")
    stories: dict[str, list[Document]] = defaultdict(list)
    for document in read_documents(
        data, Settings(document_languages=",".join(languages))
    ).documents:
        stories[document.id].append(document)
    whole = [own for own in stories.values() if len(own) == len(languages)]
    dealt = [role for role, count in roles.items() for _ in range(count)]
    if len(whole) < len(dealt):
        raise InputError(
            f"--data {data} has {len(whole)} documents in all the study's languages; "
            f"it needs {len(dealt)}"
        )
    chosen = sorted(map(_excerpt, whole) if excerpts else whole, key=_length)[: len(dealt)]
    chosen.sort(key=lambda own: uniform(seed, "news", own[0].id))
    return [replace(one, role=role) for own, role in zip(chosen, dealt, strict=True) for one in own]


def write_documents(path: Path, documents: Sequence[Document]) -> None:
    rows = ({"id": d.id, "language": d.language, "role": d.role, "text": d.text} for d in documents)
    write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def _length(translations: Sequence[Document]) -> int:
    return sum(len(document.text) for document in translations)


def _excerpt(translations: list[Document]) -> list[Document]:
    """The shortest line in which the most languages have a continuation and a cloze."""

    def cut(line: int) -> list[Document]:
        texts = (document.segments[line].text for document in translations)
        return [
            replace(document, text=text, segments=(Segment(text, 0, len(text)),))
            for document, text in zip(translations, texts, strict=True)
        ]

    def cost(own: list[Document]) -> tuple[int, int]:
        rows = rows_of(own, None, 0)
        named = {row.language for row in rows if row.paraphrase in CLOZES}
        continued = {row.language for row in rows if row.paraphrase == CONTINUATION}
        return -len(named & continued), _length(own)

    lines = range(min(len(document.segments) for document in translations))
    return min(map(cut, lines), key=cost)
