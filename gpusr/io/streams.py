"""Write progress and notices to stderr, where a failed write must never cost a result."""

import sys
from contextlib import suppress
from typing import Any, TextIO


class Expendable:
    """An `Expendable` stream drops what cannot be written. None stands for a closed stream."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):
            if self._stream:
                self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            if self._stream:
                self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def stderr() -> Any:
    return Expendable(sys.stderr)


def notify(text: str) -> None:
    print(text, file=stderr(), flush=True)
