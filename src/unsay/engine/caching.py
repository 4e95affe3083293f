"""Keys and values that a decoding step does not copy.

Transformers copies them to append a token, again to drop a row, and again for each query head
that shares them. In a large batch that costs as much as the products with the weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.cache_utils import DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

_FOLDED = "unsay_folded_sdpa"
_ROOM = 16


class PreallocatedCacheLayer(DynamicLayer):  # type: ignore[misc]
    """Its keys and values are views of larger tensors, which grow only now and then."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self._whole, self._length = [keys, values], keys.shape[2]
        self._show()

    def _show(self) -> tuple[Tensor, Tensor]:
        keys, values = (whole[:, :, : self._length] for whole in self._whole)
        self.keys, self.values = keys, values
        return keys, values

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if self._length == self._whole[0].shape[2]:
            self._whole = [torch.nn.functional.pad(one, (0, 0, 0, _ROOM)) for one in self._whole]
        for whole, new in zip(self._whole, (keys, values), strict=True):
            whole[:, :, self._length : self._length + 1] = new
        self._length += 1
        return self._show()

    def batch_select_indices(self, indices: Tensor) -> None:
        moved = (indices != torch.arange(len(indices), device=indices.device)).nonzero()[:, 0]
        for whole in self._whole:
            whole[moved] = whole[indices[moved]]
        self._whole = [whole[: len(indices)] for whole in self._whole]
        self._show()


def closing_gaps(kept: list[int]) -> list[int]:
    """The kept rows in the order that moves the fewest: the last ones fill the gaps."""
    staying, last = set(kept), (row for row in kept if row >= len(kept))
    return [row if row in staying else next(last) for row in range(len(kept))]


def _folded_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **options: Any
) -> tuple[Tensor, None]:
    """For one new token a row: heads that share keys ask as that many tokens of one head."""
    rows, heads, _, width = query.shape
    query = query.reshape(rows, key.shape[1], -1, width)
    ungrouped: Any = SimpleNamespace(is_causal=False)
    output, _ = sdpa_attention_forward(ungrouped, query, key, value, mask, **options)
    return output.transpose(1, 2).reshape(rows, 1, heads, -1), None


AttentionInterface.register(_FOLDED, _folded_attention)


@contextmanager
def grouped_query_decode(config: Any) -> Iterator[None]:
    usual, heads = config._attn_implementation, getattr(config, "num_key_value_heads", None)
    try:
        if usual == "sdpa" and heads and heads < config.num_attention_heads:
            config._attn_implementation = _FOLDED
        yield
    finally:
        config._attn_implementation = usual
