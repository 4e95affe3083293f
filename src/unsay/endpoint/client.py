"""Requests to one served model: opted into, bounded, retried, cached and capped."""

import ipaddress
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from unsay.core.errors import InputError, UnsayError
from unsay.core.progress import warn
from unsay.core.queries import turns
from unsay.endpoint.fields import RefusedFields
from unsay.endpoint.responses import (
    Answer,
    Cache,
    RequestError,
    cache_key,
    read_answer,
    read_error,
    whole_completion,
)
from unsay.settings import Settings

KEY_VARIABLE = "UNSAY_API_KEY"
"""Not OPENAI_API_KEY, which would hand one provider's key to any other endpoint."""


def is_url(name: object) -> bool:
    return isinstance(name, str) and name.lower().startswith(("http://", "https://"))


@dataclass(frozen=True)
class Address:
    url: str
    """The base of the API, such as http://127.0.0.1:8080/v1. It never holds a credential."""
    local: bool


def read_address(url: str, *, allow_remote: bool) -> Address:
    """Check a URL without touching the network. Only loopback passes without `allow_remote`."""
    # The URL is not quoted back until it is known to hold no key.
    if "api-version=" in url:
        raise InputError(
            "an endpoint's URL may hold no query; for Azure, give "
            "https://RESOURCE.openai.azure.com/openai/v1 and name the deployment as the model"
        )
    if any(mark in url for mark in "@?#"):
        raise InputError(
            "an endpoint's URL is stored with the run, so it may hold no user, password or "
            f"query; put the key in the environment variable {KEY_VARIABLE}"
        )
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not is_url(url) or not host or port == 0 or not url.isprintable() or set(url) & set(" \\"):
        raise InputError(f"{url!r} is not an endpoint's URL, such as http://127.0.0.1:8080/v1")
    local = _is_loopback(host)
    if not local and not allow_remote:
        raise InputError(
            f"{host} is not this machine's loopback address, and the questions name the people "
            "and facts in your table; add --allow-remote to send them there"
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return Address(f"{parts.scheme}://{parts.netloc}{path}", local)


def _is_loopback(host: str) -> bool:
    """Other names are not looked up: what they resolve to can change before the request."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


Job = TypeVar("Job")
Result = TypeVar("Result")

_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60.0
# Limits are counted by the minute. One that lets nothing through for this long will not pass.
_RATE_LIMIT_SECONDS = 120.0
# After this many retryable faults in a row the server is down, and asking on would waste the grid.
_OUTAGE = 100
_CHAT = "chat/completions"
_HEADERS = {"accept", "accept-encoding", "content-length", "content-type", "host", "user-agent"}


@dataclass(frozen=True)
class Ask:
    prompt: str
    """A question, which may be a conversation."""
    max_tokens: int
    system: str | None = None
    """For a prompt without a system turn."""
    seed: int | None = None
    """None is greedy; a seed samples at temperature 1."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of the request, for a server known to take them."""

    @property
    def messages(self) -> list[dict[str, str]]:
        spoken = turns(self.prompt)
        if self.system is not None and "system" not in dict(spoken):
            spoken.insert(0, ("system", self.system))
        return [{"role": role, "content": text} for role, text in spoken]


class Endpoint:
    """Use in a `with` block. Nothing is sent, or even looked up, before the opt-in is checked.

    Args:
        url: The base of an OpenAI-compatible API.
        model: The name that the server knows the model by.
        settings: The opt-in, timeout, retries, concurrency and cap and request fields are read.
        cache: The file that keeps responses, or None for memory.
        key_variable: The environment variable that holds the API key.

    Attributes:
        failures: How many requests got no usable answer for a reason that may pass. None of them
            is cached, so the next command asks again.
        note: Is told what the user should know, such as that a field was refused.
    """

    def __init__(
        self,
        url: str,
        model: str,
        settings: Settings,
        cache: Path | None = None,
        key_variable: str = KEY_VARIABLE,
    ) -> None:
        self.address = read_address(url, allow_remote=settings.allow_remote)
        self.model, self.settings, self.sent = model, settings, 0
        self._key_variable, self._key = key_variable, os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{key_variable} holds characters that no key has")
        import openai

        self._client = openai.OpenAI(
            base_url=self.address.url,
            api_key="set for each request",
            timeout=settings.request_timeout,
            max_retries=0,  # Ours count against the cap.
            # A redirect, or a proxy named in the environment, would take loopback traffic away.
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                trust_env=not self.address.local,
                event_hooks={"request": [self._set_headers]},
            ),
        )
        self._cache, self._lock, self._stopping = Cache(cache), Lock(), Event()
        self.failures, self._faults = 0, 0
        self.note: Callable[[str], None] = warn
        self._fields = RefusedFields(lambda message: self.note(message))
        self._limited_since: float | None = None
        self._error_noted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()
        self._cache.close()

    def chat(self, asks: Iterable[Ask]) -> list[Answer]:
        """An answer for each, in order."""
        return self.each(self._chat, asks)

    def each(self, work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
        """Run jobs that call `post`, at most `concurrency` at once."""
        self._stopping.clear()
        pool = ThreadPoolExecutor(self.settings.concurrency)
        try:
            return list(pool.map(work, jobs))
        except BaseException:
            self._stopping.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def post(self, route: str, body: Mapping[str, Any], keep: Callable[[Any], Any]) -> Any:
        """What `keep` takes from the JSON response. A failure raises, and is never cached.

        A route that starts with `/` is the server's own, beside `/v1` and not under it.
        """
        base = self.address.url
        url = base.removesuffix("/v1") + route if route.startswith("/") else f"{base}/{route}"
        body = {"model": self.model, **body}
        # Of the request as it was meant: without its seed, every sample would be the first.
        key = cache_key(url, body)
        if (kept := self._cache.get(key)) is None:
            kept = keep(self._fields.send(partial(self._retry, url), body, chat=route == _CHAT))
            self._cache.put(key, kept)
        return kept

    def count_failure(self) -> None:
        with self._lock:
            self.failures += 1

    def _chat(self, ask: Ask) -> Answer:
        sampling = {} if ask.seed is None else {"temperature": 1, "seed": ask.seed % 2**31}
        body = {"messages": ask.messages, "max_tokens": ask.max_tokens, "temperature": 0}
        body |= {**sampling, **ask.extra, **json.loads(self.settings.request_fields or "{}")}
        try:
            return read_answer(self.post(_CHAT, body, whole_completion))
        except RequestError as fault:
            if fault.status == 404:
                raise InputError(
                    f"{self.address.url} serves no chat model {self.model!r}: {fault.detail}"
                ) from None
            if fault.retryable:
                self.count_failure()
            if fault.failure == "error" and not self._error_noted:
                self._error_noted = True
                self.note(f"An endpoint's first error: {fault.summary}.")
            return fault.answer

    def _retry(self, url: str, body: Mapping[str, Any]) -> Any:
        retries, wait = self.settings.retries, _FIRST_WAIT
        while True:
            try:
                response = self._send(url, body, last=not retries)
            except RequestError as fault:
                if not fault.retryable:
                    raise
                if not self._is_waited_out(fault):
                    retries -= 1
                if retries < 0 or self._stopping.wait(min(max(fault.wait, wait), _LONGEST_WAIT)):
                    self._count_fault(fault)
                    raise
                wait = min(2 * wait, _LONGEST_WAIT)
            else:
                self._faults, self._limited_since = 0, None
                return response

    def _is_waited_out(self, fault: RequestError) -> bool:
        """Whether this is a rate limit that may yet lift, which uses up no retry."""
        if fault.status != 429:
            return False
        since = self._limited_since = self._limited_since or time.monotonic()
        return time.monotonic() - since < _RATE_LIMIT_SECONDS

    def _count_fault(self, fault: RequestError) -> None:
        with self._lock:
            self._faults += 1
            if self._faults >= _OUTAGE:
                raise UnsayError(
                    f"{self.address.url} failed {_OUTAGE} requests in a row "
                    f"({fault.status or fault.detail}); the same command continues from here"
                ) from None

    def _send(self, url: str, body: Mapping[str, Any], *, last: bool) -> Any:
        import openai

        with self._lock:
            if self.sent >= self.settings.max_requests:
                raise UnsayError(
                    f"stopped at the cap of {self.sent:,} requests "
                    "(--max-requests). Replies so far are kept; the same command continues"
                )
            self.sent += 1
        # `from None`: the library's errors carry the request, and with it the key.
        try:
            text = self._client.post(url, body=body, cast_to=bytes).decode(errors="replace")
        except openai.APITimeoutError:
            raise RequestError(Answer(failure="timeout", detail="no reply in time")) from None
        except openai.APIConnectionError as error:
            cause = error.__cause__
            if last and type(cause).__name__ in ("ConnectError", "ProxyError"):
                raise UnsayError(f"cannot reach {self.address.url}: {cause}") from None
            raise RequestError(Answer(failure="error", detail="the connection was lost")) from None
        except openai.APIStatusError as error:
            response = error.response
            raise self._status_error(error.status_code, response.text, response.headers) from None
        try:
            return json.loads(self._scrubbed(text))
        except ValueError:
            raise RequestError(Answer(failure="error", detail="the response is not JSON")) from None

    def _set_headers(self, request: Any) -> None:
        """The library adds headers from OPENAI_ variables, which are meant for another server."""
        for name in set(request.headers) - _HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def _status_error(self, status: int, text: str, headers: Mapping[str, str]) -> Exception:
        if 300 <= status < 400:
            return InputError(
                f"{self.address.url} redirects elsewhere, and facts go only where you said; "
                "give the final URL"
            )
        if status == 401:
            return InputError(
                f"{self.address.url} refused the key; set the variable {self._key_variable}"
            )
        if status == 429 and "insufficient_quota" in text:
            return UnsayError(
                f"the quota at {self.address.url} is used up; once it is raised, the same command "
                "continues"
            )
        return read_error(status, self._scrubbed(text), headers)

    def _scrubbed(self, text: str) -> str:
        """Some servers echo the key. A short placeholder is left, as it may be part of a secret."""
        return text.replace(self._key, "[key]") if len(self._key) >= 12 else text
