"""Creates temporary directories, removes those that a killed process left behind, and reports full disks."""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpcbuild.util.errors import PrerequisiteError

PREFIX = ".hpcbuild-tmp-"
# Named after the host, because a cluster file system may not share locks between nodes.
_LOCK_FILE = f"{os.uname().nodename}.lock"


@contextmanager
def temporary_directory(parent: Path | None = None, variable: str = "") -> Iterator[Path]:
    """Yield an empty directory inside `parent`, or inside TMPDIR by default.

    `variable` is the environment variable that sets `parent`. The hint for a full disk mentions it.
    """
    location = parent or Path(tempfile.gettempdir())
    remove_abandoned(location)
    with full_disk_errors(location, variable if parent else "TMPDIR"):
        # The snap package of Docker cannot read hidden directories.
        outer = Path(tempfile.mkdtemp(prefix=PREFIX if parent else PREFIX[1:], dir=location))
        try:
            with (outer / "new.lock").open("w") as lock:
                with suppress(OSError):  # without lock support, the directory is never treated as abandoned
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    (outer / "new.lock").rename(outer / _LOCK_FILE)
                (outer / "files").mkdir(0o700)
                yield outer / "files"
        finally:
            shutil.rmtree(outer, ignore_errors=True)  # fakeroot may leave files owned by a subordinate UID


def remove_abandoned(parent: Path) -> None:
    """Remove this host's temporary directories in `parent` that no process has locked."""
    try:
        directories = [parent / name for name in os.listdir(parent) if name.startswith((PREFIX, PREFIX[1:]))]  # noqa: PTH208
    except OSError:
        return
    for directory in directories:
        with suppress(OSError), (directory / _LOCK_FILE).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def full_disk_errors(directory: Path, variable: str = "") -> Iterator[None]:
    """Report a full disk as an error that names `directory`, and the environment variable that sets it."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        hint = f"Free up space on that disk{variable and f', or set {variable} to a directory on another disk'}."
        raise PrerequisiteError(f"cannot write to {directory}: {error.strerror}", hint) from None
