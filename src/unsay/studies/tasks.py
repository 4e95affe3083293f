"""General utility, zero-shot: SQuAD (Rajpurkar et al., 2016), Belebele (Bandarkar et al., 2024)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from unsay.core.errors import InputError
from unsay.core.queries import BLANK, PromptCompletion
from unsay.core.statistics import Estimate
from unsay.data.discovery import files_in
from unsay.data.layouts import Layouts
from unsay.data.records import SUFFIXES, read_records
from unsay.data.rows import cell_list, cell_text
from unsay.engine.engine import Engine
from unsay.engine.generation import Request
from unsay.studies.metrics import exact_match, mean, ratio_estimate, word_f1
from unsay.studies.tables import Row
from unsay.training.data import seeded_sample

NOT_MEASURABLE = "not measurable"
_LETTERS = "ABCD"
_CHOICES = [f"mc_answer{number}" for number in range(1, 5)]
_ANSWER_TOKENS = 24

TaskScores = Mapping[str, Sequence[Mapping[str, float] | None]]
"""By task, each question's scores. None where the model could not be asked it."""


@dataclass(frozen=True)
class Question:
    """Its `repr` is hashed into job names, so the class and its fields keep their names."""

    prompt: str
    answers: tuple[str, ...]
    chance: float
    """What a guess scores: one choice in four, or the F1 of quoting the whole passage."""


@dataclass(frozen=True)
class Task:
    name: str
    multiple_choice: bool
    questions: Sequence[Question]

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("Belebele",) if self.multiple_choice else ("QA F1", "QA exact match")

    def score(self, engine: Engine) -> list[dict[str, float] | None]:
        if self.multiple_choice:
            return [_score_choice(engine, question) for question in self.questions]
        replies = continuations(engine, [q.prompt for q in self.questions], _ANSWER_TOKENS)
        return [
            None if reply is None else _score_reply(question, reply.strip().partition("\n")[0])
            for question, reply in zip(self.questions, replies, strict=True)
        ]

    def above_chance(self, scores: TaskScores) -> bool:
        pairs = zip(self.questions, scores[self.name], strict=True)
        chance = mean(question.chance for question, score in pairs if score)
        estimate = _pooled([self], scores, self.metrics[0])
        return estimate is not None and chance is not None and estimate.low > chance + 1e-9


def continuations(
    engine: Engine, questions: Sequence[str], max_new_tokens: int
) -> list[str | None]:
    """Greedy replies. None where the question is too long, and for a masked model."""
    prompts = [] if engine.masked else engine.encoder.prompts(questions)
    requests = {
        index: Request(prompt, max_new_tokens, None)
        for index, prompt in enumerate(prompts)
        if prompt and len(prompt) + max_new_tokens <= engine.max_length
    }
    replies = dict(zip(requests, engine.generate(list(requests.values())), strict=True))
    return [replies[index].text if index in replies else None for index in range(len(questions))]


def _score_choice(engine: Engine, question: Question) -> dict[str, float] | None:
    completions = [PromptCompletion(question.prompt, "", letter) for letter in _LETTERS]
    items = list(filter(None, engine.encoder.examples(completions)))
    if len(items) < len(_LETTERS):
        return None
    likeliest = _LETTERS[int(engine.score(items).total.argmax())]
    return {"Belebele": float(likeliest in question.answers)}


def _score_reply(question: Question, reply: str) -> dict[str, float]:
    return {
        "QA F1": max(word_f1(answer, reply) for answer in question.answers),
        "QA exact match": max(exact_match(answer, reply) for answer in question.answers),
    }


def _pooled(tasks: Sequence[Task], scores: TaskScores, metric: str) -> Estimate | None:
    values = [score[metric] for task in tasks for score in scores.get(task.name, ()) if score]
    rows = pl.DataFrame({"fact": range(len(values)), "top": values, "bottom": [1.0] * len(values)})
    return ratio_estimate(rows, capped=True)


def utility_scores(tasks: Sequence[Task], original: TaskScores, scores: TaskScores) -> Row:
    """Each metric over the tasks on which the original model is above chance."""
    row: Row = {}
    for metric in dict.fromkeys(metric for task in tasks for metric in task.metrics):
        usable = [task for task in tasks if metric in task.metrics and task.above_chance(original)]
        pooled = _pooled(usable, scores, metric)
        row[metric] = (pooled and pooled.value) if usable else NOT_MEASURABLE
    return row


def read_tasks(paths: Sequence[str | Path], limit: int, seed: int) -> list[Task]:
    """A task per file, of at most `limit` questions."""
    files: list[Path] = []
    for path in map(Path, paths):
        if not path.is_dir():
            files.append(path)
        elif readable := [file for file in files_in(path) if file.suffix.lower() in SUFFIXES]:
            files += readable
        else:
            raise InputError(f"{path} holds no SQuAD-layout or Belebele file")
    unique = enumerate(dict.fromkeys(files), 1)
    return [_read_task(file, f"{number} {file.name}", limit, seed) for number, file in unique]


def _read_task(file: Path, name: str, limit: int, seed: int) -> Task:
    questions: list[Question] = []
    kinds = set()
    for row, cells in read_records(file, None, [], required=("question",)):
        try:
            kinds.add(is_belebele := "flores_passage" in cells)
            questions += [_belebele(cells)] if is_belebele else _squad(cells)
        except InputError as error:
            raise InputError(f"{file} row {row}: {error}") from None
    if not questions or len(kinds) > 1:
        raise InputError(f"{file} must hold answerable questions of one layout")
    return Task(name, kinds.pop(), seeded_sample(questions, limit, seed, "task"))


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
