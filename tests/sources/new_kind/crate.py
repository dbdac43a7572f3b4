"""A Rust crate from a registry."""

from dataclasses import dataclass
from pathlib import Path

from hpcbuild.config.image_file import SourceTable
from hpcbuild.model.sources import Source
from hpcbuild.model.stages import Run, Stage, Step
from hpcbuild.sources.contexts import FetchContext, RenderContext
from hpcbuild.sources.handler import FileHandler, verify_commands
from hpcbuild.util.quoting import command


@dataclass(frozen=True)
class Crate(Source):
    name: str
    version: str
    registry: str
    sha256: str | None = None

    def __str__(self) -> str:
        return f"the crate {self.name} {self.version}"


class Handler(FileHandler[Crate]):
    source_class = Crate

    @classmethod
    def from_table(cls, table: SourceTable, version: str) -> Crate:
        return Crate(table.crate, version, table.registry, table.sha256)

    @property
    def file_name(self) -> str:
        return "crate.tar.gz"

    @property
    def lock_key(self) -> str:
        return f"crate: {self.source.name} {self.source.version}"

    @property
    def _url(self) -> str:
        return f"{self.source.registry}/{self.source.name}/{self.source.version}/download"

    def fetch(self, directory: Path, context: FetchContext) -> None:
        from hpcbuild.sources.download import download

        download([self._url], self.source.sha256, directory / self.file_name, context.transfer)

    def client_stage(self, context: RenderContext) -> Stage:
        return context.client_stage("crate", ["curl"])

    def fetch_steps(self, context: RenderContext) -> list[Step]:
        path = f"{context.directory}/{self.file_name}"
        download = command("curl", "-fsSL", "--create-dirs", "-o", path, self._url)
        return [Run([download, *verify_commands(self.source.sha256, path)], network=True)]
