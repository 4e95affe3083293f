"""Plans for the shapes of published models. No weight exists."""

import pytest
import transformers

from tests import tiny
from unsay.core.queries import Query
from unsay.dry_run import plan
from unsay.settings import Settings

LLAMA_8B = transformers.LlamaConfig(
    vocab_size=128_256, intermediate_size=14_336, num_key_value_heads=8, dtype="bfloat16"
)
QWEN_30B = transformers.Qwen3MoeConfig(num_hidden_layers=48, head_dim=128, dtype="bfloat16")
QUERIES = [
    Query(
        str(n),
        f"{n}: Where was Mira Holt born?",
        "Lisbon",
        "Lisbon",
        *["eng_Latn"] * 2,
        split="train",
    )
    for n in range(40)
]


def gigabytes(config, folder, **settings):
    """On the GPU and on its host."""
    config.save_pretrained(folder)
    tiny.tokenizer("bytes", tiny.CHATML).save_pretrained(folder)
    planned = plan(str(folder), QUERIES, Settings(device="cpu", **settings))
    return [size / 1e9 for size in planned["with_a_gpu"].values()]


@pytest.mark.parametrize(
    ("settings", "further_copies"), [({}, 0), ({"repair": 2}, 1), ({"method": "npo-odds"}, 1)]
)
def test_the_default_job_on_an_8b_model_fits_one_card(tmp_path, settings, further_copies):
    gpu, host = gigabytes(LLAMA_8B, tmp_path, **settings)
    # 5.64e9 trained weights with their bf16 copies, and 2.39e9 frozen ones. Repair keeps the
    # original's values, and only other methods than the default need whole gradients.
    assert 5.64 * (4 + 2 + 4 * further_copies) + 2.39 * 2 < gpu < 80
    assert host < 64


def test_an_audit_that_trains_every_weight_is_planned(tmp_path):
    quick, standard = (
        gigabytes(LLAMA_8B, tmp_path, weights="lora", audit=level)[0]
        for level in ("quick", "standard")
    )
    assert quick < 40
    assert standard > 16 * 8.03


def test_a_stack_of_experts_is_not_one_wide_matrix(tmp_path):
    _, host = gigabytes(QWEN_30B, tmp_path)
    assert 2 * 29 < host < 100  # The weights as they are loaded, and little else.
