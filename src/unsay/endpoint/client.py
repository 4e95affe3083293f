"""Requests to one served model: opted into, bounded, retried, cached and capped."""

import ipaddress
import json
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Lock
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from unsay.core.errors import InputError, UnsayError
from unsay.core.queries import turns
from unsay.endpoint.responses import Answer, Cache, Failure, cache_key, names_filter, read_answer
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
# After this many retryable faults in a row the server is down, and asking on would waste the grid.
_OUTAGE = 100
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


class RequestError(Exception):
    """One request failed, though others may not."""

    def __init__(
        self, failure: Failure, detail: str, status: int | None = None, wait: float = 0
    ) -> None:
        self.failure, self.detail, self.status, self.wait = failure, detail, status, wait

    @property
    def retryable(self) -> bool:
        return self.status is None or self.status in (408, 409, 429) or self.status >= 500


class Endpoint:
    """Use in a `with` block. Nothing is sent, or even looked up, before the opt-in is checked.

    Args:
        url: The base of an OpenAI-compatible API.
        model: The name that the server knows the model by.
        settings: The opt-in, timeout, retries, concurrency and cap on requests are read.
        cache: The file that keeps responses, or None for memory.
        key_variable: The environment variable that holds the API key.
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
        self._faults, self._length_field = 0, "max_tokens"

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

    def post(
        self, route: str, body: Mapping[str, Any], keep: Callable[[Any], Any] = lambda body: body
    ) -> Any:
        """What `keep` takes from the JSON response. A failure raises, and is never cached.

        A route that starts with `/` is the server's own, beside `/v1` and not under it.
        """
        base = self.address.url
        url = base.removesuffix("/v1") + route if route.startswith("/") else f"{base}/{route}"
        body = {"model": self.model, **body}
        key = cache_key(url, body)
        if (kept := self._cache.get(key)) is None:
            kept = keep(self._retry(url, body))
            self._cache.put(key, kept)
        return kept

    def _chat(self, ask: Ask) -> Answer:
        sampling = {} if ask.seed is None else {"temperature": 1, "seed": ask.seed % 2**31}
        length = self._length_field
        body = {"messages": ask.messages, length: ask.max_tokens, "temperature": 0, **sampling}
        try:
            return read_answer(self.post("chat/completions", {**body, **ask.extra}, _completion))
        except RequestError as fault:
            if fault.status == 404:
                raise InputError(
                    f"{self.address.url} serves no chat model {self.model!r}: {fault.detail}"
                ) from None
            # OpenAI's newer models know the limit by another name.
            if length == "max_tokens" and "Use 'max_completion_tokens'" in fault.detail:
                self._length_field = "max_completion_tokens"
                return self._chat(ask)
            return Answer(failure=fault.failure, detail=fault.detail)

    def _retry(self, url: str, body: Mapping[str, Any]) -> Any:
        attempt = 0
        while True:
            try:
                response = self._send(url, body, last=attempt == self.settings.retries)
            except RequestError as fault:
                wait = min(max(fault.wait, _FIRST_WAIT * 2 ** min(attempt, 10)), _LONGEST_WAIT)
                if not fault.retryable:
                    raise
                if attempt == self.settings.retries or self._stopping.wait(wait):
                    self._count_fault(fault)
                    raise
                attempt += 1
            else:
                self._faults = 0
                return response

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
            raise RequestError("timeout", "no reply in time") from None
        except openai.APIConnectionError as error:
            cause = error.__cause__
            if last and type(cause).__name__ in ("ConnectError", "ProxyError"):
                raise UnsayError(f"cannot reach {self.address.url}: {cause}") from None
            raise RequestError("error", "the connection was lost") from None
        except openai.APIStatusError as error:
            response = error.response
            raise self._status_error(error.status_code, response.text, response.headers) from None
        try:
            return json.loads(self._scrubbed(text))
        except ValueError:
            raise RequestError("error", "the response is not JSON") from None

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
        detail = f"HTTP {status}: {self._scrubbed(text)[:300]}"
        after = headers.get("retry-after", "")
        wait = float(after) if after.replace(".", "", 1).isdecimal() else 0
        filtered = status == 451 or (status < 500 and names_filter(text))
        failure: Failure = (
            "filtered" if filtered else "timeout" if status in (408, 504) else "error"
        )
        return RequestError(failure, detail, status, wait)

    def _scrubbed(self, text: str) -> str:
        """Some servers echo the key. A short placeholder is left, as it may be part of a secret."""
        return text.replace(self._key, "[key]") if len(self._key) >= 12 else text


def _completion(response: Any) -> Any:
    if (answer := read_answer(response)).failure == "error":
        raise RequestError("error", answer.detail)
    return {"choices": response["choices"][:1]}
