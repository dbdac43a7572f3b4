"""Selects the files of a path source: those that neither git nor .dockerignore excludes."""

import os
import shutil
import stat
from collections.abc import Collection, Container, Iterator
from pathlib import Path

from e2b_dockerfile_utils import PatternMatcher

from hpcbuild.model.sources import Local
from hpcbuild.sources.gitignore import unignored_paths
from hpcbuild.sources.trees import Listing, directories_of, scan
from hpcbuild.util import temporary
from hpcbuild.util.errors import ConfigError, PrerequisiteError
from hpcbuild.util.files import read_text


def root_of(source: Local) -> Path:
    """Return the directory that the source's paths are relative to."""
    return (source.path if source.path.is_dir() else source.path.parent).resolve()


def select_files(
    source: Local, rules: PatternMatcher, cache_directories: Collection[Path], known_included: Container[str] = ()
) -> Listing:
    """List the files to include. `cache_directories` are left out, and `rules` are skipped for `known_included`."""
    root = root_of(source)
    if not source.path.is_dir():
        return {source.path.name: source.path.stat()}
    cache_paths = {
        str(directory.relative_to(root)) for directory in cache_directories if directory.is_relative_to(root)
    }
    has_rules = bool(rules.patterns)
    unignored = None if source.whole else _apply_gitignore(root, cache_directories)
    # These directories are dropped at the end, unless they contain an included file.
    excluded = {str(parent) for path in cache_paths for parent in Path(path).parents}

    def include(path: str, is_directory: bool) -> bool:
        if unignored is not None and path not in unignored:
            return False
        if is_directory and (path in cache_paths or temporary.PREFIX in path):
            return False
        if has_rules and (is_directory or path not in known_included) and rules.matches(path):
            if not (is_directory and rules.may_match_under(path)):
                return False
            excluded.add(path)
        return True

    listing = scan(root, include)
    non_empty = directories_of(listing.keys() - excluded) if excluded else set()
    for path in excluded - non_empty:
        listing.pop(path, None)
    return listing


def external_links(root: Path, listing: Listing) -> Iterator[str]:
    for path in (path for path, status in listing.items() if stat.S_ISLNK(status.st_mode)):
        # The directory has a different path in the image, so a link that leaves it and re-enters it breaks too.
        target = os.path.normpath(Path(path).parent / (root / path).readlink())
        if target.partition("/")[0] in ("", "..") or not Path(os.path.realpath(root / path)).is_relative_to(root):
            yield path


def read_dockerignore(source: Local) -> PatternMatcher:
    file = source.path / ".dockerignore"
    applies = not source.whole and file.is_file()
    try:
        return PatternMatcher(read_text(file, errors="surrogateescape").split("\n") if applies else [])
    except ValueError as error:
        raise ConfigError(f"{file}: {error}", "Fix or remove the line. Docker rejects it too.") from None


def _apply_gitignore(root: Path, cache_directories: Collection[Path]) -> set[str] | None:
    """Return the paths that git does not ignore, or None if git is not installed and there are no ignore rules."""
    if shutil.which("git"):
        return unignored_paths(root, cache_directories)
    if any(root.rglob(".gitignore")) or any((directory / ".git").exists() for directory in (root, *root.parents)):
        raise PrerequisiteError(f"git is required to apply the ignore rules of {root}", "Install git.")
    return None
