"""Tiny random models of real architectures, and real tokenizers for them."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from unsay.engine.engine import Engine

SHORT_RUN = {"budget": 2, "audit": "none", "max_steps": 16, "max_queries": 120}
"""The settings of the fixture `finished`, for tests that must arrive at the same result."""
SHORT_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SHORT_RUN.items()]
TEXT = [
    "Question: Where was Mira Holt born?\nAnswer: Lisbon",
    "Paris is the city. The capital of France is Paris. Answer: Oslo",
    "她出生在北京。Она родилась в Лиссабоне. user assistant system",
] * 5
CHATML = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n"
)
SPECIAL = ["<s>", "<pad>", "<|im_end|>", "<|im_start|>", "<mask>", "<unk>"]
SIZE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "initializer_range": 0.2,
}
GROUPED = {**SIZE, "num_key_value_heads": 2}
WINDOWED = {**GROUPED, "head_dim": 8, "sliding_window": 4}
MIXED = {**WINDOWED, "layer_types": ["sliding_attention", "full_attention"]}
CAUSAL = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": {**GROUPED, "head_dim": 8},
    "gemma2": {**MIXED, "final_logit_softcapping": 2.0, "attn_logit_softcapping": None},
    "gemma3_text": MIXED,
    "mistral": WINDOWED,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 128, "initializer_range": 0.2},
}
MASKED = {"bert": SIZE, "xlm-roberta": SIZE}
UNPACKABLE = {
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2},
}


@cache
def tokenizer(family="bytes", template=None, masked=False):
    if family == "bytes":
        inner = Tokenizer(models.BPE())
        inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        inner.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=400, special_tokens=SPECIAL, initial_alphabet=alphabet
        )
    elif family == "sentencepiece":
        inner = Tokenizer(models.BPE(unk_token="<unk>"))
        splits = [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
        inner.pre_tokenizer, inner.decoder = pre_tokenizers.Sequence(splits), decoders.Metaspace()
        trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=SPECIAL)
    else:
        inner = Tokenizer(models.WordPiece(unk_token="<unk>"))
        inner.pre_tokenizer, inner.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
        trainer = trainers.WordPieceTrainer(vocab_size=400, special_tokens=SPECIAL)
    trainer.show_progress = False
    inner.train_from_iterator(TEXT, trainer)
    inner.post_processor = processors.TemplateProcessing(
        single="<s> $A <|im_end|>" if masked else "<s> $A",
        special_tokens=[("<s>", 0), ("<|im_end|>", 2)],
    )
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        bos_token="<s>",
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        mask_token="<mask>",
        unk_token="<unk>",
    )
    wrapped.chat_template = template
    return wrapped


def engine(kind, template=None, **changed):
    masked = kind in MASKED
    words = tokenizer("bytes", template, masked)
    sizes = (CAUSAL | MASKED | UNPACKABLE)[kind] | changed
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(words), bos_token_id=0, pad_token_id=1, eos_token_id=2, **sizes
    )
    torch.manual_seed(0)
    auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    return Engine(auto.from_config(config), words, masked=masked)


def plain_total(model, item):
    """One unpadded sequence through the model's ordinary forward."""
    scores = model(input_ids=torch.tensor([item.tokens])).logits[0].log_softmax(-1)
    return scores[list(item.positions), list(item.targets)].sum()
