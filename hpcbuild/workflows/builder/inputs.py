"""Fetches a build's base images into the engine and its sources into the cache, from the network or a bundle."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from hpcbuild.config.project import Settings
from hpcbuild.engines.events import BuildRequest
from hpcbuild.engines.protocol import Engine
from hpcbuild.engines.registry_errors import is_rate_limited, pull_error
from hpcbuild.lock.bundle import Bundle
from hpcbuild.lock.changes import BASE
from hpcbuild.lock.lockfile import Lock, lock_key
from hpcbuild.model.stages import Stage, lock_name
from hpcbuild.plan.model import Plan
from hpcbuild.plan.resolution import resolved_lock
from hpcbuild.sources import apt, local
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.contexts import EngineAccess
from hpcbuild.sources.credentials import Credentials
from hpcbuild.sources.fetch import OFFLINE_HINT, Fetcher, FetchOptions
from hpcbuild.sources.kinds import path_sources
from hpcbuild.sources.transfer import Transfer
from hpcbuild.sources.trees import Contents, sha256_of
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import BuildError
from hpcbuild.util.temporary import temporary_directory
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.interpreter_id import interpreter_id
from hpcbuild.workflows.builder.logs import follow_build
from hpcbuild.workflows.reporter import Reporter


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

    def fetch_bases(self, build: ImageBuild) -> dict[str, str | None]:
        """Fetch the base images that the engine does not have, and return the ID of every base image by reference."""
        self.engine.require_builder(build.platform)
        ids = {}
        for name, reference in zip(build.bases, map(build.pinned_reference, build.bases), strict=True):
            with activity(f"fetching {_describe(build, name)}"), self.cache.lock(("base", reference)):
                if not (image_id := self.engine.image_id(reference, build.platform)):
                    self._fetch_base(build, name)
            ids[reference] = image_id or self.engine.image_id(reference)
        return ids

    def _fetch_base(self, build: ImageBuild, name: str) -> None:
        base, reference = build.plan and build.plan.base, build.pinned_reference(name)
        if self.offline and not self.bundle:
            message = f"{self.engine.name} does not have {_describe(build, name)}, and the build is offline"
            raise BuildError(message, OFFLINE_HINT)
        with temporary_directory(self.cache.directory("incoming")) as directory:
            if base and self.bundle:
                self.reporter.info(f"loading {name} from the bundle")
                bundled = self.bundle.index.bases[base.key(name)]
                archive = Path(directory, "base").with_suffix(Path(bundled.file).suffix)
                self.bundle.unpack_base(bundled, archive)
                self.engine.load(archive, reference)
            elif base and base.bootstrapped and name == base.image:
                self.reporter.info(f"creating {name} from the package mirror")
                mirrors = self.settings.mirrors.get(base.distro.id, ())
                apt.bootstrap(base.distro, build.platform, mirrors, Path(directory, "root.tar"))
                self.engine.import_rootfs(Path(directory, "root.tar"), name, build.platform)
            else:
                self._pull(build, name)

    def _pull(self, build: ImageBuild, name: str) -> None:
        reference, has_files = build.pinned_reference(name), name in build.external_images
        self.reporter.info(f"pulling {reference}")
        reason = self.engine.pull(reference, build.platform)
        if reason and is_rate_limited(reason):
            raise pull_error(_describe(build, name), reason)
        # An engine may accept an image that has only one platform, whichever platform was requested.
        if has_files and self.engine.image_id(reference) and not self.engine.image_id(reference, build.platform):
            hint = f"In `files`, name an image that has a {build.platform} variant."
            message = f"{self.engine.name} has {_describe(build, name)}, but not for {build.platform}"
            raise BuildError(f"{message}: {reason}" if reason else message, hint)
        if reason:
            hint = build.bases[name]
            if reference != name and "@" not in name:
                hint += f" To update the pinned digest, run `hpcbuild lock --update {name if has_files else BASE}`."
            raise pull_error(_describe(build, name), reason, hint)

    def base_id(self, reference: str) -> str:
        """Return a hash of the contents of a base image that the engine has."""
        image_id = self.engine.image_id(reference) or ""
        return image_id if image_id.startswith("sha256:") else sha256_of(Path(image_id))

    def record(self, build: ImageBuild, plan: Plan, trees: Mapping[str, Path]) -> Lock:
        """Return the lock that an image or a bundle contains. It also identifies the unpinned images in `files`."""
        base, lock, digests = plan.base, resolved_lock(plan, trees), {}
        for name in (base.external_images.keys() & build.bases.keys()) - base.digests.keys():
            reference = build.pinned_reference(name)
            digest = self.engine.digest(reference) or self.base_id(reference)
            digests[base.key(name)] = f"sha256:{digest.removeprefix('sha256:')}"
        return lock.model_copy(update={"bases": lock.bases | digests})

    def local_contents(self, stages: Sequence[Stage]) -> dict[str, Contents]:
        """Hash the files of each path source in `stages`, without copying them."""
        sources = path_sources(stages)
        return {stage: local.read_contents(source, self.cache, self.reporter.warn) for stage, source in sources.items()}

    def snapshots(self, stages: Sequence[Stage], files: Mapping[str, Contents]) -> dict[str, Path]:
        """Store the files that `local_contents` listed in the cache, and return their trees by stage name."""
        return {
            stage: local.snapshot(source, files[stage], self.cache) for stage, source in path_sources(stages).items()
        }

    def fetch_sources(self, build: ImageBuild, stages: Sequence[Stage], *, refresh: bool = False) -> dict[str, Path]:
        """Fetch the sources of `stages`, and return the cached tree that replaces each stage."""
        if not build.plan:
            return {}

        def fetch(stages: Sequence[Stage]) -> dict[str, Path]:
            bundled = self._bundled_trees(stages)
            return bundled | fetcher.fetch_all([stage for stage in stages if stage.name not in bundled])

        def fetch_inputs(stage: Stage) -> dict[str, Path]:
            return fetch(build.inputs_of(stage))

        @cache
        def build_base_id() -> str:
            return self.base_id(next(iter(self.fetch_bases(build))))

        def run_stage(stage: Stage, directory: Path) -> None:
            self.fetch_bases(build)
            rendering = build.render_fetch_stage(stage, secrets.token_hex(8) if refresh else "")
            request = BuildRequest(
                text=rendering.text,
                target=rendering.order[-1],
                platform=build.platform,
                network=self.network,
                contexts=fetch_inputs(stage),
                secrets=self.credentials.client_secrets(),
                export_to=directory,
            )
            events = self.engine.build(request)
            redact = self.credentials.redact
            follow_build(events, rendering, self.cache, self.engine.cores, self.reporter.warn, redact=redact)

        fetcher = Fetcher(
            build.plan.system,
            self.cache,
            FetchOptions(self.settings.mirrors, refresh=refresh, offline=self.offline),
            EngineAccess(run_stage, self.base_id, fetch_inputs, partial(interpreter_id, build, fetch, build_base_id)),
            Transfer(self.credentials, self.reporter.info),
            self.reporter.download_progress,
            self.reporter.warn,
        )
        return fetch(stages)

    def _bundled_trees(self, stages: Sequence[Stage]) -> dict[str, Path]:
        trees = {}
        for stage in stages:
            if self.bundle and stage.source and lock_key(stage.source):
                name = lock_name(stage.name)
                with activity(f"unpacking {name} from the bundle"):
                    trees[stage.name] = self.bundle.tree(self.bundle.index.sources[name].tree, self.cache)
        return trees


def _describe(build: ImageBuild, name: str) -> str:
    return f"the {'image' if name in build.external_images else 'base image'} {build.pinned_reference(name)}"
