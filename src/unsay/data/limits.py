"""The most that is read. Each limit lies well above real use, and is checked before the work."""

from unsay.core.errors import InputError

MAX_BYTES = 2**30
"""Of a file, a folder, an unpacked workbook, or the text that a table expands to."""
MAX_FILES = 10_000
MAX_ROWS = 10_000_000
MAX_COLUMNS = 16_384
MAX_ROW = 10_000_000
MAX_CELL = 100_000
MAX_DEPTH = 64
MAX_SHEET_CELLS = 50_000_000
MAX_PACKING = 200
MAX_FAULTS = 1_000


def within(size: int, limit: int, what: object, unit: str) -> None:
    if size > limit:
        raise InputError(f"{what} is over the limit of {limit:,} {unit}")
