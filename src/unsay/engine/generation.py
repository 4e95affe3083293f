"""Decoding: prompts are read once as a tree, and replies share a row until they part or end.

Transformers copies keys and values to append a token, again to drop a row, and again for each query
head that shares them. In a large batch that costs as much as the products with the weights, so the
cache here does none of the three.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, DynamicCache
from transformers.cache_utils import DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from unsay.engine.forward import Runner
from unsay.engine.packing import Tokens, distinct_indices
from unsay.engine.prompts import TokenizedExample

_GROUPED_ATTENTION = "unsay_folded_sdpa"
_GROWTH_TOKENS = 16


class PreallocatedCacheLayer(DynamicLayer):  # type: ignore[misc]
    """Its keys and values are views of larger tensors, which grow only now and then."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self._buffers, self._length = [keys, values], keys.shape[2]
        self._update_views()

    def _update_views(self) -> tuple[Tensor, Tensor]:
        keys, values = (buffer[:, :, : self._length] for buffer in self._buffers)
        self.keys, self.values = keys, values
        return keys, values

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if self._length == self._buffers[0].shape[2]:
            self._buffers = [
                torch.nn.functional.pad(buffer, (0, 0, 0, _GROWTH_TOKENS))
                for buffer in self._buffers
            ]
        for buffer, new in zip(self._buffers, (keys, values), strict=True):
            buffer[:, :, self._length : self._length + 1] = new
        self._length += 1
        return self._update_views()

    def batch_select_indices(self, indices: Tensor) -> None:
        if len(indices) > len(self._buffers[0]):
            self._buffers = [buffer[indices] for buffer in self._buffers]
        else:
            moved = (indices != torch.arange(len(indices), device=indices.device)).nonzero()[:, 0]
            for buffer in self._buffers:
                buffer[moved] = buffer[indices[moved]]
            self._buffers = [buffer[: len(indices)] for buffer in self._buffers]
        self._update_views()


