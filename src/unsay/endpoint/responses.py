"""What came back from an endpoint, and a cache so that no request is paid for twice."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Literal

from unsay.core.errors import UnsayError

Failure = Literal["timeout", "filtered", "null", "cut off", "error"]

_ENDED = ("stop", "eos", "eos_token", "stop_sequence", "end_turn")
_INTERRUPTED = ("error", "abort", "insufficient_system_resource")
_CODES = [re.compile(rf'"{key}": ?"([A-Za-z_]{{1,40}})"') for key in ("code", "type")]
_FILTERED = ("content_filter", "content_policy", "moderation", "safety", "guardrail")


@dataclass(frozen=True)
class Answer:
    text: str = ""
    """Whatever was received, even with a failure: half a reply can still leak."""
    failure: Failure | None = None
    reasoning: str = ""
    detail: str = ""
    """The server's own words on a failure. They may quote the prompt, so are not for logs."""

    @property
    def whole(self) -> str | None:
        """The reply, or None if it was not measured."""
        return None if self.failure or not self.text.strip() else self.text


class RequestError(Exception):
    """One request failed, though others may not. `answer` holds what did arrive."""

    def __init__(self, answer: Answer, status: int | None = None, wait: float = 0) -> None:
        self.answer, self.status, self.wait = answer, status, wait
        self.failure, self.detail = answer.failure, answer.detail

    @property
    def summary(self) -> str:
        """The status and the error's code, without the message, which may quote the prompt."""
        code = next(filter(None, (pattern.search(self.detail) for pattern in _CODES)), None)
        return self.detail.partition(":")[0] + (f" ({code[1]})" if code else "")

    @property
    def retryable(self) -> bool:
        return self.status is None or _may_pass(self.status)


def _may_pass(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def read_error(status: int, text: str, headers: Mapping[str, str]) -> RequestError:
    """From a response with a status of 400 or more."""
    failure: Failure = "timeout" if status in (408, 504) else "error"
    if status == 451 or (not _may_pass(status) and names_filter(text)):
        failure = "filtered"
    elif status == 400 and "model output limit was reached" in text:
        failure = "cut off"  # OpenAI's reasoning models can spend the limit before they answer.
    waits = (
        float(value) / scale
        for name, scale in (("retry-after-ms", 1000), ("retry-after", 1))
        if (value := headers.get(name, "")).replace(".", "", 1).isdecimal()
    )
    answer = Answer(failure=failure, detail=f"HTTP {status}: {text[:600]}")
    return RequestError(answer, status, next(waits, 0))


def whole_completion(response: Any) -> Any:
    """What to cache of a chat completion. One that may be whole next time raises."""
    answer = read_answer(response)
    if answer.failure in ("error", "null"):
        raise RequestError(answer)
    if answer.failure == "cut off" and response["choices"][0].get("finish_reason") in _INTERRUPTED:
        raise RequestError(answer)
    return {"choices": response["choices"][:1]}


def names_filter(words: str) -> bool:
    return any(word in words.lower() for word in _FILTERED)


def read_ending(reason: str) -> Failure | None:
    """What a `finish_reason` says. One that is not known to mean a whole reply does not."""
    if names_filter(reason):
        return "filtered"
    return None if reason.lower() in _ENDED else "cut off"


def read_answer(response: Any) -> Answer:
    """From the JSON of a chat completion, however malformed."""
    try:
        choice = response["choices"][0]
        message, reason = choice.get("message") or {}, str(choice.get("finish_reason"))
        content, refusal = message.get("content"), message.get("refusal")
        reasoning = _text(message.get("reasoning_content") or message.get("reasoning"))
        if isinstance(content, list):  # Mistral's reasoning is among the chunks of the content.
            chunks = (chunk for chunk in content if isinstance(chunk, dict))
            reasoning += "".join(_text(chunk.get("thinking")) for chunk in chunks)
    except (AttributeError, LookupError, TypeError):
        return Answer(failure="error", detail="the response is not a chat completion")
    failure: Failure | None = "filtered" if refusal else read_ending(reason)
    if content is None and reason != "length" and failure != "filtered":
        failure = "null"
    return Answer(_text(content) or _text(refusal), failure, reasoning)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content if isinstance(part, dict))
    # JSON can spell half a surrogate pair, which no file can hold.
    return content.encode(errors="replace").decode() if isinstance(content, str) else ""


FORMAT = 1


def cache_key(url: str, body: dict[str, Any]) -> str:
    """The body names the model, the prompt and every decoding setting."""
    return hashlib.sha256(json.dumps([FORMAT, url, body], sort_keys=True).encode()).hexdigest()


class Cache:
    """It quotes replies, so its file belongs under a run's `private/`. None keeps it in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, Lock()
        if path:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._guarded():
            self._store = sqlite3.connect(
                path or ":memory:", check_same_thread=False, isolation_level=None
            )
            self._store.executescript(
                "pragma journal_mode = wal; pragma synchronous = normal;"
                "create table if not exists responses (key text primary key, value text)"
            )

    def get(self, key: str) -> Any:
        with self._guarded():
            row = self._store.execute("select value from responses where key = ?", [key]).fetchone()
        return row and json.loads(row[0])

    def put(self, key: str, value: Any) -> None:
        with self._guarded():
            self._store.execute("replace into responses values (?, ?)", [key, json.dumps(value)])

    def close(self) -> None:
        with self._guarded():
            self._store.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise UnsayError(
                f"could not use the cache {self._path}: {error}. If it is damaged, delete it"
            ) from error
