"""Measures and prunes the cache."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.sources.cache import PARTS, Cache
from hpcbuild.util.temporary import remove_abandoned


@dataclass(frozen=True)
class PartUsage:
    name: str
    holds: str  # a description; `hpcbuild cache --json` uses these field names as keys
    entries: int
    bytes: int


def disk_usage(cache: Cache) -> list[PartUsage]:
    entries = {name: _entries(cache, name) for name in PARTS}
    return [PartUsage(name, PARTS[name], len(entries[name]), _size(entries[name])) for name in PARTS]


def prune(cache: Cache, days: float) -> int:
    """Remove entries that are unused for `days` days, and return the bytes freed. This needs the exclusive lock."""
    size_before, cutoff = sum(part.bytes for part in disk_usage(cache)), time.time() - days * 86400
    remove_abandoned(Path(tempfile.gettempdir()))
    for name in PARTS:
        _remove(entry for entry in _entries(cache, name) if name == "incoming" or entry.lstat().st_mtime <= cutoff)
    _remove(file for file in _entries(cache, "objects") if file.lstat().st_nlink == 1)
    _remove(
        record
        for record in _entries(cache, "requests")
        if record.is_dir() or not (cache.root / "trees" / record.read_text(errors="replace")).is_dir()
    )
    _remove(_entries(cache, "locks"))
    return size_before - sum(part.bytes for part in disk_usage(cache))


def _remove(entries: Iterable[Path]) -> None:
    for entry in entries:
        shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()


def _entries(cache: Cache, name: str) -> list[Path]:
    return list((cache.root / name).iterdir()) if (cache.root / name).is_dir() else []


def _size(entries: Iterable[Path]) -> int:
    """Return the total size, counting a file with several hard links only once."""
    return sum({status.st_ino: status.st_size for entry in entries for status in _file_stats(entry)}.values())


def _file_stats(entry: Path) -> Iterator[os.stat_result]:
    yield from () if entry.is_dir() else [entry.lstat()]
    yield from (os.lstat(f"{parent}/{name}") for parent, _, names in os.walk(entry) for name in names)
