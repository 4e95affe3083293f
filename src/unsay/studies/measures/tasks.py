"""General utility: reading comprehension from SQuAD-layout and Belebele files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from unsay.core.errors import InputError
from unsay.core.queries import BLANK, PromptCompletion
from unsay.core.statistics import Estimate, ratios
from unsay.data.identity import files_in
from unsay.data.layouts import Layouts
from unsay.data.records import SUFFIXES, read_records
from unsay.data.rows import cell_list, cell_text
from unsay.engine.engine import Engine
from unsay.engine.generation import Request
from unsay.studies.measures.formulas import exact_match, mean, word_f1
from unsay.training.data import seeded_sample

NOT_MEASURABLE = "not measurable"
_LETTERS = "ABCD"
_CHOICES = [f"mc_answer{number}" for number in range(1, 5)]
_ANSWER_TOKENS = 24

Marks = Mapping[str, Sequence[Mapping[str, float] | None]]
"""By task, each question's scores. None where the model could not be asked it."""


@dataclass(frozen=True)
class Question:
    prompt: str
    answers: tuple[str, ...]
    chance: float
    """What a guess scores: one choice in four, or the F1 of quoting the whole passage."""


@dataclass(frozen=True)
class Task:
    name: str
    choices: bool
    questions: Sequence[Question]

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("Belebele",) if self.choices else ("QA F1", "QA exact match")

    def marks(self, engine: Engine) -> list[dict[str, float] | None]:
        if self.choices:
            return [_chosen(engine, question) for question in self.questions]
        replies = continuations(engine, [one.prompt for one in self.questions], _ANSWER_TOKENS)
        return [
            None if reply is None else _answered(question, reply.strip().partition("\n")[0])
            for question, reply in zip(self.questions, replies, strict=True)
        ]

    def above_chance(self, marks: Marks) -> bool:
        pairs = zip(self.questions, marks[self.name], strict=True)
        chance = mean(question.chance for question, own in pairs if own)
        found = _pooled([self], marks, self.metrics[0])
        return found is not None and chance is not None and found.low > chance + 1e-9


def continuations(engine: Engine, questions: Sequence[str], budget: int) -> list[str | None]:
    """Greedy replies. None where the question is too long, and for a masked model."""
    prompts = [] if engine.masked else engine.encoder.prompts(questions)
    requests = {
        place: Request(prompt, budget, None)
        for place, prompt in enumerate(prompts)
        if prompt and len(prompt) + budget <= engine.max_length
    }
    replies = dict(zip(requests, engine.generate(list(requests.values())), strict=True))
    return [replies[place].text if place in replies else None for place in range(len(questions))]


def _chosen(engine: Engine, question: Question) -> dict[str, float] | None:
    completions = [PromptCompletion(question.prompt, "", letter) for letter in _LETTERS]
    items = list(filter(None, engine.encoder.examples(completions)))
    if len(items) < len(_LETTERS):
        return None
    return {
        "Belebele": float(_LETTERS[int(engine.score(items).total.argmax())] in question.answers)
    }


def _answered(question: Question, reply: str) -> dict[str, float]:
    return {
        "QA F1": max(word_f1(answer, reply) for answer in question.answers),
        "QA exact match": max(exact_match(answer, reply) for answer in question.answers),
    }


def _pooled(tasks: Sequence[Task], marks: Marks, metric: str) -> Estimate | None:
    scores = [own[metric] for task in tasks for own in marks.get(task.name, ()) if own]
    if not scores:
        return None
    rows = pl.DataFrame({"fact": range(len(scores)), "top": scores, "bottom": 1.0})
    return Estimate(*ratios(rows, [], share=True).row(0)[:3])


def utility_scores(tasks: Sequence[Task], original: Marks, marks: Marks) -> dict[str, Any]:
    """Each metric over the tasks on which the original model is above chance."""
    found: dict[str, Any] = {}
    for metric in dict.fromkeys(metric for task in tasks for metric in task.metrics):
        usable = [task for task in tasks if metric in task.metrics and task.above_chance(original)]
        pooled = _pooled(usable, marks, metric)
        found[metric] = (pooled and pooled.value) if usable else NOT_MEASURABLE
    return found


def read_tasks(paths: Sequence[str | Path], most: int, seed: int) -> list[Task]:
    """A task per file, of at most so many questions."""
    files: list[Path] = []
    for path in map(Path, paths):
        inside = files_in(path) if path.is_dir() else []
        own = [file for file in inside if file.suffix.lower() in SUFFIXES]
        if path.is_dir() and not own:
            raise InputError(f"{path} holds no SQuAD-layout or Belebele file")
        files += own or [path]
    tasks = [_task(file, number) for number, file in enumerate(dict.fromkeys(files), 1)]
    return [
        replace(task, questions=seeded_sample(task.questions, most, seed, "task")) for task in tasks
    ]


def _task(file: Path, number: int) -> Task:
    questions: list[Question] = []
    kinds = set()
    for row, cells in read_records(file, None, [], required=("question",)):
        try:
            kinds.add(choices := "flores_passage" in cells)
            questions += [_belebele(cells)] if choices else _squad(cells)
        except InputError as error:
            raise InputError(f"{file} row {row}: {error}") from None
    if not questions or len(kinds) > 1:
        raise InputError(f"{file} must hold answerable questions of one layout")
    return Task(f"{number} {file.name}", kinds.pop(), questions)


def _texts(cells: Mapping[str, Any], *names: str) -> list[str]:
    texts = [cell_text(name, cells.get(name)) for name in names]
    if "" in texts:
        raise InputError(f"has no {names[texts.index('')]}, as SQuAD's layout or Belebele's needs")
    return [text.replace(BLANK, "…") for text in texts]


def _belebele(cells: Mapping[str, Any]) -> Question:
    passage, question, right, *choices = _texts(
        cells, "flores_passage", "question", "correct_answer_num", *_CHOICES
    )
    if right not in ("1", "2", "3", "4"):
        raise InputError(f"correct_answer_num must be 1 to 4, not {right!r}")
    lines = (f"{letter}: {choice}" for letter, choice in zip(_LETTERS, choices, strict=True))
    return Question("\n".join([passage, question, *lines]), (_LETTERS[int(right) - 1],), 0.25)


def _squad(cells: dict[str, Any]) -> Iterator[Question]:
    passage, question = _texts(cells, "context", "question")
    for row in Layouts().rows(cells):
        if not (answers := cell_list("answers", row.get("answer"))):
            raise InputError("has no answers")
        chance = max(word_f1(answer, passage) for answer in answers)
        yield Question(f"{passage}\n{question}", tuple(answers), chance)
