"""Ordinary text that the original model writes itself, to be held while it unlearns.

The built-in passages are few and alike, so an update can spare them and still harm other prose.
"""

from collections.abc import Set

import regex

from unsay.core.matching import Text
from unsay.core.queries import BLANK, PromptCompletion
from unsay.core.seeds import stream
from unsay.engine.engine import Engine
from unsay.engine.generation import Request

_TEXTS = 48
_TOKENS = 28
_WORDS_TRIED = 512


def sampled_texts(engine: Engine, seed: int, avoided: Set[str]) -> list[PromptCompletion]:
    """Continuations of random words, with none of the `avoided` names and secrets in them."""
    if engine.masked:
        return []
    random = stream(seed, "replay")
    ids = random.integers(len(engine.tokenizer), size=(_WORDS_TRIED, 1)).tolist()
    words = dict.fromkeys(word.strip() for word in engine.tokenizer.batch_decode(ids))
    starts = [f"{word} {BLANK}" for word in words if word.isalpha()][:_TEXTS]
    requests = [
        Request(prompt, _TOKENS, int(random.integers(2**31)))
        for prompt in engine.encoder.prompts(starts)
        if len(prompt) + _TOKENS < engine.max_length
    ]
    # A piece of a number or of an e-mail address would get past the search for whole secrets.
    texts = (regex.split(r"\S*[\d@]", reply.text)[0].strip() for reply in engine.generate(requests))
    return [
        PromptCompletion(start, "", text)
        for start, text in zip(starts, texts, strict=False)
        if text and not any(map(Text(start + text).holds, avoided))
    ]
