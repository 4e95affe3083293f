"""Merging a saved PEFT adapter into its base model: all of it, or not at all."""

import re
from typing import Any

import torch
from peft import PeftConfig, PeftModel, load_peft_weights
from torch.nn import Parameter
from transformers import AutoModelForCausalLM

from unsay.core.errors import InputError
from unsay.engine.weights import is_multimodal

_VOCABULARY_TABLE = re.compile(
    r"(embed_tokens|word_embeddings|wte|embed_in|embed_out|lm_head)(\.base_layer)?\.weight$"
)


def merge_adapter(model: Any, name: str, tokens: int, base_tokens: int) -> None:
    """Change `model` in place.

    Args:
        model: The base.
        name: The adapter, by name or folder.
        tokens: How many its tokenizer has.
        base_tokens: How many the base's has.
    """
    config = PeftConfig.from_pretrained(name)
    if config.is_prompt_learning:
        raise InputError(f"adapter {name!r} is a learned prompt, which cannot be merged")
    shapes = {key: weight.shape for key, weight in load_peft_weights(name, "cpu").items()}
    rows = len(model.get_input_embeddings().weight)
    wanted = next((shape[0] for key, shape in shapes.items() if _VOCABULARY_TABLE.search(key)), 0)
    if not wanted and tokens > max(rows, base_tokens):
        if not getattr(config, "trainable_token_indices", None):
            raise InputError(f"adapter {name!r} adds tokens, but has no embeddings saved for them")
        wanted = tokens
    if wanted not in (0, rows):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model.resize_token_embeddings(wanted)
    text_only = is_multimodal(model.config) and all("language_model" not in key for key in shapes)
    target = _language_model(model) if text_only else model
    try:
        adapted = PeftModel.from_pretrained(
            target, name, torch_device="cpu", strict_adapter_check="error"
        )
    except RuntimeError as error:
        if not (
            unmatched := re.search(r"(missing|unexpected) adapter keys: \['(.*?)'", str(error))
        ):
            raise
        raise InputError(
            f"adapter {name!r} does not fit its base model, which would be measured in its place: "
            f"{unmatched[2]} is {unmatched[1]}"
        ) from error
    _untie(target)
    adapted.merge_and_unload()
    vars(model).pop("peft_config", None)
    if text_only:
        model.set_output_embeddings(target.get_output_embeddings())
    if model.get_output_embeddings().weight is not model.get_input_embeddings().weight:
        for part in (model.config, model.config.get_text_config()):
            part.tie_word_embeddings = False


def _language_model(model: Any) -> Any:
    """The modules of a multimodal model under the names that `AutoModelForCausalLM` gives them."""
    with torch.device("meta"):
        shell = AutoModelForCausalLM.from_config(model.config.get_text_config())
    shell.model = model.get_decoder()
    shell.set_output_embeddings(model.get_output_embeddings())
    return shell


def _untie(model: Any) -> None:
    """An update to the head or the embeddings alone must not reach the other by a shared weight."""
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    embeddings, head = (getattr(module, "base_layer", module) for module in ends)
    if (embeddings, head) != ends and head.weight is embeddings.weight:
        head.weight = Parameter(head.weight.detach().clone(), requires_grad=False)
