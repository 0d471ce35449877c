"""Progress and notices, whose loss must never cost a result."""

import sys
from contextlib import suppress
from typing import Any, TextIO


class Expendable:
    """A text stream that drops what cannot be written. None stands for a closed one."""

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
