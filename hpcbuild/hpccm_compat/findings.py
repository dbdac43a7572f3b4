"""The mistakes that hpcbuild finds in a plain HPCCM recipe."""

from dataclasses import dataclass
from enum import IntEnum

from hpcbuild.util.errors import ConfigError


class Level(IntEnum):
    WARNING = 0  # the build may succeed
    BUILD_ERROR = 1  # a build would fail, but the rendered file can still be useful
    ERROR = 2


class FormatError(ConfigError):
    """A recipe has an error in the format that it was rendered in. It may be valid in another format."""


@dataclass(frozen=True)
class Finding:
    message: str
    hint: str = ""
    level: Level = Level.WARNING
    excerpt: str = ""  # the rendered text, by which the line of the recipe is found
    location: str = ""

    def __str__(self) -> str:
        text = f"{self.location}: {self.message}"
        return f"{text}. {self.hint}" if self.hint else text
