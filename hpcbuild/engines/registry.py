"""Looks up and tags images in a registry, through clients that have the user's credentials."""

import hashlib
import re
import shutil
from dataclasses import dataclass

from hpcbuild.util import process
from hpcbuild.util.errors import BuildError, PrerequisiteError

_NOT_FOUND = re.compile(r"(?i)not found|manifest unknown|name unknown")
_LOOKUP_TIMEOUT = 120


@dataclass(frozen=True)
class Registry:
    client: str

    @classmethod
    def connect(cls, engine: str | None = None) -> "Registry":
        """Select a client, preferring the one that shares its logins with the engine."""
        clients = ["skopeo"] if shutil.which("skopeo") else []
        if shutil.which("docker"):
            usage = process.run_unchecked(["docker", "buildx", "imagetools", "create", "--help"]).stdout
            clients.insert(0 if engine in (None, "docker") else 1, "buildx" if "--prefer-index" in usage else "")
        if client := next(filter(None, clients), None):
            return cls(client)
        raise PrerequisiteError("no registry client was found", "Install skopeo, or Docker with buildx 0.15 or later.")

    def digest(self, reference: str) -> str | None:
        """Return the digest of the manifest, or None if the registry does not have the image."""
        if self.client == "skopeo":
            argv = ["skopeo", "inspect", "--raw", f"docker://{reference}"]
        else:
            argv = ["docker", "buildx", "imagetools", "inspect", "--raw", "--", reference]
        result = process.run_unchecked(argv, timeout=_LOOKUP_TIMEOUT)
        if not result.returncode:
            return f"sha256:{hashlib.sha256(result.stdout.encode()).hexdigest()}"
        if _NOT_FOUND.search(result.stderr):
            return None
        raise BuildError(
            f"cannot look up {reference}: {_cause(result.stderr)}", "Check the registry name, and log in to it."
        )

    def copy(self, repository: str, digest: str, tag: str) -> None:
        """Add a tag to a manifest without changing its digest."""
        source = f"{repository}@{digest}"
        if self.client == "skopeo":
            argv = ["skopeo", "copy", "--quiet", "--all", "--preserve-digests", f"docker://{source}", f"docker://{tag}"]
        else:
            argv = ["docker", "buildx", "imagetools", "create", "--prefer-index=false", f"--tag={tag}", source]
        if (result := process.run_unchecked(argv)).returncode:
            raise BuildError(
                f"cannot point {tag} at {source}: {_cause(result.stderr)}",
                "Check both image names, and log in to the registry.",
            )
        if (found := self.digest(tag)) != digest:
            raise BuildError(
                f"digest mismatch for {tag}: expected {digest}, got {found}",
                "Check whether another job has pushed the same tag.",
            )


def _cause(output: str) -> str:
    return process.last_line(output) or "no error message"
