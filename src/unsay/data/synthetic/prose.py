"""Ordinary text, on which a model's fluency is protected in training and measured in the audit."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Literal

import regex

from unsay.core.queries import BLANK, PromptCompletion, as_running_text
from unsay.data.synthetic.catalog import SLOT, codes, wordings

_MASKED_WORDS = 3


@cache
def _prose() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def passages(
    language: str, side: Literal["training", "audit"], *, masked: bool
) -> list[PromptCompletion]:
    """Text to continue, or for a masked model to fill in.

    A language with no prose of its own is protected by its built-in questions, and not measured.
    """
    texts = _prose().get(language, {}).get(side, [])
    if not texts and side == "training" and language in codes():
        questions = (text for kinds in wordings(language).wide.values() for text in kinds.values())
        texts = [" ".join(SLOT.sub("", text).split()) for text in questions][::6]
    if not masked:
        return list(filter(None, (as_running_text(text, share=0) for text in texts)))
    return [
        PromptCompletion(text[: word.start()] + BLANK + text[word.end() :], "", word[0])
        for text in texts
        for word in list(regex.finditer(r"\b\p{L}{3,8}\b", text))[2::5][:_MASKED_WORDS]
    ]
