"""The items of a JSON list, one at a time and with their exact text."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from unsay.core.errors import InputError
from unsay.data.errors import MAX_BYTES, MAX_ROW, check_limit

Item = tuple[int, str, Any]
"""Its number, its text and its value."""
_CHUNK = 2**20
_SPACE = re.compile(r"[\s\ufeff]*")
_COMMA = re.compile(r"[\s\ufeff]*,?\s*")
_decode = json.JSONDecoder().raw_decode


def _invalid(path: Path, where: str, error: Exception) -> InputError:
    cause = "nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", "")
    return InputError(f"{path} {where}: is not valid JSON ({cause or error})")


def parse_line(path: Path, number: int, line: str) -> Any:
    try:
        return json.loads(line.lstrip().removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise _invalid(path, f"row {number}", error) from None


class ListItems:
    """Of a list, or of values that follow each other. Numbered by position."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._file = path, file
        self._text, self._at = "", 0
        self.gap = ""
        """What stood before the last item given, or at the end what followed it."""

    def _read_on(self, limit: int) -> bool:
        rest = self._text[self._at :]
        check_limit(len(rest), limit, f"a record of {self._path}", "characters")
        more = self._file.read(max(_CHUNK, len(rest)))
        self._text, self._at = rest + more, 0
        return bool(more)

    def _skip(self, pattern: re.Pattern[str]) -> str:
        while True:
            skipped = pattern.match(self._text, self._at)
            assert skipped
            if skipped.end() < len(self._text) or not self._read_on(MAX_ROW):
                self._at += len(skipped[0])
                return skipped[0]

    def _next_is(self, mark: str) -> bool:
        return self._text[self._at : self._at + 1] == mark

    def __iter__(self) -> Iterator[Item]:
        self.gap, number = self._skip(_SPACE), 0
        if listed := self._next_is("["):
            self._at += 1
            self.gap += "[" + self._skip(_SPACE)
        while not self._next_is("]" if listed else ""):
            try:
                value, end = _decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                if self._read_on(MAX_ROW if listed else MAX_BYTES):
                    continue
                raise _invalid(self._path, f"item {number + 1}", error) from None
            number, text, self._at = number + 1, self._text[self._at : end], end
            yield number, text, value
            self.gap = self._skip(_COMMA)
        rest = self._text[self._at :] + self._file.read(_CHUNK)
        if rest[1:].strip():
            raise _invalid(self._path, f"after item {number}", ValueError("Extra data"))
        self.gap += rest
