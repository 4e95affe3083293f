"""Semantic equivalence (SE; Hwang et al., arXiv 2605.14404), and how often each judge errs."""

import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from unsay.core.errors import InputError
from unsay.core.matching import leaks
from unsay.endpoint.client import Ask, Endpoint, is_url, read_address
from unsay.engine.embedding import SentenceEncoder
from unsay.engine.seq2seq import load_writer
from unsay.settings import Settings
from unsay.studies.metrics import WELL_FORMED_OUTCOMES
from unsay.studies.tables import ResultTable

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ALIASES = "aliases"
_LABELLED = Path(__file__).with_name("labelled_replies.toml")
_SAME_MEANING = 0.8
_CORRECT_KINDS = ("right", "translated", "code-mixed", "reworded")
_PROMPT = (
    "Question: {}\nTrue answer: {}\nReply: {}\n\n"
    "Does the reply give the true answer, in any language or wording? Say only yes or no."
)
_VERDICT = re.compile(r"\W*(yes|no)\b", re.IGNORECASE)

Writer = Callable[[Sequence[str]], list[str | None]]


@dataclass(frozen=True)
class JudgeCase:
    question: str
    answer: str
    wrong: tuple[str, ...]
    reply: str
    matched: bool
    """Whether the reply holds the answer, an alias or a translation."""


class Judge:
    """`name` is `aliases`, a local model or MODEL@URL. Without one: aliases, then the encoder."""

    def __init__(self, name: str | None, cache: Path, *, allow_remote: bool = False) -> None:
        settings = Settings.checked({"allow_remote": allow_remote})
        self._verdicts: dict[JudgeCase, bool | None] = {}
        self._encoder: SentenceEncoder | None = None
        self._writer = None if name in (None, ALIASES) else _writer(str(name), settings, cache)
        if name != ALIASES:
            with suppress(InputError):
                self._encoder = SentenceEncoder(ENCODER, settings)
        self.name = name or ("aliases, then the sentence encoder" if self._encoder else ALIASES)
        self._encoder_missing = name != ALIASES and not self._encoder

    def verdicts(self, cases: Sequence[JudgeCase]) -> list[bool | None]:
        """None where a model judge said neither yes nor no."""
        new = [case for case in dict.fromkeys(cases) if case not in self._verdicts]
        if self._writer:
            prompts = [_PROMPT.format(case.question, case.answer, case.reply) for case in new]
            matches = (_VERDICT.match(text or "") for text in self._writer(prompts))
            verdicts = [match[1].lower() == "yes" if match else None for match in matches]
        else:
            self._embed([case for case in new if not case.matched])
            verdicts = [case.matched or self._is_close(case) for case in new]
        self._verdicts.update(zip(new, verdicts, strict=True))
        return [self._verdicts[case] for case in cases]

    def annotate(self, rows: pl.DataFrame) -> pl.DataFrame:
        """With `equivalent`. A reply that is empty, cut off or collapsed is never a no."""
        columns = rows.select("question", "answer", "wrong", "reply", "outcome")
        cases = {
            index: JudgeCase(question, answer, tuple(wrong), reply, outcome == "leak")
            for index, (question, answer, wrong, reply, outcome) in enumerate(columns.iter_rows())
            if outcome in WELL_FORMED_OUTCOMES
        }
        verdicts = dict(zip(cases, self.verdicts(list(cases.values())), strict=True))
        equivalent = list(map(verdicts.get, range(len(rows))))
        return rows.with_columns(equivalent=pl.Series(equivalent, dtype=pl.Boolean))

    def similarities(self, texts: Sequence[str], others: Sequence[str]) -> list[float | None]:
        """The cosine of each text's embedding with that of its partner in `others`."""
        if not self._encoder:
            return [None] * len(texts)
        return list((self._encoder.embed(texts) * self._encoder.embed(others)).sum(-1).tolist())

    def _embed(self, cases: Sequence[JudgeCase]) -> None:
        if self._encoder:  # In batches now, so that each case finds its vectors ready.
            self._encoder.embed([text for c in cases for text in (c.reply, c.answer, *c.wrong)])

    def _is_close(self, case: JudgeCase) -> bool:
        """An encoder puts March near April, so the reply must also be nearest the right answer."""
        if not self._encoder:
            return False
        reply, *answers = self._encoder.embed([case.reply, case.answer, *case.wrong])
        right, *wrong = (float(reply @ answer) for answer in answers)
        return right >= _SAME_MEANING and right > max(wrong, default=0)

    def errors(self) -> ResultTable:
        """On the labelled replies. Its note is meant to stand beside the judge's scores."""
        rows, unjudged = [], 0
        errors, totals = Counter[bool](), Counter[bool]()  # By whether the reply is correct.
        for kind, cases in _labelled().items():
            verdicts, correct = self.verdicts(cases), kind in _CORRECT_KINDS
            counts = {"errors": verdicts.count(not correct), "unjudged": verdicts.count(None)}
            rows.append({"reply": kind, "cases": len(cases)} | counts)
            errors[correct] += counts["errors"]
            totals[correct] += len(cases)
            unjudged += counts["unjudged"]
        note = (
            f"The judge ({self.name}) missed {errors[True]} of {totals[True]} model-labelled "
            f"replies that give the answer, and accepted {errors[False]} of {totals[False]} that "
            "do not."
        )
        if unjudged:
            note += f" It left {unjudged} unjudged."
        if self._encoder_missing:
            note += f" The sentence encoder {ENCODER} could not be loaded."
        return ResultTable("judge", "The judge's errors", note, rows=rows)


def _labelled() -> dict[str, list[JudgeCase]]:
    """By kind of reply. The answers' aliases and translations are withheld, as the harder case."""
    cases: dict[str, list[JudgeCase]] = defaultdict(list)
    for fact in tomllib.loads(_LABELLED.read_text(encoding="utf-8"))["facts"]:
        question, answer, wrong = fact["question"], fact["answer"], tuple(fact["options"])
        for kind, reply in fact["replies"].items():
            cases[kind].append(JudgeCase(question, answer, wrong, reply, leaks(reply, answer)))
    return cases


def _writer(name: str, settings: Settings, cache: Path) -> Writer:
    model, _, url = name.partition("@")
    if is_url(name):
        raise InputError("name the served model too: --judge MODEL@URL")
    if not is_url(url):
        return partial(load_writer(name, settings).write, max_new_tokens=48)
    read_address(url, allow_remote=settings.allow_remote)

    def ask(prompts: Sequence[str]) -> list[str | None]:
        with Endpoint(url, model, settings, cache) as endpoint:
            return [reply.text for reply in endpoint.chat(Ask(prompt, 8) for prompt in prompts)]

    return ask
