"""Path sources: their snapshots in the cache, and their copies in a build context."""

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
from hpcbuild.sources.selection import dockerignore, links_that_leave, root_of, select
from hpcbuild.sources.trees import DIRECTORY, Contents, Listing, content_of, digest_of, sha256_of, signature
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import ConfigError

Warn = Callable[[str], None]

_CLOCK_RESOLUTION = 2  # seconds, on the coarsest file systems


def contents(source: Local, cache: Cache, warn: Warn) -> Contents:
    """What a snapshot would hold. Like git's index, a note spares reading the files whose signature is unchanged."""
    root, rules = root_of(source), dockerignore(source)
    key = ("index", str(source.path), source.whole, rules.patterns)
    old = noted if isinstance(noted := cache.read_record(key), dict) else {}
    settled = time.time() - _CLOCK_RESOLUTION  # a newer file could change again and keep its signature
    found, new = {}, {}
    with activity(f"reading {source}"), _reading():
        listing = select(source, rules, cache.own_directories(source.path), old)
        _warn_of_links(source, root, listing, warn)
        for path, status in listing.items():
            if stat.S_ISDIR(status.st_mode):
                found[path] = DIRECTORY
                continue
            entry = old.get(path)
            if not entry or entry[0] != signature(status):
                entry = [signature(status), content_of(f"{root}/{path}", status)]
            found[path] = entry[1]
            if status.st_ctime < settled:
                new[path] = entry
    if new != old:
        cache.write_record(key, new)
    return found


def snapshot(source: Local, found: Contents, cache: Cache) -> Path:
    """A file that has changed since `contents` read it is taken as it is now, and the tree's name says so."""
    root = root_of(source)
    with activity(f"copying {source}"), _reading():
        return cache.tree(digest_of(found)) or cache.add(lambda directory: _link_tree(root, found, directory, cache))


def copy(source: Local, target: Path, cache: Cache, warn: Warn) -> None:
    root = root_of(source)
    with _reading():
        listing = select(source, dockerignore(source), cache.own_directories(source.path))
        _warn_of_links(source, root, listing, warn)
        for path, status in listing.items():
            if stat.S_ISREG(status.st_mode):
                _copy_file(root / path, target / path)
            else:
                _create(target / path, content_of(f"{root}/{path}", status))
    target.chmod(0o755)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise ConfigError(f"cannot read {error.filename}", "Mend its rights, or list it in .dockerignore.") from None
    except FileNotFoundError as error:
        raise ConfigError(f"{error.filename} does not exist", "If the source was changing, run this again.") from None


def _warn_of_links(source: Local, root: Path, listing: Listing, warn: Warn) -> None:
    for link in links_that_leave(root, listing):
        target = (root / link).readlink()
        if not (source.whole and target.is_absolute()):  # in `files`, that is a path in the image
            warn(
                f"{root / link} is a symbolic link to {target}, which is outside the source and is not copied. "
                "Use a `path` that holds both, and set `subdir`"
            )


def _link_tree(root: Path, wanted: Contents, directory: Path, cache: Cache) -> str:
    """Fill a folder with hard links to the cache's one copy of each file, and return its digest."""
    objects, stored = cache.directory("objects"), dict(wanted)
    copies = Counter[str]()
    for path, content in wanted.items():
        target = directory / path
        if content == DIRECTORY or content.startswith("link "):
            _create(target, content)
            continue
        # Equal files of one tree stay apart, or a build that wrote to one would change the other.
        copies[content] += 1
        shared = objects / f"{content.replace(' ', '-')}-{copies[content]}"
        with suppress(OSError):  # it is not stored yet, or the file system has no hard links
            target.hardlink_to(shared)
            if content_of(str(target), target.lstat()) == content:
                continue
            target.unlink()
            shared.unlink()
        stored[path] = _copy_file(root / path, target)
        if stored[path] == content:
            with suppress(OSError):
                shared.hardlink_to(target)
    directory.chmod(0o755)
    return digest_of(stored)


def _create(path: Path, content: str) -> None:
    if content == DIRECTORY:
        path.mkdir()
        path.chmod(0o755)
    else:
        path.symlink_to(content.removeprefix("link "))


def _copy_file(source: Path, target: Path) -> str:
    """Returns what the copy holds, since the source may have changed after it was hashed."""
    shutil.copyfile(source, target)
    executable = source.stat().st_mode & stat.S_IXUSR
    target.chmod(0o755 if executable else 0o644)  # the user's umask must not reach the cache key, or the image
    sha256 = sha256_of(target)
    # BuildKit does not transfer a file again if its size and time are unchanged, so the time follows the contents.
    modified = 10**18 + int(sha256, 16) % (5 * 10**17)
    os.utime(target, ns=(modified, modified))
    return f"{executable} {sha256}"
