"""Parquet, and the Arrow files of a saved Hugging Face dataset."""

import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from unsay.core.errors import InputError, first_line
from unsay.data.errors import MAX_BYTES, MAX_DEPTH, MAX_ROWS, check_limit
from unsay.data.formats.headers import Header, HeaderSpec, Row, column_name, find_header
from unsay.data.formats.text import read_bytes
from unsay.data.formats.values import plain

_FIRST_ROWS = 64
_DAMAGE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError)


def _frame(path: Path, data: bytes) -> pl.DataFrame:
    """Read in ever longer stretches, so that a small file cannot unpack far past the limits."""
    read: Callable[..., pl.DataFrame] = pl.read_ipc_stream
    if data.startswith(b"PAR1"):
        read = pl.read_parquet
        stated = pl.scan_parquet(io.BytesIO(data)).select(pl.len()).collect().item()
        check_limit(stated, MAX_ROWS, path, "rows")
    elif data.startswith(b"ARROW1"):
        read = pl.read_ipc
    rows = _FIRST_ROWS
    while True:
        frame = read(io.BytesIO(data), n_rows=rows)
        check_limit(len(frame), MAX_ROWS, path, "rows")
        size = sum(_size(path, column) for column in frame)
        check_limit(size, MAX_BYTES, f"{path}, unpacked,", "bytes")
        if len(frame) < rows:
            return frame
        rows = int(rows * min(16, 1.25 * MAX_BYTES / max(size, 1))) + 1


def _size(path: Path, column: pl.Series, depth: int = 1) -> int:
    """Of the text, which can be far more than the file's: a value is stored once for all rows."""
    check_limit(depth, MAX_DEPTH, path, "levels of nesting")
    if isinstance(column.dtype, pl.Struct):
        return sum(_size(path, field, depth + 1) for field in column.struct.unnest())
    if isinstance(column.dtype, pl.List | pl.Array):
        return _size(path, column.explode(empty_as_null=True), depth + 1)
    if isinstance(column.dtype, pl.String | pl.Binary | pl.Categorical | pl.Enum):
        encoded = column if column.dtype == pl.Binary else column.cast(pl.String).cast(pl.Binary)
        return int(encoded.bin.size().cast(pl.Int64).sum())
    return len(column)


def _labels(path: Path, data: bytes) -> dict[str, list[str]]:
    """The names behind a Hugging Face ClassLabel, which is stored as a number."""
    beside = path.with_name("dataset_info.json")
    try:
        if data.startswith(b"PAR1"):
            info = json.loads(pl.read_parquet_metadata(io.BytesIO(data))["huggingface"])["info"]
        else:
            info = json.loads(beside.read_bytes())
        return {
            name: feature["names"]
            for name, feature in info["features"].items()
            if "names" in feature
        }
    except (KeyError, FileNotFoundError):
        return {}
    except (TypeError, AttributeError, RecursionError) as error:
        raise ValueError("its description of the columns cannot be read") from error


def _readable(column: pl.Series, labels: list[str] | None) -> pl.Series:
    if labels and column.dtype.is_integer():
        return column.replace_strict(dict(enumerate(labels)), default=None, return_dtype=pl.String)
    # Widened directly, 0.1 would become 0.10000000149.
    return column.cast(pl.String).cast(pl.Float64) if column.dtype == pl.Float32 else column


def frame_rows(path: Path, spec: HeaderSpec) -> Iterator[Row]:
    """The rows of a Parquet or Arrow file, with numbers, dates and class labels as text."""
    data = read_bytes(path)
    try:
        frame, labels = _frame(path, data), _labels(path, data)
        header = Header(1, [column_name(name) for name in frame.columns])
        names = find_header(path, [header], spec).names
        frame = pl.DataFrame([_readable(column, labels.get(column.name)) for column in frame])
        for number, cells in enumerate(frame.iter_rows(), 1):
            yield number, dict(zip(names, map(plain, cells), strict=True))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error
