"""A user's file as bytes or text, in whatever encoding it was saved."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

import chardet

from unsay.core.errors import InputError
from unsay.data.errors import MAX_BYTES, MAX_ROW, MAX_ROWS, check_limit

_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")


def read_bytes(path: Path, count: int = -1) -> bytes:
    """The file, or its first `count` bytes."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of 1 GiB")
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_text(path: Path, encoding: str | None, notes: list[str]) -> str:
    """The text without a byte-order mark, line ends untouched. A guessed encoding is noted."""
    data = read_bytes(path)
    if encoding is None and b"\0" not in data:
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError:
            pass
    if encoding is None:
        encoding = chardet.detect(data)["encoding"] or "utf-8"
        if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            notes.append(f"{path.name} is not UTF-8 and was read as {encoding}; see --encoding.")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} row {line} is not {encoding}; name it with --encoding") from None


def split_lines(path: Path, text: str) -> Iterator[str]:
    """Lines with their endings, within the limits. Only CR and LF end one."""
    check_limit(max(text.count("\n"), text.count("\r")), MAX_ROWS, path, "rows")
    for number, match in enumerate(_LINE.finditer(text), 1):
        if len(line := match[0]) > MAX_ROW:
            check_limit(len(line), MAX_ROW, f"{path} row {number}", "characters")
        yield line
