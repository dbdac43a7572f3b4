"""What becomes of an image once it is proven. All that can be wrong with that is found before the build."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpcbuild.config.project import Project
from hpcbuild.engines.apptainer import Apptainer
from hpcbuild.engines.oci import OciEngine
from hpcbuild.engines.protocol import Engine
from hpcbuild.render.singularity import conversion_definition
from hpcbuild.sources.cache import Cache
from hpcbuild.util import process
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import require_writable
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.tags import HASH, HASH_LENGTH, checked_template, default_file, default_template, fill


@dataclass(frozen=True)
class ImageExport:
    tags: Sequence[str]
    file: Path | None
    push: bool = False
    may_reuse: bool = False  # an image that the registry has will do

    @property
    def needs_hash(self) -> bool:
        return self.push or any(HASH in tag for tag in self.tags)

    def with_hash(self, plan_hash: str) -> "ImageExport":
        return replace(self, tags=[tag.replace(HASH, plan_hash[:HASH_LENGTH]) for tag in self.tags])


@dataclass(frozen=True)
class OutputOptions:
    project: Project
    tags: Sequence[str] = ()
    file: Path | None = None
    push: bool = False
    rebuild: bool = False

    def __post_init__(self) -> None:
        settings = self.project.settings
        for tag in self._templates:
            checked_template(tag)
        if self.push and not (self.tags or settings.tag or settings.registry):
            raise ConfigError(
                "--push needs a registry", "Give --tag HOST/NAME:TAG, or set `registry` in hpcbuild.toml."
            )
        if self.file:
            _require_image_file(self.file)

    @property
    def _templates(self) -> Sequence[str]:
        return self.tags or [self.project.settings.tag or default_template(self.project.settings.registry)]

    def tags_of(self, job: ImageBuild) -> list[str]:
        return [fill(template, job, self.project.settings.registry, self.project.root) for template in self._templates]

    def require_distinct_names(self, jobs: Sequence[ImageBuild]) -> None:
        names = [tag for job in jobs for tag in {*self.tags_of(job)} if HASH not in tag]
        if twice := next((name for name in names if names.count(name) > 1), None):
            hint = "Name each once, and put {name} and {variant} in the tag."
            raise ConfigError(f"this would give several images one name, {twice}", hint)

    def for_job(self, job: ImageBuild, engine: Engine, cache: Cache) -> ImageExport:
        is_for_enroot = self.file and self.file.suffix == ".sqsh"
        if not isinstance(engine, OciEngine):
            if self.tags or self.push or is_for_enroot:
                hint = "Name it with -o FILE.sif. For --tag, --push and .sqsh files, use Docker or Podman."
                raise ConfigError("Apptainer writes only a SIF file", hint)
            return ImageExport((), _require_image_file(self.file or default_file(job)))
        if is_for_enroot:
            process.squashfs_tool("mksquashfs")
        elif self.file:
            conversion_definition(self.file, job.rendering.config)
            Apptainer.connect(cache.root)
        return ImageExport(self.tags_of(job), self.file, self.push, self.push and not (self.rebuild or self.file))


def _require_image_file(file: Path) -> Path:
    if file.suffix not in (".sif", ".sqsh"):
        raise ConfigError(
            f"-o {file}: the name does not say what to write", "End it with .sif, or with .sqsh for enroot."
        )
    return require_writable(file)
