"""Finds programs on an image's PATH."""

import posixpath
from collections.abc import Iterator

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


def programs_on_path(artifact: Artifact) -> dict[str, str]:
    """Return the path that each name on PATH stands for: the first executable file, or else the first other file."""
    executable: dict[str, str] = {}
    others: dict[str, str] = {}
    for name, path in _entries(artifact):
        _, node = artifact.tree.resolve(path) or (path, None)
        if not isinstance(node, dict):
            (executable if node and node.is_executable else others).setdefault(name, path)
    return others | executable


def _entries(artifact: Artifact) -> Iterator[tuple[str, str]]:
    for directory in filter(None, map(artifact.tree.resolve, path_directories(artifact))):
        yield from ((name, posixpath.join(directory[0], name)) for name in artifact.tree.names(directory[0]))


def packaged_programs(artifact: Artifact) -> set[str]:
    """Return the real paths of the programs and links that OS packages and conda packages installed."""
    paths = (path for file in artifact.files.values() if file.database for path in file.database.programs)
    return {found[0] for path in paths if (found := artifact.tree.resolve(path, follow=False))}
