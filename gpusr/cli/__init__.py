"""The `gpusr` command. Results go to stdout, and progress and errors to stderr.

Each command imports what it needs when it runs, so that --help answers at once.
"""

import os
import sys
import warnings

import gpusr
from gpusr.cli.statuses import BAD_INPUT, BROKEN_PIPE, INTERRUPTED
from gpusr.errors import BackendError, InputError


def _run() -> None:
    # As an option of Typer's, this would make every command's --help import pydantic.
    if sys.argv[1:] == ["--version"]:
        print(f"gpusr {gpusr.__version__}")
        sys.exit(0)
    from gpusr.cli.app import app

    try:
        app(prog_name="gpusr")
    finally:
        sys.stdout.flush()


def main() -> None:
    # A terminal's encoding may lack a character of a column's name.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        return _run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(BROKEN_PIPE)
    except (InputError, BackendError) as error:
        problem = str(error)
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        problem = "out of memory: lower --population-size or --max-size"
    print(f"error: {problem}", file=sys.stderr)
    sys.exit(BAD_INPUT)
