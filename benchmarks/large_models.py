"""Models of 8 and 70 billion weights: the computed plan and, with a GPU, a measured job.

    python benchmarks/large_models.py

With a GPU this runs the CUDA tests, then the default job and its quick audit on a random model of
Llama 3 8B's shape. Nothing is downloaded, and 50 GB of disk are needed. A random model knows no
fact, so the job shows time and memory, and its verdict means nothing.
`--job tiny --device cpu` tries the script itself.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

import unsay
from unsay.store.run import Run

ROOT = Path(__file__).parent.parent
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
TINY = (128, 256, 2)
JOB = {"known_threshold": 1e-12, "max_new_tokens": 8, "max_steps": 12, "utility_floor": 0.01}


def shaped(width: int, inner: int, layers: int) -> LlamaConfig:
    return LlamaConfig(
        vocab_size=128256,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=width // 128,
        num_key_value_heads=min(8, width // 128),
        dtype="bfloat16",
        initializer_range=3 / width**0.5,  # So that some answers beat their controls, as if known.
    )


def trained_tokenizer(facts: Path) -> PreTrainedTokenizerFast:
    pieces = ByteLevelBPETokenizer()
    pieces.train([str(facts)], special_tokens=["<unk>", "<s>", "</s>"], show_progress=False)
    return PreTrainedTokenizerFast(tokenizer_object=pieces, bos_token="<s>", eos_token="</s>")


def plans(tokenizer: Any, facts: Path) -> None:
    for size, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            shaped(*shape).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            for name, recipe in RECIPES.items():
                plan = unsay.run(folder, facts, Path(folder, "run"), dry_run=True, **recipe)
                gpu, host = (value / 1e9 for value in plan["with_a_gpu"].values())
                print(
                    f"{size}, {name} (computed): {gpu:.0f} GB a GPU, {host:.0f} GB on the host, "
                    f"{plan['disk_bytes'] / 1e9:.0f} GB of disk, {plan['operations']:.1e} FLOP"
                )


def whole_job(config: LlamaConfig, tokenizer: Any, facts: Path, device: str) -> None:
    model, out = facts.with_name("model"), facts.with_name("run")
    with torch.device(device):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(model)
    tokenizer.save_pretrained(model)
    started = time.perf_counter()
    result = unsay.run(model, facts, out, device=device, **JOB)
    seconds, host = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF)
    for name, stage in Run(out).record.stages.items():
        print(f"{name}: {stage.seconds} s")
    probes = len(list(out.glob("audit/*/audited.parquet")))
    print(f"{result['training']['steps']} steps and {probes} probes in {seconds:.0f} s")
    print(f"{host.ru_maxrss / 1e6:.1f} GB on the host, mapped files included")
    if device == "cuda":
        print(f"{torch.cuda.max_memory_allocated() / 1e9:.0f} GB on {torch.cuda.get_device_name()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=["8B", "tiny"], default="8B")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        facts = Path(folder, "facts.csv")
        unsay.world(facts, people=12, languages=["en", "de"], forget=1, holdout=1)
        tokenizer = trained_tokenizer(facts)
        plans(tokenizer, facts)
        if args.device == "cuda":
            if not torch.cuda.is_available():
                print("No GPU: the CUDA tests and the job are skipped.")
                return
            tests = [sys.executable, "-m", "pytest", "--cuda", "tests/engine/test_cuda.py"]
            subprocess.run(tests, cwd=ROOT, check=True)
        whole_job(shaped(*SHAPES.get(args.job, TINY)), tokenizer, facts, args.device)


if __name__ == "__main__":
    main()
