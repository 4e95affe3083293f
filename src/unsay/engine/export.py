"""Saving a model as a plain Hugging Face folder, in the number format that it came in."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion
from transformers.modeling_utils import remove_tied_weights_from_state_dict

from unsay.core.files import replacing
from unsay.core.processes import main_only
from unsay.core.seeds import stream
from unsay.engine import shards
from unsay.engine.engine import Engine
from unsay.engine.loading import quantization_method, read_config
from unsay.engine.model_files import copy_side_files, weight_files
from unsay.engine.prompts import TokenizedExample

SHARD_BYTES = 5 * 10**9
_ENOUGH_KEPT = 0.9


def export(engine: Engine, folder: Path, card: str, dtype: torch.dtype = torch.float32) -> None:
    """Write the model in `dtype`, the original's side files, and `card` as README.md."""
    weights = engine.model.state_dict(keep_vars=True)
    # Tied weights must stay one tensor, so that they are saved once.
    cast = {
        id(weight): shards.for_saving(weight.detach()).to(
            "cpu", dtype if weight.is_floating_point() else weight.dtype
        )
        for weight in weights.values()
    }
    _save(engine, {name: cast[id(weight)] for name, weight in weights.items()}, folder, card, dtype)


@main_only
def _save(
    engine: Engine, values: dict[str, Tensor], folder: Path, card: str, dtype: torch.dtype
) -> None:
    model = engine.model
    with replacing(folder) as aside:
        values = revert_weight_conversion(model, remove_tied_weights_from_state_dict(values, model))
        if engine.sources:
            values |= _original_tensors(engine, values, dtype)
        model.save_pretrained(
            aside, state_dict=values, max_shard_size=SHARD_BYTES, save_original_format=False
        )
        model.config.dtype = dtype  # `save_pretrained` names the type of the weights in memory.
        for part in model.config.sub_configs:
            if (inner := getattr(model.config, part, None)) is not None:
                inner.dtype = dtype
        model.config.save_pretrained(aside)
        engine.tokenizer.save_pretrained(aside)
        copy_side_files(engine.sources, aside)
        (aside / "README.md").write_text(card, encoding="utf-8")


def _original_tensors(
    engine: Engine, values: dict[str, Tensor], dtype: torch.dtype
) -> dict[str, Tensor]:
    """What loading lost: unchanged tensors that were stored in fp32, and parts that never run.

    Of the latter, such as layers for speculative decoding, only those that the architecture
    declares are kept. An unknown tensor could be a copy of a weight from before unlearning.
    """
    source, loaded = engine.sources[-1], engine.model.state_dict()
    quantized = quantization_method(read_config(source))
    unused = () if quantized else engine.model._keys_to_ignore_on_load_unexpected or ()
    files = {name: file for file in weight_files(source) for name in file.keys()}  # noqa: SIM118
    if not values.keys() <= files.keys():  # Under older names, a loaded tensor would look unused.
        unused = ()
    tensors = {}
    for name, file in files.items():
        if name in values:
            exact = dtype != torch.float32 and file.get_slice(name).get_dtype() == "F32"
            if exact and (stored := file.get_tensor(name)).to(dtype).equal(values[name]):
                tensors[name] = stored
        elif name not in loaded and any(re.search(pattern, name) for pattern in unused):
            tensors[name] = file.get_tensor(name)
    return tensors


def stochastic_round(values: Tensor, dtype: torch.dtype, seed: int) -> Tensor:
    """To one of the two neighbours in `dtype`, with the probabilities that keep the expected value.

    Rounding to the nearest would send every small update back to the original weight.
    """
    nearest = values.to(dtype)
    rest = values - nearest.float()
    other = nearest.nextafter(torch.full_like(nearest, torch.inf).copysign(rest.to(dtype)))
    generator = torch.Generator(values.device).manual_seed(seed)
    draws = torch.rand(values.shape, generator=generator, device=values.device)
    return torch.where(draws * (other.float() - nearest.float()).abs() < rest.abs(), other, nearest)


class Rounding:
    """Rounds for export. Made before training, with examples whose scores training will lower."""

    def __init__(
        self, engine: Engine, dtype: torch.dtype, examples: Sequence[TokenizedExample]
    ) -> None:
        self.engine, self.dtype = engine, dtype
        self.name = str(dtype).removeprefix("torch.")
        self.examples = () if dtype == torch.float32 else examples
        self.before = self._log_probability()

    def _log_probability(self) -> float:
        return float(self.engine.score(self.examples).mean.sum())

    @torch.no_grad()
    def apply(self) -> list[str]:
        """Round the trained weights in place. Returns a note if that undid much of the training."""
        if self.dtype == torch.float32:
            return []
        fall = self.before - self._log_probability()
        for name, weight in self.engine.model.named_parameters():
            if name in self.engine.trained and weight.dtype != self.dtype:
                seed = int(stream(0, "rounding", name).integers(2**63))
                values = shards.whole(weight) if weight.is_cuda else shards.whole(weight).cpu()
                shards.copy_into(weight, stochastic_round(values, self.dtype, seed))
        if fall <= 0 or (kept := (self.before - self._log_probability()) / fall) >= _ENOUGH_KEPT:
            return []
        return [
            f"The update is too small for {self.name}: the saved model keeps {max(0, kept):.0%} of "
            "the fall in the secrets' log-probability. Run again with --export-dtype fp32."
        ]
