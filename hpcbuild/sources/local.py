"""The files of a path source, less those that its ignore files name."""

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from hpcbuild.errors import BadInput
from hpcbuild.files import read_text
from hpcbuild.sources.cache import Cache, digest_of, walk
from hpcbuild.sources.git import level_times
from hpcbuild.spec.sources import Local

Rules = Sequence[tuple[Path, GitIgnoreSpec]]  # the outermost first, each with the folder it speaks of


def snapshot(source: Local, cache: Cache) -> Path:
    try:
        return cache.tree(digest_of(*_entries(source))) or cache.add(lambda folder: copy(source, folder))
    except PermissionError as error:
        raise BadInput(f"cannot read {error.filename}", "Mend its rights, or list it in .dockerignore.") from None


def copy(source: Local, target: Path, leave_out: Path | None = None) -> None:
    root, entries = _entries(source)
    for entry in entries:
        path = root / entry
        if leave_out and path.is_relative_to(leave_out):
            continue
        if path.is_symlink():
            (target / entry).symlink_to(path.readlink())
            continue
        (target / entry).mkdir() if path.is_dir() else shutil.copyfile(path, target / entry)
        # The user's umask must not reach the cache key, or the image.
        (target / entry).chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    target.chmod(0o755)
    level_times(target)


def _entries(source: Local) -> tuple[Path, list[Path]]:
    root = source.path
    if not root.is_dir():
        return root.parent, [Path(root.name)]
    found = walk(root) if source.whole else [p.relative_to(root) for p in _kept(root, _outer_rules(root))]
    return root, sorted(e for e in found if (root / e).is_file() or (root / e).is_dir() or (root / e).is_symlink())


def _kept(folder: Path, rules: Rules) -> Iterator[Path]:
    rules = [*rules, *_rules(folder, ".gitignore")]
    for path in folder.iterdir():
        is_folder = path.is_dir() and not path.is_symlink()
        if path.name != ".git" and not _is_ignored(path, is_folder, rules):
            yield path
            yield from _kept(path, rules) if is_folder else ()


def _outer_rules(root: Path) -> Rules:
    """Its .dockerignore, and those of the repository around it that do not ignore it altogether."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    outer = [rule for f in reversed(root.parents) if f.is_relative_to(top) for rule in _rules(f, ".gitignore")]
    return [*([] if _is_ignored(root, True, outer) else outer), *_rules(root, ".dockerignore")]


def _rules(folder: Path, name: str) -> Rules:
    if not (folder / name).is_file():
        return []
    lines = read_text(folder / name).splitlines()
    if name == ".dockerignore":  # there, every pattern starts at the top
        lines = [re.sub(r"^(!?)(\./|/)?", r"\1/", line.strip()) for line in lines if line.strip()[:1] not in "#"]
    return [(folder, GitIgnoreSpec.from_lines(lines))]


def _is_ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False
