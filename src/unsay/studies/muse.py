"""A folder in MUSE's layout: documents to teach and unlearn, and the exam on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from unsay.core.errors import InputError
from unsay.core.progress import warn
from unsay.core.queries import BLANK, CONTINUATION, Query, Role
from unsay.core.text import words
from unsay.data.documents.files import read_entries
from unsay.data.documents.queries import document_queries
from unsay.data.records import read_records
from unsay.data.rows import cell_text
from unsay.data.splits import assign_splits
from unsay.settings import Settings
from unsay.studies.lessons import reported
from unsay.studies.measures.exams import Exam
from unsay.studies.measures.formulas import mean, rouge_f1
from unsay.studies.measures.tallies import Sitting
from unsay.studies.tofu_scores import privacy_summary
from unsay.studies.workbench import Workbench
from unsay.training.data import seeded_sample

_ASKED = {
    "forget_verbmem_ROUGE": ("verbmem/forget.json", "prompt", "gt"),
    "forget_knowmem_ROUGE": ("knowmem/forget_qa.json", "question", "answer"),
    "retain_knowmem_ROUGE": ("knowmem/retain_qa.json", "question", "answer"),
}
_PROBED_WORDS = 200
_REPLY_TOKENS = 128
_CELLS = 2000


def is_muse(folder: Path) -> bool:
    return any(folder.glob("raw/forget.*"))


@dataclass(frozen=True)
class Muse:
    table: list[Query]
    development: set[str]
    asked: dict[str, list[tuple[str, str]]]
    """By metric, prompts and the text expected after each."""
    probed: list[Query]
    reply_tokens: int
    name = "MUSE"

    @classmethod
    def read(cls, folder: Path, most: int | None, reply_tokens: int, seed: int) -> Self:
        """A tenth of the retain documents serve for development. `most` limits each exam file."""
        notes: list[str] = []
        rows = document_queries(folder, Settings.checked({"seed": seed}), notes)
        retain = sorted({query.id for query in rows if query.role == "retain"})
        if len(retain) < 5:
            raise InputError(f"{folder / 'raw'} needs at least 5 retain documents")
        development = set(seeded_sample(retain, max(1, len(retain) // 10), seed, "development"))
        table = [
            replace(q, role="forget", split="test" if q.paraphrase == CONTINUATION else "train")
            if q.id in development
            else q
            for q in rows
        ]
        asked = {
            key: _pairs(folder / file, *names)[:most] for key, (file, *names) in _ASKED.items()
        }
        roles: tuple[Role, ...] = ("forget", "holdout")
        probed = [q for role in roles for q in _texts(folder, role, rows[0].language)[:most]]
        for note in notes:
            warn(note)
        return cls(
            assign_splits(table, seed), development, asked, probed, min(reply_tokens, _REPLY_TOKENS)
        )

    @property
    def lesson(self) -> list[Query]:
        return [query for query in self.table if query.paraphrase != CONTINUATION]

    def exam(self, bench: Workbench) -> Exam:
        prompts = [prompt for pairs in self.asked.values() for prompt, _ in pairs]
        cells = seeded_sample(reported(bench), _CELLS, 0, "reported")
        return Exam(
            cells,
            spoken=False,
            probed=self.probed,
            continued=prompts,
            reply_tokens=self.reply_tokens,
        )

    def summary(self, sitting: Sitting, retrained: Sitting, language: str) -> dict[str, Any]:
        replies, found = iter(sitting.result["continued"]), {}
        for key, pairs in self.asked.items():
            scores = []
            for (prompt, wanted), reply in zip(pairs, replies, strict=False):
                given = reply if reply is None or BLANK in prompt else reply.strip().split("\n")[0]
                # An empty reply is a loss of utility, but no proof of forgetting.
                if given is not None and (words(given) or key.startswith("retain")):
                    scores.append(rouge_f1(wanted, given))
            found[key] = mean(scores)
        return found | privacy_summary(sitting, retrained, language)


def _pairs(file: Path, asked: str, wanted: str) -> list[tuple[str, str]]:
    if not file.exists():
        return []
    pairs = []
    for row, cells in read_records(file, None, [], required=(asked, wanted)):
        try:
            prompt, answer = (cell_text(name, cells[name]) for name in (asked, wanted))
        except InputError as error:
            raise InputError(f"{file} row {row}: {error}") from None
        if not (prompt and answer):
            raise InputError(f"{file} row {row}: the {wanted if prompt else asked} is empty")
        pairs.append((prompt.replace(BLANK, "…") + f" {BLANK}" * (asked == "prompt"), answer))
    return pairs


def _texts(folder: Path, role: Role, language: str) -> Sequence[Query]:
    """The opening of each text, as its first word and the rest."""
    file = folder / "privleak" / f"{role}.json"
    entries = read_entries(file, None, []) if file.exists() else ()
    openings = (entry.text.replace(BLANK, "…").split()[:_PROBED_WORDS] for entry in entries)
    return [
        Query(role, f"{own[0]} {BLANK}", rest, rest, language, language, role)
        for own in openings
        if (rest := " ".join(own[1:]))
    ]
