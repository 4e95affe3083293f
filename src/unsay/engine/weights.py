"""The weights that train: feed-forward matrices, all of them, or LoRA adapters."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from transformers.pytorch_utils import Conv1D

from unsay.core.errors import InputError

_LAYER = re.compile(r"\.(\d+)\.")
_FEED_FORWARD = re.compile(r"mlp|ffn|feed_forward|intermediate|\.fc\d|\.\d+\.output\.dense")


def layer_matrices(model: Any, layers: tuple[float, float]) -> dict[str, Parameter]:
    """The matrices of the layers between two fractions of the model's depth."""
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
    return {name: weight for name, (layer, weight) in matrices.items() if first <= layer < stop}


def feed_forward_weights(model: Any, layers: tuple[float, float]) -> dict[str, Parameter]:
    """An architecture with no feed-forward blocks that we recognise gives all its matrices."""
    inside = layer_matrices(model, layers)
    return {name: weight for name, weight in inside.items() if _FEED_FORWARD.search(name)} or inside


@contextmanager
def trainable(
    model: Any, layers: tuple[float, float] | None, *, feed_forward: bool = True
) -> Iterator[dict[str, Parameter]]:
    """Gradients on for those layers' feed-forward or all matrices, or with None every weight."""
    if layers is None or (layers == (0, 1) and not feed_forward):
        weights = dict(model.named_parameters())
    else:
        weights = (feed_forward_weights if feed_forward else layer_matrices)(model, layers)
    try:
        for weight in weights.values():
            weight.requires_grad_()
        yield weights
    finally:
        model.requires_grad_(False).zero_grad()


def snapshot(weights: Mapping[str, Tensor], *, on_device: bool = False) -> dict[str, Tensor]:
    return {
        name: weight.detach().to(weight.device if on_device else "cpu", copy=True)
        for name, weight in weights.items()
    }


@torch.no_grad()
def assign(weights: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    for name, weight in weights.items():
        weight.copy_(values[name])


@contextmanager
def swapped(weights: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> Iterator[None]:
    """The model with other values in its weights, without copying. They must not be changed."""
    own = {name: weight.data for name, weight in weights.items()}
    try:
        for name, weight in weights.items():
            weight.data = values[name]
        yield
    finally:
        for name, weight in weights.items():
            weight.data = own[name]


@contextmanager
def adapted(
    model: Any, layers: tuple[float, float], rank: int, seed: int
) -> Iterator[dict[str, Parameter]]:
    """The adapters of all linear maps in those layers. They start as no change."""
    from peft import LoraConfig, LoraModel

    names = (name.rpartition(".")[0] for name in layer_matrices(model, layers))
    modules = {name: model.get_submodule(name) for name in names}
    linear = [name for name, one in modules.items() if isinstance(one, torch.nn.Linear | Conv1D)]
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=linear,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in modules.values()),
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        tuner = LoraModel(model, config, "unsay")
    try:
        yield {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    finally:
        tuner.merge_and_unload()
        vars(model).pop("peft_config", None)
        model.eval().requires_grad_(False).zero_grad()
