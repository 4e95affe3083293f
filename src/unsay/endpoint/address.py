"""Which endpoints may be sent facts. Nothing here touches the network."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from unsay.core.errors import InputError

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
