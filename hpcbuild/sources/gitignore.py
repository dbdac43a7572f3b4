"""Asks git which files of a folder it does not ignore."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.sources.trees import directories_of
from hpcbuild.util import process
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.temporary import temporary_directory

# A git hook that runs hpcbuild sets these variables for its own repository.
_ENV = {**dict.fromkeys(("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")), "LC_ALL": "C"}


class _InsideSubmoduleError(ConfigError):
    """Git rejects any path inside a submodule whose repository is missing."""


def not_ignored(directory: Path, skipped: Collection[Path]) -> set[str]:
    """The relative paths of tracked files, and of all other files and folders that no rule ignores."""
    top = next((each for each in (directory, *directory.parents) if _is_repository(each)), None)
    if top and (git := _Git(directory, top / ".git", top)).covers_directory():
        return git.not_ignored(skipped)
    # A folder that is in no repository, or that its repository ignores, still has rules of its own.
    with temporary_directory() as empty:
        process.run(["git", "init", "--quiet", "--bare", "--template=", empty], env=_ENV)
        return _Git(directory, empty, directory).not_ignored(skipped)


def _is_repository(directory: Path) -> bool:
    probe: process.Argv = ["git", "rev-parse", "--resolve-git-dir", directory / ".git"]
    return os.path.lexists(directory / ".git") and not process.run_unchecked(probe).returncode


@dataclass(frozen=True)
class _Git:
    directory: Path
    git_dir: Path
    work_tree: Path

    def covers_directory(self) -> bool:
        try:
            return self.directory == self.work_tree or "." not in self._ignored([".", ".gitignore"])
        except _InsideSubmoduleError:
            return False

    def not_ignored(self, skipped: Collection[Path]) -> set[str]:
        unwanted = {str(path.relative_to(self.directory)) for path in skipped if path.is_relative_to(self.directory)}
        pathspecs = [".", *(f":(exclude,literal){path}" for path in unwanted)]
        files = self._ask("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *pathspecs)
        with_files = directories_of(files)
        # Git lists no empty folder, and lists a submodule or a nested repository as if it were a file.
        kept, level = set[str](), {""}
        while level := {path for parent in level for path in self._subdirectories(parent)} - unwanted:
            nested = level & files
            level -= nested | self._ignored(level - nested - with_files)
            kept |= level | {f"{top}/{path}" for top in nested for path in not_ignored(self.directory / top, skipped)}
        files |= kept
        return files

    def _subdirectories(self, parent: str) -> Iterator[str]:
        with suppress(PermissionError), os.scandir(self.directory / parent) as entries:  # .dockerignore may exclude it
            names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False) and entry.name != ".git"]
            yield from (f"{parent}/{name}" if parent else name for name in names)

    def _ignored(self, paths: Collection[str]) -> set[str]:
        given = "".join(f"./{path}\0" for path in paths)  # without ./, a leading colon would be pathspec magic
        found = self._ask("check-ignore", "-z", "--stdin", given=given) if given else set()
        return {path.removeprefix("./") for path in found}

    def _ask(self, *arguments: str, given: str = "") -> set[str]:
        # Naming the repository lets git read one that another user owns, so its one hook for reading is turned off.
        git = ["git", "-c", "core.fsmonitor=", f"--git-dir={self.git_dir}", f"--work-tree={self.work_tree}"]
        done = process.run_binary([*git, *arguments], os.fsencode(given), cwd=self.directory, env=_ENV)
        if done.returncode not in (0, 1):  # check-ignore exits with 1 if nothing is ignored
            message = f"git cannot list the files of {self.directory}: {done.stderr.decode(errors='replace').strip()}"
            error_class = _InsideSubmoduleError if b"submodule" in done.stderr else ConfigError
            raise error_class(message, "Repair the repository, so that `git status` works there.")
        return set(os.fsdecode(done.stdout).replace("/\0", "\0").split("\0")[:-1])
