"""Runs the host's git, with its credentials, for git sources."""

import os
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.model.stages import PINS_FILE
from hpcbuild.sources.transfer import Transfer, checksum_mismatch
from hpcbuild.sources.trees import walk
from hpcbuild.util import process
from hpcbuild.util.errors import BuildError

# Make git fail instead of prompting for a password or waiting for a server that is not responding.
_NON_INTERACTIVE_ENV = {"GIT_TERMINAL_PROMPT": "0", "GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "30"}
_TRANSIENT_ERRORS = re.compile(
    r"error: (429|50[0234])|HTTP (429|50[0234])|early EOF|Connection reset|timed out|too slow"
)
_ACCESS_DENIED = re.compile(r"could not read Username|Authentication failed|Permission denied|error: 40[13]")
_TIMEOUT = 3600  # seconds, for transports that have no built-in timeout


@dataclass(frozen=True)
class Remote:
    url: str
    transfer: Transfer

    def resolve(self, ref: str) -> str:
        """Return the commit that a ref currently points to."""
        listing = self._git("ls-remote", "--", self.url, ref, f"{ref}^{{}}", timeout=4 * Transfer.TIMEOUT)
        commits = {name: commit for commit, name in map(str.split, listing.splitlines())}
        for name in (f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref):
            if name in commits:
                return commits[name]
        raise BuildError(f"{self.url} has no ref '{ref}'", "Specify a tag, a branch or a full commit ID.")

    def check_out(self, refspec: str, commit: str, directory: Path) -> None:
        """Check out `refspec`, which must point to `commit`, with its submodules, and record all their commits."""

        def git(*arguments: str) -> str:
            return self._git(*arguments, cwd=directory)

        for entry in directory.iterdir():  # left by a failed attempt with another mirror
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        git("init", "--quiet")
        git("remote", "add", "--", "origin", self.url)
        git("fetch", "--quiet", "--depth=1", "--", "origin", refspec)
        git("checkout", "--quiet", "FETCH_HEAD")
        if (actual := git("rev-parse", "HEAD").strip()) != commit:
            raise BuildError(
                checksum_mismatch(f"{self.url} at {refspec}", commit, actual, kind="commit"),
                "If you trust the new commit, pin it instead.",
            )
        git("submodule", "update", "--quiet", "--init", "--recursive")
        submodules = git("submodule", "--quiet", "foreach", "--recursive", 'echo "$sha1  $displaypath"')
        for path in list(directory.rglob(".git")):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        (directory / PINS_FILE).unlink(missing_ok=True)
        (directory / PINS_FILE).write_text(f"{commit}  .\n{submodules}", encoding="utf-8")
        _set_uniform_mtime(directory)

    def _git(self, *arguments: str, cwd: Path | None = None, timeout: float = _TIMEOUT) -> str:
        credentials = self.transfer.credentials
        argv = ["git", "-c", "core.autocrlf=false", *arguments]
        env = _NON_INTERACTIVE_ENV | credentials.git_environment(self.url)
        delays = iter(Transfer.RETRY_DELAYS)
        while True:
            result = process.run_unchecked(argv, cwd=cwd, env=env, timeout=timeout)
            if not result.returncode:
                return result.stdout
            process.raise_if_disk_full(result.stderr, cwd)
            stderr = credentials.redact("\n".join(result.stderr.strip().splitlines()[-6:]))
            if not _TRANSIENT_ERRORS.search(stderr) or (delay := next(delays, None)) is None:
                is_denied = _ACCESS_DENIED.search(stderr)
                hint = (
                    "If the repository is private, pass --ssh or --secret."
                    if is_denied
                    else "Check the URL and the ref."
                )
                raise BuildError(f"git {arguments[0]} failed: {stderr}", hint)
            self.transfer.wait_to_retry(delay, stderr.splitlines()[-1])


def _set_uniform_mtime(directory: Path) -> None:
    """Give all files the same time, so that make does not regenerate whichever happened to be written first."""
    now = time.time_ns()
    for entry in walk(directory):
        os.utime(directory / entry, ns=(now, now), follow_symlinks=False)
