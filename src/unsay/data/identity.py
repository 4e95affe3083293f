"""Which files an input consists of, and how a run remembers them."""

import hashlib
from pathlib import Path

from unsay.core.errors import InputError
from unsay.core.files import file_hash
from unsay.store.record import InputRef

# Left by editors, archivers and file managers; opening a workbook must not change the input.
_LITTER = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")


def files_in(folder: Path) -> list[Path]:
    """Every file at any depth, in a fixed order, less hidden and lock files."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        path
        for path in found
        if not any(part.startswith(_LITTER) for part in path.relative_to(folder).parts)
    )


def file_input(path: Path) -> InputRef:
    """How a run remembers a file or folder it was given."""
    try:
        if path.is_dir():
            # Names count too, since they can give a file's language and role.
            listing = (f"{file_hash(f)} {f.relative_to(path).as_posix()}\0" for f in files_in(path))
            digest = hashlib.sha256("".join(listing).encode(errors="surrogateescape")).hexdigest()
        else:
            digest = file_hash(path)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error
    return InputRef(name=str(path.resolve()), hash=digest)
