"""A model's files, in a folder or on the Hub."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from safetensors import safe_open
from transformers.utils.hub import cached_file

from unsay.core.errors import InputError, first_line
from unsay.core.files import read_json
from unsay.core.progress import warn

ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTS = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)
# Named one by one: anything else may be the old weights in another format, or their training data.
_SIDE_FILES = (
    *("tokenizer.model*", "tokenizer.json", "tekken.json", "*.tiktoken", "*.spm", "spiece.model"),
    *("sentencepiece*.model", "vocab.json", "vocab.txt", "merges.txt", "*processor_config.json"),
    *("configuration_*.py", "modeling_*.py", "tokenization_*.py", "*processing_*.py"),
    *("LICENSE*", "LICENCE*", "NOTICE*", "Notice*", "USE_POLICY*", "USAGE_POLICY*"),
)
_TOKENIZER_SETTINGS = ("special_tokens_map.json", "added_tokens.json", "chat_template.json")


def model_file(name: str, file: str) -> Path | None:
    """Where one of a model's files is on this machine, if the model has it."""
    if Path(name).exists():
        return path if (path := Path(name, file)).is_file() else None
    return _hub_file(name, file)


@cache
def _hub_file(name: str, file: str) -> Path | None:
    with suppress(OSError, ValueError):  # Loading the model reports a wrong name.
        return Path(cached_file(name, file))
    return None


def base_of(name: str) -> str | None:
    """The model that a PEFT adapter belongs on. None if `name` is no adapter."""
    if not (config := model_file(name, ADAPTER_CONFIG)):
        return None
    if any(Path(name, file).exists() for file in _WEIGHTS):
        raise InputError(
            f"{name} holds both a whole model and an adapter, which may or may not be merged into "
            "it; move the adapter_* files to a folder of their own, and give the one that you mean"
        )
    if not (base := read_json(config).get("base_model_name_or_path")) or base == name:
        raise InputError(f"{config} names no base model")
    return str(base)


def copy_side_files(sources: Sequence[str], folder: Path) -> None:
    """Add what servers and converters need beside the weights, unless `folder` has it.

    Args:
        sources: The model that was loaded and then, if that is an adapter, its base.
        folder: The saved model.
    """
    patterns = [*_SIDE_FILES, *_TOKENIZER_SETTINGS]
    for name in sources:
        for file in _matching_files(name, patterns):
            if not (folder / file.name).exists():
                shutil.copyfile(file, folder / file.name)
        if model_file(name, "tokenizer_config.json"):  # The base's would overrule an adapter's.
            patterns = list(_SIDE_FILES)


def _matching_files(name: str, patterns: list[str]) -> list[Path]:
    folder = Path(name)
    if not folder.is_dir():
        if not (config := model_file(name, ADAPTER_CONFIG) or model_file(name, "config.json")):
            return []
        folder = config.parent  # It is named after the revision.
        try:
            snapshot_download(name, revision=folder.name, allow_patterns=patterns)
        except Exception as error:
            warn(f"The saved model may lack tokenizer or processor files: {first_line(error)}")
    files = (file for file in folder.iterdir() if file.is_file())
    return [file for file in files if any(fnmatch(file.name, pattern) for pattern in patterns)]


def weight_files(name: str) -> list[Any]:
    """A model's safetensors files, opened. A tensor is read only when asked for."""
    files = [_WEIGHTS[0]]
    if not model_file(name, _WEIGHTS[0]) and (index := model_file(name, _WEIGHTS[1])):
        files = sorted(set(read_json(index)["weight_map"].values()))
    return [safe_open(path, "pt") for file in files if (path := model_file(name, file))]
