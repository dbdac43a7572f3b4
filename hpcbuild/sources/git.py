"""Checks out one commit, with its submodules, through the host's git and its credentials."""

import os
import re
import shutil
import time
from pathlib import Path

from hpcbuild.model.sources import Git
from hpcbuild.model.stages import PINS
from hpcbuild.sources.transfer import Transfer
from hpcbuild.sources.trees import walk
from hpcbuild.util import process
from hpcbuild.util.errors import BuildError

# Fail where git would ask for a password, or wait on a silent server.
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "30"}
_MAY_PASS = re.compile(r"error: (429|50[0234])|HTTP (429|50[0234])|early EOF|Connection reset|timed out|too slow")
_REFUSED = re.compile(r"could not read Username|Authentication failed|Permission denied|error: 40[13]")
_LIMIT = 3600  # seconds, for transports that have no limit of their own


def _git(source: Git, transfer: Transfer, *arguments: str, cwd: Path | None = None, limit: float = _LIMIT) -> str:
    env = _UNATTENDED | transfer.credentials.for_git(source.url)
    pauses = iter(Transfer.PAUSES)
    while True:
        done = process.run_unchecked(["git", "-c", "core.autocrlf=false", *arguments], cwd=cwd, env=env, timeout=limit)
        if not done.returncode:
            return done.stdout
        process.require_space(done.stderr, cwd)
        said = transfer.credentials.redact("\n".join(done.stderr.strip().splitlines()[-6:]))
        if not _MAY_PASS.search(said) or (pause := next(pauses, None)) is None:
            hint = (
                "If it is private, pass --ssh or --secret." if _REFUSED.search(said) else "Check the address and ref."
            )
            raise BuildError(f"git {arguments[0]} failed: {said}", hint)
        transfer.pause(pause, said.splitlines()[-1])


def resolve(source: Git, transfer: Transfer) -> str:
    """The commit that is pinned, or else the one that the ref points at now."""
    if source.commit:
        return source.commit
    ref = source.ref
    listed = _git(source, transfer, "ls-remote", "--", source.url, ref, f"{ref}^{{}}", limit=4 * Transfer.TIMEOUT)
    commits = {name: commit for commit, name in map(str.split, listed.splitlines())}
    for name in (f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref):
        if name in commits:
            return commits[name]
    raise BuildError(f"{source.url} has no ref '{ref}'", "Give a tag, a branch or a whole commit id.")


def check_out(source: Git, commit: str, directory: Path, transfer: Transfer) -> None:
    def git(*arguments: str) -> str:
        return _git(source, transfer, *arguments, cwd=directory)

    for entry in directory.iterdir():  # what another address has left
        shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
    git("init", "--quiet")
    git("remote", "add", "--", "origin", source.url)
    git("fetch", "--quiet", "--depth=1", "--", "origin", source.wanted)
    git("checkout", "--quiet", "FETCH_HEAD")
    if (found := git("rev-parse", "HEAD").strip()) != commit:
        raise BuildError(f"'{source.ref}' is now commit {found}, not {commit}", "If you trust it, pin that one.")
    git("submodule", "update", "--quiet", "--init", "--recursive")
    submodules = git("submodule", "--quiet", "foreach", "--recursive", 'echo "$sha1  $displaypath"')
    for path in list(directory.rglob(".git")):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    (directory / PINS).unlink(missing_ok=True)
    (directory / PINS).write_text(f"{commit}  .\n{submodules}", encoding="utf-8")
    level_times(directory)


def level_times(directory: Path) -> None:
    """Give all files one time, or make would regenerate whatever happened to be written first."""
    now = time.time_ns()
    for entry in walk(directory):
        os.utime(directory / entry, ns=(now, now), follow_symlinks=False)
