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
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsay.core import progress
from unsay.core.errors import InputError, UnsayError
from unsay.data.discovery import files_in
from unsay.endpoint.client import Ask, Endpoint
from unsay.endpoint.responses import FORMAT, Cache
from unsay.expansion.meaning import SemanticSimilarity
from unsay.expansion.prompts import Prompt
from unsay.expansion.roles import Named, named_models
from unsay.settings import Settings
from unsay.settings.inputs import ENCODER, FORMER_ENCODER
from unsay.store.run import Run

_BATCH = 32
_REASONING = re.compile(r"^.*</think>", re.DOTALL)
_NOT_TEXT = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffd]")
_Make = Callable[[list[str], int], list[str | None]]


class Writer:
    def __init__(self, named: Named, settings: Settings, cache: Cache, stack: ExitStack) -> None:
        self.named, self.label = named, named.label
        self._settings, self._cache, self._stack = settings, cache, stack

    def write(self, title: str, prompts: Sequence[Prompt], attempt: int = 0) -> list[str | None]:
        """A reply to each, or None where there is no whole one. Later attempts are sampled."""
        seed = self._settings.seed + attempt if attempt else None

        def make(texts: list[str], tokens: int) -> list[str | None]:
            if self.named.url:
                return self._served(texts, tokens, seed)
            return list(self._local.write(texts, tokens, seed))

        return self._cached(title, prompts, ["write", seed], make)

    def has_direction(self, source: str, target: str) -> bool:
        """Whether it is a translation model with its own way to be asked for this."""
        return self._is_seq2seq and bool(self._local.translates(source, target))

    @property
    def follows_instructions(self) -> bool:
        return self.named.role != "translator" or not self._is_seq2seq

    def translate(
        self, title: str, prompts: Sequence[Prompt], source: str, target: str, attempt: int = 0
    ) -> list[str | None]:
        seed = self._settings.seed + attempt if attempt else None

        def make(texts: list[str], tokens: int) -> list[str | None]:
            return list(self._local.translate(texts, source, target, tokens, seed))

        return self._cached(title, prompts, [source, target, seed], make)

    @property
    def _is_seq2seq(self) -> bool:
        return not self.named.url and hasattr(self._local, "translates")

    @cached_property
    def _local(self) -> Any:
        from unsay.engine.seq2seq import load_writer

        self._stack.callback(gc.collect)
        self._stack.callback(vars(self).pop, "_local", None)
        return load_writer(self.named.model, self._settings)

    @cached_property
    def _endpoint(self) -> Endpoint:
        # A key for each role, since each may be another provider.
        variable = f"UNSAY_{self.named.role.upper()}_KEY"
        endpoint = Endpoint(str(self.named.url), self.named.model, self._settings, None, variable)
        return self._stack.enter_context(endpoint)

    def _served(self, texts: list[str], tokens: int, seed: int | None) -> list[str | None]:
        answers = self._endpoint.chat(Ask(text, tokens, seed=seed) for text in texts)
        # Dropping items for a fault of the server would shrink the grid for good.
        if faults := [answer for answer in answers if answer.failure in ("timeout", "error")]:
            raise UnsayError(
                f"the {self.named.role} at {self.named.url} failed {len(faults)} of {len(texts)} "
                f"requests ({faults[0].detail.partition(':')[0]}); the same command continues"
            )
        return [answer.whole for answer in answers]

    @cached_property
    def _identity(self) -> list[object]:
        folder = Path(self.named.model)
        files = files_in(folder) if not self.named.url and folder.is_dir() else []
        return [FORMAT, *self.named[1:], [(f.stat().st_size, f.stat().st_mtime_ns) for f in files]]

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
    meaning: SemanticSimilarity
    writer: Writer | None = None
    translator: Writer | None = None
    reviewer: Writer | None = None


@contextmanager
def load_generators(run: Run) -> Iterator[GeneratorModels]:
    """The run's models, which are let go at the end: the model under test needs the memory."""
    if not (named := named_models(run.settings)):
        yield GeneratorModels(SemanticSimilarity(None))
        return
    run.private.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as stack:
        cache = stack.enter_context(closing(Cache(run.private / "cache" / "writers.sqlite")))
        writers = {role: Writer(name, run.settings, cache, stack) for role, name in named.items()}
        crew = GeneratorModels(SemanticSimilarity(_encoder(run)), **writers)
        crew.translator = crew.translator or crew.writer
        yield crew
        crew.meaning = SemanticSimilarity(None)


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
