"""Fetches what each source's stage would, so that a build can do without those stages."""

import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from hpcbuild import process
from hpcbuild.errors import HpcbuildError
from hpcbuild.plan.model import Plan
from hpcbuild.render.fetching import CONDA_SUBDIRS, apt_distro, file_name
from hpcbuild.render.steps import SCRIPTS, Stage, owner_of
from hpcbuild.sources import apt, git, local
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.download import download, with_mirrors
from hpcbuild.sources.host import apt_mirrors
from hpcbuild.sources.pypi import fetch_release
from hpcbuild.spec.distros import DISTROS
from hpcbuild.spec.image import PLATFORMS
from hpcbuild.spec.sources import AptSource, Conda, Git, Inline, Local, Pypi, Url


@dataclass(frozen=True)
class Fetcher:
    plan: Plan
    cache: Cache
    mirrors: Mapping[str, Sequence[str]]
    # Runs a source's own stage in the engine, for what the host has no fit client for.
    run_stage: Callable[[Stage, Path], None]
    announce: Callable[[str], None]

    def fetch_all(self, stages: Sequence[Stage]) -> dict[str, Path]:
        """The folder that stands in for each stage with a source."""
        wanted = [stage for stage in stages if stage.source and not isinstance(stage.source, Inline)]
        pool = ThreadPoolExecutor(max_workers=4)
        try:
            return dict(zip([stage.name for stage in wanted], pool.map(self._fetch, wanted), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)

    def _fetch(self, stage: Stage) -> Path:
        def fill(folder: Path) -> None:
            self.announce(f"{owner_of(stage.name)}: fetching {stage.source}")
            get(folder)

        try:
            if isinstance(stage.source, Local):
                return local.snapshot(stage.source, self.cache)
            request, get = self._request(stage)
            return self.cache.remember(request, fill)
        except HpcbuildError as error:
            message = f"{owner_of(stage.name)}: cannot fetch {stage.source}\n{error.message}"
            raise type(error)(message, error.hint) from None

    def _request(self, stage: Stage) -> tuple[object, Callable[[Path], None]]:
        """All that decides a source's bytes, and how to get them."""
        source, distro, platform = stage.source, self.plan.base.distro, self.plan.table.platform
        match source:
            case Url():
                name = file_name(source)
                return (source.sha256 or source.url, name), lambda to: download(
                    self._urls(source), source.sha256, to / name
                )
            case Git():
                commit = git.resolve(source)
                return commit, lambda to: git.check_out(source, commit, to)
            case Pypi():
                machine, name = PLATFORMS[platform], file_name(source)
                request = (source.sha256 or (source, distro.name, platform), name)
                return request, lambda to: fetch_release(source, distro, machine, to / name)
            case Conda():
                arguments = [stage.install_at, CONDA_SUBDIRS[platform], *source.specs]
                return arguments, lambda to: self._install_conda(to, arguments)
            case AptSource():
                distro = apt_distro(source, distro)
                if apt_mirrors(distro):
                    return (source, distro.name), lambda to: apt.fetch_source_package(source, distro, to)
        return (source, distro.name, platform), lambda to: self.run_stage(stage, to)

    def _urls(self, source: Url) -> list[str]:
        urls = with_mirrors(source.url, self.mirrors)
        if source.debian and source.sha256:
            # All releases share one pool, so any of them gives the host's mirror.
            hosts = [uri for uri, suite in apt_mirrors(DISTROS["debian12"]) if "security" not in suite]
            urls += [f"{mirror.rstrip('/')}/{source.debian}" for mirror in (*self.mirrors.get("debian", ()), *hosts)]
        return list(dict.fromkeys(urls))

    def _install_conda(self, folder: Path, arguments: Sequence[str]) -> None:
        env = {"RATTLER_CACHE_DIR": str(self.cache.folder("conda"))}
        process.run([sys.executable, SCRIPTS / "conda.py", folder, *arguments], env=env)
