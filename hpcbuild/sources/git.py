"""Checks out one commit, with its submodules, through the host's git and its credentials."""

import os
import shutil
import time
from pathlib import Path

from hpcbuild import process
from hpcbuild.errors import StepFailed
from hpcbuild.sources.cache import walk
from hpcbuild.spec.sources import Git

# Fail where git would ask for a password, or wait on a silent server.
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "30"}


def resolve(source: Git) -> str:
    """The commit that is pinned, or else the one that the ref points at now."""
    if source.commit:
        return source.commit
    listed = process.run(["git", "ls-remote", "--", source.url, source.ref, f"{source.ref}^{{}}"], env=_UNATTENDED)
    commits = {name: commit for commit, name in map(str.split, listed.splitlines())}
    for name in (
        f"refs/tags/{source.ref}^{{}}",
        f"refs/tags/{source.ref}",
        f"refs/heads/{source.ref}",
        source.ref,
    ):
        if name in commits:
            return commits[name]
    raise StepFailed(f"{source.url} has no ref '{source.ref}'", "Give a tag, a branch or a whole commit id.")


def check_out(source: Git, commit: str, folder: Path) -> None:
    def git(*arguments: str) -> str:
        return process.run(["git", "-c", "core.autocrlf=false", *arguments], cwd=folder, env=_UNATTENDED)

    git("init", "--quiet")
    git("remote", "add", "--", "origin", source.url)
    git("fetch", "--quiet", "--depth=1", "--", "origin", source.ref)
    git("checkout", "--quiet", "FETCH_HEAD")
    if (found := git("rev-parse", "HEAD").strip()) != commit:
        raise StepFailed(f"'{source.ref}' is now commit {found}, not {commit}", "If you trust it, pin that one.")
    git("submodule", "update", "--quiet", "--init", "--recursive")
    for path in list(folder.rglob(".git")):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    level_times(folder)


def level_times(folder: Path) -> None:
    """Give all files one time, or make would regenerate whatever happened to be written first."""
    now = time.time_ns()
    for entry in walk(folder):
        os.utime(folder / entry, ns=(now, now), follow_symlinks=False)
