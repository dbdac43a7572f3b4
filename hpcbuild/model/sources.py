"""Where a component's code or binaries come from."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from hpcbuild.model.type_checks import Typed, require


@dataclass(frozen=True, order=True)
class Pin:
    """One file that a lock holds a source to."""

    name: str
    version: str
    file: str
    sha256: str


@dataclass(frozen=True)
class Url(Typed):
    """One file. An archive is unpacked, less its top folder. `debian` is an identical copy's path on a mirror."""

    url: str
    sha256: str | None = None
    _: KW_ONLY
    debian: str | None = None

    def __str__(self) -> str:
        return self.url


@dataclass(frozen=True)
class Git(Typed):
    """A tag, branch or commit, with its submodules. `commit` is what `ref` must point at."""

    url: str
    ref: str
    commit: str | None = None
    _: KW_ONLY
    by_commit: bool = False  # set from a lock: take the commit, wherever `ref` points by now

    @property
    def wanted(self) -> str:
        return self.commit if self.commit and self.by_commit else self.ref

    def __str__(self) -> str:
        return f"{self.url} at {self.ref}"


@dataclass(frozen=True)
class Local:
    """A folder, less what its ignore files name unless it is taken `whole`; or one file.

    Files that the build has a rule for are built again, except for the files and folders in `prebuilt`.
    """

    path: Path
    whole: bool = False
    _: KW_ONLY
    prebuilt: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.path, Path) and self.path.is_absolute()):
            raise TypeError(f"Local takes an absolute Path, such as Path(__file__).parent / {str(self.path)!r}")
        require(self.prebuilt, tuple[str, ...], "Local's prebuilt")

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Inline(Typed):
    """Small text files, by name, that are written into the Dockerfile itself."""

    files: Mapping[str, str]

    @classmethod
    def from_files(cls, recipe_file: str, *paths: str) -> "Inline":
        """From files near a recipe, as in `Inline.from_files(__file__, "probe/kernel.cu")`."""
        found = [Path(recipe_file).parent / path for path in paths]
        return cls({file.name: file.read_text(encoding="utf-8") for file in found})

    beside = from_files  # its name in the first release

    def __str__(self) -> str:
        return ", ".join(self.files)


@dataclass(frozen=True)
class Pypi(Typed):
    """One release from PyPI, unpacked: its source distribution, or its wheel."""

    name: str
    version: str
    sha256: str | None = None
    _: KW_ONLY
    wheel: bool = False

    def __str__(self) -> str:
        return f"PyPI's {self.name} {self.version}"


@dataclass(frozen=True)
class Wheels(Typed):
    """Wheels for pip requirements and all they depend on, chosen by the image's own Python."""

    requirements: tuple[str, ...]
    _: KW_ONLY
    pins: tuple[Pin, ...] = ()

    def __str__(self) -> str:
        return f"wheels for {', '.join(self.requirements)}"


@dataclass(frozen=True)
class AptSource(Typed):
    """A source package of the image's distro, or of `distro`. `sha256` is of its upstream tarball."""

    name: str
    version: str = ""
    sha256: str | None = None
    _: KW_ONLY
    distro: str | None = None
    patched: bool = True
    pins: tuple[Pin, ...] = ()

    def __str__(self) -> str:
        return f"the source package {self.name} {self.version}".rstrip()

    @property
    def wanted(self) -> tuple[str, ...]:
        """As apt takes it. Every revision has the same tarball, so only the distro's patches tie it to one."""
        if not self.patched:
            return "--tar-only", self.name
        return (f"{self.name}={self.pins[0].version}" if self.pins else self.name,)

    @property
    def of_this_version(self) -> str:
        """A glob for a file that only this version has."""
        return f"{self.name}_{self.version}*.dsc" if self.patched else self.tarball

    @property
    def tarball(self) -> str:
        """A glob for the upstream tarball; a repacked one has a suffix such as +ds."""
        return f"{self.name}_{self.version}*.orig.tar.*[z2]"


@dataclass(frozen=True)
class Conda(Typed):
    """conda-forge packages and all they depend on, installed at the component's prefix.

    The sources of one `group` are solved together. Each then installs the packages that it names at its prefix, and
    keeps their dependencies in a private folder, less the packages that the others name.
    """

    specs: tuple[str, ...]
    _: KW_ONLY
    group: str | None = None
    constraints: tuple[str, ...] = ()  # they hold for a package if it is installed
    solved_with: tuple[str, ...] = ()  # set by the planner: the specs of the rest of the group
    pins: tuple[Pin, ...] = ()

    @property
    def private_folder(self) -> str:
        """Named after a package, since components may share a prefix."""
        return f"private/{conda_package_name(self.specs[0])}"

    @property
    def wanted(self) -> tuple[str, ...]:
        """As render/scripts/conda.py takes it."""
        split = [f"--private={self.private_folder}", *(f"--public={conda_package_name(spec)}" for spec in self.specs)]
        solve = [*self.specs, *(f"--constraint={spec}" for spec in self.constraints)]
        solve += [f"--provided={spec}" for spec in self.solved_with]
        pinned = [f"{pin.file}#{pin.sha256}" for pin in self.pins]
        return (*(pinned or solve), *(split if self.group else ()))

    def __str__(self) -> str:
        more = f" and {len(self.specs) - 1} more" if len(self.specs) > 1 else ""
        return f"conda-forge's {self.specs[0]}{more}"


def conda_package_name(spec: str) -> str:
    return re.split(r"[^\w.-]", spec.rpartition("::")[2].strip())[0]


@dataclass(frozen=True)
class FromBase(Typed):
    """The base image already has it, at `prefix`."""

    prefix: str = "/usr"

    def __str__(self) -> str:
        return "the base image"


@dataclass(frozen=True)
class OsPackages:
    """A repository of these packages, and of all that a base lacks for them."""

    names: tuple[str, ...]

    def __str__(self) -> str:
        return "the OS packages"


Source = Url | Git | Local | Inline | Pypi | Wheels | AptSource | Conda | FromBase | OsPackages
