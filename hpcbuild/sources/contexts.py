"""The information that a source's handler receives when it renders a fetch stage or fetches on the host."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.distros import Distro
from hpcbuild.model.sources import Source
from hpcbuild.model.stages import TOOLCHAIN_STAGE, Copy, Mount, Run, Stage, Step

if TYPE_CHECKING:  # rendering needs neither
    from hpcbuild.sources.cache import Cache
    from hpcbuild.sources.transfer import Transfer


class System(NamedTuple):
    """The distro and platform of the image that a source is for."""

    distro: Distro
    platform: str

    @property
    def cache_key(self) -> tuple[str, str]:
        return self.distro.name, self.platform


def _no_other_stages(stage: str, source: Source) -> Mount:
    raise AssertionError(f"{stage} cannot be mounted outside an image")


@dataclass(frozen=True)
class RenderContext:
    stage_name: str
    directory: str  # where the fetch steps store the source. It does not exist yet
    system: System
    install_at: str  # the component's prefix, if the source is installed there
    install_packages: Callable[[Distro, Iterable[str]], list[Run]]
    clients: dict[str, Stage]  # the client stages of the image, by name
    interpreter: Sequence[Step] = ()  # the steps that make `python3` the image's, if the base image's may not be
    # Adds another fetch stage, by name and source, unless it exists. Returns the mount through which a step reads it.
    mount: Callable[[str, Source], Mount] = _no_other_stages

    def client_stage(
        self,
        client: str,
        packages: Sequence[str],
        steps: Sequence[Step] = (),
        *,
        parent: Stage | None = None,
        distro: Distro | None = None,
    ) -> Stage:
        """Add a stage that installs a client.

        It starts from `parent`, from the official image of `distro` if that is not the image's, or from the toolchain.
        """
        distro = distro or self.system.distro
        is_other_distro = distro.name != self.system.distro.name and not parent
        scripts = [Copy(TOOLCHAIN_STAGE, WORK_DIR, WORK_DIR, merge=True)] if is_other_distro else []
        install = self.install_packages(distro, ["ca-certificates", *packages] if packages else [])
        stage = Stage(
            f"base.{client}" + (f"-{distro.name}" if is_other_distro else ""),
            f"Fetch sources with {client}",
            [*install, *scripts, *steps],
            parent=None if is_other_distro else parent.name if parent else TOOLCHAIN_STAGE,
            image=official_image(distro) if is_other_distro else "scratch",
        )
        return self.clients.setdefault(stage.name, stage)


def official_image(distro: Distro) -> str:
    return f"{distro.id}:{distro.version}"


def _no_engine(stage: Stage, directory: Path) -> None:
    raise AssertionError(f"fetching {stage.name} requires a container engine")


@dataclass(frozen=True)
class EngineAccess:
    """The engine operations that are needed to fetch a source for which the host has no suitable client."""

    run_stage: Callable[[Stage, Path], None] = _no_engine  # builds a fetch stage, and exports its files to a directory
    base_id: Callable[[str], str] = str  # identifies the contents of a base image
    # Fetches the sources that a fetch stage reads, itself or through components, and returns their trees by stage name.
    fetch_inputs: Callable[[Stage], Mapping[str, Path]] = lambda stage: {}
    # Identifies the `python3` that a fetch stage runs. It is empty for the distribution's on a stock base image.
    interpreter_id: Callable[[Stage], tuple[str, ...]] = lambda stage: ()


@dataclass(frozen=True)
class FetchContext:
    stage: Stage
    system: System
    cache: "Cache"
    mirrors: Mapping[str, Sequence[str]]
    transfer: "Transfer"
    engine: EngineAccess
    offline: bool

    def python_key(self, version: str = "") -> tuple[str, ...]:
        """The part of a cache key for files that depend on the image's Python, and on its distro and platform."""
        return (*self.system.cache_key, *filter(None, [version]), *self.engine.interpreter_id(self.stage))
