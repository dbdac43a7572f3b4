"""A file that is downloaded over HTTP."""

import hashlib
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hpcbuild.config.image_file import SourceTable
from hpcbuild.model.distros import DISTROS
from hpcbuild.model.sources import Url
from hpcbuild.model.stages import Run, Stage, Step
from hpcbuild.sources.contexts import FetchContext, RenderContext
from hpcbuild.sources.handler import FileHandler, StableRepr, verify_commands
from hpcbuild.sources.host import apt_mirrors
from hpcbuild.sources.mirrors import with_mirrors
from hpcbuild.util.quoting import quote


class Handler(FileHandler[Url]):
    source_class = Url

    @classmethod
    def from_table(cls, table: SourceTable, version: str) -> Url:
        return Url(table.url, table.sha256)

    @property
    def file_name(self) -> str:
        name = unquote(urlsplit(self.source.url).path).rpartition("/")[2]
        return re.sub(r"[^\w.+-]", "_", name, flags=re.ASCII) or "file"

    @property
    def lock_key(self) -> str:
        parts = urlsplit(self.source.url)
        # The query is hashed because it may contain a signature.
        query = f"?{hashlib.sha256(parts.query.encode()).hexdigest()[:12]}" if parts.query else ""
        return f"the file {parts.path.lstrip('/')}{query}"

    def unpinned_cache_key(self) -> object:
        return StableRepr("Url", url=self.source.url, sha256=None, debian=self.source.debian)

    def is_current(self, tree: Path, context: FetchContext) -> bool:
        from hpcbuild.sources.download import is_unchanged

        etags = {url: context.cache.read_record(("etag", url, tree.name)) for url in self._urls(context)}
        return any(isinstance(etag, str) and is_unchanged(url, etag, context.transfer) for url, etag in etags.items())

    def fetch(self, directory: Path, context: FetchContext) -> None:
        from hpcbuild.sources.download import download

        download(self._urls(context), self.source.sha256, directory / self.file_name, context.transfer)

    def _urls(self, context: FetchContext) -> list[str]:
        urls = with_mirrors(self.source.url, context.mirrors)
        if self.source.debian and self.source.sha256:
            # All Debian releases share one pool, so the host's mirror for any release will do.
            host_mirrors = [uri for uri, suite in apt_mirrors(DISTROS["debian12"]) if "security" not in suite]
            mirrors = (*context.mirrors.get("debian", ()), *host_mirrors)
            urls += [f"{mirror.rstrip('/')}/{self.source.debian}" for mirror in mirrors]
        return list(dict.fromkeys(urls))

    def client_stage(self, context: RenderContext) -> Stage:
        # ADD --checksum would require Docker 25. Red Hat's images have a minimal curl, which conflicts with `curl`.
        return context.client_stage("curl", ["curl" if context.system.distro.uses_apt else "ca-certificates"])

    def fetch_steps(self, context: RenderContext) -> list[Step]:
        path = f"{context.directory}/{self.file_name}"
        download = f"curl -fsSL --retry 3 --create-dirs -o {path} {quote(self.source.url)}"
        return [Run([download, *verify_commands(self.source.sha256, path)], network=True)]
