"""Shows what the cache holds, and prunes it."""

import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.sources.cache import Cache

# Only these folders are the cache's own, wherever HPCBUILD_CACHE points.
PARTS = {
    "trees": "sources",
    "conda": "conda packages",
    "sif": "Apptainer's bases, and unproven images",
    "bases": "bases for other builders",
    "notes": "what was built and proven",
    "logs": "build logs",
    "partial": "interrupted downloads",
    "incoming": "left by killed runs",
}


@dataclass(frozen=True)
class Part:
    name: str
    holds: str
    entries: int
    bytes: int


def usage(cache: Cache) -> list[Part]:
    return [_part(name, _entries(cache, name)) for name in PARTS]


def prune(cache: Cache, days: float) -> list[Part]:
    """Remove what has not been used for that long, and say what that was."""
    removed, limit = [], time.time() - days * 86400
    with cache.in_use(alone=True):
        for name in PARTS:
            old = [entry for entry in _entries(cache, name) if name == "incoming" or entry.lstat().st_mtime <= limit]
            removed.append(_part(name, old))
            for entry in old:
                shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        for record in _entries(cache, "requests"):
            if not (cache.root / "trees" / record.read_text(errors="replace")).is_dir():
                record.unlink()
        for lock in _entries(cache, "locks"):
            lock.unlink()
    return removed


def _entries(cache: Cache, name: str) -> list[Path]:
    return list((cache.root / name).iterdir()) if (cache.root / name).is_dir() else []


def _part(name: str, entries: list[Path]) -> Part:
    return Part(name, PARTS[name], len(entries), sum(size for entry in entries for size in _sizes(entry)))


def _sizes(entry: Path) -> Iterator[int]:
    yield 0 if entry.is_dir() else entry.lstat().st_size
    yield from (Path(parent, name).lstat().st_size for parent, _, names in os.walk(entry) for name in names)
