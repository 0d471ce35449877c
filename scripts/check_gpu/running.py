"""Runs one command within a time limit, and says why it failed."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# What pytest, compute-sanitizer, compilers and Python print about a failure.
_CAUSE = re.compile(
    r"^(FAILED|ERROR) |^========= (Invalid|Uninit|Race|Barrier|Error|Program|Host API|\s+at )"
    r"|\berror: |^[\w.]*(Error|Exception|Exit)\b"
)
_CAUSE_LINES = 8


@dataclass(frozen=True)
class Result:
    status: str
    """passed, FAILED or skipped"""
    seconds: float = 0.0
    summary: str = ""
    cause: Sequence[str] = ()


class Command:
    """It starts at once. Its output goes to a file, which outlasts a check that is killed."""

    def __init__(
        self, words: Sequence[str | Path], log: Path, folder: Path, environment: Mapping[str, str]
    ) -> None:
        self._log, self._started = log, time.monotonic()
        with log.open("w") as output:
            self._process = subprocess.Popen(
                words,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def stop(self) -> None:
        """With its children, which would otherwise hold the GPU."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def result(self, limit: float) -> Result:
        try:
            status = self._process.wait(max(self._started + limit - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            status = None
        seconds = round(time.monotonic() - self._started, 1)
        self.stop()
        lines = [
            each for each in self._log.read_text(errors="replace").splitlines() if each.strip()
        ]
        summary = lines[-1].strip("= ") if lines else ""
        if status == 0:
            return Result("passed", seconds, summary)
        if status is None:
            summary = f"stopped at its limit of {limit:g} s"
        elif status < 0:
            summary = f"ended by a signal: {signal.strsignal(-status)}"
        cause = [*dict.fromkeys(filter(_CAUSE.search, lines))][:_CAUSE_LINES]
        return Result("FAILED", seconds, summary, cause or lines[-_CAUSE_LINES:])
