"""Faster products with large matrices.

In bf16 they use a kept copy of the matrix, which for inference on the CPU is in oneDNN's blocked
layout. In fp32 on the CPU they go through oneDNN, since MKL is slow to multiply a few rows by a
large matrix, as an output head does at each decoding step.
`python benchmarks/speed.py products` measures the difference.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad
from transformers import activations, pytorch_utils

from unsay.engine.precision import Layout, WeightCopies

# Below this, preparing a oneDNN kernel for each new number of rows costs more than it saves.
_LARGE, _LARGE_WITH_MANY_ROWS = 2**19, 2**16
# Below this, casting a matrix takes no longer than looking up its copy.
_WORTH_A_COPY = 2**15
_ONEDNN = torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_ONEDNN_BF16 = _ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported()
# In multiplications.
_SLOW = 2**27
_HEAVY = 2**22
_GRAM_BLOCK = 768
_USUAL_ROWS = 256
_FEW_ROWS = 96
_BLOCK = 8192
_ROW_STEP = 32


def _through_onednn(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, matrix, bias, "none", [], "")
    return product


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Of two matrices, without a gradient. On AMD processors MKL takes up to three times longer."""
    if (
        _ONEDNN
        and left.is_cpu
        and left.dtype == torch.float32
        and left.numel() * right.shape[1] >= _SLOW
    ):
        return _through_onednn(left.contiguous(), right.T.contiguous())
    return left @ right


def lower_gram(rows: Tensor) -> Tensor:
    """`rows @ rows.T` on and below the diagonal, which is all that a Cholesky factor reads."""
    rows, gram = rows.contiguous(), rows.new_zeros(len(rows), len(rows))
    for start in range(0, len(rows), _GRAM_BLOCK):
        stop = start + _GRAM_BLOCK
        gram[start:stop, :stop] = matmul(rows[start:stop], rows[:stop].T)
    return gram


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


def _in_usual_shape(multiply: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    """Multiplies rows [count, width]. In bf16 on the CPU their count is first rounded up.

    oneDNN compiles a kernel for each new count, which takes longer than several products.
    """
    rows = input.reshape(-1, input.shape[-1])
    count = len(rows)
    if rows.is_cpu and torch.is_autocast_enabled("cpu"):
        step = min(_ROW_STEP, max(4, 2 ** (count.bit_length() - 2)))
        if count > 1 and count % step:
            rows = pad(rows.bfloat16(), (0, 0, 0, -count % step))
    product = multiply(rows)
    product = product[:count] if len(rows) > count else product
    return product.view(*input.shape[:-1], product.shape[-1])


def _blocked(matrix: Tensor) -> Tensor:
    """oneDNN would otherwise rearrange the whole matrix in every call."""
    blocked: Tensor = torch.ops.mkldnn._reorder_linear_weight(matrix, _USUAL_ROWS)
    return blocked


def _blocked_transpose(matrix: Tensor) -> Tensor:
    return _blocked(matrix.T.contiguous())


def _forward(
    layer: "Linear | Conv1D", input: Tensor, layout: Layout, multiply: Callable[..., Tensor]
) -> Tensor:
    """`multiply` takes the rows, the weight in the layer's layout, and the bias."""
    weight, bias = layer.weight, layer.bias
    large = _ONEDNN_BF16 and weight.is_cpu and input.numel() and weight.numel() >= _LARGE
    # A weight that trains would have to be rearranged after every step.
    lasting = not (torch.is_grad_enabled() or weight.requires_grad)
    weight = layer.copies.of(weight, layout if large and lasting else None)
    if weight.is_mkldnn:
        input, bias = input.bfloat16().contiguous(), None if bias is None else bias.bfloat16()
        multiply = _through_onednn
    return _in_usual_shape(lambda rows: multiply(rows, weight, bias), input)


class Linear(torch.nn.Linear):
    copies: WeightCopies

    def forward(self, input: Tensor) -> Tensor:
        plain = self.weight.is_cpu and input.dtype == self.weight.dtype == torch.float32
        least = _LARGE if input.numel() * self.out_features < _HEAVY else _LARGE_WITH_MANY_ROWS
        large = _ONEDNN and input.numel() and self.weight.numel() >= least
        if not plain or not large or torch.is_autocast_enabled("cpu"):
            return _forward(self, input, _blocked, linear)
        rows = input.reshape(-1, self.in_features).contiguous()
        product: Tensor = _Product.apply(rows, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return product.view(*input.shape[:-1], self.out_features)


class Conv1D(pytorch_utils.Conv1D):  # type: ignore[misc]
    """GPT-2's linear layer."""

    copies: WeightCopies

    def forward(self, input: Tensor) -> Tensor:
        return _forward(
            self, input, _blocked_transpose, lambda rows, w, bias: torch.addmm(bias, rows, w)
        )


def speed_up(model: Any, copies: WeightCopies) -> None:
    """Give the model's large linear layers the faster products."""
    faster = {torch.nn.Linear: Linear, pytorch_utils.Conv1D: Conv1D}
    for module in list(model.modules()):
        if type(module) in faster and module.weight.numel() >= _WORTH_A_COPY:
            module.__class__ = faster[type(module)]
        if isinstance(module, Linear | Conv1D):
            module.copies = copies
        for name, child in module.named_children():
            if type(child) is activations.NewGELUActivation:  # The same formula, in one kernel.
                setattr(module, name, torch.nn.GELU("tanh"))
