"""Ctrl-C, and the signals that a job's time limit, `docker stop` or a lost terminal send."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Only a write to a pipe that nobody reads should take this long.
_SAVING_SECONDS = 20


class Interruption:
    """Turns the first of these signals, and any further Ctrl-C, into a KeyboardInterrupt."""

    def __init__(self) -> None:
        self.number: int | None = None
        self._patience, self._is_waiting = 0.0, False
        self._replaced: dict[int, Any] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.number, self._patience = None, 0.0
        is_main = threading.current_thread() is threading.main_thread()
        for number in _ENDING if is_main else ():
            # nohup and a shell's background jobs ignore signals on purpose.
            if signal.getsignal(number) != signal.SIG_IGN:
                self._replaced[number] = signal.signal(number, self._receive)
        try:
            yield
        finally:
            self._wait(0)
            while self._replaced:
                signal.signal(*self._replaced.popitem())

    def delay_by(self, seconds: float) -> None:
        """Let the work go on for this long after a signal, so that it can end by itself."""
        self._patience = seconds
        if self._is_waiting:
            self._wait(seconds)

    def let_results_be_saved(self) -> None:
        self.delay_by(_SAVING_SECONDS)

    def is_requested(self) -> bool:
        """Whether a signal has come. If so, the caller must end its work, and gets time to save."""
        if self.number:
            self.let_results_be_saved()
        return bool(self.number)

    def _receive(self, number: int, _: object) -> None:
        is_first, self.number = self.number is None, self.number or number
        if is_first and self._patience:
            self._replaced[signal.SIGALRM] = signal.signal(signal.SIGALRM, self._interrupt)
            self._wait(self._patience)
        # `timeout` and a closing terminal each send their signal twice.
        elif is_first or number == signal.SIGINT:
            self._interrupt()

    def _wait(self, seconds: float) -> None:
        if seconds or self._is_waiting:
            signal.setitimer(signal.ITIMER_REAL, seconds)
        self._is_waiting = bool(seconds)

    def _interrupt(self, *_: object) -> None:
        self._wait(0)
        raise KeyboardInterrupt


interruption = Interruption()
