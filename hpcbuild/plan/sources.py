"""Chooses a component's source: one that its recipe offers, or one that the image file spells out."""

import re
from collections.abc import Mapping
from dataclasses import replace

from hpcbuild.config.image_file import SOURCE_KINDS, SourceTable
from hpcbuild.model.sources import AptSource, Conda, Git, Local, Pypi, Source, Url
from hpcbuild.util.errors import ConfigError, suggest

# The names of two sources: what the base image brings, and one of a kind that the recipe does not offer.
BASE = "base"
OWN = "own"


def choose_source(offered: Mapping[str, Source], table: SourceTable | None, version: str) -> tuple[str, Source]:
    """The source, and the name by which the recipe knows its kind."""
    if table is None:
        return next(iter(offered.items()))
    source = spelled_out(table, version)
    if source is None:
        name = (table.name or "").lower()
        if name not in offered:
            raise ConfigError(f"version {version} has no source '{table.name}'", suggest(name, offered))
        return name, offered[name]
    for name, other in offered.items():
        if isinstance(source, AptSource | Pypi) and type(other) is type(source):
            same_package = isinstance(other, AptSource | Pypi) and other.name == source.name
            if same_package and other.version == source.version and source.sha256 in (None, other.sha256):
                return name, other
        elif isinstance(source, Conda) and isinstance(other, Conda):
            return name, replace(other, specs=source.specs)
        elif type(other) is type(source):
            return name, source
    return OWN, source


def spelled_out(table: SourceTable, version: str) -> Source | None:
    """The source in a table, or None where the table only names one."""
    given = {key for key, value in table.model_dump(by_alias=True).items() if value}
    kinds = [kind for kind in SOURCE_KINDS if kind in given]
    if len(kinds) != 1:
        raise ConfigError("a source is of one kind", "Give one of url, git, path, pypi, apt-source and conda.")
    if stray := given - {kinds[0], *SOURCE_KINDS[kinds[0]]}:
        raise ConfigError(f"'{min(stray)}' does not go with '{kinds[0]}'", "Remove it.")
    if table.url:
        return Url(table.url, table.sha256)
    if table.git:
        ref = table.ref or table.commit
        if not ref:
            raise ConfigError("a git source needs a ref", 'Add a tag, branch or commit, as ref = "v1.0".')
        return Git(table.git, ref, table.commit or (ref if re.fullmatch("[0-9a-f]{40}", ref) else None))
    if table.path:
        if not table.path.exists():
            raise ConfigError(f"{table.path} does not exist", "Paths are relative to the image file.")
        if missing := [name for name in table.prebuilt if not (table.path / name).exists()]:
            raise ConfigError(
                f"{table.path / missing[0]} does not exist", "`prebuilt` paths are relative to the source."
            )
        return Local(table.path, prebuilt=tuple(table.prebuilt))
    if table.pypi:
        from packaging.requirements import Requirement  # slow to import, and seldom needed

        requirement = Requirement(table.pypi)
        pinned = [spec.version for spec in requirement.specifier if spec.operator == "=="]
        if not pinned and (requirement.specifier or not version):
            raise ConfigError("a PyPI source needs one version", f'Write pypi = "{requirement.name}==1.0".')
        return Pypi(requirement.name, pinned[0] if pinned else version, table.sha256)
    if table.apt_source:
        return AptSource(table.apt_source, version, table.sha256)
    return Conda(tuple(table.conda)) if table.conda else None


def is_unpinned(source: Source | None) -> bool:
    """Whether other bytes could arrive under a download's name unnoticed."""
    return (isinstance(source, Url | Pypi) and not source.sha256) or (isinstance(source, Git) and not source.commit)
