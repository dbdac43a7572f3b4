"""One commit of a git repository, with its submodules and without its history."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from hpcbuild.config.image_file import SourceTable
from hpcbuild.model.sources import Git
from hpcbuild.model.stages import PINS_FILE, SOURCE_DIR, Run, Stage, Step
from hpcbuild.sources.contexts import FetchContext, RenderContext
from hpcbuild.sources.handler import Resolution, SourceHandler, read_pins_file, unpack_commands
from hpcbuild.sources.mirrors import try_in_order, with_mirrors
from hpcbuild.util.errors import BuildError, ConfigError
from hpcbuild.util.quoting import Shell, command


class Handler(SourceHandler[Git]):
    source_class = Git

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
        return context.client_stage("git", ["git"])

    def fetch_steps(self, context: RenderContext) -> list[Step]:
        git, commit = Shell(f"git -C {SOURCE_DIR}"), self.source.commit
        commands = [
            f"git init -q {SOURCE_DIR}",
            command(git, "remote", "add", "origin", self.source.url),
            command(git, "fetch", "--depth=1", "origin", self._refspec),
            command(git, "checkout", "-q", "FETCH_HEAD"),
            *([f'test "$({git} rev-parse HEAD)" = {commit}'] if commit else []),
            command(git, "submodule", "update", "--init", "--recursive"),
            f"find {SOURCE_DIR} -name .git -prune -exec rm -rf {{}} +",
        ]
        return [Run(commands, network=True)]

    def unpack_commands(self, mounted: str, directory: str) -> list[str]:
        return [*unpack_commands(mounted, directory), f"rm -f {directory}/{PINS_FILE}"]
