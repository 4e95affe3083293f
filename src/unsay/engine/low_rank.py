"""A matrix's gradient within a few input directions, without forming the whole of it.

The whole gradient costs as much as the forward pass, and as much memory as the weights.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from unsay.core.processes import Group
from unsay.engine.distributed.data_parallel import sum_grads


class _Projected(torch.autograd.Function):
    """Stands for `output + coordinates @ update.T`, where the update is still 0."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, coordinates: Tensor, update: Tensor) -> Tensor:
        ctx.save_for_backward(coordinates)
        return output.clone()  # The model may go on to change it in place.

    @staticmethod
    def backward(ctx: Any, output_grads: Tensor) -> tuple[Tensor, None, Tensor]:
        (coordinates,) = ctx.saved_tensors
        return output_grads, None, output_grads.flatten(0, -2).T @ coordinates.to(output_grads)


class _Tap:
    """A forward hook. `update.grad` sums the gradient of its module's matrix, times the basis."""

    def __init__(self, basis: Tensor, outputs: int) -> None:
        self.basis = basis
        self.update = basis.new_zeros(outputs, len(basis)).requires_grad_()

    def __call__(self, module: Any, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        coordinates = arguments[0].detach().flatten(0, -2) @ self.basis.T
        tapped: Tensor = _Projected.apply(output, coordinates, self.update)  # type: ignore[no-untyped-call]
        return tapped


@contextmanager
def projected_grads(
    model: Any, bases: Mapping[str, Tensor], group: Group | None
) -> Iterator[dict[str, Tensor]]:
    """Within the block, backward passes leave these linear layers' weights without a gradient.

    Args:
        model: Whose weights train.
        bases: By a weight's name, [rank, inputs].
        group: The processes whose gradients are summed.

    Yields:
        A dictionary that, on leaving, gets each gradient times its basis: [outputs, rank].
    """
    grads: dict[str, Tensor] = {}
    taps: dict[str, _Tap] = {}
    with ExitStack() as undo:
        for name, basis in bases.items():
            weight, module = model.get_parameter(name), model.get_submodule(name.rpartition(".")[0])
            taps[name] = _Tap(basis.to(weight.device), weight.numel() // basis.shape[1])
            undo.enter_context(module.register_forward_hook(taps[name]))
            undo.callback(weight.requires_grad_, weight.requires_grad)
            weight.requires_grad_(False)
        yield grads
    if group:
        sum_grads(group, {name: tap.update for name, tap in taps.items()})
    grads |= {name: tap.update.grad for name, tap in taps.items() if tap.update.grad is not None}
