"""Asks git which repository and commit a project is a checkout of."""

import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess

from hpcbuild.sources.trees import sha256_of
from hpcbuild.util import process

DIRTY = "-dirty"
# In a hook, these name the hook's repository, whatever the directory. The messages of git are matched in English.
_ENVIRONMENT = {**dict.fromkeys(["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"]), "LC_ALL": "C"}
_URL = re.compile(
    r"(?P<scheme>https?|ssh|git|git\+ssh|ssh\+git)://(?:[^/]*@)?(?P<host>[\w.-]+)(?P<port>:[0-9]+)?/(?P<path>[^?#]+).*"
)
_SCP_FORM = re.compile(r"(?:[^/]*@)?(?P<host>[\w.-]+):(?!//)(?P<path>.+)")


def checkout_state(directory: Path | None) -> str:
    """Return text that changes with the commit and the remotes. An unchanged build runs only this one command."""
    config, _, commit = _git(directory, "rev-parse", "--git-path", "config", "HEAD").stdout.partition("\n")
    with suppress(OSError):
        return commit + sha256_of(Path(directory or "", config))
    return commit


def source_url(directory: Path | None) -> str:
    """Return the URL of the remote `origin`, or else of the only remote. A machine's `insteadOf` rules do not apply."""
    lines = _git(directory, "config", "--local", "--get-regexp", r"^remote\..*\.url$").stdout.splitlines()
    urls = {key: url for key, _, url in (line.partition(" ") for line in reversed(lines))}
    return web_url(urls.get("remote.origin.url") or (urls.popitem()[1] if len(urls) == 1 else ""))


def web_url(remote: str) -> str:
    """Return a remote as a URL without credentials, or "" for a local path or an alias in the SSH configuration."""
    if not (match := _URL.fullmatch(remote) or _SCP_FORM.fullmatch(remote)):
        return ""
    scheme, path = match.groupdict().get("scheme"), match["path"].strip("/").removesuffix(".git")
    is_web = scheme in ("http", "https")
    if not (re.fullmatch(r"[\w.~%+/-]+", path) and (is_web or "." in match["host"])):
        return ""
    return f"{scheme}://{match['host']}{match['port'] or ''}/{path}" if is_web else f"https://{match['host']}/{path}"


def revision(directory: Path | None, inputs: Collection[Path]) -> str:
    """Return the commit, with `-dirty` if one of the files or directories in `inputs` differs from it."""
    head = _git(directory, "rev-parse", "--show-toplevel", "HEAD")
    if head.returncode:
        return ""
    root, _, commit = head.stdout.rstrip("\n").rpartition("\n")
    status = _git(directory, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal")
    changed = {Path(root, entry[3:]) for entry in status.stdout.split("\0") if entry}
    used = {path.resolve() for path in inputs}
    # git names only the top of a submodule or an untracked directory, which may contain an input.
    is_dirty = any(
        not others.isdisjoint([path, *path.parents])
        for paths, others in ((changed, used), (used, changed))
        for path in paths
    )
    return commit + DIRTY if is_dirty or status.returncode else commit


def is_untrusted(directory: Path | None) -> bool:
    """Return whether git refuses the repository because another user owns it."""
    return "safe.directory" in _git(directory, "rev-parse").stderr


def _git(directory: Path | None, *arguments: str) -> CompletedProcess[str]:
    if not (directory and shutil.which("git")):
        return CompletedProcess(arguments, 1, "", "")
    return process.run_unchecked(["git", "--no-optional-locks", *arguments], cwd=directory, env=_ENVIRONMENT)
