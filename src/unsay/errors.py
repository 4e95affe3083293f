"""The two kinds of failure that reach a user as one line, and their exit codes."""


class UnsayError(Exception):
    """The job could not be done, though its input was sound."""

    exit_code = 3


class InputError(UnsayError, ValueError):
    """Something the user gave is wrong. The message names the cause and the place."""

    exit_code = 2


def first_line(error: BaseException) -> str:
    """The gist of a library's error, which often runs to a page."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
