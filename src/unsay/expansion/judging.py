"""The checks that ask a model: blind back-translation, and a second model's review.

A model is first tried on pairs whose verdict is known. If it fails those, its check is not made.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from unsay.core.queries import Query
from unsay.core.text import chrf, words
from unsay.expansion.anchoring import can_translate, joined, parted, translated
from unsay.expansion.checks import keeps_answer
from unsay.expansion.items import NOT_MADE, PASSED, Candidate, Outcome, failed, unless
from unsay.expansion.meaning import SURELY_SAME, SemanticSimilarity, probes
from unsay.expansion.names import mask, proper_names
from unsay.expansion.prompts import review_prompt

if TYPE_CHECKING:
    from unsay.expansion.models import GeneratorModels, Writer

_SAME_LETTERS = 0.35
_TRYING = "Trying a model on known pairs"


def _alike(original: Query, returned: str, meaning: SemanticSimilarity) -> bool:
    if meaning.knows(original.language):
        return meaning.cosine(original.question, returned) >= SURELY_SAME
    # Any two questions about one person share the letters of the name.
    asked, back = (mask(text, proper_names(original)) for text in (original.question, returned))
    return chrf(asked, back) >= _SAME_LETTERS


def _reads(model: "Writer", language: str, into: str) -> bool:
    known = probes(language, into)
    if not known or not can_translate(model, language, into):
        return False
    pairs = [(question, "2") for question, _ in known]
    replies = translated(model, _TRYING, pairs, language, into)
    # By letters: to a multilingual encoder, an untranslated copy means just the same.
    return all(
        (back := parted(reply, pair))
        and chrf(wanted, back[0]) >= max(0.4, chrf(wanted, pair[0]) + 0.1)
        for reply, pair, (_, wanted) in zip(replies, pairs, known, strict=True)
    )


def translate_back(items: Sequence[Candidate], crew: "GeneratorModels") -> None:
    """For items that share a direction. The model that translates back never sees the original."""
    if not items:
        return
    source, target = items[0].source.language, items[0].query.language
    models = filter(None, (crew.reviewer, crew.writer, crew.translator))
    reader = next((model for model in models if _reads(model, target, source)), None)
    pairs = [(item.query.question, item.query.secret) for item in items]
    replies = translated(reader, "Translating back", pairs, target, source) if reader else []
    for place, item in enumerate(items):
        back = parted(replies[place], pairs[place]) if reader else None
        item.checks["back-translation"] = _returns(item, *back, crew.meaning) if back else NOT_MADE


def _returns(item: Candidate, question: str, answer: str, meaning: SemanticSimilarity) -> Outcome:
    source = item.source
    if not _alike(source, question, meaning):
        return failed("translated back, it is another question")
    kept = keeps_answer(source, replace(source, answer=answer, secret=answer), meaning)
    if kept == NOT_MADE and chrf(source.secret, answer) >= _SAME_LETTERS:
        return PASSED
    return unless(kept != PASSED, "translated back, it has another answer")


def _verdict(reply: str | None) -> bool | None:
    return {"yes": True, "no": False}.get(next(iter(words(reply or "")), ""))


def _discerns(reviewer: "Writer", source: str, target: str) -> bool:
    if len(known := probes(source, target)) < 2:
        return False
    (original, right), (_, wrong) = known[:2]
    asked = [review_prompt(original, source, made, target) for made in (right, wrong)]
    return [*map(_verdict, reviewer.write(_TRYING, asked))] == [True, False]


def _shown(query: Query) -> tuple[str, str]:
    return joined((query.question, query.secret)), query.language


def review(items: Sequence[Candidate], reviewer: "Writer | None") -> None:
    if reviewer is None:
        return
    directions = {(item.source.language, item.query.language) for item in items}
    able = {pair for pair in sorted(directions) if _discerns(reviewer, *pair)}
    judged = [item for item in items if (item.source.language, item.query.language) in able]
    asked = [review_prompt(*_shown(item.source), *_shown(item.query)) for item in judged]
    for item in items:
        item.checks["review"] = NOT_MADE
    for item, reply in zip(judged, reviewer.write("Reviewing", asked), strict=True):
        if (verdict := _verdict(reply)) is not None:
            item.checks["review"] = unless(not verdict, "the reviewer rejects it")
