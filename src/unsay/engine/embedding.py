"""Sentence embeddings, for telling whether two texts mean the same."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear
from transformers import AutoModel
from transformers.modeling_utils import load_state_dict

from unsay.core.errors import InputError, first_line
from unsay.core.files import read_json
from unsay.engine.loading import find_device, load_tokenizer, silence_transformers
from unsay.engine.model_files import model_file
from unsay.settings import Settings

_BATCH = 32
_DENSE_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_ACTIVATIONS = {"Tanh": torch.nn.Tanh(), "Identity": torch.nn.Identity()}


class SentenceEncoder:
    """A sentence-transformers model, loaded with Transformers alone."""

    def __init__(self, name: str, settings: Settings) -> None:
        silence_transformers()
        try:
            model = AutoModel.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
            self._first_token = _part(name, "1_Pooling").get("pooling_mode_cls_token", False)
            self._dense = _dense(name)
        except Exception as error:
            raise InputError(
                f"sentence encoder {name!r} could not be loaded: {first_line(error)}"
            ) from error
        if model.config.is_encoder_decoder:
            raise InputError(f"{name!r} is a {model.config.model_type}, not a sentence encoder")
        self._model = model.eval().to(find_device(settings.device))
        self._tokenizer = load_tokenizer(name)
        # RoBERTa's positions start at 2.
        self._limit = min(512, getattr(model.config, "max_position_embeddings", 514) - 2)
        self._vectors: dict[str, NDArray[np.float32]] = {}

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Unit vectors, [texts, width]. Of a text past 512 tokens, only the start is read."""
        new = sorted(set(texts) - self._vectors.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            inputs = self._tokenizer(
                batch, padding=True, truncation=True, max_length=self._limit, return_tensors="pt"
            ).to(self._model.device)
            states = self._model(**inputs).last_hidden_state
            present = inputs["attention_mask"][..., None]
            pooled = (
                states[:, 0] if self._first_token else (states * present).sum(1) / present.sum(1)
            )
            vectors = torch.nn.functional.normalize(self._dense(pooled.cpu()), dim=-1).numpy()
            self._vectors.update(zip(batch, vectors, strict=True))
        rows = np.array([self._vectors[text] for text in texts], dtype=np.float32)
        return rows.reshape(len(texts), -1 if texts else self._model.config.hidden_size)


def _part(name: str, folder: str) -> dict[str, Any]:
    """The settings of a module that follows the Transformer, or none."""
    modules = model_file(name, "modules.json")
    if not modules or f'"{folder}"' not in modules.read_text(encoding="utf-8"):
        return {}
    if not (config := model_file(name, f"{folder}/config.json")):
        raise InputError(f"it lacks {folder}/config.json")
    return dict(read_json(config))


def _dense(name: str) -> Callable[[Tensor], Tensor]:
    if not (config := _part(name, "2_Dense")):
        return torch.nn.Identity()
    files = (model_file(name, f"2_Dense/{file}") for file in _DENSE_WEIGHTS)
    if not (file := next(filter(None, files), None)):
        raise InputError("it lacks the weights of 2_Dense")
    weights = load_state_dict(str(file))
    after = _ACTIVATIONS[config["activation_function"].rpartition(".")[2]]
    return lambda pooled: after(
        linear(pooled, weights["linear.weight"], weights.get("linear.bias"))
    )
