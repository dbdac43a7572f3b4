"""Finds the files that a plain HPCCM recipe copies from its build context."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.hpccm_compat.findings import Finding, Level
from hpcbuild.hpccm_compat.outline import Copy, Outline
from hpcbuild.util.files import display_path

_EXPANSION = re.compile(r"[$`{\\]|^~")  # only the engine knows which file such a source names


@dataclass(frozen=True)
class BuildContext:
    directory: Path
    outline: Outline

    @property
    def sources(self) -> list[str]:
        """The paths and glob patterns that the steps copy."""
        return [*dict.fromkeys(copy.source for stage in self.outline.stages for copy in stage.copies if not copy.stage)]

    @property
    def missing_sources(self) -> set[str]:
        return {source for source in self.sources if not self.find(source)}

    @property
    def used_paths(self) -> list[Path]:
        """The files and directories that a build reads, relative to the context. None is inside another."""
        if any(map(_EXPANSION.search, self.sources)):
            return [Path()]
        found = [path for source in [*self.sources, ".dockerignore"] for path in self.find(source)]
        paths = {path.relative_to(self.directory) for path in found if path.is_relative_to(self.directory)}
        return sorted(path for path in paths if paths.isdisjoint(path.parents))

    def find(self, source: str) -> list[Path]:
        """Return the paths that a source matches. Singularity reads any path of the host, but Docker does not."""
        if self.outline.format == "docker":
            source = os.path.normpath(f"/{source}").lstrip("/") or "."
        is_literal = os.path.lexists(self.directory / source)
        matches = [source] if is_literal else glob.glob(source, root_dir=self.directory, include_hidden=True)  # noqa: PTH207
        return [Path(os.path.normpath(self.directory / match)) for match in matches]

    def check_sources(self) -> Iterator[Finding]:
        required = self.outline.required_stages
        for stage in self.outline.stages:
            for copy in stage.copies:
                if not copy.stage and not _EXPANSION.search(copy.source):
                    # A pattern may match nothing, and an engine skips a stage that the image does not use.
                    is_certain = stage in required and not re.search(r"[*?\[]", copy.source)
                    yield from self._check_source(copy, Level.BUILD_ERROR if is_certain else Level.WARNING)

    def _check_source(self, copy: Copy, level: Level) -> Iterator[Finding]:
        source, paths, is_docker = copy.source, self.find(copy.source), self.outline.format == "docker"
        context = f"the build context, {describe(self.directory)}"
        hint = "Move it into the build context, or choose another build context with --run-in DIR."
        if not paths and os.path.lexists(self.directory / source):
            yield Finding(f"{source} is outside {context}", hint, level, copy.excerpt)
        elif not paths:
            hint = "Correct the path, or choose another build context with --run-in DIR."
            yield Finding(f"{source} was not found in {context}", hint, level, copy.excerpt)
        elif is_docker and not any(Path(os.path.realpath(path)).is_relative_to(self.directory) for path in paths):
            yield Finding(f"{source} is a symbolic link to a path outside {context}", hint, excerpt=copy.excerpt)
        elif is_docker and all(map(self._is_ignored, paths)):
            message = f"{source} is excluded by {display_path(self.directory / '.dockerignore')}"
            yield Finding(message, "Remove the pattern that matches it.", level, copy.excerpt)

    def _is_ignored(self, path: Path) -> bool:
        # Podman prefers .containerignore.
        if not (self.directory / ".dockerignore").is_file() or (self.directory / ".containerignore").exists():
            return False
        from hpcbuild.model.sources import Local
        from hpcbuild.sources.selection import read_dockerignore  # slow to import

        rules, name = read_dockerignore(Local(self.directory)), str(path.relative_to(self.directory))
        return name != "." and rules.matches(name) and not (path.is_dir() and rules.may_match_under(name))


def describe(directory: Path) -> str:
    """Name a directory in a message."""
    return "the current directory" if directory == Path.cwd() else f"{display_path(directory)}/"
