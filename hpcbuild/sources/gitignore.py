"""Uses git to list the files in a directory that are not ignored."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.sources.trees import directories_of
from hpcbuild.util import process
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.temporary import temporary_directory

# Unset these variables, because a git hook that runs hpcbuild sets them for the hook's repository.
_ENV = {**dict.fromkeys(("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")), "LC_ALL": "C"}


class _InsideSubmoduleError(ConfigError):
    """Git rejects any path inside a submodule whose repository is missing."""


def unignored_paths(directory: Path, skipped: Collection[Path]) -> set[str]:
    """Return the relative paths of all tracked files, and of all other files and directories that are not ignored."""
    root = next((path for path in (directory, *directory.parents) if _is_repository(path)), None)
    if root and (git := _Git(directory, root / ".git", root)).includes_directory():
        return git.unignored_paths(skipped)
    # If the directory is not in a repository, or its repository ignores it, the .gitignore files inside it still apply.
    with temporary_directory() as empty_repository:
        process.run(["git", "init", "--quiet", "--bare", "--template=", empty_repository], env=_ENV)
        return _Git(directory, empty_repository, directory).unignored_paths(skipped)


def _is_repository(directory: Path) -> bool:
    probe: process.Argv = ["git", "rev-parse", "--resolve-git-dir", directory / ".git"]
    return os.path.lexists(directory / ".git") and not process.run_unchecked(probe).returncode


@dataclass(frozen=True)
class _Git:
    directory: Path
    git_dir: Path
    work_tree: Path

    def includes_directory(self) -> bool:
        try:
            return self.directory == self.work_tree or "." not in self._ignored([".", ".gitignore"])
        except _InsideSubmoduleError:
            return False

    def unignored_paths(self, skipped: Collection[Path]) -> set[str]:
        skipped_paths = {
            str(path.relative_to(self.directory)) for path in skipped if path.is_relative_to(self.directory)
        }
        pathspecs = [".", *(f":(exclude,literal){path}" for path in skipped_paths)]
        files = self._run("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *pathspecs)
        parents = directories_of(files)
        # Git does not list empty directories, and it lists a submodule or a nested repository as if it were a file.
        included, level = set[str](), {""}
        while level := {path for parent in level for path in self._subdirectories(parent)} - skipped_paths:
            nested = level & files
            level -= nested | self._ignored(level - nested - parents)
            included |= level | {
                f"{inner}/{path}" for inner in nested for path in unignored_paths(self.directory / inner, skipped)
            }
        files |= included
        return files

    def _subdirectories(self, parent: str) -> Iterator[str]:
        with suppress(PermissionError), os.scandir(self.directory / parent) as entries:  # .dockerignore may exclude it
            names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False) and entry.name != ".git"]
            yield from (f"{parent}/{name}" if parent else name for name in names)

    def _ignored(self, paths: Collection[str]) -> set[str]:
        stdin = "".join(f"./{path}\0" for path in paths)  # without ./, a leading colon would be pathspec magic
        ignored = self._run("check-ignore", "-z", "--stdin", stdin=stdin) if stdin else set()
        return {path.removeprefix("./") for path in ignored}

    def _run(self, *arguments: str, stdin: str = "") -> set[str]:
        # --git-dir lets git read another user's repository, so disable fsmonitor, the only hook that reading can run.
        git = ["git", "-c", "core.fsmonitor=", f"--git-dir={self.git_dir}", f"--work-tree={self.work_tree}"]
        result = process.run_binary([*git, *arguments], os.fsencode(stdin), cwd=self.directory, env=_ENV)
        if result.returncode not in (0, 1):  # check-ignore exits with 1 if nothing is ignored
            message = f"git cannot list the files of {self.directory}: {result.stderr.decode(errors='replace').strip()}"
            error_class = _InsideSubmoduleError if b"submodule" in result.stderr else ConfigError
            raise error_class(message, "Run `git status` in that directory and fix the error that it reports.")
        return set(os.fsdecode(result.stdout).replace("/\0", "\0").split("\0")[:-1])
