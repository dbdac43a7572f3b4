"""Asks a registry about an image, and gives it new names there, through clients that know the user's credentials."""

import hashlib
import re
import shutil
from dataclasses import dataclass

from hpcbuild.util import process
from hpcbuild.util.errors import BuildError, PrerequisiteError

_ABSENT = re.compile(r"(?i)not found|manifest unknown|name unknown")
_LIMIT = 120


@dataclass(frozen=True)
class Registry:
    client: str

    @classmethod
    def connect(cls, engine: str | None = None) -> "Registry":
        """The client that shares its logins with the engine, if there is a choice."""
        clients = ["skopeo"] if shutil.which("skopeo") else []
        if shutil.which("docker"):
            usage = process.run_unchecked(["docker", "buildx", "imagetools", "create", "--help"]).stdout
            clients.insert(0 if engine in (None, "docker") else 1, "buildx" if "--prefer-index" in usage else "")
        if client := next(filter(None, clients), None):
            return cls(client)
        raise PrerequisiteError(
            "there is no program to ask a registry with", "Install skopeo, or Docker's buildx 0.15."
        )

    def digest(self, reference: str) -> str | None:
        """None where the registry answers that it has no such image."""
        if self.client == "skopeo":
            argv = ["skopeo", "inspect", "--raw", f"docker://{reference}"]
        else:
            argv = ["docker", "buildx", "imagetools", "inspect", "--raw", "--", reference]
        done = process.run_unchecked(argv, timeout=_LIMIT)
        if not done.returncode:
            return f"sha256:{hashlib.sha256(done.stdout.encode()).hexdigest()}"
        if _ABSENT.search(done.stderr):
            return None
        raise BuildError(f"cannot look up {reference}: {_cause(done.stderr)}", "Check the registry's name, and log in.")

    def copy(self, repository: str, digest: str, tag: str) -> None:
        """The very same manifest, under another name."""
        source = f"{repository}@{digest}"
        if self.client == "skopeo":
            argv = ["skopeo", "copy", "--quiet", "--all", "--preserve-digests", f"docker://{source}", f"docker://{tag}"]
        else:
            argv = ["docker", "buildx", "imagetools", "create", "--prefer-index=false", f"--tag={tag}", source]
        if (done := process.run_unchecked(argv)).returncode:
            raise BuildError(f"cannot point {tag} at {source}: {_cause(done.stderr)}", "Check the names, and log in.")
        if (found := self.digest(tag)) != digest:
            raise BuildError(f"{tag} is now {found}, and not {digest}", "Another run may have moved it.")


def _cause(said: str) -> str:
    return (said.strip().splitlines() or ["no reason given"])[-1]
