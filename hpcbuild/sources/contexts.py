"""The information that a source's handler receives when it renders a fetch stage or fetches on the host."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hpcbuild.model.distros import Distro
from hpcbuild.model.stages import TOOLCHAIN_STAGE, Run, Stage, Step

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


@dataclass(frozen=True)
class RenderContext:
    stage_name: str
    system: System
    base_image: str
    install_at: str  # the component's prefix, if the source is installed there
    can_download: bool  # whether the output format itself can fetch a URL and verify its checksum
    install_packages: Callable[[Distro, Iterable[str]], list[Run]]

    def client_stage(
        self, client: str, packages: Sequence[str], steps: Sequence[Step] = (), *, distro: Distro | None = None
    ) -> Stage:
        """Return a stage that installs a client: on top of the toolchain, or on the official image of `distro`."""
        return Stage(
            f"base.{client}",
            f"The {client} client, for sources.",
            [*self.install_packages(distro or self.system.distro, ["ca-certificates", *packages]), *steps],
            parent=None if distro else TOOLCHAIN_STAGE,
            image=official_image(distro) if distro else "scratch",
        )


def official_image(distro: Distro) -> str:
    return f"{distro.id}:{distro.version}"


def _no_engine(stage: Stage, directory: Path) -> None:
    raise AssertionError(f"fetching {stage.name} requires a container engine")


@dataclass(frozen=True)
class EngineAccess:
    """The engine operations that are needed to fetch a source for which the host has no suitable client."""

    run_stage: Callable[[Stage, Path], None] = _no_engine  # builds a fetch stage, and exports its files to a directory
    base_id: Callable[[str], str] = str  # identifies the contents of a base image


@dataclass(frozen=True)
class FetchContext:
    stage: Stage
    system: System
    cache: "Cache"
    mirrors: Mapping[str, Sequence[str]]
    transfer: "Transfer"
    engine: EngineAccess
    offline: bool
