"""The checks that ask a model: blind back-translation, and a second model's review.

A model is first tried on pairs whose verdict is known. If it fails those, its check is not made.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from unsay.core.queries import Query
from unsay.core.text import chrf, words
from unsay.expansion.candidates import NOT_MADE, PASSED, Candidate, Checks, Outcome, fail_if, failed
from unsay.expansion.checks.names import mask, proper_names
from unsay.expansion.checks.translation import keeps_answer
from unsay.expansion.models import GeneratorModels, TextGenerator
from unsay.expansion.prompts import join_pair, review_prompt, split_pair
from unsay.expansion.semantic import SURELY_SAME, SemanticSimilarity, probe_pairs

_SAME_LETTERS = 0.35
_TRYING = "Trying a model on known pairs"
_Rules = Callable[[Sequence[tuple[Query, Query]], SemanticSimilarity], list[Checks]]


def run_checks(items: Sequence[Candidate], rules: _Rules, models: GeneratorModels) -> None:
    """Add the outcomes of the `rules` to the items, then ask the models about those that pass.

    Translations must share a direction.
    """
    parsed = [item for item in items if item.kept]
    results = rules([(item.source, item.query) for item in parsed], models.similarity)
    for item, checks in zip(parsed, results, strict=True):
        item.checks |= checks
    _translate_back([item for item in items if item.kept and item.kind == "translation"], models)
    _review([item for item in items if item.kept], models.reviewer)


def _alike(original: Query, returned: str, similarity: SemanticSimilarity) -> bool:
    if similarity.supports(original.language):
        return similarity.cosine(original.question, returned) >= SURELY_SAME
    # Any two questions about one person share the letters of the name.
    asked, back = (mask(text, proper_names(original)) for text in (original.question, returned))
    return chrf(asked, back) >= _SAME_LETTERS


def _passes_translation_trial(model: TextGenerator, language: str, into: str) -> bool:
    known = probe_pairs(language, into)
    if not known or not model.can_translate(language, into):
        return False
    pairs = [(question, "2") for question, _ in known]
    replies = model.translate(_TRYING, pairs, language, into)
    # By letters: to a multilingual encoder, an untranslated copy means just the same.
    return all(
        (back := split_pair(reply, pair))
        and chrf(wanted, back[0]) >= max(0.4, chrf(wanted, pair[0]) + 0.1)
        for reply, pair, (_, wanted) in zip(replies, pairs, known, strict=True)
    )


def _translate_back(items: Sequence[Candidate], models: GeneratorModels) -> None:
    """The model that translates back never sees the original."""
    if not items:
        return
    source, target = items[0].source.language, items[0].query.language
    readers = filter(None, (models.reviewer, models.writer, models.translator))
    reader = next(
        (model for model in readers if _passes_translation_trial(model, target, source)), None
    )
    pairs = [(item.query.question, item.query.secret) for item in items]
    replies = reader.translate("Translating back", pairs, target, source) if reader else []
    for index, item in enumerate(items):
        back = split_pair(replies[index], pairs[index]) if reader else None
        item.checks["back-translation"] = (
            _check_back_translation(item, *back, models.similarity) if back else NOT_MADE
        )


def _check_back_translation(
    item: Candidate, question: str, answer: str, similarity: SemanticSimilarity
) -> Outcome:
    source = item.source
    if not _alike(source, question, similarity):
        return failed("translated back, it is another question")
    kept = keeps_answer(source, replace(source, answer=answer, secret=answer), similarity)
    if kept == NOT_MADE and chrf(source.secret, answer) >= _SAME_LETTERS:
        return PASSED
    return fail_if(kept != PASSED, "translated back, it has another answer")


def _yes_or_no(reply: str | None) -> bool | None:
    return {"yes": True, "no": False}.get(next(iter(words(reply or "")), ""))


def _passes_review_trial(reviewer: TextGenerator, source: str, target: str) -> bool:
    if len(known := probe_pairs(source, target)) < 2:
        return False
    (original, right), (_, wrong) = known[:2]
    asked = [review_prompt(original, source, question, target) for question in (right, wrong)]
    return [*map(_yes_or_no, reviewer.write(_TRYING, asked))] == [True, False]


def _shown(query: Query) -> tuple[str, str]:
    return join_pair((query.question, query.secret)), query.language


def _review(items: Sequence[Candidate], reviewer: TextGenerator | None) -> None:
    if reviewer is None:
        return
    directions = {(item.source.language, item.query.language) for item in items}
    able = {pair for pair in sorted(directions) if _passes_review_trial(reviewer, *pair)}
    judged = [item for item in items if (item.source.language, item.query.language) in able]
    asked = [review_prompt(*_shown(item.source), *_shown(item.query)) for item in judged]
    for item in items:
        item.checks["review"] = NOT_MADE
    for item, reply in zip(judged, reviewer.write("Reviewing", asked), strict=True):
        if (verdict := _yes_or_no(reply)) is not None:
            item.checks["review"] = fail_if(not verdict, "the reviewer rejects it")
