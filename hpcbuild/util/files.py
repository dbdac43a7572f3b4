"""Reads text files in the encodings that editors use, and writes files atomically."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcbuild.util.errors import ConfigError
from hpcbuild.util.limits import MAX_FILE_BYTES
from hpcbuild.util.temporary import full_disk_errors, temporary_directory


def read_text(path: Path, errors: str = "strict") -> str:
    """Read a UTF-8 or UTF-16 text file, and normalize its line endings."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(
                f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB", "Check that you specified the right file."
            )
        utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if utf16 else "utf-8-sig", errors).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}", "Check the path and its permissions.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text", "Save the file as UTF-8.") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds."""
    target = path.resolve()
    with temporary_directory(target.parent) as directory:
        yield directory / target.name
        (directory / target.name).replace(target)


def require_writable(file: Path) -> Path:
    """Check that a file can be written, so that a long operation does not fail at its end."""
    directory = file.absolute().parent
    if file.is_dir() or not directory.is_dir() or not (os.access(directory, os.W_OK) or os.access(file, os.W_OK)):
        raise ConfigError(f"cannot write {file}", "Specify a file in a writable directory.")
    return file


def create_tar(directory: Path, archive: Path) -> None:
    import tarfile  # slow to import, and most commands do not need it

    archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w") as tar:
        tar.add(directory, ".")


def write_text(path: Path, text: str) -> None:
    """Write a text file atomically."""
    try:
        if path.exists() and not path.is_file():  # /dev/stdout and pipes cannot be replaced
            with full_disk_errors(path):
                path.write_text(text, encoding="utf-8")
            return
        with atomic_write(path) as temporary_file:
            temporary_file.write_text(text, encoding="utf-8", newline="\n")
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}", "Specify a file in a writable directory.") from None


def display_path(path: Path) -> str:
    """Format a path for a message. It is relative if it is inside the current directory."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative
