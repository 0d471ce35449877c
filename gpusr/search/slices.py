"""Score a generation in slices, so that the time limit and Ctrl-C hold however long it takes.

A launch cannot be stopped, and its time depends on the device, the table and the programs. So each
slice is sized by the measured time of the one before. Its size changes no score.
"""

import time
from collections.abc import Callable
from typing import Protocol, TypeVar

_SLICE_SECONDS = 0.1
# The next programs may be much dearer than the few that were timed.
_MOST_GROWTH = 16

Result = TypeVar("Result")


class Generation(Protocol):
    def programs_at_once(self) -> int:
        """Return how many programs fill the back end. Fewer would take as long."""

    def score(self, first: int, stop: int) -> None:
        """Score this range of programs. The call may return before the back end has finished."""

    def wait(self) -> None: ...


class Slices:
    def __init__(self, out_of_time: Callable[[], bool]) -> None:
        self._out_of_time, self._size = out_of_time, 0

    def run(
        self, generation: Generation, count: int, collect: Callable[[int], Result]
    ) -> tuple[int, Result]:
        """Return how many of `count` programs the time allowed, and what `collect` makes of them.

        `collect` waits for the back end, so a generation of one slice needs no other wait.
        """
        least, stop = generation.programs_at_once(), 0
        started = latest = time.monotonic()
        while True:
            first, stop = stop, min(stop + max(self._size, least), count)
            # A slice takes the rest along, if that is shorter than itself.
            stop = count if count - stop < self._size else stop
            generation.score(first, stop)
            if stop == count:
                break
            generation.wait()
            latest = self._resize(stop - first, latest)
            # The first slices are tiny, and a search that starts late should still try something.
            if latest - started > _SLICE_SECONDS / 2 and self._out_of_time():
                break
        result = collect(stop)
        if stop - first == count:
            self._resize(count, started)
        return stop, result

    def _resize(self, scored: int, since: float) -> float:
        """Size the next slice from the time that the last one took, and return the time now."""
        now = time.monotonic()
        self._size = int(scored * _SLICE_SECONDS / max(now - since, _SLICE_SECONDS / _MOST_GROWTH))
        return now
