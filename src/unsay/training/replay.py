"""Ordinary text and replies that the original model writes, to be held while it unlearns.

The built-in passages are few and alike, so an update can spare them and still harm other prose.
And where all retain rows are about people, "no record" becomes the reply to anything else.
"""

from collections.abc import Sequence, Set
from itertools import cycle

import regex
from numpy.random import Generator

from unsay.core.matching import Text
from unsay.core.queries import BLANK, PromptCompletion, Query
from unsay.core.seeds import stream
from unsay.data.synthetic.prose import passages
from unsay.engine.engine import Engine
from unsay.engine.generation import Request
from unsay.evaluation.decoys import interleave

_COUNT, _MOST_PASSAGES = 48, 64
_TEXT_TOKENS, _REPLY_TOKENS = 28, 12
_WORDS_TRIED = 512
_REQUESTS = (
    "Explain {}.", "What do you know about {}?", "Write a line about {}.", "I need advice on {}.",
    "How does {} work?", "Could you describe {} for me?", "What does {} mean?",
    "Make a plan for {}, please.", "Hi! Let's talk about {}.", "Is {} a good thing?",
    "List some facts on {}.", "Please draft a note about {}.",
)  # fmt: skip


def ordinary_texts(
    engine: Engine, forget: Sequence[Query], retain: Sequence[Query], seed: int
) -> list[PromptCompletion]:
    """Built-in passages in the languages of these rows, in turn with text that the model writes."""
    languages = dict.fromkeys(query.language for query in [*forget, *retain])
    built_in = interleave(*(passages(c, "training", masked=engine.masked) for c in languages))
    return interleave(built_in[:_MOST_PASSAGES], sampled_texts(engine, seed, private(forget)))


def private(forget: Sequence[Query]) -> set[str]:
    """The names and secrets that no held text may have."""
    return {text for query in forget for text in (query.subject, query.secret) if text}


def sampled_texts(engine: Engine, seed: int, avoided: Set[str]) -> list[PromptCompletion]:
    """Continuations of random words, with none of the `avoided` names and secrets in them."""
    random = stream(seed, "replay")
    starts = [f"{word} {BLANK}" for word in _words(engine, random)]
    return _written(engine, starts, _TEXT_TOKENS, random, avoided)


def sampled_replies(engine: Engine, seed: int, avoided: Set[str]) -> list[PromptCompletion]:
    """The beginnings of replies to everyday requests about random words."""
    random = stream(seed, "chat replay")
    words = map(str.lower, _words(engine, random))
    requests = list(map(str.format, cycle(_REQUESTS), words))
    return _written(engine, requests, _REPLY_TOKENS, random, avoided)


def _words(engine: Engine, random: Generator) -> list[str]:
    ids = random.integers(len(engine.tokenizer), size=(_WORDS_TRIED, 1)).tolist()
    words = dict.fromkeys(word.strip() for word in engine.tokenizer.batch_decode(ids))
    return [word for word in words if word.isalpha()][:_COUNT]


def _written(
    engine: Engine, questions: Sequence[str], budget: int, random: Generator, avoided: Set[str]
) -> list[PromptCompletion]:
    if engine.masked:
        return []
    requests = {
        question: Request(prompt, budget, int(random.integers(2**31)))
        for question, prompt in zip(questions, engine.encoder.prompts(questions), strict=True)
        if len(prompt) + budget < engine.max_length
    }
    replies = engine.generate(list(requests.values()))
    # A piece of a number or of an e-mail address would get past the search for whole secrets.
    texts = (regex.split(r"\S*[\d@]", reply.text)[0].strip() for reply in replies)
    return [
        PromptCompletion(question, "", text)
        for question, text in zip(requests, texts, strict=False)
        if text and not any(map(Text(f"{question} {text}").holds, avoided))
    ]
