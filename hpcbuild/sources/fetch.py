"""Fetches what each source's stage would, so that a build can do without those stages."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from hpcbuild.model.distros import DISTROS
from hpcbuild.model.platforms import PLATFORMS
from hpcbuild.model.sources import AptSource, Conda, Git, Inline, Local, OsPackages, Pypi, Source, Url
from hpcbuild.model.stages import Stage, component_of, lock_name
from hpcbuild.plan import pins
from hpcbuild.plan.model import Plan
from hpcbuild.render.graph.scripts import SCRIPTS
from hpcbuild.render.graph.sources import CONDA_SUBDIRS, apt_distro, file_name
from hpcbuild.sources import apt, git, local
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.host import apt_mirrors
from hpcbuild.sources.keys import cache_key
from hpcbuild.sources.pins import resolved
from hpcbuild.sources.transfer import Transfer, with_mirrors
from hpcbuild.sources.trees import sha256_of, walk
from hpcbuild.util import process
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import BuildError, HpcbuildError

T = TypeVar("T")
Meter = Callable[[str, int, int | None], None]  # a source's name, its bytes so far, and its size


@dataclass(frozen=True)
class Fetcher:
    plan: Plan
    cache: Cache
    mirrors: Mapping[str, Sequence[str]]
    # Runs a source's own stage in the engine, for what the host has no fit client for.
    run_stage: Callable[[Stage, Path], None]
    transfer: Transfer = field(default_factory=Transfer)
    meter: Meter = lambda name, received, total: None
    base_id: Callable[[str], str] = str
    fresh: bool = False  # resolve anew what is not pinned
    offline: bool = False
    warn: local.Warn = lambda message: None

    def fetch_all(self, stages: Sequence[Stage]) -> dict[str, Path]:
        """The folder that stands in for each stage with a source."""
        wanted = [stage for stage in stages if stage.source and not isinstance(stage.source, Inline)]
        with ThreadPoolExecutor(max_workers=4) as pool:
            try:
                return dict(zip([stage.name for stage in wanted], pool.map(self._fetch, wanted), strict=True))
            except (KeyboardInterrupt, SystemExit):
                self.transfer.stop.set()
                process.terminate_all()
                raise
            finally:
                pool.shutdown(cancel_futures=True)

    def _fetch(self, stage: Stage) -> Path:
        try:
            if isinstance(stage.source, Local):
                return local.snapshot(stage.source, local.contents(stage.source, self.cache, self.warn), self.cache)
            with activity(f"fetching {lock_name(stage.name)}"):
                return self._remote(stage)
        except HpcbuildError as error:
            message = f"{component_of(stage.name)}: cannot fetch {stage.source}\n{error.message}"
            gone = "If a mirror has dropped the locked version, build from a bundle, or move the pin: lock --update"
            hint = [error.hint, f"{gone} {lock_name(stage.name)}" if getattr(stage.source, "pins", ()) else ""]
            raise type(error)(self.transfer.credentials.redact(message), "\n".join(filter(None, hint))) from None

    def _remote(self, stage: Stage) -> Path:
        name, source = lock_name(stage.name), stage.source
        assert source
        transfer = replace(
            self.transfer,
            info=lambda text: self.transfer.info(f"{name}: {text}"),
            meter=partial(self.meter, name),
            etags={},
        )
        if isinstance(source, Git) and not source.commit:
            if self.offline:
                raise BuildError("offline, a ref cannot be looked up", "Run `hpcbuild lock`, or build from a bundle.")
            commit = self._at_any_address(source, lambda copy: git.resolve(copy, transfer))
            stage = replace(stage, source=replace(source, commit=commit))
        request = cache_key(stage, self.plan, self.base_id)

        def fill(directory: Path) -> None:
            if self.offline:
                raise BuildError("it is not in the cache", "Run `hpcbuild fetch` with a network, or pass --bundle.")
            transfer.info(f"fetching {source}")
            self._get(stage, directory, replace(transfer, partial=self.cache.partial(request)))
            self._verify(stage, directory)

        is_open = not pins.is_pinned(source) and not isinstance(source, Git)
        tree = self.cache.get_or_add(request, fill, lambda old: not is_open or self._is_current(source, old, transfer))
        for url, etag in transfer.etags.items():
            self.cache.write_record(("etag", url, tree.name), etag)
        if is_open and not isinstance(source, OsPackages):  # so that locking it fetches nothing again
            locked = replace(stage, source=pins.with_pin(source, resolved(source, tree)))
            self.cache.record(cache_key(locked, self.plan, self.base_id), tree)
        return tree

    def _is_current(self, source: Source, tree: Path, transfer: Transfer) -> bool:
        """Whether the cached copy of a source that is not pinned may be used. A file's server is asked."""
        if self.offline or self.fresh or not isinstance(source, Url | Pypi):
            return not self.fresh
        from hpcbuild.sources.download import is_unchanged
        from hpcbuild.sources.pypi import published_sha256

        if isinstance(source, Pypi):
            published = published_sha256(source, self.plan.base.distro, PLATFORMS[self.plan.table.platform], transfer)
            return published == sha256_of(tree / "source" / file_name(source))
        etags = {url: self.cache.read_record(("etag", url, tree.name)) for url in self._urls(source)}
        return any(isinstance(etag, str) and is_unchanged(url, etag, transfer) for url, etag in etags.items())

    def _get(self, stage: Stage, directory: Path, transfer: Transfer) -> None:
        from hpcbuild.sources.download import download  # slow to import, and a full cache does without them
        from hpcbuild.sources.pypi import fetch_release

        source, distro, platform = stage.source, self.plan.base.distro, self.plan.table.platform
        match source:
            case Url():
                download(self._urls(source), source.sha256, directory / file_name(source), transfer)
            case Git():
                self._at_any_address(source, lambda copy: git.check_out(copy, source.commit or "", directory, transfer))
            case Pypi():
                fetch_release(source, distro, PLATFORMS[platform], directory / file_name(source), transfer)
            case Conda():
                self._install_conda(directory, [stage.install_at, CONDA_SUBDIRS[platform], *source.wanted])
            case AptSource() if apt_mirrors(apt_distro(source, distro)):
                apt.fetch_source_package(source, apt_distro(source, distro), directory)
            case _:
                self.run_stage(stage, directory)

    def _verify(self, stage: Stage, directory: Path) -> None:
        """Other clients are given the hashes, and check them."""
        if isinstance(stage.source, AptSource) and stage.source.pins:
            found = {file.file: file.sha256 for file in resolved(stage.source, directory.parent).files}
            for pin in stage.source.pins:
                if found.get(pin.file) != pin.sha256:
                    raise BuildError(f"{pin.file} has sha256 {found.get(pin.file)}, not {pin.sha256}")

    def _urls(self, source: Url) -> list[str]:
        urls = with_mirrors(source.url, self.mirrors)
        if source.debian and source.sha256:
            # All releases share one pool, so any of them gives the host's mirror.
            hosts = [uri for uri, suite in apt_mirrors(DISTROS["debian12"]) if "security" not in suite]
            urls += [f"{mirror.rstrip('/')}/{source.debian}" for mirror in (*self.mirrors.get("debian", ()), *hosts)]
        return list(dict.fromkeys(urls))

    def _at_any_address(self, source: Git, use: Callable[[Git], T]) -> T:
        return _first([partial(use, replace(source, url=url)) for url in with_mirrors(source.url, self.mirrors)])

    def _install_conda(self, directory: Path, arguments: Sequence[str]) -> None:
        def install(channel: str) -> None:
            env = {"RATTLER_CACHE_DIR": str(self.cache.directory("conda")), "HPCBUILD_CONDA_FORGE": channel}
            done = process.run_unchecked(
                [sys.executable, SCRIPTS / "conda.py", directory, *arguments], env=env, timeout=3600
            )
            if done.returncode:
                process.require_space(done.stderr, self.cache.root)
                raise BuildError(done.stderr.strip()[-2000:], "Check the packages, or set the mirror `conda-forge`.")

        _first([partial(install, channel) for channel in self.mirrors.get("conda-forge") or ["conda-forge"]])
        # A binary with another prefix written into it keeps its size and time, so BuildKit would reuse an earlier copy.
        # The other files are hard links into the package cache.
        for path in (directory / entry for entry in walk(directory)):
            if path.lstat().st_nlink == 1:
                os.utime(path, follow_symlinks=False)


def _first(ways: Sequence[Callable[[], T]]) -> T:
    failures = []
    for way in ways:
        try:
            return way()
        except BuildError as failure:
            failures.append(failure)
    raise BuildError("\n".join(failure.message for failure in failures), failures[0].hint)
