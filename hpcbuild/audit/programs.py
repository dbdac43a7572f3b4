"""Finds programs on an image's PATH."""

import posixpath

from hpcbuild.audit.artifact import DEFAULT_PATH, Artifact, ImageConfig


def path_directories(artifact: Artifact) -> list[str]:
    """Return the entries of PATH as absolute paths, in order. They need not exist."""
    config = artifact.config or ImageConfig()
    entries = config.env.get("PATH", DEFAULT_PATH).split(":")
    return [*dict.fromkeys(posixpath.join(config.workdir, entry).rstrip("/") or "/" for entry in entries)]


def find_program(artifact: Artifact, name: str) -> str | None:
    """Return the path of the first executable file with this name on PATH, as `which` does for root."""
    paths = (posixpath.join(directory, name) for directory in path_directories(artifact))
    return next((path for path in paths if (found := artifact.tree.file(path)) and found[1].is_executable), None)
