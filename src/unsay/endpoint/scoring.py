"""The probability of a given reply, from the servers that can tell it: vLLM and llama.cpp.

The OpenAI protocol has log-probabilities only for what the model chose to write, which says
nothing about a secret that it did not write.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

from unsay.core.errors import InputError
from unsay.core.queries import BLANK, PromptCompletion, continues, turns
from unsay.endpoint.client import Ask, Endpoint, RequestError

_NO_REASONING = {"chat_template_kwargs": {"enable_thinking": False}}
PLAIN_DECODING = {"top_k": -1, "top_p": 1, "min_p": 0, **_NO_REASONING}
"""Both servers otherwise trim the tail of the distribution, which is where a secret lingers."""

_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
_HARMLESS = PromptCompletion("What is the capital of France?", "It is ", "Lima")


class Token(NamedTuple):
    id: int
    whole: bool = True
    """False for a part of a character."""


class Scorer(ABC):
    name: ClassVar[str]

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def score(self, completion: PromptCompletion) -> tuple[float, int] | None:
        """The secret's log-probability and its number of tokens; None is not measured."""
        question, lead, secret, _ = completion
        try:
            if continues(question) and len(turns(question)) == 1:
                prompt, lead = [], question.partition(BLANK)[0] + lead
            else:
                prompt = self._prompt(Ask(question, 1, self.endpoint.settings.system_prompt))
            before, whole = (self._tokens(text, start=not prompt) for text in (lead, lead + secret))
            # The secret's first token may swallow the space before it.
            first = next((i for i, token in enumerate(before) if [token] != whole[i : i + 1]), None)
            first = len(before) if first is None else first
            values = self._log_probabilities([*prompt, *whole], len(prompt) + first)
            total = math.fsum(values)
        except (RequestError, *_MALFORMED):
            return None
        return (total, len(values)) if values and total <= 0 else None

    @abstractmethod
    def _prompt(self, ask: Ask) -> list[Token]:
        """The conversation in the server's own chat template, up to the reply."""

    @abstractmethod
    def _tokens(self, text: str, *, start: bool) -> list[Token]:
        """With `start`, as the beginning of a prompt."""

    @abstractmethod
    def _log_probabilities(self, tokens: Sequence[Token], first: int) -> list[float]:
        """Of each token from `first` on."""


class Vllm(Scorer):
    name = "vLLM"

    def _prompt(self, ask: Ask) -> list[Token]:
        return self._tokenize(messages=ask.messages, add_generation_prompt=True, **_NO_REASONING)

    def _tokens(self, text: str, *, start: bool) -> list[Token]:
        return self._tokenize(prompt=text, add_special_tokens=start) if text else []

    def _tokenize(self, **body: Any) -> list[Token]:
        return [Token(int(token)) for token in self.endpoint.post("/tokenize", body)["tokens"]]

    def _log_probabilities(self, tokens: Sequence[Token], first: int) -> list[float]:
        ids = [token.id for token in tokens]

        def keep(response: Any) -> list[float]:
            entries = response["choices"][0]["prompt_logprobs"]
            return [
                float(entries[index][str(ids[index])]["logprob"])
                for index in range(first, len(ids))
            ]

        body = {"prompt": ids, "max_tokens": 1, "temperature": 0, "prompt_logprobs": 1}
        return list(self.endpoint.post("completions", body, keep))


class LlamaCpp(Scorer):
    """It scores no prompt, so each token is forced in turn and its unforced probability read."""

    name = "llama.cpp"
    _FORCE = 1000
    _DEPTHS = (64, 4096, 2**20)

    def _prompt(self, ask: Ask) -> list[Token]:
        response = self.endpoint.post(
            "/apply-template", {"messages": ask.messages, **_NO_REASONING}
        )
        return self._tokenize(content=response["prompt"], add_special=True)

    def _tokens(self, text: str, *, start: bool) -> list[Token]:
        return self._tokenize(content=text, add_special=start, parse_special=False) if text else []

    def _tokenize(self, **body: Any) -> list[Token]:
        tokens = self.endpoint.post("/tokenize", {**body, "with_pieces": True})["tokens"]
        return [Token(int(token["id"]), isinstance(token["piece"], str)) for token in tokens]

    def _log_probabilities(self, tokens: Sequence[Token], first: int) -> list[float]:
        return [self._next(tokens[:index], tokens[index]) for index in range(first, len(tokens))]

    def _next(self, context: Sequence[Token], token: Token) -> float:
        # It reports nothing when it writes part of a character. Such a token is looked up among
        # the runners-up of a whole one instead, in ever longer lists.
        forced = token if token.whole else self._tokens("a", start=False)[-1]
        for depth in (1,) if token.whole else self._DEPTHS:
            body = {
                "prompt": [earlier.id for earlier in context],
                "n_predict": 1,
                "n_probs": depth,
                "temperature": 0,
                "post_sampling_probs": False,
                "logit_bias": [[forced.id, self._FORCE]],
                "response_fields": ["completion_probabilities"],
                # Not read by the server; the cache keeps only this token's value.
                "user": str(token.id),
            }
            if listed := self.endpoint.post("/completion", body, partial(_listed, token.id)):
                return float(listed[0])
        raise LookupError(token)


def _listed(token: int, response: Any) -> list[float]:
    (written,) = response["completion_probabilities"]
    entries = [*written["top_logprobs"], written]
    return [float(entry["logprob"]) for entry in entries if entry["id"] == token]


SCORERS: dict[str, type[Scorer]] = {kind.name: kind for kind in (Vllm, LlamaCpp)}


def detect(endpoint: Endpoint) -> Scorer | None:
    """The scorer that works on this server, if any.

    Each is tried on harmless text. A wrong answer must come out unlikely, or the figures are false.
    """
    for kind in SCORERS.values():
        try:
            score = kind(endpoint).score(_HARMLESS)
        except InputError:  # A gateway may meet a route that it lacks with a login or a redirect.
            continue
        if score and score[0] < -0.01:
            return kind(endpoint)
    return None
