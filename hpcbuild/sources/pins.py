"""Reads what a source was resolved to, from the files that were fetched for it."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcbuild.lock.lockfile import LockedFile, LockedSource, lock_key
from hpcbuild.model.sources import AptSource, Conda, Git, Pypi, Source, Url, Wheels
from hpcbuild.model.stages import PINS
from hpcbuild.plan.pins import can_be_pinned
from hpcbuild.render.graph.sources import file_name
from hpcbuild.sources.trees import sha256_of

_ARCHIVE = re.compile(r"\.(whl|zip|conda|tgz|tar(\.\w+)?)$")


def declared(source: Source) -> LockedSource | None:
    """For one file whose hash is known, nothing need be fetched."""
    return _one_file(source, source.sha256) if isinstance(source, Url | Pypi) and source.sha256 else None


def resolved(source: Source, tree: Path) -> LockedSource:
    directory, asks = tree / "source", lock_key(source) or ""
    match source:
        case Url() | Pypi():
            return _one_file(source, source.sha256 or sha256_of(directory / file_name(source)))
        case Git():
            commits = _listed(directory)
            return LockedSource(asks=asks, commit=commits.pop(".", None), submodules=commits)
        case Wheels() | Conda() if can_be_pinned(source):
            files = [_package(file, sha256, isinstance(source, Conda)) for file, sha256 in _listed(directory).items()]
            return LockedSource(asks=asks, files=files)
        case AptSource():
            return LockedSource(asks=asks, files=[*_source_package(source, directory)])
    return LockedSource(asks=asks)


def _one_file(source: Url | Pypi, sha256: str) -> LockedSource:
    name, version = (source.name, source.version) if isinstance(source, Pypi) else ("file", "")
    file = LockedFile(name=name, version=version, file=file_name(source), sha256=sha256)
    return LockedSource(asks=lock_key(source) or "", files=[file])


def _listed(directory: Path) -> dict[str, str]:
    lines = (directory / PINS).read_text(encoding="utf-8").splitlines() if (directory / PINS).exists() else []
    return {name: value for value, _, name in (line.partition("  ") for line in lines)}


def _package(file: str, sha256: str, is_conda: bool) -> LockedFile:
    stem = _ARCHIVE.sub("", file.rpartition("/")[2])
    if is_conda:
        name, version, _ = stem.rsplit("-", 2)
    else:
        name, version = stem.split("-")[:2] if file.endswith(".whl") else stem.rsplit("-", 1)
        name = canonicalize_name(name)
    return LockedFile(name=name, version=version, file=file, sha256=sha256)


def _source_package(source: AptSource, directory: Path) -> Iterator[LockedFile]:
    control = "".join(path.read_text(errors="replace") for path in directory.glob("*.dsc"))
    version = re.findall(r"(?m)^Version: (\S+)", control)[0] if source.patched else source.version
    for path in sorted(directory.glob("*" if source.patched else source.tarball)):
        yield LockedFile(name=source.name, version=version, file=path.name, sha256=sha256_of(path))
