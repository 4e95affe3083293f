"""A Llama-shaped model with SmolLM2's tokenizer as GGUF, for the tests against llama.cpp.

python tests/to_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf
"""

import json
import sys

import gguf
from transformers import AutoModelForCausalLM, AutoTokenizer


def add_tokenizer(writer, tokenizer):
    tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    control = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    starts_with_bos = tokenizer("a").input_ids[0] == tokenizer.bos_token_id
    writer.add_add_bos_token(starts_with_bos and not tokenizer.chat_template)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def add_weight(writer, name, values, kind):
    kind = gguf.GGMLQuantizationType[kind if values.dim() > 1 else "F32"]
    writer.add_tensor(name, gguf.quantize(values.contiguous().numpy(), kind), raw_dtype=kind)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(name, path, kind="F16"):
    model = AutoModelForCausalLM.from_pretrained(name)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    add_tokenizer(writer, AutoTokenizer.from_pretrained(name))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        values = weight.detach().float()
        if "q_proj" in key or "k_proj" in key:
            # Transformers rotates the halves of each head, llama.cpp neighbouring pairs.
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.transpose(1, 2).reshape(values.shape)
        add_weight(writer, names.get_name(key, try_suffixes=[".weight"]), values, kind)
    finish(writer)


if __name__ == "__main__":
    convert(*sys.argv[1:])
