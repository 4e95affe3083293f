"""From text to tokens: the chat template, the cloze blank, and which tokens are the secret."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from unsay.core.queries import BLANK, PromptCompletion, continues, turns
from unsay.engine.packing import Tokens, common_prefix
from unsay.engine.templates import ChatTemplate

_PLAIN_TURNS = {"system": "{}\n\n", "user": "Question: {}\n", "assistant": "Answer: {}\n\n"}


@dataclass(frozen=True, slots=True)
class TokenizedExample:
    """Model input, the positions whose output is read, and the token expected at each."""

    tokens: Tokens
    positions: Tokens
    targets: Tokens


class _Text(NamedTuple):
    prompt: list[str]
    """Template, a turn's text, template and so on. Only the templates may hold control tokens."""
    reply: str = ""

    @property
    def parts(self) -> list[str]:
        return [*self.prompt, self.reply]


def _plain(text: str) -> _Text:
    return _Text(["", text, ""])


def _is_cloze(question: str) -> bool:
    """In a conversation, a blank is a part of the user's message."""
    return continues(question) and len(turns(question)) == 1


class _Encoded(NamedTuple):
    tokens: list[int]
    offsets: list[tuple[int, int]]


class PromptEncoder:
    """Tokenises for one model.

    Args:
        tokenizer: The model's. A causal model with a chat template is prompted through it.
        masked: Whether the model fills masks instead of continuing text.
        max_length: The most tokens that the model takes.
        system_prompt: Replaces the template's own, where a conversation has no system turn.
    """

    def __init__(
        self, tokenizer: Any, *, masked: bool, max_length: int, system_prompt: str | None = None
    ) -> None:
        self.tokenizer = tokenizer
        self.masked = masked
        self.max_length = max_length
        self.chat = not masked and bool(tokenizer.chat_template)
        self._template = ChatTemplate(tokenizer, system_prompt) if self.chat else None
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
        return self.chat and not _is_cloze(question)

    def _frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before and after plain text."""
        bare = self.tokenizer("a", add_special_tokens=False)["input_ids"]
        framed = self.tokenizer("a")["input_ids"]
        start = next((i for i in range(len(framed)) if framed[i : i + len(bare)] == bare), 0)
        return framed[:start], framed[start + len(bare) :] if self.masked else []

    def _prompt(self, question: str) -> _Text:
        if _is_cloze(question):
            return _plain(question.partition(BLANK)[0].rstrip())
        if self._template:
            return _Text(self._template.parts(turns(question)))
        lines = (_PLAIN_TURNS[role].format(text) for role, text in turns(question))
        return _plain("".join(lines) + "Answer:")

    def _lay_out(self, completion: PromptCompletion) -> tuple[_Text, int]:
        """The whole text, and the character at which the secret starts."""
        question, lead, secret, rest = completion
        if self.masked:
            *earlier, last = (text for _, text in turns(question))
            before, blank, after = last.partition(BLANK)
            before = "\n".join([*earlier, before if blank else last + " "])
            return _plain(before + lead + secret + rest + after), len(before + lead)
        text = self._prompt(question)
        length = sum(map(len, text.prompt))
        gap = self._template.gap if self._template else " "
        if _is_cloze(question):
            gap = question.partition(BLANK)[0][length:]
        return text._replace(reply=gap + lead + secret + rest), length + len(gap + lead)

    def _encode(self, texts: Sequence[_Text]) -> list[_Encoded]:
        # Prompt and reply are tokenised as one text, as the model met them in training.
        whole = self._tokenize(["".join(text.parts) for text in texts], literal=False)
        results = []
        for text, encoded in zip(texts, whole, strict=True):
            turn = sum(map(len, text.prompt))
            # A chat model starts its reply with a fresh token, whatever the template ends in.
            fused = text.prompt[-1] and any(start < turn < stop for start, stop in encoded.offsets)
            if fused or any(mark in part for part in text.parts[1::2] for mark in self._controls):
                encoded = self._encode_apart(text)
            if not any(text.prompt[::2]):  # A chat template brings its own start token.
                encoded = _Encoded(
                    self._before + encoded.tokens + self._after,
                    [(0, 0)] * len(self._before) + encoded.offsets + [(0, 0)] * len(self._after),
                )
            results.append(encoded)
        return results

    def _encode_apart(self, text: _Text) -> _Encoded:
        """Keep text that looks like a control token as text."""
        joined, shift = _Encoded([], []), 0
        for index, part in enumerate(text.parts):
            (encoded,) = self._tokenize([part], literal=index % 2 == 1)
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
