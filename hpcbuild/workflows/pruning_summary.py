"""Sums up what pruning has saved in a built image, and what it would save, for each component and Python package."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.gpu.pruning import savings
from hpcbuild.audit.owners import component_owners, python_owners
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.model.contents import Package
from hpcbuild.util.errors import ConfigError
from hpcbuild.workflows.built_image import embedded_lock

_Owner = tuple[str, tuple[str, ...]]  # a kind, and names


@dataclass(frozen=True)
class Share:
    """The field names are keys of the JSON output."""

    kind: str  # component, package or other
    name: str
    saved_bytes: int
    prunable_bytes: int  # an estimate


@dataclass(frozen=True)
class PruningSummary:
    """The field names are keys of the JSON output."""

    sm: Sequence[str]  # what the estimates are for. It is empty if the image has no SM list
    parts: Sequence[Share]
    names_to_add: Sequence[str]  # to `prune-sm`

    @classmethod
    def of(cls, artifact: Artifact, sm: SmList | None = None) -> Self:
        sm = sm or SmList(map(Sm.of, artifact.manifest.sm if artifact.manifest else ()))
        estimates, packages = savings(artifact, sm) if sm else {}, python_owners(artifact)
        pinned = _pinned_packages(artifact)
        saved, prunable, to_add = Counter[_Owner](), Counter[_Owner](), set[str]()
        for path in {id(artifact.files[path]): path for path in artifact.gpu_code}.values():  # hard links count once
            components, package = component_owners(artifact, path), packages.get(path)
            owner = _owner([c.name for c in components], package, pinned)
            if pruned := artifact.gpu_code[path].pruned:
                saved[owner] += pruned.original_size - artifact.files[path].size
            if path in estimates:
                prunable[owner] += estimates[path]
                if components and not any(c.prunes(package.name if package else None) for c in components):
                    to_add.update(owner[1])
        owners = sorted({*saved, *prunable}, key=lambda owner: (-saved[owner] - prunable[owner], owner))
        parts = [Share(owner[0], " or ".join(owner[1]), saved[owner], prunable[owner]) for owner in owners]
        return cls([*map(str, sm)], parts, sorted(to_add))


def _pinned_packages(artifact: Artifact) -> set[str]:
    with suppress(ConfigError):  # without the lock file, the summary only names components instead
        if lock := embedded_lock(artifact):
            lists = (source.files for source in lock.sources.values() if source.asks.startswith("wheels"))
            return {file.name for files in lists for file in files}
    return set()


def _owner(components: Sequence[str], package: Package | None, pinned: set[str]) -> _Owner:
    """A package that a component builds itself, or gets from conda, goes by the component's name in `prune-sm`."""
    if package and (package.name in pinned or not components):
        return "package", (package.name,)
    return ("component", tuple(components)) if components else ("other", ())