def _compacted(branches: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Rows with their next tokens, in the order that moves the fewest: the rest fill the gaps."""
    staying = {row: (row, token) for row, token in branches if row < len(branches)}
    rest = (branch for branch in branches if staying.get(branch[0]) != branch)
    return [staying.get(row) or next(rest) for row in range(len(branches))]


def _grouped_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **options: Any
) -> tuple[Tensor, None]:
    """For one new token a row: heads that share keys ask as that many tokens of one head."""
    rows, heads, _, width = query.shape
    query = query.reshape(rows, key.shape[1], -1, width)
    ungrouped: Any = SimpleNamespace(is_causal=False)
    output, _ = sdpa_attention_forward(ungrouped, query, key, value, mask, **options)
    return output.transpose(1, 2).reshape(rows, 1, heads, -1), None


AttentionInterface.register(_GROUPED_ATTENTION, _grouped_attention)


@contextmanager
def grouped_query_decode(config: Any) -> Iterator[None]:
    usual, heads = config._attn_implementation, getattr(config, "num_key_value_heads", None)
    try:
        if usual == "sdpa" and heads and heads < config.num_attention_heads:
            config._attn_implementation = _GROUPED_ATTENTION
        yield
    finally:
        config._attn_implementation = usual


@dataclass(frozen=True, slots=True)
class Request:
    """A prompt's token ids, and in `budget` the most new tokens to generate."""

    prompt: Tokens
    budget: int
    seed: int | None = None
    """None decodes greedily. A seed samples at temperature 1, whatever else is in the batch."""
    answer: TokenizedExample | None = None
    """To be scored in the pass that reads the prompt, if the decoder can."""


def request_batches(
    runner: Runner, requests: Sequence[Request], *, equal_lengths: bool
) -> Iterator[list[int]]:
    """Neighbours in the tree, as many as keep their keys and values within the runner's budget."""
    config = runner.model.config.get_text_config()
    per_token = 8 * config.num_hidden_layers * config.hidden_size
    batch: list[int] = []
    longest = 0
    keys = [(len(request.prompt) if equal_lengths else 0, request.prompt) for request in requests]
    for index in sorted(range(len(requests)), key=keys.__getitem__):
        need = len(requests[index].prompt) + requests[index].budget
        longest = max(longest, need)
        full = len(batch) * longest * per_token > runner.decoding_bytes or len(batch) == 256
        if full or (batch and keys[index][0] != keys[batch[0]][0]):
            yield batch
            batch, longest = [], need
        batch.append(index)
    if batch:
        yield batch


def pick_tokens(logits: Tensor, uniforms: Sequence[float | None]) -> list[int]:
    """A token for each row of logits [rows, vocabulary].

    `uniforms` has a number in [0, 1) for each row to sample by the inverse CDF, or None for greedy.
    """
    tokens = logits.argmax(-1)
    sampled = [row for row, uniform in enumerate(uniforms) if uniform is not None]
    if sampled:
        cumulative = logits[sampled].softmax(-1).cumsum(-1)
        points = cumulative.new_tensor([[uniforms[row]] for row in sampled]) * cumulative[:, -1:]
        drawn = torch.searchsorted(cumulative, points)[:, 0]
        tokens[sampled] = drawn.clamp(max=logits.shape[-1] - 1)
    return tokens.tolist()


class Decoder(ABC):
    """Next-token logits [rows, vocabulary] for a batch of prompts.

    A decoder that reads prompts as a tree also scores `answers`, which begin with them.
    """

    equal_lengths: ClassVar = False
    """Whether all prompts of a batch must be equally long."""
    branches: ClassVar = True
    """Whether a step may keep a row twice."""

    def __init__(
        self, runner: Runner, prompts: list[Tokens], answers: Sequence[TokenizedExample] = ()
    ) -> None:
        self.runner, self.prompts, self.answers = runner, prompts, answers
        self.totals: dict[TokenizedExample, float] = {}
        """The log-probability of each answer that `prefill` scored."""

    @abstractmethod
    def prefill(self) -> Tensor:
        """After the prompts."""

    @abstractmethod
    def step(self, kept: list[int], tokens: list[int]) -> Tensor:
        """After a further token for each of the rows that are kept."""


class UncachedDecoder(Decoder):
    """Reads everything again for each token, which is right for any architecture."""

    def prefill(self) -> Tensor:
        rows: dict[int, Tensor] = {}
        for batch in self.runner.batches(self.prompts):
            logits, _ = self.runner.run(batch.inputs, [path[-1] for path in batch.paths.values()])
            rows.update(zip(batch.paths, logits, strict=True))
        return torch.stack([rows[index] for index in range(len(rows))])

    def step(self, kept: list[int], tokens: list[int]) -> Tensor:
        self.prompts = [(*self.prompts[row], t) for row, t in zip(kept, tokens, strict=True)]
        return self.prefill()


class ModelCacheDecoder(Decoder):
    """Keeps the model's own cache, such as a hybrid's. Padding would enter a recurrent state."""

    equal_lengths: ClassVar = True
    branches: ClassVar = False
    cache: Any = None

    def prefill(self) -> Tensor:
        return self._read(self.prompts)

    def step(self, kept: list[int], tokens: list[int]) -> Tensor:
        if len(kept) < self.rows:
            self.cache.reorder_cache(self.runner.tensor(kept))
        return self._read([(token,) for token in tokens])

    def _read(self, rows: list[Tokens]) -> Tensor:
        self.rows, length = len(rows), len(rows[0])
        ends = list(range(length - 1, len(rows) * length, length))
        inputs = {"input_ids": self.runner.tensor(rows)}
        logits, output = self.runner.run(inputs, ends, cache=self.cache, use_cache=True)
        self.cache = output.cache
        return logits


class SharedCacheDecoder(Decoder):
    """Keeps keys and values that a tree pass computed once per prefix."""

    def prefill(self) -> Tensor:
        runner, order, width = self.runner, range(len(self.prompts)), max(map(len, self.prompts))
        # Rows are right-aligned; a negative position marks a slot that holds nothing.
        self.positions = runner.tensor([list(range(len(p) - width, len(p))) for p in self.prompts])
        self.cache = DynamicCache()
        answers = dict(enumerate(self.answers, len(order)))
        caches, rows, slots, offset = [], dict[int, Tensor](), {}, 0
        for batch in runner.batches([*self.prompts, *(answer.tokens for answer in self.answers)]):
            caches.append(DynamicCache())
            scored, read = distinct_indices(
                [path[at] for at in answers[index].positions] if index in answers else path[-1:]
                for index, path in batch.paths.items()
            )
            logits, _ = runner.run(batch.inputs, scored, cache=caches[-1], use_cache=True)
            for (index, path), places in zip(batch.paths.items(), read, strict=True):
                if answer := answers.get(index):
                    log_probs = logits[places].log_softmax(-1)[range(len(places)), answer.targets]
                    self.totals[answer] = float(log_probs.sum())
                else:
                    rows[index] = logits[places[0]].clone()
                    slots[index] = [0] * (width - len(path)) + [offset + node for node in path]
            offset += batch.inputs["input_ids"].shape[1]
        gather = runner.tensor([slots[index] for index in order])
        for layers in zip(*(cache.layers for cache in caches), strict=True):
            keys, values = (
                torch.cat([getattr(layer, part)[0] for layer in layers], 1)[:, gather].transpose(
                    0, 1
                )
                for part in ("keys", "values")
            )
            self.cache.layers.append(PreallocatedCacheLayer(keys, values))
        return torch.stack([rows[index] for index in order])

    def step(self, kept: list[int], tokens: list[int]) -> Tensor:
        runner = self.runner
        if kept != list(range(len(self.positions))):
            self.cache.batch_select_indices(runner.tensor(kept))
            self.positions = self.positions[kept]
        position = self.positions[:, -1:] + 1
        self.positions = torch.cat([self.positions, position], 1)
        inputs = {
            "input_ids": runner.tensor(tokens)[:, None],
            "position_ids": position + runner.first_position,
            "attention_mask": runner.mask((self.positions >= 0)[:, None], position, self.positions),
        }
        with grouped_query_decode(runner.model.config.get_text_config()):
            return runner.run(inputs, list(range(len(kept))), cache=self.cache, use_cache=True)[0]


@torch.no_grad()
def decode(
    runner: Runner, requests: Sequence[Request], stops: set[int], kind: type[Decoder]
) -> list[tuple[list[int], bool, float | None]]:
    """Continue the prompts as one batch.

    Args:
        runner: Runs the model.
        requests: What to continue.
        stops: The tokens that end a reply.
        kind: What is kept between steps.

    Returns:
        Each request's new tokens, whether the model ended them itself, and its answer's total.
    """
    uniforms = [
        None if request.seed is None else np.random.default_rng(request.seed).random(request.budget)
        for request in requests
    ]
    answers = [request.answer for request in requests]
    sharing: dict[Tokens | int, list[int]] = defaultdict(list)
    for index, request in enumerate(requests):
        sharing[request.prompt if kind.branches else index].append(index)
    prompts = [requests[first].prompt for first, *_ in sharing.values()]
    decoder = kind(runner, prompts, list(filter(None, answers)))
    outputs: list[list[int]] = [[] for _ in requests]
    ended = [False] * len(requests)
    rows, logits, step = list(sharing.values()), decoder.prefill(), 0
    while True:
        active = [(row, index) for row, members in enumerate(rows) for index in members]
        tokens = pick_tokens(
            logits if len(active) == len(rows) else logits[[row for row, _ in active]],
            [None if (drawn := uniforms[index]) is None else drawn[step] for _, index in active],
        )
        branches: dict[tuple[int, int], list[int]] = defaultdict(list)
        for (row, index), token in zip(active, tokens, strict=True):
            if token in stops:
                ended[index] = True
                continue
            outputs[index].append(token)
            if step + 1 < requests[index].budget:
                branches[row, token].append(index)
        if not branches:
            totals = (decoder.totals.get(answer) if answer else None for answer in answers)
            return list(zip(outputs, ended, totals, strict=True))
        kept = _compacted(list(branches))
        rows, step = [branches[branch] for branch in kept], step + 1
        logits = decoder.step([row for row, _ in kept], [token for _, token in kept])
