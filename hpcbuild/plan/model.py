"""The plan: everything settled, and nothing yet written."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hpcbuild.config.image_file import ImageTable
from hpcbuild.cuda.sm import SmList
from hpcbuild.cuda.toolkits import TOOLKIT
from hpcbuild.lock.lockfile import Lock
from hpcbuild.model.distros import Distro
from hpcbuild.model.manifest import Waiver
from hpcbuild.model.recipe import Check, Packages, Recipe, Spec
from hpcbuild.model.references import repository_of
from hpcbuild.model.sources import Source
from hpcbuild.sources.contexts import System
from hpcbuild.sources.kinds import handler_for


@dataclass(frozen=True)
class Base:
    image: str
    runtime: str
    distro: Distro
    cuda: str | None  # the toolkit that it brings
    bootstrapped: bool
    digests: Mapping[str, str] = field(default_factory=dict)  # by name, from a lock
    copies: Mapping[str, str] = field(default_factory=dict)  # by name, what the engine calls a bundle's copy

    @property
    def pullable(self) -> list[str]:
        """Those that a registry may have."""
        return [
            name for name in dict.fromkeys([self.image, self.runtime]) if name != self.image or not self.bootstrapped
        ]

    @property
    def named_digests(self) -> dict[str, str]:
        return {name: name.partition("@")[2] for name in self.pullable if "@" in name}

    def key(self, name: str) -> str:
        """What a lock or a bundle calls it. A mirror changes all of a name but its last part."""
        own, main = (each.partition("@")[0].rpartition("/")[2] for each in (name, self.image))
        return f"{own} (runtime)" if own == main and name != self.image else own

    def pinned_reference(self, name: str) -> str:
        """The reference to build from. Singularity takes a tag or a digest, and not both."""
        return self.copies.get(name) or (
            f"{repository_of(name)}@{self.digests[name]}" if name in self.digests else name
        )


@dataclass(frozen=True, kw_only=True)
class Component:
    name: str
    recipe: Recipe
    recipe_file: Path | None
    spec: Spec
    license: str
    source: Source | None
    extra_sources: Mapping[str, Source]
    patches: tuple[Path, ...]
    subdir: str | None
    args: tuple[str, ...]
    needs: Mapping[str, str]  # each with the versions that will do
    packages: Packages
    prefix: str
    device_code: bool
    ptx: bool
    network: bool
    paths: Mapping[str, tuple[str, ...]]  # absolute entries, by search-path variable
    env: Mapping[str, str]
    checks: tuple[Check, ...]
    waivers: tuple[Waiver, ...]
    runtime: bool
    trim: bool
    strip: bool
    devel_only: tuple[str, ...]
    loads: tuple[str, ...]
    fabrics: tuple[str, ...]

    @property
    def has_local_directory(self) -> bool:
        local_files = (handler_for(source).local_files for source in (self.source, *self.extra_sources.values()))
        return any(files and files.path.is_dir() for files in local_files)

    @property
    def version(self) -> str:
        return self.spec.version

    @property
    def is_built(self) -> bool:
        return handler_for(self.source).prefix_in_base is None

    def __str__(self) -> str:
        return f"{self.name} {self.version}".rstrip()


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    table: ImageTable
    base: Base
    sm: SmList
    components: Mapping[str, Component]  # each after all that it needs
    checks: tuple[Check, ...]
    waivers: tuple[Waiver, ...]
    warnings: tuple[str, ...]
    lock: Lock | None = None  # the one that it follows

    @property
    def system(self) -> System:
        return System(self.base.distro, self.table.platform)

    @property
    def runtime_components(self) -> list[Component]:
        """Those that the runtime stage has something of."""
        return [component for component in self.components.values() if component.runtime or component.name == TOOLKIT]

    @property
    def cuda(self) -> str | None:
        return self.components[TOOLKIT].spec.cuda if TOOLKIT in self.components else None

    @property
    def fabrics(self) -> list[str]:
        return sorted({fabric for component in self.components.values() for fabric in component.fabrics})

    @property
    def has_ptx(self) -> bool:
        return all(component.ptx for component in self.components.values() if component.device_code)

    def dependencies(self, component: Component) -> list[Component]:
        """What a component needs, directly or not, in build order."""
        found, waiting = set(), [*component.needs]
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self.components[name].needs
        return [self.components[name] for name in sorted(found, key=self._positions.__getitem__)]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.components)}
