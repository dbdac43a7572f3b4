"""Prunes the files in a directory, in place."""

import os
import re
import shutil
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Dict, Iterator, List, Sequence, Set

from . import record
from .binary import Result, prune_binary


def prune_directory(root: Path, sm: str, packages: Sequence[str] = ()) -> Iterator[Result]:
    """Prune every file, or only those of the Python packages that match a pattern in `packages`.

    Each file is replaced and not overwritten, so its hard links outside `root`, as in uv's cache, keep their content.
    """
    root = root.resolve()
    files = sorted(Path(directory, name) for directory, _, names in os.walk(root) for name in names)
    files = [file for file in files if file.is_file() and not file.is_symlink()]
    records = {file: _listed_files(file) for file in files if file.match("*.dist-info/RECORD")}
    selected = {path for file in records if _matches(file.parent, packages) for path in records[file].values()}
    pruned: Set[Path] = set()
    for links in _hard_links([file for file in files if not packages or file in selected]):
        temporary = _temporary_name(links[0])
        result = prune_binary(links[0], temporary, sm, str(links[0].relative_to(root)))
        if result and not result.reason:
            _replace(links, temporary)
            pruned.update(links)
        if result:
            yield result
    for file, listed in records.items():
        changes = {name: record.hash_and_size(path) for name, path in listed.items() if path in pruned}
        if changes:
            _temporary_name(file).write_bytes(record.updated(file.read_bytes(), changes))
            _replace([file], _temporary_name(file))


def _listed_files(file: Path) -> Dict[str, Path]:
    names = [row[0] for row in record.read_rows(file.read_bytes())]
    return {name: Path(os.path.normpath(file.parents[1] / name)) for name in names}


def _matches(dist_info: Path, patterns: Sequence[str]) -> bool:
    def normalize(name: str) -> str:
        return re.sub(r"[-_.]+", "-", name).lower()

    return any(fnmatchcase(normalize(dist_info.name.partition("-")[0]), normalize(pattern)) for pattern in patterns)


def _hard_links(files: Sequence[Path]) -> List[List[Path]]:
    groups = defaultdict(list)
    for file in files:
        status = file.stat()
        groups[status.st_dev, status.st_ino].append(file)
    return list(groups.values())


def _temporary_name(file: Path) -> Path:
    return file.with_name(f".pruning-{os.getpid()}")


def _replace(links: Sequence[Path], new: Path) -> None:
    shutil.copystat(links[0], new)
    new.replace(links[0])
    for link in links[1:]:
        os.link(links[0], _temporary_name(link))
        _temporary_name(link).replace(link)
