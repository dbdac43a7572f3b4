"""A recipe: typed data about one component, and one function that says how to build it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from packaging.specifiers import SpecifierSet

from hpcbuild.model.distros import Distro
from hpcbuild.model.manifest import Waiver
from hpcbuild.model.sources import Source
from hpcbuild.model.type_checks import Typed

if TYPE_CHECKING:
    from hpcbuild.model.build import Build

OptionValue = bool | int | str

# The folders of a prefix that go on each search path, unless a recipe lists its own.
DEFAULT_PATHS: Mapping[str, Sequence[str]] = {
    "PATH": ["bin"],
    "LD_LIBRARY_PATH": ["lib"],
    "CPATH": ["include"],
    "LIBRARY_PATH": ["lib"],
    "PKG_CONFIG_PATH": ["lib/pkgconfig"],
    "CMAKE_PREFIX_PATH": [""],
}


@dataclass(frozen=True, kw_only=True)
class Spec:
    """What an image has settled for one component."""

    version: str
    options: Mapping[str, OptionValue]
    source: str  # the name of one of the recipe's sources
    distro: Distro
    machine: str  # x86_64 or aarch64
    cuda: str  # the toolkit, as 12.9
    cuda_in_base: bool

    def matches(self, specifier: str) -> bool:
        """Whether the version is in a range such as ">=4.1,<5"."""
        return SpecifierSet(specifier).contains(self.version, prereleases=True)

    @property
    def cuda_tag(self) -> str:
        """cu12 for CUDA 12.9, as in the names of NVIDIA's wheels."""
        return f"cu{self.cuda.partition('.')[0]}"

    @property
    def series(self) -> str:
        """4.1 for version 4.1.8."""
        return ".".join(self.version.split(".")[:2])


T = TypeVar("T")
PerSpec: TypeAlias = Callable[[Spec], T] | T


def evaluate(value: PerSpec[T], spec: Spec) -> T:
    return value(spec) if callable(value) else value


@dataclass(frozen=True)
class Option(Typed):
    """A setting that an image file may give. Its type is that of its default."""

    default: OptionValue
    help: str
    choices: Sequence[str] = ()
    _: KW_ONLY
    for_fabric: str | None = None  # turned on for machines with this fabric


@dataclass(frozen=True, kw_only=True)
class Packages(Typed):
    """OS packages. Only `run` reaches the runtime stage."""

    build: Sequence[str] = ()
    run: Sequence[str] = ()

    @classmethod
    def python(cls, distro: Distro) -> "Packages":
        """The distro's Python, as `Build.pip` needs it."""
        # Before Python 3.10, pip cannot install without the distutils that Ubuntu packs apart.
        distutils = ["python3-distutils"] if distro.python in ("3.6", "3.8") and distro.uses_apt else []
        return cls(build=[distro.pick(apt="python3-dev", dnf="python3-devel"), *distutils], run=["python3"])

    def __add__(self, other: "Packages") -> "Packages":
        return Packages(build=[*self.build, *other.build], run=[*self.run, *other.run])


@dataclass(frozen=True)
class Check(Typed):
    """A shell command that must exit 0 in the finished image, print `expect`, and not print `reject`."""

    name: str
    run: str
    _: KW_ONLY
    expect: str | Sequence[str] = ()
    reject: str | Sequence[str] = ()
    gpu: bool = False  # skipped where there is none
    driver_stub: bool = False  # where there is no driver, the toolkit's stub is lent
    devel: bool = False  # needs what the runtime stage leaves out
    timeout: int = 120

    @classmethod
    def loads(cls, library: str, *, driver_stub: bool = False) -> "Check":
        """The loader finds a library by this name, and all that it needs."""
        return cls(
            f"{library} loads",
            f"LD_PRELOAD={library} cat /proc/self/maps",
            expect=f"/{library}",
            reject="cannot be preloaded",
            driver_stub=driver_stub,
        )


@dataclass(frozen=True, kw_only=True)
class Recipe(Typed):
    """docs/recipes.md describes each field. A `PerChoice` is a value, or a function that gives one."""

    summary: str
    version: str
    sources: PerSpec[Mapping[str, Source]]
    build: "Callable[[Build], Sequence[object]]"
    license: str = ""
    versions: str = ""
    version_for_cuda: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Option] = field(default_factory=dict)
    extra_sources: PerSpec[Mapping[str, Source]] = field(default_factory=dict)
    needs: PerSpec[Mapping[str, str]] = field(default_factory=dict)
    packages: PerSpec[Packages] = field(default_factory=Packages)
    prefix: str | None = None
    device_code: PerSpec[bool] = False
    takes_sm: Callable[[Spec, str], bool] = lambda spec, sm: True
    ptx: PerSpec[bool] = True
    paths: PerSpec[Mapping[str, Sequence[str]] | None] = None
    env: PerSpec[Mapping[str, str]] = field(default_factory=dict)
    checks: PerSpec[Sequence[Check]] = ()
    waivers: PerSpec[Sequence[Waiver]] = ()
    runtime: PerSpec[bool] = True
    trim: PerSpec[bool] = True
    strip: PerSpec[bool] = False
    devel_only: PerSpec[Sequence[str]] = ()
    loads: PerSpec[Sequence[str]] = ()
    fabrics: PerSpec[Sequence[str]] = ()
    network: PerSpec[bool] = False
    job_memory: int = 512
