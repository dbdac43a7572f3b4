"""Fetches sources into the cache, so that a build can use the cached trees instead of running the fetch stages."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Lock

from hpcbuild.model.stages import Stage, component_of, lock_name
from hpcbuild.sources import local
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.contexts import EngineAccess, FetchContext, System
from hpcbuild.sources.kinds import handler_for
from hpcbuild.sources.transfer import Transfer
from hpcbuild.util import process
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import BuildError, HpcbuildError

# Called with a source's name, the number of bytes received so far, and the total size if it is known.
ProgressCallback = Callable[[str, int, int | None], None]

OFFLINE_HINT = "Run `hpcbuild fetch` while you have network access, or pass --bundle."


@dataclass(frozen=True)
class FetchOptions:
    mirrors: Mapping[str, Sequence[str]] = field(default_factory=dict)
    refresh: bool = False  # resolve unpinned sources again, even if they are cached
    offline: bool = False


@dataclass(frozen=True)
class Fetcher:
    system: System
    cache: Cache
    options: FetchOptions = field(default_factory=FetchOptions)
    engine: EngineAccess = field(default_factory=EngineAccess)
    transfer: Transfer = field(default_factory=Transfer)
    on_progress: ProgressCallback = lambda name, received, total: None
    warn: local.Warn = lambda message: None
    # A fetch stage may read another source, and must see the same tree as the build does, even with `refresh`.
    _trees: dict[str, Path] = field(default_factory=dict, init=False)
    _locks: "dict[str, Lock]" = field(default_factory=dict, init=False)

    def fetch_all(self, stages: Sequence[Stage]) -> dict[str, Path]:
        """Return the cached tree that replaces each fetch stage, by stage name."""
        stages = [stage for stage in stages if stage.source and not handler_for(stage.source).is_inline]
        with ThreadPoolExecutor(max_workers=4) as pool:
            try:
                return dict(zip([stage.name for stage in stages], pool.map(self._fetch_once, stages), strict=True))
            except (KeyboardInterrupt, SystemExit):
                self.transfer.stop.set()
                process.terminate_all()
                raise
            finally:
                pool.shutdown(cancel_futures=True)

    def cache_key(self, stage: Stage) -> object:
        return handler_for(stage.source).cache_key(self._context(stage))

    def _fetch_once(self, stage: Stage) -> Path:
        with self._locks.setdefault(stage.name, Lock()):
            if stage.name not in self._trees:
                self._trees[stage.name] = self._fetch(stage)
            return self._trees[stage.name]

    def _fetch(self, stage: Stage) -> Path:
        handler, name = handler_for(stage.source), lock_name(stage.name)
        try:
            if files := handler.local_files:
                return local.snapshot(files, local.read_contents(files, self.cache, self.warn), self.cache)
            with activity(f"fetching {name}"):
                return self._download(replace(stage, source=handler.look_up(self._context(stage))))
        except HpcbuildError as error:
            message = f"{component_of(stage.name)}: cannot fetch {stage.source}\n{error.message}"
            update_hint = (
                "If the mirror no longer has the locked version, build from a bundle, "
                f"or update the pin with `hpcbuild lock --update {'.'.join(name.split('.')[:2])}`."
            )
            hints = [error.hint, update_hint if handler.pinned_files else ""]
            raise type(error)(self.transfer.credentials.redact(message), "\n".join(filter(None, hints))) from None

    def _download(self, stage: Stage) -> Path:
        handler, context = handler_for(stage.source), self._context(stage)
        transfer, key = context.transfer, handler.cache_key(context)

        def populate(directory: Path) -> None:
            if self.options.offline:
                raise BuildError("the source is not in the cache, and the build is offline", OFFLINE_HINT)
            transfer.info(f"fetching {stage.source}")
            resumable = replace(transfer, partial_file=self.cache.partial_download(key))
            handler.fetch(directory, replace(context, transfer=resumable))

        def is_current(tree: Path) -> bool:
            if handler.is_pinned:
                return True
            return not self.options.refresh and (self.options.offline or handler.is_current(tree, context))

        try:
            tree = self.cache.get_or_add(key, populate, is_current)
        except BuildError:
            if not (self.options.offline and self.system.distro.python_is_packaged):
                raise
            # The first release stored wheels under a key that does not identify the interpreter.
            earlier = replace(context, engine=replace(self.engine, interpreter_id=lambda stage: ()))
            return self.cache.get_or_add(handler.cache_key(earlier), populate, is_current)
        for url, etag in transfer.etags.items():
            self.cache.write_record(("etag", url, tree.name), etag)
        if not handler.is_pinned:
            # Store the tree under its pinned key too, so that nothing is fetched again once it is locked.
            pinned = handler.with_pin(handler.read_resolution(tree / "source"))
            if pinned != stage.source:
                self.cache.set_key(self.cache_key(replace(stage, source=pinned)), tree)
        return tree

    def _context(self, stage: Stage) -> FetchContext:
        name, options = lock_name(stage.name), self.options
        transfer = replace(
            self.transfer,
            info=lambda text: self.transfer.info(f"{name}: {text}"),
            on_progress=partial(self.on_progress, name),
            etags={},
        )
        return FetchContext(stage, self.system, self.cache, options.mirrors, transfer, self.engine, options.offline)
