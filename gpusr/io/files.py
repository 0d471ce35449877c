"""Write files so that no failure leaves half of one."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gpusr.errors import InputError

_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")
_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


def _descriptor(path: Path) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout names, or None."""
    name = os.path.abspath(path)
    return int(match[1]) if (match := _DESCRIPTOR.fullmatch(name)) else _STREAMS.get(name)


def is_stream(path: Path) -> bool:
    """Return whether the path is a pipe, a device or an open file, which is written in place."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or _descriptor(path) is not None


def check_writable(path: Path) -> None:
    """Refuse a path that cannot be written, so that the user learns it before the work."""
    if is_stream(path):
        if not (path.exists() if _descriptor(path) is not None else os.access(path, os.W_OK)):
            raise InputError(f"cannot write {path}: it is not open for writing")
        return
    folder = Path(os.path.realpath(path)).parent
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(
            f"cannot write {path}: name a file in a folder that exists and is writable"
        )


@contextmanager
def _open_draft(target: Path, draft: Path) -> Iterator[IO[bytes]]:
    """Yield the open draft, which replaces the target once it is written in full."""
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _open_in_place(path: Path) -> IO[bytes]:
    # Reopening a file that the shell has redirected to would erase what it holds.
    descriptor = _descriptor(path)
    return open(path if descriptor is None else os.dup(descriptor), "wb")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Replace a plain file in one step, so that a failure leaves the old one whole."""
    target = Path(path).resolve()
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with (
            _open_in_place(Path(path))
            if is_stream(Path(path))
            else _open_draft(target, draft) as file
        ):
            yield file
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
