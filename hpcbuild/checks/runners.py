"""Runs the scripts of checks, either in a container or on the local system."""

from collections.abc import Sequence
from dataclasses import dataclass
from subprocess import CompletedProcess
from typing import Protocol

from hpcbuild.cuda.gpus import NVIDIA_SMI_QUERY, Gpu, host_gpus, parse_gpus
from hpcbuild.engines.protocol import Engine
from hpcbuild.util import process


class CheckRunner(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def gpus(self) -> Sequence[Gpu]: ...

    @property
    def attached_by(self) -> str | None: ...

    def run(self, script: str, timeout: float) -> CompletedProcess[str]: ...


@dataclass(frozen=True)
class ContainerRunner:
    engine: Engine
    name: str
    gpus: Sequence[Gpu] = ()
    attached_by: str | None = None
    flags: Sequence[str] = ()

    @classmethod
    def with_gpus(cls, engine: Engine, image: str) -> "ContainerRunner":
        """Return a runner that uses the first method that makes a GPU visible in the container, or one without GPUs."""
        for method, flags in engine.gpu_options().items():
            if gpus := parse_gpus(engine.run(image, " ".join(NVIDIA_SMI_QUERY), timeout=60, attach=flags).stdout):
                return cls(engine, image, gpus, method, flags)
        return cls(engine, image)

    def run(self, script: str, timeout: float) -> CompletedProcess[str]:
        return self.engine.run(self.name, script, timeout=timeout, attach=self.flags)


class LocalRunner:
    name = "this system"
    attached_by = None

    def __init__(self) -> None:
        self.gpus = host_gpus()

    def run(self, script: str, timeout: float) -> CompletedProcess[str]:
        return process.run_unchecked(["/bin/sh", "-c", script], timeout=timeout)
