"""What the verbs take and return."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

StrPath = str | Path
Result = dict[str, Any]


def paths(given: StrPath | Iterable[StrPath] | None) -> list[Path]:
    return [Path(given)] if isinstance(given, str | Path) else list(map(Path, given or ()))
