"""Streams and events. Launches run at once, so these only tell which of them could overlap."""

import threading
import time
from collections import Counter, defaultdict
from itertools import count

_intervals, _numbers = count(1), count()


class _Order(threading.local):
    """What one host thread has launched, and how much of that each stream has waited for."""

    def __init__(self):
        self.current, self.launched, self.awaited = DEFAULT, Counter(), defaultdict(Counter)
        self.interval, self.have_waited = next(_intervals), set()


class Stream:
    def __init__(self, non_blocking=False, priority=None):
        self.number = next(_numbers)

    def __enter__(self):
        _order.current = self

    def __exit__(self, *_):
        _order.current = DEFAULT

    def wait_event(self, event):
        _order.awaited[self] |= event.awaited
        _order.have_waited.add(self)

    def follows_all(self):
        return _order.awaited[self] >= _order.launched


class Event:
    def __init__(self, disable_timing=False):
        self._is_timed = not disable_timing

    def record(self, stream=None):
        self.awaited = _order.awaited[stream or _order.current].copy()
        if self._is_timed:
            self.milliseconds = 1000 * time.perf_counter()


DEFAULT = Stream()
_order = _Order()


def current_stream():
    return _order.current


def next_launch():
    """Its stream's number, and an interval that it shares with all that it could overlap."""
    stream = _order.current
    if stream in _order.have_waited and stream.follows_all():
        _order.interval = next(_intervals)
    _order.have_waited.discard(stream)
    _order.launched[stream] += 1
    _order.awaited[stream][stream] += 1
    return stream.number, _order.interval
