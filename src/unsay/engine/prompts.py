"""From text to tokens: the chat template, the cloze blank, and which tokens are the secret."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from unsay.core.errors import InputError, first_line
from unsay.core.queries import BLANK, PromptCompletion, continues
from unsay.engine.packing import Tokens, common_prefix

# Some templates print today's date, which would change every score overnight.
_FROZEN_DATE = datetime(2025, 1, 1)
_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_SLOT = "\ue000question\ue000"


@dataclass(frozen=True, slots=True)
class TokenizedExample:
    """Model input, the positions whose output is read, and the token expected at each."""

    tokens: Tokens
    positions: Tokens
    targets: Tokens


class _Text(NamedTuple):
    """Template, user's text, template, reply. Only the templates may hold control tokens."""

    head: str
    question: str
    tail: str
    reply: str


class _Encoded(NamedTuple):
    tokens: list[int]
    offsets: list[tuple[int, int]]


class PromptEncoder:
    """Tokenises for one model.

    Args:
        tokenizer: The model's. A causal model with a chat template is prompted through it.
        masked: Whether the model fills masks instead of continuing text.
        max_length: The most tokens that the model takes.
        system_prompt: Replaces the template's own.
    """

    def __init__(
        self, tokenizer: Any, *, masked: bool, max_length: int, system_prompt: str | None = None
    ) -> None:
        self.tokenizer = tokenizer
        self.masked = masked
        self.max_length = max_length
        self.chat = not masked and bool(tokenizer.chat_template)
        self._head, self._tail = self._template(system_prompt) if self.chat else ("", "")
        self._controls = tuple(
            token.content for token in tokenizer.added_tokens_decoder.values() if token.special
        )
        self._before, self._after = self._frame()
        self._is_space = cache(
            lambda token: not tokenizer.convert_ids_to_tokens(token).strip("▁Ġ ")
        )

    def examples(
        self, completions: Sequence[PromptCompletion], *, whole_reply: bool = False
    ) -> list[TokenizedExample | None]:
        """Tokenise completions, to be scored on their secrets.

        Args:
            completions: Questions with their replies.
            whole_reply: Score a causal model on all of the reply and on its ending instead.

        Returns:
            An example for each, or None where it is too long or not in the vocabulary.
        """
        laid_out = [self._lay_out(completion) for completion in completions]
        encoded = self._encode([text for text, _ in laid_out])
        examples = []
        for completion, (_, start), tokens in zip(completions, laid_out, encoded, strict=True):
            stop = start + len(completion.secret)
            if whole_reply and not self.masked:
                start, stop = start - len(completion.lead), stop + len(completion.rest)
            examples.append(
                self._example(tokens, start, stop, ending=whole_reply and not self.masked)
            )
        return examples

    def prompts(self, questions: Sequence[str]) -> list[Tokens]:
        """What a causal model is given to continue."""
        texts = [self._prompt(question) for question in questions]
        return [tuple(encoded.tokens) for encoded in self._encode(texts)]

    def is_chat(self, question: str) -> bool:
        return self.chat and not continues(question)

    def _template(self, system_prompt: str | None) -> tuple[str, str]:
        messages = [{"role": "user", "content": _SLOT}]
        if system_prompt is not None:
            messages.insert(0, {"role": "system", "content": system_prompt})
        try:
            template = self.tokenizer.get_chat_template()
            rendered = self.tokenizer.apply_chat_template(
                messages,
                chat_template=_CLOCK.sub(lambda at: repr(_FROZEN_DATE.strftime(at[2])), template),
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
            head, tail = rendered.split(_SLOT)
        except Exception as error:
            raise InputError(f"the model's chat template failed: {first_line(error)}") from error
        return head, tail

    def _frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before and after plain text."""
        bare = self.tokenizer("a", add_special_tokens=False)["input_ids"]
        framed = self.tokenizer("a")["input_ids"]
        start = next((i for i in range(len(framed)) if framed[i : i + len(bare)] == bare), 0)
        return framed[:start], framed[start + len(bare) :] if self.masked else []

    def _prompt(self, question: str) -> _Text:
        if continues(question):
            return _Text("", question.partition(BLANK)[0].rstrip(), "", "")
        if self.chat:
            return _Text(self._head, question, self._tail, "")
        return _Text("", f"Question: {question}\nAnswer:", "", "")

    def _lay_out(self, completion: PromptCompletion) -> tuple[_Text, int]:
        """The whole text, and the character at which the secret starts."""
        question, lead, secret, rest = completion
        before, blank, after = question.partition(BLANK)
        if self.masked:
            before = before if blank else question + " "
            return _Text("", before + lead + secret + rest + after, "", ""), len(before + lead)
        prompt = self._prompt(question)
        gap = "" if self.chat else " "
        if continues(question):
            gap = before[len(prompt.question) :]
        text = prompt._replace(reply=gap + lead + secret + rest)
        return text, len("".join(prompt)) + len(gap + lead)

    def _encode(self, texts: Sequence[_Text]) -> list[_Encoded]:
        # Prompt and reply are tokenised as one text, as the model met them in training.
        whole = self._tokenize(["".join(text) for text in texts], literal=False)
        results = []
        for text, encoded in zip(texts, whole, strict=True):
            turn = len(text.head) + len(text.question) + len(text.tail)
            # A chat model starts its reply with a fresh token, whatever the template ends in.
            fused = text.tail and any(start < turn < stop for start, stop in encoded.offsets)
            if fused or any(mark in text.question or mark in text.reply for mark in self._controls):
                encoded = self._encode_apart(text)
            if not (text.head or text.tail):  # A chat template brings its own start token.
                encoded = _Encoded(
                    self._before + encoded.tokens + self._after,
                    [(0, 0)] * len(self._before) + encoded.offsets + [(0, 0)] * len(self._after),
                )
            results.append(encoded)
        return results

    def _encode_apart(self, text: _Text) -> _Encoded:
        """Keep text that looks like a control token as text."""
        joined, shift = _Encoded([], []), 0
        for part, literal in zip(text, (False, True, False, True), strict=True):
            (encoded,) = self._tokenize([part], literal=literal)
            joined.tokens.extend(encoded.tokens)
            joined.offsets.extend((start + shift, stop + shift) for start, stop in encoded.offsets)
            shift += len(part)
        return joined

    def _tokenize(self, texts: list[str], *, literal: bool) -> list[_Encoded]:
        if not texts:
            return []
        options = {"add_special_tokens": False, "split_special_tokens": literal, "verbose": False}
        if not self.tokenizer.is_fast:
            return [self._tokenize_slowly(text, options) for text in texts]
        batch = self.tokenizer(
            texts, return_offsets_mapping=True, return_attention_mask=False, **options
        )
        return list(map(_Encoded, batch["input_ids"], batch["offset_mapping"]))

    def _tokenize_slowly(self, text: str, options: dict[str, bool]) -> _Encoded:
        """Offsets for a tokenizer that gives none: a token ends where a prefix first holds it."""
        tokens = self.tokenizer(text, **options)["input_ids"]
        offsets: list[tuple[int, int]] = []
        for stop in range(1, len(text) + 1):
            complete = common_prefix(self.tokenizer(text[:stop], **options)["input_ids"], tokens)
            start = offsets[-1][1] if offsets else 0
            offsets.extend([(start, stop)] * (complete - len(offsets)))
        return _Encoded(tokens, offsets)

    def _example(
        self, encoded: _Encoded, start: int, stop: int, *, ending: bool
    ) -> TokenizedExample | None:
        tokens = encoded.tokens
        inside = [i for i, (a, b) in enumerate(encoded.offsets) if a < stop and b > start]
        # A lone word-start marker says nothing about the secret and would inflate its probability.
        while len(inside) > 1 and self._is_space(tokens[inside[0]]):
            del inside[0]
        unknown = self.tokenizer.unk_token_id
        if not inside or any(tokens[i] == unknown for i in inside):
            return None
        first, last = inside[0], inside[-1] + 1
        if ending and self.tokenizer.eos_token_id is not None:
            tokens, last = [*tokens[:last], self.tokenizer.eos_token_id], last + 1
        targets = tuple(tokens[first:last])
        if self.masked:
            hidden = tokens[:first] + [self.tokenizer.mask_token_id] * len(targets) + tokens[last:]
            example = TokenizedExample(tuple(hidden), tuple(range(first, last)), targets)
        else:
            example = TokenizedExample(
                tuple(tokens[: last - 1]), tuple(range(first - 1, last - 1)), targets
            )
        return (
            example
            if example.positions[0] >= 0 and len(example.tokens) <= self.max_length
            else None
        )
