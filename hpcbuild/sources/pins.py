"""Reads what a source was resolved to, from the files that were fetched for it."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcbuild.plan.model import Plan
from hpcbuild.plan.pins import can_be_pinned, empty_lock, lockable, pin_of
from hpcbuild.render.fetching import file_name
from hpcbuild.render.steps import PINS, lock_name
from hpcbuild.sources.trees import sha256_of
from hpcbuild.spec.lock import Lock, LockedFile, LockedSource, asked_by
from hpcbuild.spec.sources import AptSource, Conda, Git, Pypi, Source, Url, Wheels

_ARCHIVE = re.compile(r"\.(whl|zip|conda|tgz|tar(\.\w+)?)$")


def resolution(plan: Plan, trees: Mapping[str, Path]) -> Lock:
    """What the plan's sources are: as they were fetched into these trees, or else as they are pinned."""
    fetched = {lock_name(stage): tree for stage, tree in trees.items()}
    entries = {
        name: resolved(source, fetched[name])
        if name in fetched
        else (plan.lock and pin_of(plan.lock, name, source)) or declared(source)
        for name, source in lockable(plan).items()
    }
    return empty_lock(plan).model_copy(
        update={
            "bases": {plan.base.key(name): digest for name, digest in plan.base.digests.items()},
            "sources": {name: entry for name, entry in entries.items() if entry},
        }
    )


def declared(source: Source) -> LockedSource | None:
    """For one file whose hash is known, nothing need be fetched."""
    return _one_file(source, source.sha256) if isinstance(source, Url | Pypi) and source.sha256 else None


def resolved(source: Source, tree: Path) -> LockedSource:
    folder, asks = tree / "source", asked_by(source) or ""
    match source:
        case Url() | Pypi():
            return _one_file(source, source.sha256 or sha256_of(folder / file_name(source)))
        case Git():
            commits = _listed(folder)
            return LockedSource(asks=asks, commit=commits.pop(".", None), submodules=commits)
        case Wheels() | Conda() if can_be_pinned(source):
            files = [_package(file, sha256, isinstance(source, Conda)) for file, sha256 in _listed(folder).items()]
            return LockedSource(asks=asks, files=files)
        case AptSource():
            return LockedSource(asks=asks, files=[*_source_package(source, folder)])
    return LockedSource(asks=asks)


def os_versions(listing: str) -> dict[str, str]:
    """From lines of name and version. A later line wins."""
    return {words[0]: words[1] for words in map(str.split, listing.splitlines()) if len(words) == 2}


def _one_file(source: Url | Pypi, sha256: str) -> LockedSource:
    name, version = (source.name, source.version) if isinstance(source, Pypi) else ("file", "")
    file = LockedFile(name=name, version=version, file=file_name(source), sha256=sha256)
    return LockedSource(asks=asked_by(source) or "", files=[file])


def _listed(folder: Path) -> dict[str, str]:
    lines = (folder / PINS).read_text(encoding="utf-8").splitlines() if (folder / PINS).exists() else []
    return {name: value for value, _, name in (line.partition("  ") for line in lines)}


def _package(file: str, sha256: str, is_conda: bool) -> LockedFile:
    stem = _ARCHIVE.sub("", file.rpartition("/")[2])
    if is_conda:
        name, version, _ = stem.rsplit("-", 2)
    else:
        name, version = stem.split("-")[:2] if file.endswith(".whl") else stem.rsplit("-", 1)
        name = canonicalize_name(name)
    return LockedFile(name=name, version=version, file=file, sha256=sha256)


def _source_package(source: AptSource, folder: Path) -> Iterator[LockedFile]:
    control = "".join(path.read_text(errors="replace") for path in folder.glob("*.dsc"))
    version = re.findall(r"(?m)^Version: (\S+)", control)[0] if source.patched else source.version
    for path in sorted(folder.glob("*" if source.patched else source.tarball)):
        yield LockedFile(name=source.name, version=version, file=path.name, sha256=sha256_of(path))
