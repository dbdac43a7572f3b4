"""Lists and hashes folders. Paths are strings here, since pathlib is too slow for 100,000 files."""

import hashlib
import os
import stat
from collections.abc import Callable, Collection, Mapping
from operator import attrgetter
from pathlib import Path

Listing = Mapping[str, os.stat_result]  # by relative path, with each folder before its contents
Contents = Mapping[str, str]  # in the same order: "folder", "link TARGET", or a file's executable bit and its hash

DIRECTORY = "folder"


def sha256_of(path: Path | str) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha256").hexdigest()


def scan(
    root: Path, include: Callable[[str, bool], bool] = lambda path, is_directory: True
) -> dict[str, os.stat_result]:
    """Files, folders and links, in a fixed order. Links are not followed."""
    listing = {}

    def visit(below: str) -> None:
        descriptor = os.open(f"{root}/{below}", os.O_RDONLY | os.O_DIRECTORY)  # so that each stat looks up one name
        try:
            for entry in sorted(os.scandir(descriptor), key=attrgetter("name")):
                is_directory = entry.is_dir(follow_symlinks=False)
                if include(path := below + entry.name, is_directory) and (
                    is_directory or entry.is_symlink() or entry.is_file()
                ):
                    listing[path] = entry.stat(follow_symlinks=False)
                    if is_directory:
                        visit(f"{path}/")
        finally:
            os.close(descriptor)

    visit("")
    return listing


def walk(directory: Path) -> list[Path]:
    return [Path(path) for path in scan(directory)]


def directories_of(paths: Collection[str]) -> set[str]:
    """All their parents, with "" for the top."""
    directories: set[str] = set()
    while paths := {path.rpartition("/")[0] for path in paths} - directories:
        directories.update(paths)
    return directories


def content_of(path: str, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return f"link {Path(path).readlink()}"
    return DIRECTORY if stat.S_ISDIR(status.st_mode) else f"{status.st_mode & stat.S_IXUSR} {sha256_of(path)}"


def contents_of(directory: Path) -> Contents:
    return {path: content_of(f"{directory}/{path}", status) for path, status in scan(directory).items()}


def digest_of(contents: Contents) -> str:
    return hashlib.sha256(os.fsencode("".join(f"{path}\0{text}\0" for path, text in contents.items()))).hexdigest()


def signature(status: os.stat_result) -> int:
    """Changes whenever a file does. Programs can set the modification time, but not the change time."""
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def differences(old: Contents, new: Contents) -> dict[str, str]:
    """Whether each file that differs was added, modified or deleted."""
    return {
        path: "added" if path not in old else "deleted" if path not in new else "modified"
        for path in sorted(old.keys() | new.keys())
        if old.get(path, DIRECTORY) != new.get(path, DIRECTORY)
    }
