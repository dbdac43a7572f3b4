"""Temporary folders. The next run removes those of a killed process, and an error for a full disk names the disk."""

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
# Named after the host, since a cluster's file system may not show one node the locks of another.
_LOCK = f"{os.uname().nodename}.lock"


@contextmanager
def temporary_directory(parent: Path | None = None, variable: str = "") -> Iterator[Path]:
    """An empty folder in `parent`, which that environment variable can move, or else in TMPDIR."""
    place = parent or Path(tempfile.gettempdir())
    remove_abandoned(place)
    with full_disk_errors(place, variable if parent else "TMPDIR"):
        # Docker's snap cannot read hidden folders.
        outer = Path(tempfile.mkdtemp(prefix=PREFIX if parent else PREFIX[1:], dir=place))
        try:
            with (outer / "new.lock").open("w") as lock:
                with suppress(OSError):  # without locks, the folder is never taken for abandoned
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    (outer / "new.lock").rename(outer / _LOCK)
                (outer / "files").mkdir(0o700)
                yield outer / "files"
        finally:
            shutil.rmtree(outer, ignore_errors=True)  # fakeroot may have left files of a subordinate user


def remove_abandoned(parent: Path) -> None:
    try:
        directories = [parent / name for name in os.listdir(parent) if name.startswith((PREFIX, PREFIX[1:]))]  # noqa: PTH208
    except OSError:
        return
    for directory in directories:
        with suppress(OSError), (directory / _LOCK).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def full_disk_errors(directory: Path, variable: str = "") -> Iterator[None]:
    """For a block that writes to `folder`, which that environment variable can move."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        hint = f"Free up space on that disk{variable and f', or point {variable} at another one'}."
        raise PrerequisiteError(f"cannot write to {directory}: {error.strerror}", hint) from None
