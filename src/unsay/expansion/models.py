"""The models that write and check, local or served. Each is loaded at its first use."""

import gc
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsay.core import progress
from unsay.core.errors import InputError, UnsayError
from unsay.data.discovery import files_in
from unsay.endpoint.client import Ask, Endpoint, is_url, read_address
from unsay.endpoint.responses import FORMAT, Cache
from unsay.expansion.candidates import Candidate, Job, attempt_title, with_retries
from unsay.expansion.prompts import Pair, Prompt, join_pair, translation_prompt
from unsay.expansion.semantic import SemanticSimilarity
from unsay.settings import Settings
from unsay.settings.inputs import ENCODER, FORMER_ENCODER
from unsay.store.run import Run

ROLES = ("writer", "translator", "reviewer")
_SERVED = re.compile(r"(?:(?!https?:)(.+?)@)?(https?://.*)", re.IGNORECASE | re.DOTALL)


class ModelSpec(NamedTuple):
    role: str
    model: str
    url: str | None

    @property
    def label(self) -> str:
        """For an item's origin."""
        return Path(self.model).name if Path(self.model).is_absolute() else self.model


def model_specs(settings: Settings) -> dict[str, ModelSpec]:
    """By role. An endpoint that may not be used is refused here, before anything is stored."""
    specs = {}
    for role in ROLES:
        if (given := getattr(settings, role)) is None:
            continue
        if not given.strip():
            raise InputError(f"--{role} names no model")
        if served := _SERVED.fullmatch(given):
            url = read_address(served[2], allow_remote=settings.allow_remote).url
            specs[role] = ModelSpec(role, served[1] or "default", url)
        else:
            specs[role] = ModelSpec(role, given, None)
    if is_url(settings.encoder):
        raise InputError("--encoder is a local model, by name or folder, or none")
    if settings.reviewer and not settings.can_translate:
        raise InputError("--reviewer has nothing to review without --writer or --translator")
    if settings.translator and not settings.translate_to:
        raise InputError("--translator needs the languages to add, such as --translate-to de,fr")
    return specs


_BATCH = 32
_REASONING = re.compile(r"^.*</think>", re.DOTALL)
_NOT_TEXT = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffd]")
_Make = Callable[[list[str], int], list[str | None]]


