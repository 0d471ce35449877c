"""This module keeps a numerical failure on one formula from ending the whole search."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from gpusr.errors import InputError


@contextmanager
def skip_on_failure(step: str) -> Iterator[None]:
    """Skip the rest of a step whose arithmetic fails, with a warning that tests take as an error.

    Other exceptions pass, since a user's timer or callback may raise them to end the fit.
    """
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, ValueError) as error:
        cause = f"{type(error).__name__}: {error}"
        message = f"{step} failed, and the fit went on without it ({cause})"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
