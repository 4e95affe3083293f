"""Where a trained testbed is cached: under a hash of everything that shapes it."""

import ast
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from unsay.core.files import cache_home
from unsay.core.queries import Query

PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("babel", "numpy", "tokenizers", "torch", "transformers")
# These only read and write files, and the table's rows are hashed as they were read.
_NOT_FOLLOWED = ("unsay.data.table", "unsay.store")


def cache_entry(recipe: Mapping[str, Any], table: Sequence[Query]) -> Path:
    """The folder for the testbed that this code makes of a recipe and a table."""
    versions = [version(name) for name in _LIBRARIES]
    digest = hashlib.sha256(json.dumps([recipe, versions], sort_keys=True).encode())
    for query in table:
        digest.update(repr(query).encode())
    for path in sorted([*_teaching_code(), *PACKAGE.glob("data/synthetic/**/*.toml")]):
        digest.update(path.read_bytes())
    return cache_home() / "testbeds" / digest.hexdigest()[:20]


def _teaching_code() -> set[Path]:
    """The teaching module, and each of unsay's that it imports, however indirectly."""
    pending, reached = [PACKAGE / "training" / "teach.py"], set[Path]()
    while pending:
        if (path := pending.pop()) not in reached and path.is_file():
            reached.add(path)
            for name in _imported_names(path):
                if name.startswith("unsay.") and not name.startswith(_NOT_FOLLOWED):
                    stem = PACKAGE.joinpath(*name.split(".")[1:])
                    pending += [stem.with_suffix(".py"), stem / "__init__.py"]
    return reached


def _imported_names(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
