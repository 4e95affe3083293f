"""Finding a model, the device to run it on, and the precision to compute in."""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMaskedLM,
    AutoTokenizer,
)
from transformers.models.auto import modeling_auto

from unsay.core import plugins, processes
from unsay.core.errors import InputError, first_line
from unsay.core.files import model_hash
from unsay.engine.distributed.fsdp import shard_layers
from unsay.engine.distributed.runtime import Result, run_on_devices
from unsay.engine.engine import Engine
from unsay.engine.forward import is_out_of_memory
from unsay.engine.model_files import ADAPTER_CONFIG, base_of, model_file
from unsay.engine.precision import upcast_small_weights
from unsay.settings import Settings
from unsay.store.record import InputRef

# What Transformers can turn back into plain weights with no further package.
_DEQUANTIZABLE = ("fp8", "mxfp4")


def silence_transformers() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def read_config(name: str) -> Any:
    """The configuration of a causal or masked language model. Any other is an `InputError`."""
    if "://" in name:
        raise InputError("this needs a model's weights; an endpoint allows only `unsay evaluate`")
    path = Path(name := base_of(name) or name)
    if path.exists() and not (path / "config.json").is_file():
        raise InputError(f"model {name!r} is not a Transformers folder: it has no config.json")
    if not path.exists() and (path.is_absolute() or name.startswith(".") or name.count("/") > 1):
        raise InputError(f"model folder {name!r} does not exist")
    config = fetch_config(name, "model")
    is_masked(config, name)
    if (method := quantization_method(config)) not in (None, *_DEQUANTIZABLE):
        raise InputError(
            f"model {name!r} is quantized with {method}, and only FP8 and MXFP4 can be "
            "dequantized here. Give the model that it was made from (for an adapter, in "
            f"{ADAPTER_CONFIG}), or serve it and evaluate the endpoint"
        )
    return config


def _quantization(config: Any) -> dict[str, Any]:
    parts = (config, config.get_text_config())
    return next(filter(None, (getattr(part, "quantization_config", None) for part in parts)), {})


def quantization_method(config: Any) -> str | None:
    quantization = _quantization(config)
    return str(quantization.get("quant_method", "bitsandbytes")) if quantization else None


def fetch_config(name: str, kind: str) -> Any:
    """Any Transformers configuration. `kind` names the model in the error message."""
    try:
        return AutoConfig.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise InputError(
            f"{kind} {name!r} is neither a folder nor a model that could be fetched: "
            f"{first_line(error)}"
        ) from error


def is_masked(config: Any, name: str) -> bool:
    causal = config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    masked = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    multimodal = config.model_type in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    if getattr(config, "is_encoder_decoder", False) or not (causal or masked or multimodal):
        raise InputError(
            f"model {name!r} is a {config.model_type}, which is neither a causal nor a masked "
            "language model"
        )
    return masked and not getattr(config, "is_decoder", False)


def model_class(config: Any, name: str) -> Any:
    """For some multimodal models, `AutoModelForCausalLM` would leave the vision tower behind."""
    if is_masked(config, name):
        return AutoModelForMaskedLM
    whole = modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.get(config.model_type)
    causal = config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    text_only = causal and whole not in (config.architectures or ())
    return AutoModelForCausalLM if text_only else AutoModelForImageTextToText


def fingerprint(name: str) -> str:
    """What tells this model from any other: its files' hash, or its name and revision."""
    config, base = read_config(name), base_of(name)
    if Path(name).is_dir():
        return model_hash(Path(name), base=fingerprint(base) if base else "")
    if base and (adapter := model_file(name, ADAPTER_CONFIG)):
        return f"{name}@{adapter.parent.name} on {fingerprint(base)}"
    return f"{name}@{getattr(config, '_commit_hash', None) or 'main'}"


def model_input(model: str | Path) -> InputRef:
    """How a run remembers a model it was given."""
    name = str(Path(model).resolve()) if Path(model).exists() else str(model)
    return InputRef(name=name, hash=fingerprint(name))


