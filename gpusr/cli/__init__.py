"""This package is the `gpusr` command. Results go to stdout, and progress and errors to stderr.

Each command imports what it needs when it runs, so that --help answers at once.
"""

import os
import sys
import warnings
from contextlib import redirect_stderr

import gpusr
from gpusr.cli.signals import interruption
from gpusr.cli.statuses import BAD_INPUT, BROKEN_PIPE, BY_SIGNAL, INTERRUPTED
from gpusr.errors import BackendError, InputError
from gpusr.io.streams import notify, stderr

_STREAMS = ("stdin", "stdout", "stderr")


def _open_closed_streams() -> None:
    """Point closed standard streams at the null device.

    Otherwise `print` would send stderr's text to stdout, and the next file would take its number.
    """
    for name, mode in zip(_STREAMS, "rww", strict=True):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _drop_unwritable_output() -> None:
    """Discard output that cannot be written, so that the flush at exit keeps the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run() -> None:
    # If Typer handled --version, every command's --help would import pydantic.
    if sys.argv[1:] == ["--version"]:
        print(f"gpusr {gpusr.__version__}")
        return
    from gpusr.cli.app import app

    try:
        app(prog_name="gpusr")
    finally:
        sys.stdout.flush()


def _run_for_status() -> int | str | None:
    try:
        _run()
        return 0
    except SystemExit as stop:
        return stop.code
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return BROKEN_PIPE
    except (InputError, BackendError) as error:
        problem = str(error)
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        problem = "out of memory"
        if sys.argv[1:2] == ["fit"]:
            problem += ": lower --population-size or --max-size"
    notify(f"error: {problem}")
    return BAD_INPUT


def main() -> None:
    _open_closed_streams()
    # A terminal's encoding may lack a character of a column's name.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_, **__: notify(f"warning: {message}")
    with redirect_stderr(stderr()), interruption.watching():
        status = _run_for_status()
    _drop_unwritable_output()
    sys.exit(BY_SIGNAL + interruption.number if interruption.number else status)
