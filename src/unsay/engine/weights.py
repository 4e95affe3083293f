"""Finding weights by layer, and copying or exchanging their values."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import ModuleList, Parameter

from unsay.core.errors import InputError
from unsay.engine import shards

OriginalWeights = Callable[[], AbstractContextManager[Any]]
"""Opens a block in which the model has its original weights."""

_LAYER = re.compile(r"\.(\d+)\.")
_FEED_FORWARD = re.compile(
    r"mlp|ffn|feed_forward|intermediate|\.experts\.|block_sparse_moe|\.fc\d|\.\d+\.output\.dense"
)
# A change to a router sends unrelated tokens to other experts. Stacked biases look like matrices.
_LEFT_ALONE = re.compile(r"router\.|\.(shared_expert_)?gate\.weight$|bias$")


def is_multimodal(config: Any) -> bool:
    return config.get_text_config() is not config


def text_weights(model: Any) -> dict[str, Parameter]:
    """Every weight, but for those that only images or sound pass through."""
    if not is_multimodal(model.config):
        return dict(model.named_parameters())
    text = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
    return {name: weight for name, weight in model.named_parameters() if weight in text}


def find_blocks(model: Any) -> Any:
    """The list of the language model's blocks, or None."""
    depth = model.config.get_text_config().num_hidden_layers
    modules = (model.get_decoder() if is_multimodal(model.config) else model).modules()
    return next((m for m in modules if isinstance(m, ModuleList) and len(m) == depth), None)


def layer_of(name: str) -> int | None:
    """The number of a weight's block, counted from 0."""
    return int(match[1]) if (match := _LAYER.search(name)) else None


def layer_matrices(model: Any, layers: tuple[float, float]) -> dict[str, Parameter]:
    """The matrices of the language model's layers between two fractions of its depth."""
    inside = set((find_blocks(model) or model).parameters())
    matrices = {
        name: (layer, weight)
        for name, weight in text_weights(model).items()
        if weight.ndim >= 2 and weight in inside and not _LEFT_ALONE.search(name)
        if (layer := layer_of(name)) is not None
    }
    if not matrices:
        raise InputError(f"found no numbered layers to train in this {type(model).__name__}")
    depth = 1 + max(layer for layer, _ in matrices.values())
    first = min(round(layers[0] * depth), depth - 1)
    stop = max(round(layers[1] * depth), first + 1)
    return {name: weight for name, (layer, weight) in matrices.items() if first <= layer < stop}


def feed_forward_weights(model: Any, layers: tuple[float, float]) -> dict[str, Parameter]:
    """An architecture with no feed-forward blocks that we recognise gives all its matrices."""
    inside = layer_matrices(model, layers)
    return {name: weight for name, weight in inside.items() if _FEED_FORWARD.search(name)} or inside


def snapshot(weights: Mapping[str, Tensor], *, on_device: bool = False) -> dict[str, Tensor]:
    """A copy of this process's values, on the CPU or with `on_device` beside the weights."""
    return {
        name: shards.local(weight).to(weight.device if on_device else "cpu", copy=True)
        for name, weight in weights.items()
    }


@torch.no_grad()
def assign(weights: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    """Copy the values into the weights of the same names. A frozen one takes their dtype too."""
    for name, weight in weights.items():
        if weight.dtype != values[name].dtype and not weight.requires_grad:
            weight.data = values[name].to(weight.device, copy=True)
        else:
            shards.copy_into(weight, values[name])


@contextmanager
def swapped(weights: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> Iterator[None]:
    """The model with other values in its weights, without copying. They must not be changed."""
    previous = {name: shards.exchange(weight, values[name]) for name, weight in weights.items()}
    try:
        yield
    finally:
        for name, weight in weights.items():
            shards.exchange(weight, previous[name])
