"""Selects the files of a path source: those that neither git nor .dockerignore excludes."""

import os
import shutil
import stat
from collections.abc import Collection, Container, Iterator
from pathlib import Path

from e2b_dockerfile_utils import PatternMatcher

from hpcbuild.model.sources import Local
from hpcbuild.sources.gitignore import not_ignored
from hpcbuild.sources.trees import Listing, directories_of, scan
from hpcbuild.util import temporary
from hpcbuild.util.errors import ConfigError, PrerequisiteError
from hpcbuild.util.files import read_text


def root_of(source: Local) -> Path:
    """The folder that its paths are relative to."""
    return (source.path if source.path.is_dir() else source.path.parent).resolve()


def select(
    source: Local, rules: PatternMatcher, own_directories: Collection[Path], passed_before: Container[str] = ()
) -> Listing:
    """`own_folders` are hpcbuild's, and are left out. Files that `passed_before` are not matched with `rules` again."""
    root = root_of(source)
    if not source.path.is_dir():
        return {source.path.name: source.path.stat()}
    own = {str(directory.relative_to(root)) for directory in own_directories if directory.is_relative_to(root)}
    has_rules = bool(rules.patterns)
    kept = None if source.whole else _kept_by_git(root, own_directories)
    excluded = {str(parent) for path in own for parent in Path(path).parents}  # unless something in them is kept

    def include(path: str, is_directory: bool) -> bool:
        if (kept is not None and path not in kept) or (is_directory and (path in own or temporary.PREFIX in path)):
            return False
        if has_rules and (is_directory or path not in passed_before) and rules.matches(path):
            if not (is_directory and rules.may_match_under(path)):
                return False
            excluded.add(path)
        return True

    listing = scan(root, include)
    needed = directories_of(listing.keys() - excluded) if excluded else set()
    for path in excluded - needed:
        listing.pop(path, None)
    return listing


def links_that_leave(root: Path, listing: Listing) -> Iterator[str]:
    for path in (path for path, status in listing.items() if stat.S_ISLNK(status.st_mode)):
        # The folder has another name and place in the image, so a link cannot come back into it either.
        target = os.path.normpath(Path(path).parent / (root / path).readlink())
        if target.partition("/")[0] in ("", "..") or not Path(os.path.realpath(root / path)).is_relative_to(root):
            yield path


def dockerignore(source: Local) -> PatternMatcher:
    file = source.path / ".dockerignore"
    applies = not source.whole and file.is_file()
    try:
        return PatternMatcher(read_text(file, errors="surrogateescape").split("\n") if applies else [])
    except ValueError as error:
        raise ConfigError(f"{file}: {error}", "Docker refuses this line too. Correct it or remove it.") from None


def _kept_by_git(root: Path, own_directories: Collection[Path]) -> set[str] | None:
    """None if there is no git, and nothing for it to ignore."""
    if shutil.which("git"):
        return not_ignored(root, own_directories)
    if any(root.rglob(".gitignore")) or any((directory / ".git").exists() for directory in (root, *root.parents)):
        raise PrerequisiteError(f"git is needed to apply the ignore rules of {root}", "Install git.")
    return None
