"""Lists and hashes directories. Paths are strings here, because pathlib is too slow for 100,000 files."""

import hashlib
import os
import stat
from collections.abc import Callable, Collection, Mapping
from operator import attrgetter
from pathlib import Path

Listing = Mapping[str, os.stat_result]  # by relative path, with each directory before its contents
Contents = Mapping[str, str]  # in the same order: "folder", "link TARGET", or a file's executable bit and its hash

DIRECTORY = "folder"  # this word and "link" are part of the digests that caches and bundles store


def sha256_of(path: Path | str) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha256").hexdigest()


def scan(
    root: Path, include: Callable[[str, bool], bool] = lambda path, is_directory: True
) -> dict[str, os.stat_result]:
    """List files, directories and symbolic links in a fixed order, without following the links."""
    listing = {}

    def visit(prefix: str) -> None:
        descriptor = os.open(f"{root}/{prefix}", os.O_RDONLY | os.O_DIRECTORY)  # so that each stat looks up one name
        try:
            for entry in sorted(os.scandir(descriptor), key=attrgetter("name")):
                is_directory = entry.is_dir(follow_symlinks=False)
                if include(path := prefix + entry.name, is_directory) and (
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
    """Return all ancestors of the paths, with "" for the root."""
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
    """Return a value that changes whenever the file does. Programs can set the mtime, but not the ctime."""
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def changed_files(old: Contents, new: Contents) -> dict[str, str]:
    """Map each file that differs to "added", "modified" or "deleted"."""
    return {
        path: "added" if path not in old else "deleted" if path not in new else "modified"
        for path in sorted(old.keys() | new.keys())
        if old.get(path, DIRECTORY) != new.get(path, DIRECTORY)
    }
