"""Finding the `InputError` that MONAI has wrapped in errors of its own."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from monai_ebp.errors import InputError

__all__ = ["find_input_error", "plain_errors", "print_uncaught"]


def find_input_error(error: BaseException | None) -> InputError | None:
    """The outermost `InputError` among `error` and its causes."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise an `InputError` as itself, where a config or `Compose` would raise a `RuntimeError` caused by it."""
    try:
        yield
    except RuntimeError as error:
        cause = find_input_error(error)
        if cause is None:
            raise
        raise cause from cause.__cause__


def print_uncaught(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """A `sys.excepthook` that prints only the message of an `InputError`, and any other error in full."""
    cause = find_input_error(error)
    if cause is None:
        sys.__excepthook__(kind, error, traceback)
    else:
        sys.stderr.write(f"error: {cause}\n")
