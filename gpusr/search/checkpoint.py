"""A `Checkpoint` keeps a snapshot in a file. docs/reference.md describes the format."""

import json
import os
import time
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpusr.errors import InputError, too_new
from gpusr.io.files import check_writable, is_stream, replacing
from gpusr.search.snapshot import Snapshot

FORMAT, VERSION = "gpusr-checkpoint", 1
_DOCUMENT = "checkpoint.json"
_INTERVAL_SECONDS = 5
# The time between two writes is at least this multiple of what one takes.
_LEAST_SPACING = 20


def _write(snapshot: Snapshot, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:

        def set_aside(array: Any) -> dict[str, str]:
            name = f"{len(archive.namelist())}.npy"
            with archive.open(name, "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)
            return {"npy": name}

        document = {"format": FORMAT, "version": VERSION, "snapshot": vars(snapshot)}
        archive.writestr(_DOCUMENT, json.dumps(document, default=set_aside), zipfile.ZIP_DEFLATED)


def _read(path: Path) -> Snapshot:
    with zipfile.ZipFile(path) as archive:

        def load_array(part: dict[str, Any]) -> Any:
            if list(part) != ["npy"] or not isinstance(part["npy"], str):
                return part
            with archive.open(part["npy"]) as entry:
                return np.load(entry, allow_pickle=False)

        if archive.testzip():
            raise ValueError("a checksum is wrong")
        document = json.loads(archive.read(_DOCUMENT), object_hook=load_array)
    match document:
        case {"format": "gpusr-checkpoint", "version": int(version)} if version > VERSION:
            raise too_new(version, VERSION)
        case {"format": "gpusr-checkpoint", "version": 1, "snapshot": dict(snapshot)}:
            return Snapshot(**snapshot)
    raise ValueError("it has another format")


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        check_writable(self.path)
        if is_stream(self.path):
            raise InputError(f"a checkpoint is read back, so {self.path} must be a plain file")
        self._due, self._has_failed = 0.0, False

    def read(self) -> Snapshot | None:
        try:
            return _read(self.path) if self.path.exists() else None
        except InputError as error:
            raise InputError(f"cannot resume from {self.path}: {error}") from None
        except PermissionError:
            raise
        except Exception as error:  # zipfile, zlib and NumPy each have errors of their own.
            raise InputError(
                f"cannot resume from {self.path}: it is damaged, or no gpusr checkpoint ({error})"
            ) from None

    def write(self, snapshot: Snapshot) -> None:
        """Write the file. A failure such as a full disk only warns, so that the fit goes on."""
        had_failed, self._has_failed = self._has_failed, False
        try:
            with replacing(self.path) as file:
                _write(snapshot, file)
        except OSError as error:
            self._has_failed = True
            if not had_failed:
                problem = f"cannot write the checkpoint {self.path} ({error.strerror})"
                warnings.warn(f"{problem}. The fit goes on", stacklevel=1)

    def write_if_due(self, snapshot: Callable[[], Snapshot]) -> None:
        if (started := time.monotonic()) >= self._due:
            self.write(snapshot())
            spent = time.monotonic() - started
            self._due = started + max(_INTERVAL_SECONDS, _LEAST_SPACING * spent)
