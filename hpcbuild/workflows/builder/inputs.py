"""Gets a job's bases into the engine and its sources into the cache, from the network or from a bundle."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpcbuild.config.project import Settings
from hpcbuild.engines.events import BuildRequest
from hpcbuild.engines.protocol import Engine
from hpcbuild.lock.bundle import Bundle
from hpcbuild.lock.lockfile import lock_key
from hpcbuild.model.sources import Local
from hpcbuild.model.stages import Stage, lock_name
from hpcbuild.sources import apt, local
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.contexts import EngineAccess
from hpcbuild.sources.credentials import Credentials
from hpcbuild.sources.fetch import Fetcher, FetchOptions
from hpcbuild.sources.kinds import handler_for
from hpcbuild.sources.transfer import Transfer
from hpcbuild.sources.trees import Contents, sha256_of
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import BuildError
from hpcbuild.util.temporary import temporary_directory
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.logs import follow_build
from hpcbuild.workflows.builder.reporter import Reporter


@dataclass(frozen=True)
class BuildInputs:
    engine: Engine
    cache: Cache
    settings: Settings
    reporter: Reporter
    network: str | None = None
    credentials: Credentials = field(default_factory=Credentials)
    offline: bool = False
    bundle: Bundle | None = None

    def bases(self, job: ImageBuild) -> dict[str, str | None]:
        """The id of each, by what the engine calls it. One that it has is used without asking a registry."""
        self.engine.require_builder(job.platform)
        ids = {}
        for name, reference in zip(job.bases, map(job.pinned_reference, job.bases), strict=True):
            with activity(f"getting the base {reference}"), self.cache.lock(("base", reference)):
                if not (found := self.engine.image_id(reference, job.platform)):
                    self._get_base(job, name)
            ids[reference] = found or self.engine.image_id(reference)
        return ids

    def _get_base(self, job: ImageBuild, name: str) -> None:
        base, reference = job.plan and job.plan.base, job.pinned_reference(name)
        if self.offline and not self.bundle:
            hint = "Run `hpcbuild fetch` with a network, or pass --bundle."
            raise BuildError(f"offline, and {self.engine.name} lacks the base {reference}", hint)
        with temporary_directory(self.cache.directory("incoming")) as directory:
            if base and self.bundle:
                self.reporter.info(f"loading {name} from the bundle")
                packed = self.bundle.index.bases[base.key(name)]
                archive = Path(directory, "base").with_suffix(Path(packed.file).suffix)
                self.bundle.unpack_base(packed, archive)
                self.engine.load(archive, reference)
            elif base and base.bootstrapped and name == base.image:
                self.reporter.info(f"making {name} from the package mirror")
                mirrors = self.settings.mirrors.get(base.distro.id, ())
                apt.bootstrap(base.distro, job.platform, mirrors, Path(directory, "root.tar"))
                self.engine.import_rootfs(Path(directory, "root.tar"), name, job.platform)
            else:
                self.reporter.info(f"pulling {reference}")
                if reason := self.engine.pull(reference, job.platform):
                    locked = " To move its pin: hpcbuild lock --update base" if reference != name else ""
                    raise BuildError(f"cannot get the base {reference}: {reason}", job.bases[name] + locked)

    def base_id(self, reference: str) -> str:
        """What stands for the bytes of a base that the engine has."""
        found = self.engine.image_id(reference) or ""
        return found if found.startswith("sha256:") else sha256_of(Path(found))

    def local_contents(self, stages: Sequence[Stage]) -> dict[str, Contents]:
        """Of each of these stages that has a path source. Nothing is copied."""
        sources = _local_sources(stages)
        return {stage: local.contents(source, self.cache, self.reporter.warn) for stage, source in sources.items()}

    def snapshots(self, stages: Sequence[Stage], files: Mapping[str, Contents]) -> dict[str, Path]:
        """The trees of what `local_contents` found."""
        return {
            stage: local.snapshot(source, files[stage], self.cache) for stage, source in _local_sources(stages).items()
        }

    def sources(self, job: ImageBuild, stages: Sequence[Stage], *, fresh: bool = False) -> dict[str, Path]:
        """The tree that stands in for each of these stages that has a source."""
        if not job.plan:
            return {}
        packed = {}
        for stage in stages:
            if self.bundle and stage.source and lock_key(stage.source):
                name = lock_name(stage.name)
                with activity(f"unpacking {name} from the bundle"):
                    packed[stage.name] = self.bundle.tree(self.bundle.index.sources[name].tree, self.cache)

        def run_stage(stage: Stage, directory: Path) -> None:
            self.bases(job)
            rendering = job.fetching(stage, secrets.token_hex(8) if fresh else "")
            request = BuildRequest(
                text=rendering.text,
                target=rendering.order[-1],
                platform=job.platform,
                network=self.network,
                secrets=self.credentials.for_clients(),
                export_to=directory,
            )
            events = self.engine.build(request)
            redact = self.credentials.redact
            follow_build(events, rendering, self.cache, self.engine.cores, self.reporter.warn, redact=redact)

        fetcher = Fetcher(
            job.plan.system,
            self.cache,
            FetchOptions(self.settings.mirrors, fresh=fresh, offline=self.offline),
            EngineAccess(run_stage, self.base_id),
            Transfer(self.credentials, self.reporter.info),
            self.reporter.received,
            self.reporter.warn,
        )
        return packed | fetcher.fetch_all([stage for stage in stages if stage.name not in packed])


def _local_sources(stages: Sequence[Stage]) -> dict[str, Local]:
    return {stage.name: files for stage in stages if (files := handler_for(stage.source).local_files)}
