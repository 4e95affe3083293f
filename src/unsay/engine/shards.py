"""Reading and changing a weight or a gradient, of which under FSDP each process holds some rows.

For an ordinary tensor these functions cost nothing. For a sharded one, every process must make the
same calls in the same order, except of `local`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import recursively_apply
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor


def is_sharded(tensor: Any) -> bool:
    return isinstance(tensor, DTensor)


def local(tensor: Tensor) -> Tensor:
    """A view of this process's rows."""
    values = tensor.detach()
    return values.to_local() if isinstance(values, DTensor) else values


def whole(tensor: Tensor) -> Tensor:
    values = tensor.detach()
    return values.full_tensor() if isinstance(values, DTensor) else values


def sharded_like(weight: Tensor, values: Tensor) -> Tensor:
    """From whole values, which are equal in every process."""
    if not isinstance(weight, DTensor):
        return values
    return distribute_tensor(values, weight.device_mesh, weight.placements, src_data_rank=None)


def copy_into(weight: Tensor, values: Tensor) -> None:
    """The values are whole, or this process's rows."""
    rows = local(weight)
    rows.copy_(values if values.shape == rows.shape else local(sharded_like(weight, values)))


def exchange(weight: Tensor, values: Tensor) -> Tensor:
    """Give the weight these values, and return its former ones. Only a shard is copied."""
    if is_sharded(weight):  # FSDP holds on to a shard's memory.
        former = local(weight).clone()
        copy_into(weight, values)
    else:
        former, weight.data = weight.data, values
    return former


@contextmanager
def editing(weight: Tensor) -> Iterator[Tensor]:
    """The whole weight, to be changed in place."""
    yield (values := whole(weight))
    if is_sharded(weight):
        copy_into(weight, values)


def for_saving(nested: Any) -> Any:
    """With each sharded tensor whole in the first process's host memory, and empty elsewhere."""

    def gathered(tensor: Tensor) -> Tensor:
        values = whole(tensor)
        return values.new_empty(0) if torch.distributed.get_rank() else values.cpu()

    return recursively_apply(gathered, nested, test_type=is_sharded)
