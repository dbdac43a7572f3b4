"""What hpcbuild and the process that runs a recipe send each other."""

from dataclasses import dataclass, field
from pathlib import Path

from hpcbuild.hpccm_compat.findings import Finding
from hpcbuild.hpccm_compat.options import HpccmOptions


@dataclass(frozen=True)
class Request:
    recipe: Path
    format: str
    architecture: str
    userargs: dict[str, str]
    options: HpccmOptions


@dataclass
class FileUsage:
    """How a recipe used relative paths in its working directory, and what it would have found in another."""

    directory: Path
    other: Path | None = None
    may_move: bool = False  # whether the worker may change to the other directory before the recipe uses this one
    only_here: list[str] = field(default_factory=list)
    only_there: list[str] = field(default_factory=list)
    ambiguous: list[str] = field(default_factory=list)  # in both directories, and not known to be the same
    written: list[str] = field(default_factory=list)
    created: list[Path] = field(default_factory=list)
    is_incomplete: bool = False  # whether it may have used other paths, such as through a subprocess

    @property
    def has_paths(self) -> bool:
        return bool(self.only_here or self.ambiguous or self.written)


@dataclass(frozen=True)
class Step:
    """One HPCCM primitive, such as shell() or copy(), and the line of the recipe that created it."""

    kind: str
    text: str
    location: str
    test: str = ""  # the command of a shell(_test=True)


@dataclass
class Response:
    files: FileUsage
    text: str = ""
    format: str = ""  # differs from the requested format if the recipe changed it
    format_location: str = ""
    steps: list[Step] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    output: str = ""  # what the recipe printed, other than its stages
    error: Finding | None = None
