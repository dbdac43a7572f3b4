"""What hpcbuild asks of an engine."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from subprocess import CompletedProcess
from typing import IO, Protocol

from hpcbuild.engines.events import BuildRequest, Event


class Engine(Protocol):
    @property
    def name(self) -> str:
        """As --engine takes it."""

    @property
    def format(self) -> str:
        """The text that it builds: docker or singularity."""

    @property
    def version(self) -> str: ...

    @property
    def identity(self) -> str:
        """Tells its store of images from any other."""

    @property
    def cores(self) -> int: ...

    def require_builder(self, platform: str | None = None) -> None:
        """Raise MachineLacks unless it can build, and for this platform."""

    def image_id(self, reference: str, platform: str | None = None) -> str | None: ...

    def pull(self, reference: str, platform: str | None) -> str | None:
        """The reason, if it fails."""

    def import_rootfs(self, archive: Path, reference: str, platform: str) -> None: ...

    def load(self, archive: Path, reference: str) -> None:
        """Take in what `save` gave, under this name."""

    def digest(self, reference: str) -> str | None:
        """The one that its registry gave the engine's copy, if the engine knows."""

    def is_local_only(self, reference: str) -> bool:
        """Whether it has the image, and knows that its copy was neither pulled nor pushed under this name."""

    def build(self, request: BuildRequest) -> Iterator[Event]: ...

    def save(self, reference: str) -> AbstractContextManager[IO[bytes] | Path]:
        """The image as a stream of its archive, or as the file that it is."""

    def untag(self, reference: str) -> None: ...

    def gpu_options(self) -> dict[str, Sequence[str]]:
        """The ways in which it might give a container its GPUs, by name."""

    def run(self, image: str, script: str, *, timeout: float, attach: Sequence[str] = ()) -> CompletedProcess[str]:
        """Run a shell script with no network, past any entrypoint. Nothing that it started outlives it."""

    def shell(self, image: str, script: str, network: str | None) -> int: ...
