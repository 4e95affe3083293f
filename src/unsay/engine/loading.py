"""Finding a model, the device to run it on, and the precision to compute in."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer
from transformers.models.auto import modeling_auto

from unsay.core.errors import InputError, first_line
from unsay.core.files import model_hash, read_json
from unsay.engine.distributed.replicas import FsdpConfig
from unsay.engine.distributed.runtime import process_group
from unsay.engine.engine import ROW_TOKENS, Engine
from unsay.settings import Settings
from unsay.store.record import InputRef

_ADAPTER = "adapter_config.json"


def silence_transformers() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def _base_of(name: str) -> str | None:
    """The model that a folder of PEFT adapters belongs on."""
    folder = Path(name)
    if (folder / "config.json").exists() or not (folder / _ADAPTER).is_file():
        return None
    if not (base := read_json(folder / _ADAPTER).get("base_model_name_or_path")) or base == name:
        raise InputError(f"{folder / _ADAPTER} names no base model")
    return str(base)


def read_config(name: str) -> Any:
    """The configuration of a causal or masked language model. Any other is an `InputError`."""
    if "://" in name:
        raise InputError("this needs a model's weights; an endpoint allows only `unsay evaluate`")
    path = Path(name := _base_of(name) or name)
    if path.exists() and not (path / "config.json").is_file():
        raise InputError(f"model {name!r} is not a Transformers folder: it has no config.json")
    if not path.exists() and (path.is_absolute() or name.startswith(".") or name.count("/") > 1):
        raise InputError(f"model folder {name!r} does not exist")
    config = fetch_config(name, "model")
    is_masked(config, name)
    return config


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
    if getattr(config, "is_encoder_decoder", False) or not (causal or masked):
        raise InputError(
            f"model {name!r} is a {config.model_type}, which is neither a causal nor a masked "
            "language model"
        )
    return masked and not getattr(config, "is_decoder", False)


def model_class(config: Any, name: str) -> Any:
    return AutoModelForMaskedLM if is_masked(config, name) else AutoModelForCausalLM


def fingerprint(name: str) -> str:
    """What tells this model from any other: its files' hash, or its name and revision."""
    config = read_config(name)
    if not Path(name).is_dir():
        return f"{name}@{getattr(config, '_commit_hash', None) or 'main'}"
    return model_hash(Path(name), base=fingerprint(base) if (base := _base_of(name)) else "")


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


def export_dtype(name: str, settings: Settings) -> torch.dtype:
    """The type that a model made from this one is saved in."""
    stored: torch.dtype = read_config(name).dtype
    kept = settings.export_dtype == "original" and stored in (torch.bfloat16, torch.float16)
    return stored if kept else torch.float32


def load_tokenizer(name: str) -> Any:
    if not (Path(name) / "tokenizer_config.json").exists():
        name = _base_of(name) or name
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise InputError(f"model {name!r} has no usable tokenizer: {first_line(error)}") from error
    # A folder without tokenizer files can still yield one that holds only special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(f"model {name!r} has no usable tokenizer: its files are missing")
    return tokenizer


def load(name: str, settings: Settings) -> Engine:
    """Load a model, with fp32 weights so that small updates are not rounded away.

    Args:
        name: A Transformers model by name or folder, or a folder of PEFT adapters to merge.
        settings: The device, precision, number of processes and system prompt are read.
    """
    silence_transformers()
    config = read_config(name)
    device = find_device(settings.device)
    group = process_group(settings.devices, device)
    if settings.fsdp and not group:
        raise InputError("--fsdp needs --devices 2 or more, or a launcher such as torchrun")
    weights_device = torch.device("cpu") if settings.fsdp else device
    tokenizer, base = load_tokenizer(name), _base_of(name)
    try:
        model, loading_info = model_class(config, name).from_pretrained(
            base or name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        if base:
            from peft import PeftModel

            model = PeftModel.from_pretrained(model, name).merge_and_unload()
            vars(model).pop("peft_config", None)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise InputError(f"model {name!r} could not be loaded: {first_line(error)}") from error
    if missing := sorted(loading_info["missing_keys"]):
        # Random weights in their place would make every fact look unknown.
        raise InputError(f"model {name!r} lacks {len(missing)} weights, such as {missing[0]}")
    engine = Engine(
        model.to(weights_device),
        tokenizer,
        masked=is_masked(config, name),
        bf16=uses_bf16(weights_device, settings.precision),
        system_prompt=settings.system_prompt,
    )
    engine.group, engine.runner.checkpointing = group, settings.gradient_checkpointing
    if settings.fsdp:
        engine.fsdp = FsdpConfig(device.type, uses_bf16(device, settings.precision))
        engine.runner.capacity = min(ROW_TOKENS[device.type], engine.max_length)
    if settings.batch_tokens:
        engine.runner.capacity = min(settings.batch_tokens, engine.runner.capacity)
    return engine