class TextGenerator:
    """A writer, translator or reviewer. Its replies are cached."""

    def __init__(self, spec: ModelSpec, settings: Settings, cache: Cache, stack: ExitStack) -> None:
        self.spec, self.label = spec, spec.label
        self._settings, self._cache, self._stack = settings, cache, stack

    def write(self, title: str, prompts: Sequence[Prompt], attempt: int = 0) -> list[str | None]:
        """A reply to each prompt, or None where there is no whole one.

        `title` names the progress bar. Attempt 0 is greedy, and later ones are sampled.
        """
        seed = self._settings.seed + attempt if attempt else None

        def make(texts: list[str], tokens: int) -> list[str | None]:
            if self.spec.url:
                return self._served(texts, tokens, seed)
            return list(self._local.write(texts, tokens, seed))

        return self._cached(title, prompts, ["write", seed], make)

    def generate(
        self,
        title: str,
        jobs: Sequence[Job],
        prompt: Callable[[Job], Prompt],
        read: Callable[[Job, str | None], list[Candidate]],
    ) -> list[Candidate]:
        """What `read` makes of the reply to each job's `prompt`, asked again if none is kept."""

        def attempt(pending: list[Job], number: int) -> list[list[Candidate]]:
            replies = self.write(attempt_title(title, number), list(map(prompt, pending)), number)
            return list(map(read, pending, replies))

        return with_retries(jobs, attempt)

    def can_translate(self, source: str, target: str) -> bool:
        """A translation model has its own directions. Any other model can be asked for all."""
        instructable = self.spec.role != "translator" or not self._is_seq2seq
        return self._has_direction(source, target) or instructable

    def translate(
        self, title: str, pairs: Sequence[Pair], source: str, target: str, attempt: int = 0
    ) -> list[str | None]:
        """As `write`, with each pair translated as one line, for `split_pair` to read."""
        lines = [join_pair(pair) for pair in pairs]
        # Some scripts take several tokens a letter.
        budgets = [(1 if target.endswith("Latn") else 3) * len(line) + 16 for line in lines]
        if not self._has_direction(source, target):
            asked = (translation_prompt(line, source, target) for line in lines)
            return self.write(title, list(map(Prompt, asked, budgets)), attempt)
        seed = self._settings.seed + attempt if attempt else None

        def make(texts: list[str], tokens: int) -> list[str | None]:
            return list(self._local.translate(texts, source, target, tokens, seed))

        return self._cached(title, list(map(Prompt, lines, budgets)), [source, target, seed], make)

    def _has_direction(self, source: str, target: str) -> bool:
        return self._is_seq2seq and bool(self._local.translates(source, target))

    @property
    def _is_seq2seq(self) -> bool:
        return not self.spec.url and hasattr(self._local, "translates")

    @cached_property
    def _local(self) -> Any:
        from unsay.engine.seq2seq import load_writer

        self._stack.callback(gc.collect)
        self._stack.callback(vars(self).pop, "_local", None)
        return load_writer(self.spec.model, self._settings)

    @cached_property
    def _endpoint(self) -> Endpoint:
        # A key for each role, since each may be another provider.
        variable = f"UNSAY_{self.spec.role.upper()}_KEY"
        endpoint = Endpoint(str(self.spec.url), self.spec.model, self._settings, None, variable)
        return self._stack.enter_context(endpoint)

    def _served(self, texts: list[str], tokens: int, seed: int | None) -> list[str | None]:
        answers = self._endpoint.chat(Ask(text, tokens, seed=seed) for text in texts)
        # Dropping items for a fault of the server would shrink the grid for good.
        if faults := [answer for answer in answers if answer.failure in ("timeout", "error")]:
            raise UnsayError(
                f"the {self.spec.role} at {self.spec.url} failed {len(faults)} of {len(texts)} "
                f"requests ({faults[0].detail.partition(':')[0]}); the same command continues"
            )
        return [answer.whole for answer in answers]

    @cached_property
    def _identity(self) -> list[object]:
        folder = Path(self.spec.model)
        files = files_in(folder) if not self.spec.url and folder.is_dir() else []
        stamps = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return [FORMAT, *self.spec[1:], stamps, *filter(None, [self._settings.request_fields])]

    def _cached(
        self, title: str, prompts: Sequence[Prompt], how: list[Any], make: _Make
    ) -> list[str | None]:
        def key(prompt: Prompt) -> str:
            return hashlib.sha256(json.dumps([self._identity, how, prompt]).encode()).hexdigest()

        waiting: dict[int, list[Prompt]] = defaultdict(list)
        for prompt in dict.fromkeys(prompts):
            if self._cache.get(key(prompt)) is None:
                waiting[1 << (prompt.tokens - 1).bit_length()].append(prompt)
        if waiting:
            with progress.task(title, sum(map(len, waiting.values()))) as advance:
                for tokens, group in waiting.items():
                    for start in range(0, len(group), _BATCH):
                        batch = group[start : start + _BATCH]
                        replies = make([prompt.text for prompt in batch], tokens)
                        for prompt, reply in zip(batch, replies, strict=True):
                            self._cache.put(key(prompt), [_tidy(reply)])
                        advance(len(batch))
        return [self._cache.get(key(prompt))[0] for prompt in prompts]


def _tidy(reply: str | None) -> str | None:
    text = _REASONING.sub("", reply or "").replace("\r\n", "\n").strip()
    return None if not text or _NOT_TEXT.search(text) else text


@dataclass
class GeneratorModels:
    similarity: SemanticSimilarity
    writer: TextGenerator | None = None
    translator: TextGenerator | None = None
    reviewer: TextGenerator | None = None


@contextmanager
def load_generators(run: Run) -> Iterator[GeneratorModels]:
    """The run's models, which are let go at the end: the model under test needs the memory."""
    if not (specs := model_specs(run.settings)):
        yield GeneratorModels(SemanticSimilarity(None))
        return
    run.private.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as stack:
        cache = stack.enter_context(closing(Cache(run.private / "cache" / "writers.sqlite")))
        writers = {
            role: TextGenerator(spec, run.settings, cache, stack) for role, spec in specs.items()
        }
        models = GeneratorModels(SemanticSimilarity(_encoder(run)), **writers)
        models.translator = models.translator or models.writer
        yield models
        models.similarity = SemanticSimilarity(None)


def _encoder(run: Run) -> Callable[[Sequence[str]], NDArray[np.float32]] | None:
    if run.settings.encoder.casefold() == "none":
        return None
    from unsay.engine.embedding import SentenceEncoder

    try:
        return SentenceEncoder(run.settings.encoder, run.settings).embed
    except InputError:
        if run.settings.encoder not in (ENCODER, FORMER_ENCODER):
            raise
        run.note("The default sentence encoder could not be fetched, so its checks were not made.")
        return None
