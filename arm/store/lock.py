"""One command at a time owns a folder. The system frees a lock when its process dies."""

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from arm.errors import UserError

_COMMAND, _STAGE = ".arm-command", ".arm-stage"


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """A command that writes nothing leaves nothing, not even the folder."""
    if folder.is_file():
        raise UserError(f"The output folder {folder} is a file. Choose another --output_dir.")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with _locked(folder, _COMMAND):
            with owning_as_a_stage(folder):
                pass  # such a process can outlive the command that started it
            yield
    finally:
        for path in made:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def owning_as_a_stage(folder: Path) -> Iterator[None]:
    """For a process that the folder's owner has started."""
    with _locked(folder, _STAGE):
        yield


def check_is_free(folder: Path) -> None:
    with owning(folder):
        pass


@contextmanager
def _locked(folder: Path, name: str) -> Iterator[None]:
    file, owner = folder / f"{name}.lock", folder / f"{name}.owner"
    try:
        held = FileLock(file, blocking=False).acquire()
    except Timeout:
        who = "another command"
        with suppress(OSError):
            who = owner.read_text() or who
        advice = "Wait for it, stop it, or choose another --output_dir."
        raise UserError(f"{folder} is in use by {who}. {advice}") from None
    with held:
        try:
            command = " ".join(["arm", *sys.argv[1:2]])  # its flags may hold a key
            process = f"process {os.getpid()} on {socket.gethostname()}"
            owner.write_text(f"`{command}` ({process}, since {time.strftime('%F %T')})")
            yield
        finally:
            owner.unlink(missing_ok=True)
            file.unlink(missing_ok=True)  # safe while it is held: filelock rejects an unlinked file
