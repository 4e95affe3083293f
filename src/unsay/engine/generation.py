"""Decoding: prompts are read once as a tree, and finished rows leave the batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from unsay.engine.caching import PreallocatedCacheLayer, closing_gaps, grouped_query_decode
from unsay.engine.forward import Runner
from unsay.engine.packing import Tokens


@dataclass(frozen=True, slots=True)
class Request:
    prompt: Tokens
    budget: int
    seed: int | None = None
    """None decodes greedily. A seed samples at temperature 1, whatever else is in the batch."""


def groups(runner: Runner, requests: Sequence[Request]) -> Iterator[list[int]]:
    """Neighbours in the tree, as many as keep their keys and values within the runner's budget."""
    config = runner.model.config.get_text_config()
    per_token = 8 * config.num_hidden_layers * config.hidden_size
    group: list[int] = []
    longest = 0
    for index in sorted(range(len(requests)), key=lambda index: requests[index].prompt):
        need = len(requests[index].prompt) + requests[index].budget
        longest = max(longest, need)
        if len(group) * longest * per_token > runner.decoding_bytes or len(group) == 256:
            yield group
            group, longest = [], need
        group.append(index)
    if group:
        yield group


def draw(logits: Tensor, chances: Sequence[float | None]) -> list[int]:
    """A token per row: the likeliest where the chance is None, else by the inverse CDF."""
    tokens = logits.argmax(-1)
    sampled = [row for row, chance in enumerate(chances) if chance is not None]
    if sampled:
        cumulative = logits[sampled].softmax(-1).cumsum(-1)
        points = cumulative.new_tensor([[chances[row]] for row in sampled]) * cumulative[:, -1:]
        found = torch.searchsorted(cumulative, points)[:, 0]
        tokens[sampled] = found.clamp(max=logits.shape[-1] - 1)
    return tokens.tolist()


class _Rereading:
    """Next-token logits with no cache, for architectures whose state we cannot share."""

    def __init__(self, runner: Runner, prompts: list[Tokens]) -> None:
        self.runner, self.sequences = runner, prompts

    def first(self) -> Tensor:
        rows: dict[int, Tensor] = {}
        for batch in self.runner.batches(self.sequences):
            logits, _ = self.runner.run(batch.inputs, [path[-1] for path in batch.paths.values()])
            rows.update(zip(batch.paths, logits, strict=True))
        return torch.stack([rows[index] for index in range(len(rows))])

    def after(self, kept: list[int], tokens: list[int]) -> Tensor:
        self.sequences = [(*self.sequences[row], t) for row, t in zip(kept, tokens, strict=True)]
        return self.first()


class _Cached:
    """Next-token logits from keys and values that a tree pass computed once per prefix."""

    def __init__(self, runner: Runner, prompts: list[Tokens]) -> None:
        self.runner, self.prompts = runner, prompts
        width = max(map(len, prompts))
        # Rows are right-aligned; a negative position marks a slot that holds nothing.
        self.seen = runner.tensor([list(range(len(p) - width, len(p))) for p in prompts])
        self.cache = DynamicCache()

    def first(self) -> Tensor:
        runner, width = self.runner, self.seen.shape[1]
        caches, rows, slots, offset = [], dict[int, Tensor](), {}, 0
        for batch in runner.batches(self.prompts):
            caches.append(DynamicCache())
            ends = [path[-1] for path in batch.paths.values()]
            logits, _ = runner.run(batch.inputs, ends, cache=caches[-1], use_cache=True)
            rows.update(zip(batch.paths, logits, strict=True))
            for index, path in batch.paths.items():
                slots[index] = [0] * (width - len(path)) + [offset + node for node in path]
            offset += batch.inputs["input_ids"].shape[1]
        order = range(len(self.prompts))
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

    def after(self, kept: list[int], tokens: list[int]) -> Tensor:
        runner = self.runner
        if len(kept) < len(self.seen):
            self.cache.batch_select_indices(runner.tensor(kept))
            self.seen = self.seen[kept]
        position = self.seen[:, -1:] + 1
        self.seen = torch.cat([self.seen, position], 1)
        inputs = {
            "input_ids": runner.tensor(tokens)[:, None],
            "position_ids": position + runner.first_position,
            "attention_mask": runner.mask((self.seen >= 0)[:, None], position, self.seen),
        }
        with grouped_query_decode(runner.model.config.get_text_config()):
            return runner.run(inputs, list(range(len(kept))), cache=self.cache, use_cache=True)[0]


@torch.no_grad()
def decode(
    runner: Runner, requests: Sequence[Request], stops: set[int], *, cached: bool
) -> list[tuple[list[int], bool]]:
    """Each request's new tokens, and whether the model ended them itself."""
    chances = [
        None if request.seed is None else np.random.default_rng(request.seed).random(request.budget)
        for request in requests
    ]
    source = (_Cached if cached else _Rereading)(runner, [request.prompt for request in requests])
    outputs: list[list[int]] = [[] for _ in requests]
    ended = [False] * len(requests)
    active, logits, step = list(range(len(requests))), source.first(), 0
    while True:
        tokens = draw(logits, [None if (c := chances[i]) is None else c[step] for i in active])
        kept = []
        for row, (index, token) in enumerate(zip(active, tokens, strict=True)):
            if token in stops:
                ended[index] = True
                continue
            outputs[index].append(token)
            if step + 1 < requests[index].budget:
                kept.append(row)
        if not kept:
            return list(zip(outputs, ended, strict=True))
        kept = closing_gaps(kept)
        active, step = [active[row] for row in kept], step + 1
        logits = source.after(kept, [tokens[row] for row in kept])
