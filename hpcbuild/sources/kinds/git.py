"""One commit of a git repository, with its submodules and without its history."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from hpcbuild.config.image_file import SourceTable
from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.sources import Git
from hpcbuild.model.stages import Run, Stage, Step, Write
from hpcbuild.sources.contexts import FetchContext, RenderContext
from hpcbuild.sources.handler import Resolution, SourceHandler, read_pins_file
from hpcbuild.sources.mirrors import try_in_order, with_mirrors
from hpcbuild.util.errors import BuildError, ConfigError
from hpcbuild.util.quoting import quote

_FETCH_SCRIPT = Path(__file__).parent / "scripts/git-fetch"


class Handler(SourceHandler[Git]):
    source_class = Git
    has_pins_file = True

    @classmethod
    def from_table(cls, table: SourceTable, version: str) -> Git:
        ref = table.ref or table.commit
        if not ref:
            raise ConfigError("a git source needs a ref", 'Add a tag, branch or commit, for example ref = "v1.0".')
        return Git(table.git, ref, table.commit or (ref if re.fullmatch("[0-9a-f]{40}", ref) else None))

    @property
    def lock_key(self) -> str:
        url = self.source.url
        path = urlsplit(url).path if "://" in url else url.rpartition(":")[2]
        return f"git: {'/'.join(path.strip('/').removesuffix('.git').split('/')[-2:])} at {self.source.ref}"

    @property
    def is_pinned(self) -> bool:
        return bool(self.source.commit)

    @property
    def is_unverified(self) -> bool:
        return not self.is_pinned

    def read_resolution(self, directory: Path) -> Resolution:
        commits = read_pins_file(directory)
        return Resolution(commit=commits.pop(".", None), submodules=commits)

    def accepts(self, resolution: Resolution) -> bool:
        return bool(resolution.commit) and self.source.commit in (None, resolution.commit)

    def with_pin(self, resolution: Resolution) -> Git:
        return replace(self.source, commit=resolution.commit, by_commit=True)

    @property
    def _refspec(self) -> str:
        return self.source.commit if self.source.commit and self.source.by_commit else self.source.ref

    def look_up(self, context: FetchContext) -> Git:
        if self.source.commit:
            return self.source
        if context.offline:
            raise BuildError("a git ref cannot be resolved offline", "Run `hpcbuild lock`, or build from a bundle.")
        from hpcbuild.sources.git import Remote

        urls = with_mirrors(self.source.url, context.mirrors)
        commit = try_in_order(urls, lambda url: Remote(url, context.transfer).resolve(self.source.ref))
        return replace(self.source, commit=commit)

    def cache_key(self, context: FetchContext) -> object:
        return self.source.commit

    def fetch(self, directory: Path, context: FetchContext) -> None:
        from hpcbuild.sources.git import Remote

        urls, commit = with_mirrors(self.source.url, context.mirrors), self.source.commit or ""
        try_in_order(urls, lambda url: Remote(url, context.transfer).check_out(self._refspec, commit, directory))

    def client_stage(self, context: RenderContext) -> Stage:
        return context.client_stage("git", ["git"], [Write.script(_FETCH_SCRIPT)])

    def fetch_steps(self, context: RenderContext) -> list[Step]:
        arguments = dict.fromkeys(filter(None, (self.source.url, self._refspec, self.source.commit)))
        script = f"{WORK_DIR}/{_FETCH_SCRIPT.name}"
        return [Run([" ".join([script, context.directory, *map(quote, arguments)])], network=True)]
