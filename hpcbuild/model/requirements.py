"""The Python requirements of an image, in the same form whichever kind of file they were read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """Names are normalized and lists are sorted, so that equivalent files give equal values.

    A requirement that is built from a directory, an archive or a git repository is not listed here. It is a component.
    """

    packages: tuple[str, ...] = ()  # PEP 508 requirements. Only a wheel can be given as `NAME @ URL`
    constraints: tuple[str, ...] = ()
    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the allowed sha256 checksums, by package name
    index: str | None = None  # replaces the host's index
    extra_indexes: tuple[str, ...] = ()  # in the order given
    find_links: tuple[str, ...] = ()  # URLs
    options: tuple[str, ...] = ()  # further flags for `uv pip compile`, such as --prerelease=allow or --no-binary=NAME
    extras: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # requested of components, by component name
