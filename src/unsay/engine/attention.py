"""Attention that skips what a packed row's mask hides.

A token sees only its own query, a small part of the row. So each block of tokens is given just the
keys that one of them can see.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

_BLOCK = 64


class BlockMask(Tensor):
    """An additive mask [1, 1, tokens, tokens]. To all but PyTorch's attention it is a plain one."""

    keys: Tensor
    """[blocks, most keys that a block sees]: their indices in the row."""
    blocks: Tensor
    """[blocks, 1, block, keys]: the mask on those."""

    @classmethod
    def of(cls, mask: Tensor) -> Self | Tensor:
        """The mask itself where too little of it is hidden for blocks to pay."""
        tokens, hidden = mask.shape[-1], torch.finfo(mask.dtype).min
        rows = pad(mask[0, 0], (0, 0, 0, -tokens % _BLOCK), value=hidden).view(-1, _BLOCK, tokens)
        seen = (rows == 0).any(1)
        if (most := int(seen.sum(1).max())) > tokens // 2:
            return mask
        blocked = mask.as_subclass(cls)
        blocked.keys = (~seen).to(torch.uint8).argsort(stable=True)[:, :most]
        blocked.blocks = rows.take_along_dim(blocked.keys[:, None], 2)[:, None]
        return blocked

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        options = dict(kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            if func is scaled_dot_product_attention and len(args) == 3:
                mask = options["attn_mask"]
                if all(len(tensor) == 1 and tensor.shape[2] == mask.shape[-1] for tensor in args):
                    return mask.attend(*args, **options | {"attn_mask": mask.blocks})
            return func(*args, **options)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """All are [1, heads, tokens, width]. The blocks stand in for a batch."""
        count, tokens = len(self.keys), query.shape[2]
        queries = pad(query[0].transpose(0, 1), (0, 0, 0, 0, 0, -tokens % _BLOCK))
        seen = (
            part[0].transpose(0, 1).index_select(0, self.keys.flatten()) for part in (key, value)
        )
        parts = (part.unflatten(0, (count, -1)).transpose(1, 2) for part in (queries, *seen))
        output = scaled_dot_product_attention(*parts, **options)
        return output.transpose(1, 2).flatten(0, 1)[None, :tokens].transpose(1, 2)
