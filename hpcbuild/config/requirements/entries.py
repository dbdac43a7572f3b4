"""One requirement, and where it was written."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hpcbuild.util.errors import ConfigError


@dataclass(frozen=True)
class Location:
    text: str  # FILE:LINE
    directory: Path = field(default_factory=Path)  # what a path at this location is relative to

    def __str__(self) -> str:
        return self.text

    @contextmanager
    def prefix_errors(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f"{self}: {error.message}", error.hint) from None


@dataclass(frozen=True)
class Entry:
    """One requirement. Unlike in PEP 508, a URL or a path needs no name."""

    name: str | None = None
    extras: Collection[str] = ()
    specifier: str = ""
    url: str | None = None
    marker: Marker | None = None

    def __str__(self) -> str:
        extras = ",".join(sorted({canonicalize_name(extra) for extra in self.extras}))
        version = f" @ {self.url}{' ' if self.marker else ''}" if self.url else self.specifier.lower()
        return f"{self.name}{f'[{extras}]' if extras else ''}{version}{f'; {self.marker}' if self.marker else ''}"


def parse_requirement(text: str) -> Entry:
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        raise ConfigError(f"{text!r} is not a requirement", "Use the form of PEP 508, such as 'numpy>=2'.") from None
    return Entry(canonicalize_name(parsed.name), parsed.extras, str(parsed.specifier), parsed.url, parsed.marker)