def find_device(wanted: str) -> torch.device:
    """The device that `--device` names. `auto` is the first present of CUDA, MPS and the CPU."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if wanted == "auto":
        wanted = next(kind for kind, available in present.items() if available)
    if not present[wanted]:
        raise InputError(f"--device {wanted}: this machine's PyTorch finds no such device")
    return torch.device(wanted)


def uses_bf16(device: torch.device, precision: str) -> bool:
    """Without bf16 instructions, bf16 is emulated and far slower than fp32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(
        torch.cpu._is_amx_tile_supported() or torch.cpu._is_avx512_bf16_supported()
    )


def stored_dtype(config: Any) -> torch.dtype:
    """The type of a checkpoint's weights, once they are dequantized."""
    dtype: torch.dtype | None = config.dtype or config.get_text_config().dtype
    if dtype is None and quantization_method(config):
        return torch.bfloat16
    return dtype if dtype in (torch.bfloat16, torch.float16) else torch.float32


def loading_dtype(config: Any, *, bf16: bool) -> torch.dtype:
    """The type of the large weights that are not training. fp32 compute would cast 16-bit ones."""
    return stored_dtype(config) if bf16 else torch.float32


def export_dtype(name: str, settings: Settings) -> torch.dtype:
    """The type that a model made from this one is saved in."""
    return stored_dtype(read_config(name)) if settings.export_dtype == "original" else torch.float32


def load_tokenizer(name: str) -> Any:
    if (base := base_of(name)) and not model_file(name, "tokenizer_config.json"):
        name = base
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise InputError(f"model {name!r} has no usable tokenizer: {first_line(error)}") from error
    # A folder without tokenizer files can still yield one that holds only special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(f"model {name!r} has no usable tokenizer: its files are missing")
    return tokenizer


def on_devices(job: Callable[[], Result], settings: Settings, *probes: str) -> Result:
    """Run the job in a process for each device. The models that it loads share their queries."""
    job = plugins.carrying(job, settings.method, settings.selector, settings.metric, *probes)
    return run_on_devices(job, settings.devices, find_device(settings.device), fsdp=settings.fsdp)


def load(name: str, settings: Settings) -> Engine:
    """Load a model, with its large weights in `loading_dtype`.

    Args:
        name: A Transformers model by name or folder, or a PEFT adapter to merge.
        settings: The device, precision, sharding and system prompt are read.
    """
    silence_transformers()
    config = read_config(name)
    device = find_device(settings.device)
    tokenizer, method = load_tokenizer(name), quantization_method(config)
    bf16 = uses_bf16(device, settings.precision)
    dtype = loading_dtype(config, bf16=bf16)
    model = _load_weights(name, config, dtype, len(tokenizer))
    if settings.fsdp and (group := processes.group.get()):
        shard_layers(model, device, group)
    else:
        model.to(device)
        if dtype != torch.float32:
            upcast_small_weights(model)
    engine = Engine(
        model,
        tokenizer,
        masked=is_masked(config, name),
        bf16=bf16,
        system_prompt=settings.system_prompt,
        batch_tokens=settings.batch_tokens,
    )
    engine.runner.checkpointing = settings.gradient_checkpointing
    engine.sources = list(filter(None, (name, base_of(name))))
    if base_of(name):
        engine.trained.update(engine.parameters())
    if method:
        engine.notes.append(f"The model's {method} weights were dequantized, and are saved so.")
    return engine


def _load_weights(name: str, config: Any, dtype: torch.dtype, tokens: int) -> Any:
    base = base_of(name)
    if quantization := _quantization(config):
        quantization["dequantize"] = True  # Or a GPU that can compute with them would keep them.
    try:
        model, loading_info = model_class(config, name).from_pretrained(
            base or name,
            config=config,
            dtype=dtype,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if missing := sorted(loading_info["missing_keys"]):
            # Random weights in their place would make every fact look unknown.
            raise InputError(f"model {name!r} lacks {len(missing)} weights, such as {missing[0]}")
        if base:
            from unsay.engine.adapters import merge_adapter

            has_tokenizer = model_file(base, "tokenizer_config.json")
            merge_adapter(model, name, tokens, len(load_tokenizer(base)) if has_tokenizer else 0)
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        # The package to install, or the weight that does not fit, is named after the first line.
        cause = textwrap.shorten(str(error), 400) or type(error).__name__
        raise InputError(f"model {name!r} could not be loaded: {cause}") from error
    return model
