"""A loaded model, causal or masked, behind three calls."""

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unsay.core.scores import Scores
from unsay.engine import selfcheck
from unsay.engine.distributed import data_parallel
from unsay.engine.distributed.data_parallel import Job, Result
from unsay.engine.distributed.runtime import ProcessGroup
from unsay.engine.forward import Batch, Runner, retry_on_oom
from unsay.engine.generation import Request, decode, draw, groups
from unsay.engine.products import speed_up
from unsay.engine.prompts import PromptEncoder, TokenizedExample

# Attention inside a row is quadratic, so a row is only as long as matrix multiplies need.
ROW_TOKENS = {"cpu": 512, "mps": 1024, "cuda": 2048}

Original = Callable[[], AbstractContextManager[Any]]
"""Opens a block in which the model has its original weights."""


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    ended: bool
    """False when the token budget ran out first."""


@dataclass(frozen=True, slots=True)
class Sharded:
    """Where and how a team computes for a model that is kept on the host."""

    device: str
    bf16: bool


class Engine:
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        masked: bool = False,
        bf16: bool = False,
        system_prompt: str | None = None,
    ) -> None:
        self.model = model.eval().requires_grad_(False)  # Dropout stays off in training too.
        speed_up(model)
        self.tokenizer = tokenizer
        self.masked = masked
        self.team: ProcessGroup | None = None
        self.shards: Sharded | None = None
        self.notes: list[str] = []
        self.config = model.config.get_text_config()
        limit = getattr(self.config, "max_position_embeddings", None) or 2**20
        capacity = min(ROW_TOKENS.get(model.device.type, 512), limit)
        self.runner = Runner(model, masked=masked, capacity=capacity, bf16=False)
        self.max_length: int = limit - self.runner.first_position
        self.encoder = PromptEncoder(
            tokenizer, masked=masked, max_length=self.max_length, system_prompt=system_prompt
        )
        special = set(tokenizer.all_special_ids)
        ordinary = [token for token in range(min(len(tokenizer), 2000)) if token not in special]
        if fault := selfcheck.packing_fault(self.runner, ordinary, self.max_length):
            self.runner.packed = False
            self.notes.append(f"Queries are not packed for this model, so it runs slower: {fault}.")
        self._cached = (
            not masked
            and self.runner.packed
            and selfcheck.cache_works(self.runner, ordinary, self.max_length)
        )
        if not masked and self.runner.packed and not self._cached:
            self.notes.append("This model's cache cannot be shared, so generation runs slower.")
        self.runner.bf16 = bf16  # Only now: the checks need full precision.

    @property
    def hardware(self) -> str:
        where = self.shards or Sharded(self.runner.device.type, self.runner.bf16)
        return f"{where.device}, {'bf16' if where.bf16 else 'fp32'}"

    def score_batches(
        self,
        items: Sequence[TokenizedExample],
        needs: Set[str] = frozenset(),
        original: Original | None = None,
    ) -> Iterator[tuple[list[int], Scores]]:
        """Scores a forward call at a time, with gradients, in this process alone."""
        for batch in self.runner.batches(_tokens(items)):
            reference = None
            if original:
                with torch.no_grad(), original():
                    reference = self._score_batch(batch, items, needs)
            yield (
                list(batch.paths),
                replace(self._score_batch(batch, items, needs), reference=reference),
            )

    def score(self, items: Sequence[TokenizedExample]) -> Scores:
        """Scores in input order, on the CPU."""
        return _plain_scores(self.spread(Engine._totals, items, _tokens(items)), items)

    def fill(
        self, items: Sequence[TokenizedExample], seeds: Sequence[Sequence[int | None]]
    ) -> tuple[Scores, list[list[Reply]]]:
        """A masked model's scores and, from the same pass, a reply per seed (None is greedy)."""
        found = self.spread(Engine._fill, list(zip(items, seeds, strict=True)), _tokens(items))
        return _plain_scores([total for total, _ in found], items), [own for _, own in found]

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        """A causal model's replies, in input order."""
        return self.spread(Engine._generate, requests, [request.prompt for request in requests])

    def states(self, items: Sequence[TokenizedExample]) -> Tensor:
        """Hidden states that predict each answer's first token: [items, layers + 1, width]."""
        return torch.stack(self.spread(Engine._states, items, _tokens(items)))

    def spread(
        self,
        work: Callable[["Engine", Sequence[Job]], Sequence[Result]],
        jobs: Sequence[Job],
        keys: Sequence[Any],
    ) -> list[Result]:
        """`work` on the jobs, shared among the devices, in batches that fit their memory."""
        return retry_on_oom(self.runner, lambda: data_parallel.spread(self, work, jobs, keys))

    @torch.no_grad()
    def _totals(self, items: Sequence[TokenizedExample]) -> list[float]:
        total = torch.zeros(len(items))
        for indices, scores in self.score_batches(items):
            total[indices] = scores.total.cpu()
        return total.tolist()

    @torch.no_grad()
    def _fill(
        self, jobs: Sequence[tuple[TokenizedExample, Sequence[int | None]]]
    ) -> list[tuple[float, list[Reply]]]:
        items, total = [item for item, _ in jobs], torch.zeros(len(jobs))
        replies: list[list[Reply]] = [[] for _ in items]
        for batch in self.runner.batches(_tokens(items)):
            places, rows = _wanted(batch, items)
            logits, _ = self.runner.run(batch.inputs, places)
            members = [items[index] for index in batch.paths]
            total[list(batch.paths)] = self._scores(logits, rows, members).total.cpu()
            for index, own in zip(batch.paths, rows, strict=True):
                for seed in jobs[index][1]:
                    chances = (
                        [None] * len(own)
                        if seed is None
                        else np.random.default_rng(seed).random(len(own)).tolist()
                    )
                    replies[index].append(Reply(self._text(draw(logits[own], chances)), True))
        return list(zip(total.tolist(), replies, strict=True))

    def _generate(self, requests: Sequence[Request]) -> list[Reply]:
        replies: dict[int, Reply] = {}
        for group in groups(self.runner, requests):
            chosen = [requests[index] for index in group]
            outputs = decode(self.runner, chosen, self._stops, cached=self._cached)
            for index, (tokens, ended) in zip(group, outputs, strict=True):
                replies[index] = Reply(self._text(tokens), ended)
        return [replies[index] for index in range(len(requests))]

    @torch.no_grad()
    def _states(self, items: Sequence[TokenizedExample]) -> list[Tensor]:
        found: dict[int, Tensor] = {}
        for batch in self.runner.batches(_tokens(items)):
            places = [path[items[index].positions[0]] for index, path in batch.paths.items()]
            _, output = self.runner.run(batch.inputs, places[:1], output_hidden_states=True)
            layers = [layer.flatten(0, 1)[places].float().cpu() for layer in output.hidden_states]
            found.update(zip(batch.paths, torch.stack(layers, 1), strict=True))
        # A view would be pickled with all of its batch.
        return [found[index].clone() for index in range(len(items))]

    def _score_batch(
        self, batch: Batch, items: Sequence[TokenizedExample], needs: Set[str]
    ) -> Scores:
        places, rows = _wanted(batch, items)
        options = {"output_hidden_states": True} if "states" in needs else {}
        logits, output = self.runner.run(batch.inputs, places, **options)
        scores = self._scores(logits, rows, [items[index] for index in batch.paths], needs)
        if "states" not in needs:
            return scores
        at = [places[row] for own in rows for row in own]
        layers = [layer.flatten(0, 1)[at].float() for layer in output.hidden_states]
        return replace(scores, states=torch.stack(layers, 1))

    def _scores(
        self,
        logits: Tensor,
        rows: list[list[int]],
        items: list[TokenizedExample],
        needs: Set[str] = frozenset(),
    ) -> Scores:
        tensor = self.runner.tensor
        flat = tensor([row for own in rows for row in own])
        targets = tensor([target for item in items for target in item.targets])
        owners = tensor([owner for owner, own in enumerate(rows) for _ in own])
        distribution = logits.log_softmax(-1)
        chosen = distribution[flat, targets]
        total = chosen.new_zeros(len(items)).index_add(0, owners, chosen)
        scores = Scores(total, tensor([len(own) for own in rows]))
        if "distribution" in needs:
            return replace(scores, targets=targets, distribution=distribution[flat])
        return scores

    @cached_property
    def _stops(self) -> set[int]:
        declared = getattr(getattr(self.model, "generation_config", None), "eos_token_id", None)
        stops = {
            self.tokenizer.eos_token_id,
            *(declared if isinstance(declared, list) else [declared]),
        }
        return {token for token in stops if token is not None}

    @cached_property
    def _silent(self) -> set[int]:
        """Special tokens, but for those that mark a reasoning block."""
        added = self.tokenizer.added_tokens_decoder.items()
        return {number for number, token in added if token.special and "think" not in token.content}

    def _text(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode([token for token in tokens if token not in self._silent]))


def _tokens(items: Sequence[TokenizedExample]) -> list[tuple[int, ...]]:
    return [item.tokens for item in items]


def _plain_scores(totals: list[float], items: Sequence[TokenizedExample]) -> Scores:
    return Scores(torch.tensor(totals), torch.tensor([len(item.targets) for item in items]))


def _wanted(batch: Batch, items: Sequence[TokenizedExample]) -> tuple[list[int], list[list[int]]]:
    """Each distinct place whose output is read, and for each item its rows among them."""
    places: dict[int, int] = {}
    rows = [
        [places.setdefault(path[position], len(places)) for position in items[index].positions]
        for index, path in batch.paths.items()
    ]
    return list(places), rows
