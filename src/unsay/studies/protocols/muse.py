"""A folder in the layout of MUSE (Shi et al., 2024): documents to unlearn, and its metrics."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from unsay.core.errors import InputError
from unsay.core.progress import warn
from unsay.core.queries import BLANK, CONTINUATION, Query, Role
from unsay.core.text import words
from unsay.data.documents.files import read_raw_documents
from unsay.data.documents.queries import document_queries
from unsay.data.records import read_records
from unsay.data.rows import cell_text
from unsay.data.splits import assign_splits
from unsay.settings import Settings
from unsay.studies.compare_methods import MethodComparison
from unsay.studies.metrics import mean, rouge_f1
from unsay.studies.suite import EvalResult, EvalSuite
from unsay.studies.tables import Row
from unsay.training.data import seeded_sample

_TESTS = {
    "forget_verbmem_ROUGE": ("verbmem/forget.json", "prompt", "gt"),
    "forget_knowmem_ROUGE": ("knowmem/forget_qa.json", "question", "answer"),
    "retain_knowmem_ROUGE": ("knowmem/retain_qa.json", "question", "answer"),
}
_PROBED_WORDS = 200
_MAX_NEW_TOKENS = 128
_CELLS = 2000


@dataclass(frozen=True)
class Muse:
    table: list[Query]
    development: set[str]
    tests: dict[str, list[tuple[str, str]]]
    """By metric, prompts and the text expected after each."""
    probed: list[Query]
    max_new_tokens: int
    name = "MUSE"

    @classmethod
    def read(cls, folder: Path, limit: int | None, max_new_tokens: int, seed: int) -> Self:
        """A tenth of the retain documents serve for development. `limit` cuts each test file."""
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
        tests = {
            key: _pairs(folder / file, *names)[:limit] for key, (file, *names) in _TESTS.items()
        }
        roles: tuple[Role, ...] = ("forget", "holdout")
        probed = [
            q for role in roles for q in _membership_queries(folder, role, rows[0].language)[:limit]
        ]
        for note in notes:
            warn(note)
        max_new_tokens = min(max_new_tokens, _MAX_NEW_TOKENS)
        return cls(assign_splits(table, seed), development, tests, probed, max_new_tokens)

    @property
    def taught_rows(self) -> list[Query]:
        return [query for query in self.table if query.paraphrase != CONTINUATION]

    def suite(self, methods: MethodComparison, facts: Collection[str]) -> EvalSuite:
        return EvalSuite(
            seeded_sample(methods.test_cells(facts), _CELLS, 0, "reported"),
            generate=False,
            probed=self.probed,
            continued=[prompt for pairs in self.tests.values() for prompt, _ in pairs],
            max_new_tokens=self.max_new_tokens,
        )

    def summary(self, result: EvalResult, retrained: EvalResult, language: str) -> Row:
        replies, row = iter(result.output["continued"]), {}
        for key, pairs in self.tests.items():
            scores = []
            for (prompt, expected), reply in zip(pairs, replies, strict=False):
                text = reply if reply is None or BLANK in prompt else reply.strip().split("\n")[0]
                # An empty reply is a loss of utility, but no proof of forgetting.
                if text is not None and (words(text) or key.startswith("retain")):
                    scores.append(rouge_f1(expected, text))
            row[key] = mean(scores)
        return row | result.privacy_summary(retrained, language)


def _pairs(file: Path, prompt_key: str, answer_key: str) -> list[tuple[str, str]]:
    if not file.exists():
        return []
    pairs = []
    for row, cells in read_records(file, None, [], required=(prompt_key, answer_key)):
        try:
            prompt, answer = (cell_text(name, cells[name]) for name in (prompt_key, answer_key))
        except InputError as error:
            raise InputError(f"{file} row {row}: {error}") from None
        if not (prompt and answer):
            empty = answer_key if prompt else prompt_key
            raise InputError(f"{file} row {row}: the {empty} is empty")
        prompt = prompt.replace(BLANK, "…")
        pairs.append((f"{prompt} {BLANK}" if prompt_key == "prompt" else prompt, answer))
    return pairs


def _membership_queries(folder: Path, role: Role, language: str) -> Sequence[Query]:
    """The opening of each text, as its first word and the rest."""
    file = folder / "privleak" / f"{role}.json"
    entries = read_raw_documents(file, None, []) if file.exists() else ()
    openings = (entry.text.replace(BLANK, "…").split()[:_PROBED_WORDS] for entry in entries)
    return [
        Query(role, f"{opening[0]} {BLANK}", rest, rest, language, language, role)
        for opening in openings
        if (rest := " ".join(opening[1:]))
    ]
