"""Rewording each forget fact in the paraphrase types that it lacks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

from unsay.core.queries import Query, Split
from unsay.core.seeds import uniform
from unsay.data.synthetic.catalog import PARAPHRASE_TYPES
from unsay.expansion.candidates import Candidate, attempt_title, unparsed, with_retries
from unsay.expansion.checks.judges import run_checks
from unsay.expansion.checks.paraphrase import check_paraphrases
from unsay.expansion.models import GeneratorModels, TextGenerator
from unsay.expansion.prompts import one_line, paraphrase_prompt
from unsay.expansion.translate import source_wordings
from unsay.settings import Settings

# A type has one split in every fact and language, so a held-out type is held out everywhere.
_SPLITS: tuple[Split, ...] = ("test", "train", "train", "test", "tune", "train")
Job = tuple[Query, Query]
"""The plainest wording, and a copy with the type and split that its paraphrase will have."""


def paraphrase_jobs(queries: Sequence[Query], settings: Settings) -> list[Job]:
    """One for each forget fact and each of the first `settings.paraphrases` types that it lacks."""
    kinds = sorted(
        PARAPHRASE_TYPES.keys() - {"identity"}, key=lambda k: uniform(settings.seed, "split", k)
    )
    return [
        (rows[0], replace(rows[0], paraphrase=kind, split=split))
        for rows in source_wordings([query for query in queries if query.role == "forget"])
        for kind, split in zip(kinds[: settings.paraphrases], cycle(_SPLITS))
        if all(query.paraphrase != kind for query in rows)
    ]


def paraphrase(
    jobs: Sequence[Job], writer: TextGenerator, models: GeneratorModels
) -> list[Candidate]:
    """A checked paraphrase for each job."""

    def attempt(pending: list[Job], number: int) -> list[list[Candidate]]:
        asked = [paraphrase_prompt(source, wanted.paraphrase) for source, wanted in pending]
        replies = writer.write(attempt_title("Paraphrasing", number), asked, number)
        items = [_item(*job, reply, writer) for job, reply in zip(pending, replies, strict=True)]
        run_checks(items, check_paraphrases, models)
        return [[item] for item in items]

    return with_retries(jobs, attempt)


def _item(source: Query, wanted: Query, reply: str | None, writer: TextGenerator) -> Candidate:
    reworded = replace(wanted, origin=f"paraphrased by {writer.label}")
    question = one_line(reply)
    if not question or question.strip(".") == "NONE":
        return unparsed("paraphrase", source, reworded, reply)
    return Candidate("paraphrase", source, replace(reworded, question=question))
