"""Users' own methods, selectors and metrics: from a file, an entry point or a function."""

import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

from unsay.core.errors import InputError, first_line, unknown

Result = TypeVar("Result")

_PASSED: dict[str, Callable[..., Any]] = {}


def name_of(given: Any) -> Any:
    """How a plug-in stands in the settings. A function is remembered for this process."""
    if callable(given):
        name = f"{given.__module__}:{given.__name__}"
        _PASSED[name] = given
        return name
    if isinstance(given, str) and (place := _in_file(given)):
        return f"{place[0].resolve()}:{place[1]}"
    return given


def carrying(job: Callable[[], Result], *names: str | None) -> Callable[[], Result]:
    """The job, with those of these plug-ins that were passed as functions, for another process."""
    functions = {name: _PASSED[name] for name in names if name and name in _PASSED}
    return partial(_with_functions, functions, job)


def _with_functions(functions: dict[str, Callable[..., Any]], job: Callable[[], Result]) -> Result:
    _PASSED.update(functions)
    return job()


def label(name: str) -> str:
    """Without the folders of the user's machine."""
    return f"{place[0].name}:{place[1]}" if (place := _in_file(name)) else name


def is_code(name: str) -> bool:
    """Whether loading it would run code that is neither built in nor installed as a plug-in."""
    return ":" in name


def _in_file(name: str) -> tuple[Path, str] | None:
    path, _, member = name.rpartition(":")
    return (Path(path), member) if path.endswith(".py") else None


def installed(kind: str) -> list[str]:
    return sorted(entry_points(group=f"unsay.{kind}s").names)


def load(kind: str, name: str, built_in: Mapping[str, Any]) -> Any:
    if name in _PASSED:
        return _PASSED[name]
    if place := _in_file(name):
        return _from_file(kind, *place)
    if name.casefold() in built_in:
        return built_in[name.casefold()]
    for entry in entry_points(group=f"unsay.{kind}s", name=name):
        return entry.load()
    raise unknown(kind, name, [*built_in, *installed(kind)])


def source_hash(kind: str, name: str) -> str | None:
    """Of the code behind a user's plug-in, so that a run never mixes two versions of it."""
    if not is_code(name):
        return None
    function = load(kind, name, {})
    if place := _in_file(name):
        return hashlib.sha256(place[0].read_bytes()).hexdigest()
    try:
        source = inspect.getsource(function).encode()
    except (OSError, TypeError):  # Typed at a prompt, or not a plain function.
        source = name.encode()
    return hashlib.sha256(source).hexdigest()


def _from_file(kind: str, path: Path, member: str) -> Any:
    if not path.is_file():
        raise InputError(f"the {kind} file {path} does not exist")
    key = f"unsay_plugin_{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, path)
        assert spec and spec.loader
        sys.modules[key] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[key])
        except Exception as error:
            del sys.modules[key]
            raise InputError(f"{path} could not be loaded: {first_line(error)}") from error
    members = {name: value for name, value in vars(sys.modules[key]).items() if callable(value)}
    if member not in members:
        raise unknown(f"{kind} in {path.name}", member, members)
    return members[member]
