"""Which of a model's weights train."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.nn import Parameter

from unsay.errors import InputError

_LAYER = re.compile(r"\.(\d+)\.")
_FEED_FORWARD = re.compile(r"mlp|ffn|feed_forward|intermediate|\.fc\d|\.\d+\.output\.dense")


def feed_forward_weights(model: Any, layers: tuple[float, float]) -> dict[str, Parameter]:
    """The feed-forward matrices of the layers between two fractions of the model's depth.

    An architecture with no feed-forward blocks that we recognise gives all its layers' matrices.
    """
    matrices = {
        name: (int(found[1]), weight)
        for name, weight in model.named_parameters()
        if weight.ndim >= 2 and (found := _LAYER.search(name))
    }
    if not matrices:
        raise InputError(f"found no numbered layers to train in this {type(model).__name__}")
    depth = 1 + max(layer for layer, _ in matrices.values())
    first = min(round(layers[0] * depth), depth - 1)
    stop = max(round(layers[1] * depth), first + 1)
    inside = {name: weight for name, (layer, weight) in matrices.items() if first <= layer < stop}
    return {name: weight for name, weight in inside.items() if _FEED_FORWARD.search(name)} or inside


@contextmanager
def trainable(model: Any, layers: tuple[float, float] | None) -> Iterator[dict[str, Parameter]]:
    """Gradients on for those layers' feed-forward weights, or with None for every weight."""
    weights = feed_forward_weights(model, layers) if layers else dict(model.named_parameters())
    try:
        for weight in weights.values():
            weight.requires_grad_()
        yield weights
    finally:
        model.requires_grad_(False).zero_grad()
