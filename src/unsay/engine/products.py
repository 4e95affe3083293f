"""Large fp32 matrix products on the CPU, through oneDNN where PyTorch's default is slower.

MKL is slow to multiply a few rows by a large matrix, as an output head does at each decoding step.
`python benchmarks/speed.py products` measures the difference.
"""

from typing import Any

import torch
from torch import Tensor

# Below this, preparing a oneDNN kernel for each new number of rows costs more than it saves.
_LARGE = 2**19
_FEW_ROWS = 96
_BLOCK = 8192


def _through_onednn(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, matrix, bias, "none", [], "")
    return product


def _product(rows: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    if len(rows) > _FEW_ROWS:
        return _through_onednn(rows, matrix, bias)
    # The second factor is repacked on every call, so the small one goes there.
    product = rows.new_empty(len(rows), len(matrix))
    for start in range(0, len(matrix), _BLOCK):
        block = slice(start, start + _BLOCK)
        product[:, block] = _through_onednn(matrix[block], rows).T
    return product if bias is None else product.add_(bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, matrix)
        return _product(rows, matrix, bias)

    @staticmethod
    def backward(ctx: Any, output_grads: Tensor) -> tuple[Tensor | None, ...]:
        (rows, matrix), needs_grad = ctx.saved_tensors, ctx.needs_input_grad
        return (
            output_grads @ matrix if needs_grad[0] else None,
            output_grads.T @ rows if needs_grad[1] else None,
            output_grads.sum(0) if needs_grad[2] else None,
        )


class Linear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        plain = self.weight.is_cpu and input.dtype == self.weight.dtype == torch.float32
        if not plain or not input.numel() or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        rows = input.reshape(-1, self.in_features).contiguous()
        product: Tensor = _Product.apply(rows, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return product.view(*input.shape[:-1], self.out_features)


def speed_up(model: torch.nn.Module) -> None:
    """Give the model's large linear layers the faster product, where this PyTorch has it."""
    if not torch.backends.mkl.is_available() or not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear and module.weight.numel() >= _LARGE:
            module.__class__ = Linear
