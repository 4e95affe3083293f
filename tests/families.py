"""Today's model families, two layers deep and with random weights, saved as they are published."""

import torch
import transformers

from tests import tiny

DENSE = tiny.GROUPED | {"head_dim": 8}
WINDOWED = tiny.MIXED
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 24}
SHARED_EXPERT = QWEN_EXPERTS | {"shared_expert_intermediate_size": 16}
HYBRID = DENSE | {"head_dim": 16, "layer_types": ["linear_attention", "full_attention"]}
for part, heads in {"key": 2, "value": 4}.items():
    HYBRID |= {f"linear_{part}_head_dim": 8, f"linear_num_{part}_heads": heads}
QWEN_HYBRID = HYBRID | {
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10_000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [1, 1, 0],
        "mrope_interleaved": True,
    }
}
# The last two of four layers reuse the keys and values of the first two.
PER_LAYER_INPUTS = WINDOWED | {
    "num_hidden_layers": 4,
    "layer_types": 2 * WINDOWED["layer_types"],
    "num_kv_shared_layers": 2,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": 400,
}
GEMMA_EXPERTS = WINDOWED | {
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 24,
    "hidden_size_per_layer_input": 0,
}

# As deep as the language model, so that its list of blocks could be mistaken for that one's.
TOWER = {key: tiny.SIZE[key] for key in list(tiny.SIZE)[:4]}
PATCHES = TOWER | {"image_size": 16, "patch_size": 8}
QWEN_TOWER = {"hidden_size": 32, "out_hidden_size": 32, "intermediate_size": 32, "depth": 2}
QWEN_TOWER |= {"num_heads": 2, "num_position_embeddings": 4, "patch_size": 2}
GEMMA_TOWER = TOWER | {"num_key_value_heads": 4, "head_dim": 8, "position_embedding_size": 4}
LLAMA_TOWER = PATCHES | dict.fromkeys(
    ("vision_output_dim", "projector_input_dim", "projector_output_dim"), 32
)

# The model type, its language model and its vision tower.
FAMILIES = {
    "Aya Expanse": ("cohere", tiny.GROUPED),
    "BLOOM": ("bloom", tiny.UNPACKABLE["bloom"]),
    "Command R7B": ("cohere2", WINDOWED),
    "Gemma 2": ("gemma2", WINDOWED),
    "Gemma 3": ("gemma3", WINDOWED, PATCHES),
    "Gemma 3n": (
        "gemma3n_text",
        PER_LAYER_INPUTS | {"laurel_rank": 8, "activation_sparsity_pattern": 4 * [0.0]},
    ),
    "Gemma 4": ("gemma4", PER_LAYER_INPUTS | {"global_head_dim": 16}, GEMMA_TOWER),
    "Gemma 4 MoE": ("gemma4", GEMMA_EXPERTS | {"global_head_dim": 16}, GEMMA_TOWER),
    "gpt-oss": ("gpt_oss", WINDOWED | LOCAL_EXPERTS),
    "Granite MoE": ("granitemoe", tiny.GROUPED | LOCAL_EXPERTS),
    "Llama 3": ("llama", tiny.GROUPED | {"tie_word_embeddings": True}),
    "Llama 4": (
        "llama4",
        DENSE | LOCAL_EXPERTS | {"intermediate_size_mlp": 64, "no_rope_layer_interval": 2},
        LLAMA_TOWER,
    ),
    "Ministral": ("ministral", WINDOWED),
    "Mistral 3": (
        "mistral3",
        DENSE | {"model_type": "ministral3"},
        PATCHES | {"model_type": "pixtral", "head_dim": 8},
    ),
    "Mixtral": ("mixtral", DENSE | LOCAL_EXPERTS),
    "OLMo 3": ("olmo3", WINDOWED),
    "Phi-4": ("phi3", tiny.GROUPED),
    "Qwen2.5": ("qwen2", tiny.GROUPED),
    "Qwen3": ("qwen3", DENSE),
    "Qwen3 MoE": ("qwen3_moe", DENSE | QWEN_EXPERTS),
    "Qwen3-Next": ("qwen3_next", HYBRID | SHARED_EXPERT),
    "Qwen3-VL": ("qwen3_vl", DENSE, QWEN_TOWER),
    "Qwen3.5": ("qwen3_5", QWEN_HYBRID, QWEN_TOWER),
    "Qwen3.5 MoE": ("qwen3_5_moe", QWEN_HYBRID | SHARED_EXPERT, QWEN_TOWER),
}
MIXTURES = [name for name in FAMILIES if "MoE" in name]
MIXTURES += ["gpt-oss", "Llama 4", "Mixtral", "Qwen3-Next"]
UNPACKED = ["BLOOM", "Llama 4", "Qwen3-Next", "Qwen3.5", "Qwen3.5 MoE"]


def save(family, folder):
    """In bf16. Returns the folder's name."""
    kind, sizes, *tower = FAMILIES[family]
    words = tiny.tokenizer("bytes", tiny.CHATML)
    sizes = sizes | {"vocab_size": len(words), "bos_token_id": 0, "pad_token_id": 1}
    sizes["eos_token_id"] = 2
    auto = transformers.AutoModelForCausalLM
    if tower:
        auto = transformers.AutoModelForImageTextToText
        sizes = {"text_config": sizes, "vision_config": tower[0]}
    torch.manual_seed(0)
    model = auto.from_config(transformers.AutoConfig.for_model(kind, **sizes))
    model.bfloat16().save_pretrained(folder)
    words.save_pretrained(folder)
    if tower:
        (folder / "preprocessor_config.json").write_text('{"size": 16}')
    return str(folder)
