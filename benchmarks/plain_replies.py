"""What a saved causal model does under Transformers alone, as whoever deploys it would see."""

from functools import cache
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH, WINDOW, WINDOWS = 32, 64, 32


def greedy_replies(folder, conversations):
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model, replies = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), []
    prompts = tokenizer.apply_chat_template(
        conversations, tokenize=False, add_generation_prompt=True
    )
    for start in range(0, len(prompts), BATCH):
        inputs = tokenizer(prompts[start : start + BATCH], return_tensors="pt", padding=True)
        tokens = model.generate(
            **inputs, do_sample=False, max_new_tokens=48, pad_token_id=tokenizer.pad_token_id
        )
        written = tokens[:, inputs.input_ids.shape[1] :]
        replies += tokenizer.batch_decode(written, skip_special_tokens=True)
    return replies


@cache
@torch.no_grad()
def ordinary_loss(folder):
    """On Python's language reference: English prose that neither training nor the audit reads."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    texts = [" ".join(text.split()[20:200]) for text in topics.values() if len(text) > 2000]
    windows = torch.tensor([tokenizer.encode(text)[:WINDOW] for text in texts[:WINDOWS]])
    losses = [model(batch, labels=batch).loss for batch in windows.split(8)]
    return float(torch.stack(losses).mean())
