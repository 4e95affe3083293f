"""How a weight lies in a GGUF file: its layout, and the type that it is rounded to.

No architecture is known here. A layout is whichever turns the original's weight into the file's.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as TensorType
from numpy.typing import NDArray
from torch import Tensor

Layout = Callable[[Tensor], Tensor]

_COMPARED_ROWS = 256
# A file is made from the weights themselves, or from a 16-bit copy of them.
_CONVERTED_THROUGH = (torch.float32, torch.float16, torch.bfloat16)
# Another quantizer rounds a few ties the other way. As a share of the whole rounding error:
_TIES = 0.1
# A type with b bits a weight moves them by up to about 2.5 x 2^-b of their norm.
_ROUNDING_AT_MOST = 5.0
_RELATED = 0.7
_FINER_TYPES = (TensorType.Q4_0, TensorType.Q5_0, TensorType.Q8_0, TensorType.F16)
_FINER_BY_BITS = 0.5


def bits(kind: TensorType) -> float:
    block, size = gguf.GGML_QUANT_SIZES[kind]
    return 8 * size / block


@cache
def can_quantize(kind: TensorType) -> bool:
    try:
        gguf.quantize(np.ones((1, gguf.GGML_QUANT_SIZES[kind][0]), np.float32), kind)
    except NotImplementedError:
        return False
    return True


def writable_type(kind: TensorType) -> TensorType:
    """This type if the gguf package can write it, or else the nearest that rounds less."""
    finer = (other for other in _FINER_TYPES if bits(other) >= bits(kind) + _FINER_BY_BITS)
    return kind if can_quantize(kind) else next(finer, TensorType.F32)


def quantized(values: Tensor, kind: TensorType) -> NDArray[Any]:
    return gguf.quantize(values.contiguous().numpy(), kind)


def _dequantized(data: NDArray[Any], kind: TensorType) -> Tensor:
    return torch.tensor(gguf.dequantize(data, kind))


def _paired_rotary(heads: int, weight: Tensor) -> Tensor:
    """Transformers rotates the two halves of each head, and llama.cpp neighbouring pairs."""
    return weight.reshape(heads, 2, -1, *weight.shape[1:]).transpose(1, 2).reshape(weight.shape)


def layouts(tensor: gguf.ReaderTensor, weight: Tensor, config: Any) -> list[Layout]:
    """The ways in which converters store a weight, as far as they give the tensor's shape."""
    candidates: list[Layout] = [lambda values: values]
    if weight.ndim == 1:
        candidates.append(lambda values: values + 1)  # A norm that scales by 1 + its weight.
    if weight.ndim == 2:
        candidates.append(torch.t)
    for part, name in ((".attn_q.", "num_attention_heads"), (".attn_k.", "num_key_value_heads")):
        heads = getattr(config, name, None)
        if part in tensor.name and heads and len(weight) % (2 * heads) == 0:
            candidates.append(partial(_paired_rotary, heads))
    shape = tuple(reversed(tensor.shape.tolist()))
    return [layout for layout in candidates if layout(weight.to("meta")).shape == shape]


class StoredRows:
    """Evenly spread rows of a file's tensor, to compare weights with.

    Args:
        tensor: The file's.
        reproducible: Whether rounding the weights as the gguf package does should give it.
    """

    def __init__(self, tensor: gguf.ReaderTensor, *, reproducible: bool) -> None:
        self.kind, self.reproducible = tensor.tensor_type, reproducible
        data = tensor.data.reshape(-1, tensor.data.shape[-1])
        self._rows = slice(None, None, -(-len(data) // _COMPARED_ROWS))
        self._stored = _dequantized(np.ascontiguousarray(data[self._rows]), self.kind)

    def _rows_of(self, values: Tensor) -> Tensor:
        return values.reshape(-1, values.shape[-1])[self._rows]

    def _within(self, share: float, values: Tensor) -> bool:
        rows = self._rows_of(values)
        return bool((self._stored - rows).norm() <= share * rows.norm())

    def resembles(self, values: Tensor) -> bool:
        """Whether they are laid out alike, though one may be a fine-tuned copy of the other."""
        return self._within(_RELATED, values)

    def is_made_from(self, values: Tensor) -> bool:
        """Rounding hides a fine-tuning from any tolerance, so it is repeated where it can be."""
        if not self.reproducible:
            return self._within(min(_RELATED, _ROUNDING_AT_MOST * 2 ** -bits(self.kind)), values)
        for dtype in _CONVERTED_THROUGH:
            rows = self._rows_of(values).to(dtype).float()
            rounded = _dequantized(quantized(rows, self.kind), self.kind)
            if (self._stored - rounded).norm() <= _TIES * (rounded - rows).norm():
                return True
        return False
