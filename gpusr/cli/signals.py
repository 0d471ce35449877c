"""Handle Ctrl-C, and the signals from a job's time limit, `docker stop` or a lost terminal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from gpusr.cli.statuses import INTERRUPTED
from gpusr.io.streams import notify

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Only a write to a pipe that nobody reads should take this long.
_SAVING_SECONDS = 20


class Interruption:
    """An `Interruption` turns the first signal, and any later Ctrl-C, into a KeyboardInterrupt."""

    def __init__(self) -> None:
        self.number: int | None = None
        self._delay_seconds = 0.0
        self._is_waiting = False
        self._old_handlers: dict[int, Any] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.number, self._delay_seconds = None, 0.0
        is_main = threading.current_thread() is threading.main_thread()
        for number in _ENDING_SIGNALS if is_main else ():
            # nohup and a shell's background jobs ignore signals on purpose.
            if signal.getsignal(number) != signal.SIG_IGN:
                self._old_handlers[number] = signal.signal(number, self._receive)
        try:
            yield
        finally:
            self._wait(0)
            while self._old_handlers:
                signal.signal(*self._old_handlers.popitem())

    def delay_by(self, seconds: float) -> None:
        """Let the work go on for this long after a signal, so that it can end by itself."""
        self._delay_seconds = seconds
        if self._is_waiting:
            self._wait(seconds)

    def let_results_be_saved(self) -> None:
        self.delay_by(_SAVING_SECONDS)

    def is_requested(self) -> bool:
        """Return whether a signal has come. If so, the caller must stop, and gets time to save."""
        if self.number:
            self.let_results_be_saved()
        return bool(self.number)

    def _receive(self, number: int, _: object) -> None:
        is_first = self.number is None
        self.number = self.number or number
        if is_first and self._delay_seconds:
            self._old_handlers[signal.SIGALRM] = signal.signal(signal.SIGALRM, self._interrupt)
            self._wait(self._delay_seconds)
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


def exit_if(is_interrupted: bool) -> None:
    """End a command whose results are out, if those come from an interrupted fit."""
    if is_interrupted:
        notify("Interrupted: this is the best model so far.")
        raise typer.Exit(INTERRUPTED)
