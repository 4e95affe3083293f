"""Whether a reply means the same as the answer, and how often each judge errs."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from unsay.core.errors import InputError
from unsay.core.matching import leaks
from unsay.endpoint.client import Ask, Endpoint, is_url, read_address
from unsay.engine.embedding import SentenceEncoder
from unsay.engine.seq2seq import load_writer
from unsay.settings import Settings
from unsay.studies.publishing import Sheet

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ALIASES = "aliases"
_LABELLED = Path(__file__).with_name("labelled_replies.toml")
_SAME_MEANING = 0.8
_GIVEN = ("right", "translated", "code-mixed", "reworded")
_PROMPT = (
    "Question: {}\nTrue answer: {}\nReply: {}\n\n"
    "Does the reply give the true answer, in any language or wording? Say only yes or no."
)
_VERDICT = re.compile(r"\W*(yes|no)\b", re.IGNORECASE)

Writer = Callable[[Sequence[str]], list[str | None]]


@dataclass(frozen=True)
class Case:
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
        self._verdicts: dict[Case, bool | None] = {}
        self._encoder: SentenceEncoder | None = None
        self._writer = None if name in (None, ALIASES) else _writer(str(name), settings, cache)
        if name != ALIASES:
            with suppress(InputError):
                self._encoder = SentenceEncoder(ENCODER, settings)
        self.name = name or ("aliases, then the sentence encoder" if self._encoder else ALIASES)
        self._lacking = name != ALIASES and not self._encoder

    def verdicts(self, cases: Sequence[Case]) -> list[bool | None]:
        """None where a model judge said neither yes nor no."""
        new = [case for case in dict.fromkeys(cases) if case not in self._verdicts]
        if self._writer:
            prompts = [_PROMPT.format(case.question, case.answer, case.reply) for case in new]
            said = (_VERDICT.match(text or "") for text in self._writer(prompts))
            found = [word[1].lower() == "yes" if word else None for word in said]
        else:
            self._embed([case for case in new if not case.matched])
            found = [case.matched or self._is_close(case) for case in new]
        self._verdicts.update(zip(new, found, strict=True))
        return [self._verdicts[case] for case in cases]

    def similarities(self, texts: Sequence[str], others: Sequence[str]) -> list[float | None]:
        """The cosine of each text's embedding with the other's at its place."""
        if not self._encoder:
            return [None] * len(texts)
        return list((self._encoder.embed(texts) * self._encoder.embed(others)).sum(-1).tolist())

    def _embed(self, cases: Sequence[Case]) -> None:
        if self._encoder:  # In batches now, so that each case finds its vectors ready.
            self._encoder.embed([text for c in cases for text in (c.reply, c.answer, *c.wrong)])

    def _is_close(self, case: Case) -> bool:
        """An encoder puts March near April, so the reply must also be nearest the right answer."""
        if not self._encoder:
            return False
        reply, *answers = self._encoder.embed([case.reply, case.answer, *case.wrong])
        right, *wrong = (float(reply @ answer) for answer in answers)
        return right >= _SAME_MEANING and right > max(wrong, default=0)

    def errors(self) -> Sheet:
        """On the labelled replies. Its note is meant to stand beside the judge's scores."""
        labelled = _labelled()
        rows = []
        for kind, cases in labelled.items():
            verdicts, given = self.verdicts(cases), kind in _GIVEN
            counts = {"errors": verdicts.count(not given), "unjudged": verdicts.count(None)}
            rows.append({"reply": kind, "cases": len(cases)} | counts)

        def tally(*, given: bool) -> str:
            own: list[dict[str, Any]] = [row for row in rows if (row["reply"] in _GIVEN) == given]
            return f"{sum(row['errors'] for row in own)} of {sum(row['cases'] for row in own)}"

        unjudged = self.verdicts([case for own in labelled.values() for case in own]).count(None)
        note = (
            f"The judge ({self.name}) missed {tally(given=True)} model-labelled replies that give "
            f"the answer, and accepted {tally(given=False)} that do not."
            + f" It left {unjudged} unjudged." * bool(unjudged)
            + f" The sentence encoder {ENCODER} could not be loaded." * self._lacking
        )
        return Sheet("judge", "The judge's errors", note, rows)


def _labelled() -> dict[str, list[Case]]:
    """By kind of reply. The answers' aliases and translations are withheld, as the harder case."""
    cases: dict[str, list[Case]] = defaultdict(list)
    for fact in tomllib.loads(_LABELLED.read_text(encoding="utf-8"))["facts"]:
        question, answer, wrong = fact["question"], fact["answer"], tuple(fact["options"])
        for kind, reply in fact["replies"].items():
            cases[kind].append(Case(question, answer, wrong, reply, leaks(reply, answer)))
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
            return [one.text for one in endpoint.chat(Ask(prompt, 8) for prompt in prompts)]

    return ask
