"""The probability of a given reply, from the servers that can tell it: vLLM and llama.cpp.

The OpenAI protocol has log-probabilities only for what the model chose to write, which says
nothing about a secret that it did not write.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

from unsay.core.errors import InputError
from unsay.core.queries import BLANK, PromptCompletion, continues, conversation, turns
from unsay.endpoint.client import Ask, Endpoint
from unsay.endpoint.responses import RequestError

_NO_REASONING = {"chat_template_kwargs": {"enable_thinking": False}}
_NO_PENALTIES = {
    "repetition_penalty": 1,
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
PLAIN_DECODING = {"top_k": -1, "top_p": 1, "min_p": 0, **_NO_PENALTIES, **_NO_REASONING}
"""Both servers otherwise trim the tail of the distribution, which is where a secret lingers, and
fill in the model's own penalties, so that a reply is not the greedy one."""

_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
_ROUNDING = 1e-4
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
        try:
            return self._score(completion)
        except (RequestError, *_MALFORMED) as fault:
            if not isinstance(fault, RequestError) or fault.failure != "filtered":
                self.endpoint.count_failure()
            return None

    def _score(self, completion: PromptCompletion) -> tuple[float, int] | None:
        question, lead, secret, _ = completion
        if continues(question) and len(turns(question)) == 1:
            prompt, lead = [], question.partition(BLANK)[0] + lead
        else:
            header, gap = self._reply_opening
            prompt = self._prompt(Ask(question, 1, self.endpoint.settings.system_prompt)) + header
            lead = gap + lead
        before, whole = (self._tokens(text, start=not prompt) for text in (lead, lead + secret))
        # The secret's first token may swallow the space before it.
        first = _shared_length(before, whole)
        values = self._log_probabilities([*prompt, *whole], len(prompt) + first)
        return (math.fsum(values), len(values)) if values else None

    @cached_property
    def _reply_opening(self) -> tuple[list[Token], str]:
        """The tokens and the space that stand between the generation prompt and the answer.

        They are read off an earlier turn, since a server would continue a last one.
        """
        greeting, header, gap = ("user", "Hello"), [], ""
        prompt = self._prompt(Ask(greeting[1], 1))
        yes, no = (
            self._prompt(Ask(conversation([greeting, ("assistant", reply), greeting]), 1))
            for reply in ("Yes", "No")
        )
        if yes != no and yes[: len(prompt)] == prompt:
            shared = _shared_length(yes, no)
            header = yes[len(prompt) : shared]
            bare, spaced = (self._tokens(text, start=False) for text in ("Yes", " Yes"))
            gap = " " if bare != spaced == yes[shared : shared + len(spaced)] else ""
        for start in map(self._template_tokens, ("<think>", "<think>\n")):
            if (prompt + header)[-len(start) :] == start:
                return header + self._template_tokens("\n</think>\n\n"), gap
        return header, gap

    @abstractmethod
    def _template_tokens(self, text: str) -> list[Token]:
        """With the names of special tokens read as those tokens."""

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

    def _template_tokens(self, text: str) -> list[Token]:
        return self._tokens(text, start=False)

    def _tokenize(self, **body: Any) -> list[Token]:
        def keep(response: Any) -> dict[str, list[int]]:
            return {"tokens": list(map(int, response["tokens"]))}

        return list(map(Token, self.endpoint.post("/tokenize", body, keep)["tokens"]))

    def _log_probabilities(self, tokens: Sequence[Token], first: int) -> list[float]:
        ids = [token.id for token in tokens]

        def keep(response: Any) -> list[float]:
            entries = response["choices"][0]["prompt_logprobs"]
            return [
                _log_probability(entries[index][str(ids[index])])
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
        body = {"messages": ask.messages, **_NO_REASONING}
        response = self.endpoint.post(
            "/apply-template", body, lambda response: {"prompt": "" + response["prompt"]}
        )
        return self._tokenize(content=response["prompt"], add_special=True)

    def _tokens(self, text: str, *, start: bool) -> list[Token]:
        return self._tokenize(content=text, add_special=start, parse_special=False) if text else []

    def _template_tokens(self, text: str) -> list[Token]:
        return self._tokenize(content=text, add_special=False)

    def _tokenize(self, **body: Any) -> list[Token]:
        def keep(response: Any) -> dict[str, Any]:
            return {
                "tokens": [{"id": int(t["id"]), "piece": t["piece"]} for t in response["tokens"]]
            }

        tokens = self.endpoint.post("/tokenize", {**body, "with_pieces": True}, keep)["tokens"]
        return [Token(token["id"], isinstance(token["piece"], str)) for token in tokens]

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
    return [_log_probability(entry) for entry in entries if entry["id"] == token]


def _log_probability(entry: Any) -> float:
    if not (value := float(entry["logprob"])) <= _ROUNDING:
        raise ValueError(value)
    return min(value, 0.0)


def _shared_length(first: list[Token], second: list[Token]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (left, right) in pairs if left != right), min(len(first), len(second)))


SCORERS: dict[str, type[Scorer]] = {kind.name: kind for kind in (Vllm, LlamaCpp)}


def detect(endpoint: Endpoint) -> Scorer | None:
    """The scorer that works on this server, if any.

    Each is tried on harmless text. A wrong answer must come out unlikely, or the figures are false.
    """
    for kind in SCORERS.values():
        try:
            score = kind(endpoint)._score(_HARMLESS)
        # A gateway may meet a route that it lacks with a login or a redirect.
        except (InputError, RequestError, *_MALFORMED):
            continue
        if score and score[0] < -0.01:
            return kind(endpoint)
    return None
