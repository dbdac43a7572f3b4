"""Builds an image under a temporary name, proves it, and only then tags it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hpcbuild.checks.runners import ContainerRunner
from hpcbuild.checks.suite import require_gpu
from hpcbuild.engines.buildx import BuildxBuilder
from hpcbuild.engines.events import BuildRequest, StepState
from hpcbuild.engines.oci import OciEngine
from hpcbuild.engines.registry import Registry
from hpcbuild.model.manifest import PLAN_LABEL
from hpcbuild.plan.resolution import resolved_lock
from hpcbuild.sources.trees import Contents, digest_of, sha256_of
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import BuildError, PrerequisiteError
from hpcbuild.workflows.builder import image_files, plan_hash
from hpcbuild.workflows.builder.export import ImageExport
from hpcbuild.workflows.builder.history import BuildHistory, CacheStatus
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.inputs import BuildInputs
from hpcbuild.workflows.builder.logs import follow_build
from hpcbuild.workflows.builder.progress import Progress
from hpcbuild.workflows.builder.push import push_image, reuse_pushed_image
from hpcbuild.workflows.builder.results import BuildResult
from hpcbuild.workflows.builder.tags import cache_references, stage_tag, unverified_tag
from hpcbuild.workflows.builder.verification import verify


@dataclass(frozen=True)
class Builder:
    job: ImageBuild
    inputs: BuildInputs
    other: BuildxBuilder | None = None
    jobs: int | None = None
    registry_cache: str | None = None
    no_cache: bool = False

    def build(self, delivery: ImageExport, *, needs_gpu: bool = False, locked: bool = False) -> BuildResult:
        job, inputs, hashed, trees = self.job, self.inputs, None, {}
        if delivery.needs_hash:
            trees = inputs.sources(job, plan_hash.unpinned_stages(job))
            with activity("computing the plan hash"):
                hashed = plan_hash.plan_hash(job, inputs, trees)
            delivery = delivery.with_hash(hashed)
            if delivery.may_reuse and not (needs_gpu or self.no_cache) and (digest := self._reuse(delivery, hashed)):
                digests = dict.fromkeys(delivery.tags, digest)
                return BuildResult(job, tags=delivery.tags, plan_hash=hashed, digests=digests, reused=True)
        name = unverified_tag(job)
        with self._temporary_tag(name):
            built = self._build(name, trees, hashed, needs_gpu=needs_gpu)
            image = built.id or name
            proof, place = verify(job, inputs, image, name, afresh=needs_gpu or self.no_cache)
            built = replace(built, proof=proof, place=place)
            if not proof.ok or (locked and proof.drift):
                return built
            if needs_gpu:
                require_gpu(place)
            return self._deliver(built, image, name, delivery)

    @contextmanager
    def _temporary_tag(self, name: str) -> Iterator[None]:
        """No error names this tag, so an error removes it. The record lets `cache prune` remove one that stays."""
        engine, cache = self.inputs.engine, self.inputs.cache
        cache.record_temporary_tag(engine.identity, name)
        try:
            yield
        except BaseException as error:
            engine.untag(name)
            if isinstance(error, BuildError) and isinstance(engine, OciEngine):
                engine.require_running()
            raise

    def _untag(self, name: str) -> None:
        self.inputs.engine.untag(name)
        self.inputs.cache.forget_temporary_tag(self.inputs.engine.identity, name)

    def _reuse(self, delivery: ImageExport, hashed: str) -> str | None:
        try:
            registry = Registry.connect(self.inputs.engine.name)
        except PrerequisiteError as lack:
            self.inputs.reporter.warn(f"{lack.message}, so the image is built even if it is there. {lack.hint}")
            return None
        return reuse_pushed_image(registry, delivery.tags, hashed)

    def _deliver(self, built: BuildResult, image: str, name: str, delivery: ImageExport) -> BuildResult:
        engine, info = self.inputs.engine, self.inputs.reporter.info
        if delivery.file:
            info(f"writing {delivery.file}")
            with activity(f"writing {delivery.file}"):
                image_files.write(engine, self.job, image, delivery.file, self.inputs.cache)
        built = replace(built, tags=delivery.tags, file=delivery.file, unproven=None)
        if not isinstance(engine, OciEngine):
            with activity("hashing the image"):
                built = replace(built, id=f"sha256:{sha256_of(Path(image))}")
            self._untag(name)
            return built
        for tag in delivery.tags:
            engine.tag(image, tag)
        self._untag(name)
        if delivery.push and built.plan_hash:
            return replace(built, digests=push_image(engine, image, delivery.tags, built.plan_hash, info))
        return built

    def build_stage(self, stage: str) -> BuildResult:
        """The stage that the rendering stops at. Nothing proves it, so it gets no tag of the user's."""
        with self._temporary_tag(name := stage_tag(self.job, stage)):
            return self._build(name, {}, None)

    def forecast(self) -> list[CacheStatus]:
        """Which stages would run, and why. Nothing is downloaded or built."""
        job, inputs = self.job, replace(self.inputs, offline=True, bundle=None)
        files = inputs.local_contents(job.rendering.needed)
        trees = _named_by_digest(files)
        for stage in job.rendering.needed:
            with suppress(BuildError):
                trees |= inputs.sources(job, [stage]) if stage.source and stage.name not in files else {}
        ids = {base: inputs.engine.image_id(base, job.platform) for base in map(job.pinned_reference, job.bases)}
        stages = self._history(trees, ids).forecast(files)
        if self.no_cache or not isinstance(inputs.engine, OciEngine):
            reason = "--no-cache was given" if self.no_cache else f"{inputs.engine.name} has no cache"
            return [CacheStatus(stage.name, False, [reason]) for stage in stages]
        return stages

    def _history(self, trees: Mapping[str, Path], base_ids: Mapping[str, str | None]) -> BuildHistory:
        builder = f"{self.inputs.engine.identity} {self.other.name if self.other else ''}"
        return BuildHistory(self.job, self.inputs.cache, builder, trees, base_ids)

    def _build(
        self, name: str, known: Mapping[str, Path], hashed: str | None, *, needs_gpu: bool = False
    ) -> BuildResult:
        job, inputs, engine = self.job, self.inputs, self.inputs.engine
        bases = inputs.bases(job)
        if needs_gpu and bases:
            require_gpu(ContainerRunner.with_gpus(engine, next(iter(bases))))
        missing = [stage for stage in job.rendering.needed if stage.name not in known]
        # Path sources are only hashed at first, since an unchanged build needs no snapshot of them.
        files = inputs.local_contents(missing)
        trees = {**known, **inputs.sources(job, [stage for stage in missing if stage.name not in files])}
        labels = {PLAN_LABEL: hashed} if hashed else {}
        has_history = job.plan and isinstance(engine, OciEngine)
        progress, image = Progress(job.rendering), None
        if has_history and not (self.no_cache or self.registry_cache):
            image = self._history(trees | _named_by_digest(files), bases).image(labels)
        if not (image and self._still_has(image, name)):
            trees |= inputs.snapshots(missing, files)
            self._run(name, trees, [*bases], labels, progress)
            image = engine.image_id(name) or name
            if has_history:
                self._history(trees, bases).record(image, labels)
        progress.finish()
        stages = [*progress.stages.values()]
        inputs.reporter.stages(stages)
        unproven = name if isinstance(engine, OciEngine) else image
        return BuildResult(
            job, image, stages, unproven, plan_hash=hashed, builder=self.other.name if self.other else None
        )

    def _still_has(self, image: str, name: str) -> bool:
        """If so, it now has that name too."""
        with suppress(BuildError):
            if isinstance(self.inputs.engine, OciEngine):
                self.inputs.engine.tag(image, name)
                return True
        return False

    def _run(
        self, name: str, trees: Mapping[str, Path], bases: Sequence[str], labels: Mapping[str, str], progress: Progress
    ) -> None:
        job, inputs = self.job, self.inputs
        rendering = job.with_embedded_lock(resolved_lock(job.plan, trees)) if job.plan else job.rendering
        request = BuildRequest(
            text=rendering.text,
            target=rendering.order[-1],
            platform=job.platform,
            network="none" if inputs.offline else inputs.network,
            context=job.context,
            contexts=trees,
            secrets={"jobs": str(self.jobs).encode()} if self.jobs else {},
            bases=bases,
            labels=labels,
            caches=cache_references(job, self.registry_cache) if self.registry_cache else (),
            no_cache=self.no_cache,
            tag=name,
        )

        def watch(step: StepState, output: str) -> None:
            progress.record(step, output)
            inputs.reporter.stages([*progress.stages.values()])

        events = (self.other or inputs.engine).build(request)
        jobs = self.jobs or inputs.engine.cores
        with activity(progress.summary):
            follow_build(
                events,
                rendering,
                inputs.cache,
                jobs,
                inputs.reporter.warn,
                watch=watch,
                watch_task=progress.record_task,
            )


def _named_by_digest(files: Mapping[str, Contents]) -> dict[str, Path]:
    """For History, which reads only the name of a tree."""
    return {stage: Path(digest_of(contents)) for stage, contents in files.items()}
