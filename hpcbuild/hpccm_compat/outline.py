"""The outline of a rendered Dockerfile or definition file, in the same terms for both formats."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Copy:
    """A path that a step copies or mounts."""

    source: str
    stage: str  # a stage name or index, or an image; "" is the build context
    excerpt: str
    is_mount: bool = False


@dataclass(frozen=True)
class Stage:
    name: str
    text: str  # with the stage's name, even if the recipe does not declare one
    base: str | None  # the registry image that it derives from, directly or through earlier stages
    parent: str | None = None  # the earlier stage that it is based on
    copies: Sequence[Copy] = ()
    scripts: Sequence[str] = ()  # the text of each step that runs commands


@dataclass(frozen=True)
class Outline:
    format: str
    preamble: str  # the text before the first stage
    stages: Sequence[Stage] = ()
    early_steps: Sequence[str] = ()  # the steps in the preamble
    stray_lines: Sequence[str] = ()  # the lines that belong to no instruction

    def index_of(self, reference: str) -> int | None:
        """Return the index of the stage with this name or index, or None if there is no such stage."""
        names = [stage.name for stage in self.stages]
        if reference.isdecimal():
            return int(reference) if int(reference) < len(names) else None
        name = reference.lower() if self.format == "docker" else reference
        return names.index(name) if name in names else None

    @property
    def required_stages(self) -> list[Stage]:
        """The stages that an engine builds. Docker and Podman skip those that the last stage does not use."""
        if self.format != "docker":
            return [*self.stages]
        required, pending = set(), [len(self.stages) - 1] if self.stages else []
        while pending:
            required.add(index := pending.pop())
            references = [self.stages[index].parent or "", *(copy.stage for copy in self.stages[index].copies)]
            if any("$" in reference for reference in references):
                return [*self.stages]
            pending += [used for used in map(self.index_of, references) if used is not None and used not in required]
        return [self.stages[index] for index in sorted(required)]
