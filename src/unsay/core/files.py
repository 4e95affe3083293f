"""Hashing files, and writing them so that a kill leaves the old state or the new."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from unsay.core import processes
from unsay.core.errors import UnsayError, first_line
from unsay.core.processes import main_only

PARTIAL = ".partial"
# A smaller file can be written twice within one tick of the clock.
_SLOW_TO_HASH = 2**26


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unsay"


@main_only
def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    for file in [path] if path.is_file() else (p for p in path.rglob("*") if p.is_file()):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or folder, which becomes `path` once complete."""
    assert not processes.group.get(), "several processes would write; use `main_only`"
    aside = path.with_name(path.name + PARTIAL)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(aside)
        yield aside
        _flush(aside)
        aside.replace(path)
    except Exception as error:
        # Parquet, safetensors and torch each wrap a full disk in an error of their own.
        cause = getattr(error, "strerror", None) or first_line(error)
        if path.parent.is_dir():
            remove(aside)
        raise UnsayError(
            f"could not write {path}: {cause}. Finished work is kept; the same command continues"
        ) from error


@main_only
def write_text(path: Path, text: str) -> None:
    with replacing(path) as aside:
        aside.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_lines(path: Path, values: Iterable[Any]) -> None:
    """As JSON Lines."""
    write_text(path, "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values))


def read_lines(path: Path) -> list[Any]:
    try:
        with path.open(encoding="utf-8", newline="\n") as lines:
            return list(map(json.loads, lines))
    except (OSError, ValueError) as error:
        raise UnsayError(f"{path} is missing or damaged: {first_line(error)}") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UnsayError(f"{path} is missing or damaged: {first_line(error)}") from error


_MODEL_FILES = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt"}


def file_hash(path: Path) -> str:
    """Weights are checked at every stage, and read again only once they have been written to."""
    status = path.stat()
    if status.st_size < _SLOW_TO_HASH:
        return _sha256(path)
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _remembered_sha256(path.resolve(), stamp)


@cache
def _remembered_sha256(path: Path, stamp: tuple[int, ...]) -> str:
    return _sha256(path)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def model_hash(folder: Path, hashed: Mapping[str, str] | None = None, base: str = "") -> str:
    """Of the files that decide what a model says. Those in `hashed` are not read again.

    `base` is the fingerprint of the model that a folder of adapters belongs on.
    """
    digest = hashlib.sha256(base.encode())
    for path in sorted(folder.iterdir()):
        if path.suffix in _MODEL_FILES:
            own = (hashed or {}).get(path.name) or file_hash(path)
            digest.update(path.name.encode() + bytes.fromhex(own))
    return f"sha256:{digest.hexdigest()}"
