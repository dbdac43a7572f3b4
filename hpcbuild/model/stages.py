"""Stages and steps, as both formats understand them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from hpcbuild.model.sources import Source

FINAL_STAGES = ("runtime", "devel")
# Where a source's stage leaves what it fetched.
SOURCE_DIR = "/source"
# In that folder, lines as sha256sum writes them, where the files do not show what they were resolved to.
PINS = ".hpcbuild-pins"


@dataclass(frozen=True)
class Mount:
    """A folder of another stage, lent to one step. With no stage, an archive in the build context."""

    stage: str
    source: str
    target: str


@dataclass(frozen=True)
class Run:
    commands: Sequence[str]
    mounts: Sequence[Mount] = ()
    secrets: Sequence[str] = ()  # optional files under /run/secrets, outside the cache key
    network: bool = False
    cache_mount: bool = False  # sees the builder's compiler cache and job slots, where the engine has cache mounts
    installs: Sequence[str] = ()  # the OS packages, where installing them is all that it does


@dataclass(frozen=True)
class Copy:
    """A folder of another stage. `merge` is for a target that holds other files too."""

    stage: str
    source: str
    target: str
    merge: bool = False


@dataclass(frozen=True)
class Write:
    path: str
    text: str
    executable: bool = False

    @property
    def terminator(self) -> str:
        """A word to end a here-document with."""
        return next(word for n in count() if (word := "EOF" + "_" * n) not in self.text.split())


@dataclass(frozen=True)
class CopyFromContext:
    """A folder of the build context."""

    source: str
    target: str


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str | None
    path: str


@dataclass(frozen=True)
class Env:
    """Literal values, and entries that go before whatever a search path already has."""

    values: Mapping[str, str] = field(default_factory=dict)
    paths: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Workdir:
    path: str


@dataclass(frozen=True)
class ImageConfig:
    """How the finished image describes itself, and starts."""

    labels: Mapping[str, str]
    user: str | None = None
    workdir: str | None = None
    entrypoint: Sequence[str] | None = None
    cmd: Sequence[str] | None = None
    test: str | None = None  # these two have a place only in Singularity
    help: Sequence[str] = ()


Step = Run | Copy | Write | CopyFromContext | Download | Env | Workdir | ImageConfig


@dataclass(frozen=True)
class Stage:
    name: str
    comment: str
    steps: Sequence[Step]
    parent: str | None = None  # an earlier stage; or else
    image: str = "scratch"
    bind_mounts: Sequence[Mount] = ()  # folders that each of its commands sees, and that take no space in it
    source: Source | None = None  # what it fetches, for a stage that a cache can stand in for
    install_at: str = ""  # the prefix that such a source is meant for

    @property
    def uses(self) -> set[str]:
        copied = {step.stage for step in self.steps if isinstance(step, Copy)}
        mounted = {mount.stage for step in self.steps if isinstance(step, Run) for mount in step.mounts}
        return (
            copied | mounted | {mount.stage for mount in self.bind_mounts} | ({self.parent} if self.parent else set())
        )

    @property
    def bind_mounts_as_copies(self) -> list[Copy]:
        return [Copy(mount.stage, mount.source, mount.target) for mount in self.bind_mounts]


def required_stages(target: str, stages: Sequence[Stage]) -> list[Stage]:
    """A stage and all that it uses, in order."""
    wanted = {target}
    for stage in reversed(stages):
        if stage.name in wanted:
            wanted.update(stage.uses)
    return [stage for stage in stages if stage.name in wanted]


def component_of(stage: str) -> str:
    """`ucx.source` and `ucx.setup` belong to `ucx`."""
    return stage.partition(".")[0]


def lock_name(stage: str) -> str:
    """What a lock calls the source of `ucx.source` or `mpi4py.source.wheels`."""
    return stage.replace(".source", "", 1)


TOOLCHAIN = "base.toolchain"

# The host's trust and index settings, which `hpcbuild build` lends to a client inside a stage.
CLIENT_SECRETS = ("ca-bundle", "netrc", "pip.conf")


def context_directory(stage: str) -> str:
    return f"sources/{stage}"
