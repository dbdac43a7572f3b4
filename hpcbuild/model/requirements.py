"""The Python requirements of an image, in the same form whichever kind of file they were read from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from urllib.parse import unquote, urlsplit


def normalize_name(name: str) -> str:
    """Normalize the name of a Python package, or a glob for such names, as PEP 503 does."""
    return re.sub(r"[-_.]+", "-", name).lower()


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """Names are normalized and lists are sorted, so that equivalent files give equal values. No URL has credentials.

    A requirement that is built from a directory, an archive or a git repository is not listed here. It is a component.
    """

    packages: tuple[str, ...] = ()  # PEP 508 requirements. Only a wheel can be given as `NAME @ URL`
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()  # for uv's --overrides
    excludes: tuple[str, ...] = ()  # for uv's --excludes
    build_constraints: tuple[str, ...] = ()  # for uv's --build-constraints
    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the allowed sha256 checksums, by package name
    index: str | None = None  # replaces the host's index
    extra_indexes: tuple[str, ...] = ()  # in the order given
    # The only index that a package may come from, by `NAME` or `NAME; MARKER`. It serves no other package.
    package_indexes: Mapping[str, str] = field(default_factory=dict)
    index_strategy: str | None = None  # for uv's --index-strategy. None means pip's: the best version on any index
    find_links: tuple[str, ...] = ()  # URLs
    options: tuple[str, ...] = ()  # further flags for `uv pip compile`, such as --prerelease=allow or --no-binary=NAME
    extras: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # requested of components, by component name

    # These name files of the host, so they are not part of the value.
    requires_python: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)  # by FILE:LINE
    warnings: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def indexes(self) -> list[str]:
        """Every index that the image names."""
        return [*dict.fromkeys(filter(None, [self.index, *self.extra_indexes, *self.package_indexes.values()]))]

    def as_json(self) -> dict[str, object]:
        return {each.name: value for each in fields(self) if each.compare and (value := getattr(self, each.name))}

    def url_of(self, file: str) -> str | None:
        """Return the URL of a wheel, if a requirement gives one."""
        urls = re.findall(r" @ (\S+)", " ".join([*self.packages, *self.constraints, *self.overrides]))
        return next((url for url in urls if unquote(urlsplit(url).path).endswith(f"/{file}")), None)
