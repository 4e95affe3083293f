"""The two kinds of failure that reach a user as one line, and their exit codes."""

import difflib
from collections.abc import Iterable


class UnsayError(Exception):
    """The job could not be done, though its input was sound."""

    exit_code = 3


class InputError(UnsayError, ValueError):
    """Something the user gave is wrong. The message names the cause and the place."""

    exit_code = 2


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    nearest = difflib.get_close_matches(name, list(valid), n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(valid)}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


def first_line(error: BaseException) -> str:
    """The gist of a library's error, which often runs to a page."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
