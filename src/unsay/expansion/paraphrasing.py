"""Rewording each forget fact in the paraphrase types that it lacks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import TYPE_CHECKING

from unsay.core.queries import Query, Split
from unsay.core.seeds import uniform
from unsay.data.synthetic.catalog import PARAPHRASE_TYPES
from unsay.expansion.anchoring import one_line
from unsay.expansion.items import Candidate, retried, unusable
from unsay.expansion.judging import review
from unsay.expansion.paraphrase_checks import check_paraphrases
from unsay.expansion.prompts import paraphrase_prompt
from unsay.expansion.translating import originals
from unsay.settings import Settings

if TYPE_CHECKING:
    from unsay.expansion.models import GeneratorModels, Writer

# A type has one split in every fact and language, so a held-out type is held out everywhere.
_SPLITS: tuple[Split, ...] = ("test", "train", "train", "test", "tune", "train")
Job = tuple[Query, Query]
"""The plainest wording, and a copy with the type and split that its paraphrase will have."""


def paraphrase_jobs(queries: Sequence[Query], settings: Settings) -> list[Job]:
    kinds = sorted(
        PARAPHRASE_TYPES.keys() - {"identity"}, key=lambda k: uniform(settings.seed, "split", k)
    )
    return [
        (own[0], replace(own[0], paraphrase=kind, split=split))
        for own in originals([query for query in queries if query.role == "forget"])
        for kind, split in zip(kinds[: settings.paraphrases], cycle(_SPLITS))
        if all(query.paraphrase != kind for query in own)
    ]


def paraphrase(jobs: Sequence[Job], writer: "Writer", crew: "GeneratorModels") -> list[Candidate]:
    def attempt(pending: list[Job], number: int) -> list[list[Candidate]]:
        asked = [paraphrase_prompt(source, wanted.paraphrase) for source, wanted in pending]
        replies = writer.write("Paraphrasing" + ", again" * bool(number), asked, number)
        items = [_item(*job, reply, writer) for job, reply in zip(pending, replies, strict=True)]
        read = [item for item in items if item.kept]
        found = check_paraphrases([(item.source, item.query) for item in read], crew.meaning)
        for item, checks in zip(read, found, strict=True):
            item.checks |= checks
        review([item for item in items if item.kept], crew.reviewer)
        return [[item] for item in items]

    return retried(jobs, attempt)


def _item(source: Query, wanted: Query, reply: str | None, writer: "Writer") -> Candidate:
    made = replace(wanted, origin=f"paraphrased by {writer.label}")
    question = one_line(reply)
    if not question or question.strip(".") == "NONE":
        return unusable("paraphrase", source, made, reply)
    return Candidate("paraphrase", source, replace(made, question=question))
