"""Models of 8 and 70 billion weights: the computed plan and, with a GPU, every CUDA measurement.

    python benchmarks/large_models.py

With a GPU this runs the CUDA tests, the races of speed.py, and a random 8B-shaped model.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import unsay
from unsay.engine.engine import Engine
from unsay.engine.loading import load_tokenizer
from unsay.expansion.stage import prepare_table
from unsay.settings import Settings
from unsay.training.sweep import restoring_weights

ROOT = Path(__file__).parent.parent
FACTS = ROOT / "examples" / "capitals.csv"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPES = {"8B": (4096, 14336, 32), "70B": (8192, 28672, 80)}
RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "--gradient-checkpointing": {"gradient_checkpointing": True},
    "--weights lora --gradient-checkpointing": {"weights": "lora", "gradient_checkpointing": True},
}
RECIPES |= {
    f"{name}, with --fsdp --devices 8": recipe | {"fsdp": True, "devices": 8}
    for name, recipe in RECIPES.items()
}
STEPS = 3


def shaped(width: int, inner: int, layers: int) -> LlamaConfig:
    return LlamaConfig(
        vocab_size=128256,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=width // 128,
        num_key_value_heads=min(8, width // 128),
        dtype="bfloat16",
    )


def plans(tokenizer: Any) -> None:
    for size, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            shaped(*shape).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            for name, recipe in RECIPES.items():
                plan = unsay.run(folder, FACTS, Path(folder, "run"), dry_run=True, **recipe)
                gpu, host = (value / 1e9 for value in plan["with_a_gpu"].values())
                print(
                    f"{size}, {name} (computed): {gpu:.0f} GB a GPU, {host:.0f} GB on the host, "
                    f"{plan['disk_bytes'] / 1e9:.0f} GB of disk, {plan['operations']:.1e} FLOP"
                )


def throughput(config: LlamaConfig, tokenizer: Any, device: str) -> str:
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    engine, settings = Engine(model, tokenizer, bf16=device == "cuda"), Settings(max_new_tokens=1)
    queries = prepare_table(FACTS, settings).queries
    examples = list(filter(None, engine.encoder.examples([query.completion for query in queries])))
    started = time.perf_counter()
    engine.score(examples)
    rate = len(examples) / (time.perf_counter() - started)
    with restoring_weights(engine, queries, settings) as begin:
        trial = begin(["eng_Latn"])
        started = time.perf_counter()
        trial.advance(STEPS)
        engine.score(examples[:1])  # Waits for the device.
        seconds = (time.perf_counter() - started) / STEPS
    return f"{rate:.0f} queries/s, {seconds:.1f} s a step, {engine.runner.capacity} tokens a batch"


def main() -> None:
    tokenizer = load_tokenizer(TOKENIZER)
    plans(tokenizer)
    if not torch.cuda.is_available():
        print("No GPU: the CUDA tests and benchmarks are skipped.")
        return
    subprocess.run([sys.executable, "-m", "pytest", ROOT / "tests/engine/test_cuda.py"], check=True)
    subprocess.run([sys.executable, ROOT / "benchmarks/speed.py", "--device", "cuda"], check=True)
    speed = throughput(shaped(*SHAPES["8B"]), tokenizer, "cuda")
    peak = torch.cuda.max_memory_allocated() / 1e9
    print(f"8B on {torch.cuda.get_device_name()}: {speed}")
    print(f"Peak, with a copy of the trained weights to go back to: {peak:.0f} GB")


if __name__ == "__main__":
    main()
