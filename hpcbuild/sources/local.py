"""Stores snapshots of path sources in the cache, and copies path sources into a build context."""

import os
import shutil
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpcbuild.model.sources import Local
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.selection import external_links, read_dockerignore, root_of, select_files
from hpcbuild.sources.trees import DIRECTORY, Contents, Listing, content_of, digest_of, sha256_of, signature
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import ConfigError

Warn = Callable[[str], None]

_CLOCK_RESOLUTION = 2  # seconds, on the coarsest file systems


def read_contents(source: Local, cache: Cache, warn: Warn) -> Contents:
    """Hash the source's files. Like git's index, a cached record avoids reading files with an unchanged signature."""
    root, rules = root_of(source), read_dockerignore(source)
    key = ("index", str(source.path), source.whole, rules.patterns)
    old_index = record if isinstance(record := cache.read_record(key), dict) else {}
    cutoff = time.time() - _CLOCK_RESOLUTION  # a newer file could change again and keep its signature
    contents, new_index = {}, {}
    with activity(f"reading {source}"), _translate_read_errors():
        listing = select_files(source, rules, cache.directories_to_exclude(source.path), old_index)
        _warn_about_external_links(source, root, listing, warn)
        for path, status in listing.items():
            if stat.S_ISDIR(status.st_mode):
                contents[path] = DIRECTORY
                continue
            entry = old_index.get(path)
            if not entry or entry[0] != signature(status):
                entry = [signature(status), content_of(f"{root}/{path}", status)]
            contents[path] = entry[1]
            if status.st_ctime < cutoff:
                new_index[path] = entry
    if new_index != old_index:
        cache.write_record(key, new_index)
    return contents


def snapshot(source: Local, contents: Contents, cache: Cache) -> Path:
    """Store the source in the cache. If a file has changed since `read_contents`, the tree's digest reflects that."""
    root = root_of(source)
    with activity(f"copying {source}"), _translate_read_errors():
        return cache.tree(digest_of(contents)) or cache.add(
            lambda directory: _link_tree(root, contents, directory, cache)
        )


def copy(source: Local, target: Path, cache: Cache, warn: Warn) -> None:
    root = root_of(source)
    with _translate_read_errors():
        listing = select_files(source, read_dockerignore(source), cache.directories_to_exclude(source.path))
        _warn_about_external_links(source, root, listing, warn)
        for path, status in listing.items():
            if stat.S_ISREG(status.st_mode):
                _copy_file(root / path, target / path)
            else:
                _create_directory_or_link(target / path, content_of(f"{root}/{path}", status))
    target.chmod(0o755)


@contextmanager
def _translate_read_errors() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        hint = "Fix the file's permissions, or add it to .dockerignore."
        raise ConfigError(f"cannot read {error.filename}", hint) from None
    except FileNotFoundError as error:
        hint = "If the source was being modified, run the command again."
        raise ConfigError(f"{error.filename} does not exist", hint) from None


def _warn_about_external_links(source: Local, root: Path, listing: Listing, warn: Warn) -> None:
    for link in external_links(root, listing):
        target = (root / link).readlink()
        if not (source.whole and target.is_absolute()):  # in `files`, an absolute target is a path in the image
            warn(
                f"{root / link} is a symbolic link to {target}, which is outside the source and is not copied. "
                "To include it, set `path` to a directory that contains both, and set `subdir` to the one to build in"
            )


def _link_tree(root: Path, contents: Contents, directory: Path, cache: Cache) -> str:
    """Populate a directory with hard links to the cache's single copy of each file, and return its digest."""
    objects, stored = cache.directory("objects"), dict(contents)
    occurrences = Counter[str]()
    for path, content in contents.items():
        target = directory / path
        if content == DIRECTORY or content.startswith("link "):
            _create_directory_or_link(target, content)
            continue
        # Identical files in one tree must not share an inode, or a build that wrote to one would change the other.
        occurrences[content] += 1
        object_file = objects / f"{content.replace(' ', '-')}-{occurrences[content]}"
        with suppress(OSError):  # it is not stored yet, or the file system has no hard links
            target.hardlink_to(object_file)
            if content_of(str(target), target.lstat()) == content:
                continue
            target.unlink()
            object_file.unlink()
        stored[path] = _copy_file(root / path, target)
        if stored[path] == content:
            with suppress(OSError):
                object_file.hardlink_to(target)
    directory.chmod(0o755)
    return digest_of(stored)


def _create_directory_or_link(path: Path, content: str) -> None:
    if content == DIRECTORY:
        path.mkdir()
        path.chmod(0o755)
    else:
        path.symlink_to(content.removeprefix("link "))


def _copy_file(source: Path, target: Path) -> str:
    """Copy a file and return the copy's `Contents` entry, because the source may have changed since it was hashed."""
    shutil.copyfile(source, target)
    executable = source.stat().st_mode & stat.S_IXUSR
    target.chmod(0o755 if executable else 0o644)  # the user's umask must not affect the cache key or the image
    sha256 = sha256_of(target)
    # BuildKit does not transfer a file again if its size and mtime are unchanged, so derive the mtime from the hash.
    mtime = 10**18 + int(sha256, 16) % (5 * 10**17)
    os.utime(target, ns=(mtime, mtime))
    return f"{executable} {sha256}"
