"""Which number format each weight is held in.

Under bf16 compute, the large matrices of a 16-bit checkpoint stay as they came. Everything small,
the residual stream, and whatever trains is in fp32, so that small updates are not rounded away.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Embedding, Linear, Parameter
from transformers.pytorch_utils import Conv1D

from unsay.engine.experts import is_expert_stack
from unsay.engine.weights import find_blocks

Formats = dict[Tensor, torch.dtype]
Layout = Callable[[Tensor], Tensor]


def upcast(weights: Iterable[Tensor]) -> Formats:
    """Put 16-bit weights into fp32, in place. Returns the format that each of those had."""
    formats = {w: w.dtype for w in weights if w.dtype in (torch.bfloat16, torch.float16)}
    for weight in formats:
        weight.data = weight.data.float()
    return formats


def downcast_unchanged(formats: Formats) -> None:
    """Undo `upcast` wherever that loses nothing."""
    for weight, dtype in formats.items():
        if (rounded := weight.data.to(dtype)).float().equal(weight.data):
            weight.data = rounded


def upcast_small_weights(model: Any) -> None:
    """Of a model loaded in 16 bits, leave only matrices and embedding tables so."""
    large = {weight for name, weight in model.named_parameters() if is_expert_stack(name, weight)}
    for module in model.modules():
        if isinstance(module, Linear | Conv1D | Embedding):
            large.add(module.weight)
        if isinstance(module, Embedding):
            module.register_forward_hook(_upcast_output)
    upcast(tensor for tensor in (*model.parameters(), *model.buffers()) if tensor not in large)


def _upcast_output(module: Any, arguments: Any, output: Any) -> Any:
    return output.float() if isinstance(output, Tensor) else output


@contextmanager
def upcast_by_layer(model: Any) -> Iterator[None]:
    """Lets a 16-bit model compute in fp32 without gradients, one layer being in fp32 at a time."""
    blocks, held = set(find_blocks(model) or ()), list[dict[Parameter, Tensor]]()

    def before(module: Any, arguments: Any) -> None:
        weights = list(module.parameters(recurse=module in blocks))
        held.append({weight: weight.data for weight in weights})
        upcast(weights)

    def after(module: Any, arguments: Any, output: Any) -> None:
        for weight, values in held.pop().items():
            weight.data = values

    with ExitStack() as hooks:
        for module in model.modules():
            weights = module.parameters(recurse=module in blocks)
            if not isinstance(module, Embedding) and any(w.itemsize == 2 for w in weights):
                hooks.enter_context(module.register_forward_pre_hook(before))
                hooks.enter_context(module.register_forward_hook(after, always_call=True))
        yield


class _Copy(NamedTuple):
    weight: Tensor
    values: Tensor
    """The weight's, held so that no others get their address."""
    version: int
    copy: Tensor


class WeightCopies:
    """bf16 copies of a model's matrices, which autocast would otherwise make in every call.

    A copy lasts until its weight is written to or exchanged. Fused optimizers and adapter merges
    leave no trace of that, so a weight that trains is copied only within `unchanging`, and whoever
    merges or stops training calls `clear`.

    Args:
        budget: The most bytes that the copies may take.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.size = 0
        self._copies: dict[tuple[int, Layout | None], _Copy] = {}
        self._unchanging = False

    def of(self, weight: Tensor, layout: Layout | None = None) -> Tensor:
        """What to multiply by in place of `weight`: itself, or a copy after `layout`."""
        kind, key = weight.device.type, (id(weight), layout)
        if weight.dtype == torch.bfloat16 or not torch.is_autocast_enabled(kind):
            return weight
        usable = not weight.requires_grad or (self._unchanging and not torch.is_grad_enabled())
        if kept := self._copies.get(key):
            _, values, version, copy = kept
            if usable and (values.data_ptr(), version) == (weight.data_ptr(), weight._version):
                return copy
            self._drop(key)
        if not usable or self.size + 2 * weight.numel() > self.budget:
            return weight
        copy = weight.detach().bfloat16()
        copy = layout(copy) if layout else copy
        self._copies[key] = _Copy(weight, weight.detach(), weight._version, copy)
        self.size += 2 * weight.numel()
        return copy

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """A block in which no optimizer steps, such as the decoding of a batch."""
        self._unchanging = True
        try:
            yield
        finally:
            self._unchanging = False
            for key in [key for key, kept in self._copies.items() if kept.weight.requires_grad]:
                self._drop(key)

    def clear(self, weights: Iterable[Tensor] | None = None) -> None:
        """Drop the copies of these weights, or of all."""
        chosen = None if weights is None else set(map(id, weights))
        for key in [key for key in self._copies if chosen is None or key[0] in chosen]:
            self._drop(key)

    def _drop(self, key: tuple[int, Layout | None]) -> None:
        self.size -= 2 * self._copies.pop(key).values.numel()


def copy_budget(device: torch.device) -> int:
    """Enough for a model of a billion weights. A larger one has less memory to spare."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory) // 5
    return 2**31
