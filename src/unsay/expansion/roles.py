"""Which models the settings name, and where each of them runs."""

import re
from pathlib import Path
from typing import NamedTuple

from unsay.core.errors import InputError
from unsay.endpoint.client import is_url, read_address
from unsay.settings import Settings

ROLES = ("writer", "translator", "reviewer")
_SERVED = re.compile(r"(?:(?!https?:)(.+?)@)?(https?://.*)", re.IGNORECASE | re.DOTALL)


class Named(NamedTuple):
    role: str
    model: str
    url: str | None

    @property
    def label(self) -> str:
        """For an item's origin."""
        return Path(self.model).name if Path(self.model).is_absolute() else self.model


def named_models(settings: Settings) -> dict[str, Named]:
    """By role. An endpoint that may not be used is refused here, before anything is stored."""
    found = {}
    for role in ROLES:
        if (given := getattr(settings, role)) is None:
            continue
        if not given.strip():
            raise InputError(f"--{role} names no model")
        if served := _SERVED.fullmatch(given):
            url = read_address(served[2], allow_remote=settings.allow_remote).url
            found[role] = Named(role, served[1] or "default", url)
        else:
            found[role] = Named(role, given, None)
    if is_url(settings.encoder):
        raise InputError("--encoder is a local model, by name or folder, or none")
    if settings.reviewer and not settings.can_translate:
        raise InputError("--reviewer has nothing to review without --writer or --translator")
    if settings.translator and not settings.translate_to:
        raise InputError("--translator needs the languages to add, such as --translate-to de,fr")
    return found
