"""Errors that a user can correct. Any other exception is a bug, and keeps its traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """An argument or a file is invalid."""


class BackendError(RuntimeError):
    """The machine cannot run or build a model. The message names the fix."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


USER_ERRORS = (InputError, BackendError, MissingExtraError, OSError)


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Convert a failed import into an error that names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs {error.name}; install it with: pip install '.[{extra}]'"
        ) from error
