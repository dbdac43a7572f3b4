"""What becomes of an image once it is proven. All that can be wrong with that is found before the build."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcbuild import process
from hpcbuild.builder.job import Job
from hpcbuild.builder.tags import checked_tag, default_file, default_tag
from hpcbuild.engines.apptainer import Apptainer
from hpcbuild.engines.client import Client
from hpcbuild.engines.protocol import Engine
from hpcbuild.errors import BadInput
from hpcbuild.render.singularity import conversion
from hpcbuild.sources.cache import Cache


@dataclass(frozen=True)
class Delivery:
    tags: Sequence[str]
    file: Path | None
    push: bool = False


@dataclass(frozen=True)
class Wishes:
    tags: Sequence[str]
    file: Path | None
    push: bool
    registry: str | None

    def __post_init__(self) -> None:
        for tag in self.tags:
            checked_tag(tag)
        if self.push and not (self.tags or self.registry):
            raise BadInput("--push needs a registry", "Give --tag HOST/NAME:TAG, or set `registry` in hpcbuild.toml.")
        if self.file:
            _require_writable(self.file)

    def for_job(self, job: Job, engine: Engine, cache: Cache) -> Delivery:
        is_for_enroot = self.file and self.file.suffix == ".sqsh"
        if not isinstance(engine, Client):
            if self.tags or self.push or is_for_enroot:
                hint = "Name it with -o FILE.sif. For --tag, --push and .sqsh files, use Docker or Podman."
                raise BadInput("Apptainer writes only a SIF file", hint)
            return Delivery((), _require_writable(self.file or default_file(job)))
        if is_for_enroot:
            process.squashfs_tool("mksquashfs")
        elif self.file:
            conversion(self.file, job.rendering.config)
            Apptainer.connect(cache.root)
        return Delivery(self.tags or [default_tag(job, self.registry)], self.file, self.push)


def _require_writable(file: Path) -> Path:
    if file.suffix not in (".sif", ".sqsh"):
        raise BadInput(f"-o {file}: the name does not say what to write", "End it with .sif, or with .sqsh for enroot.")
    folder = file.absolute().parent
    if file.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise BadInput(f"cannot write {file}", "Name a file in a writable folder with -o.")
    return file
