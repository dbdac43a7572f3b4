"""Builds an image under a temporary name, proves it, and only then tags it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from hpcbuild.activity import activity
from hpcbuild.builder import outputs, publishing
from hpcbuild.builder.delivery import Delivery
from hpcbuild.builder.history import Forecast, History
from hpcbuild.builder.job import Job
from hpcbuild.builder.progress import Progress, StageProgress, critical_path
from hpcbuild.builder.proof import Proof, prove
from hpcbuild.builder.running import follow_build
from hpcbuild.builder.supply import Supply
from hpcbuild.builder.tags import cache_references, stage_tag, unproven_tag
from hpcbuild.engines.buildx import OtherBuilder
from hpcbuild.engines.client import Client
from hpcbuild.engines.events import BuildRequest, StepState
from hpcbuild.engines.registry import Registry
from hpcbuild.errors import HpcbuildError, MachineLacks, StepFailed
from hpcbuild.smoke.checks import require_gpu
from hpcbuild.smoke.places import Container
from hpcbuild.sources.pins import resolution
from hpcbuild.sources.trees import Contents, digest_of, sha256_of
from hpcbuild.spec.manifest import PLAN_LABEL


@dataclass(frozen=True)
class Built:
    job: Job
    id: str | None = None
    stages: Sequence[StageProgress] = ()
    unproven: str | None = None  # the name of an image that has not earned its tags
    proof: Proof | None = None
    place: Container | None = None  # where its checks ran
    tags: Sequence[str] = ()
    file: Path | None = None
    plan_hash: str | None = None
    digests: Mapping[str, str] = field(default_factory=dict)  # by tag, once it is in its registry
    reused: bool = False  # the registry had it, and nothing was built
    builder: str | None = None
    error: HpcbuildError | None = None

    @property
    def critical_path(self) -> dict[str, float]:
        return critical_path(self.stages, self.job.rendering.uses)


@dataclass(frozen=True)
class Builder:
    job: Job
    supply: Supply
    other: OtherBuilder | None = None
    jobs: int | None = None
    registry_cache: str | None = None
    no_cache: bool = False

    def build(self, delivery: Delivery, *, needs_gpu: bool = False, locked: bool = False) -> Built:
        job, supply, hashed, trees = self.job, self.supply, None, {}
        if delivery.needs_hash:
            trees = supply.sources(job, publishing.undecided(job))
            with activity("computing the plan hash"):
                hashed = publishing.plan_hash(job, supply, trees)
            delivery = delivery.with_hash(hashed)
            if delivery.may_reuse and not (needs_gpu or self.no_cache) and (digest := self._reuse(delivery, hashed)):
                digests = dict.fromkeys(delivery.tags, digest)
                return Built(job, tags=delivery.tags, plan_hash=hashed, digests=digests, reused=True)
        name = unproven_tag(job)
        with self._temporary_tag(name):
            built = self._build(name, trees, hashed, needs_gpu=needs_gpu)
            image = built.id or name
            proof, place = prove(job, supply, image, name, afresh=needs_gpu or self.no_cache)
            built = replace(built, proof=proof, place=place)
            if not proof.ok or (locked and proof.drift):
                return built
            if needs_gpu:
                require_gpu(place)
            return self._deliver(built, image, name, delivery)

    @contextmanager
    def _temporary_tag(self, name: str) -> Iterator[None]:
        """No error names this tag, so an error removes it. The record lets `cache prune` remove one that stays."""
        engine, cache = self.supply.engine, self.supply.cache
        cache.record_temporary_tag(engine.identity, name)
        try:
            yield
        except BaseException as error:
            engine.untag(name)
            if isinstance(error, StepFailed) and isinstance(engine, Client):
                engine.require_running()
            raise

    def _untag(self, name: str) -> None:
        self.supply.engine.untag(name)
        self.supply.cache.forget_temporary_tag(self.supply.engine.identity, name)

    def _reuse(self, delivery: Delivery, hashed: str) -> str | None:
        try:
            registry = Registry.connect(self.supply.engine.name)
        except MachineLacks as lack:
            self.supply.observer.warn(f"{lack.message}, so the image is built even if it is there. {lack.hint}")
            return None
        return publishing.reuse(registry, delivery.tags, hashed)

    def _deliver(self, built: Built, image: str, name: str, delivery: Delivery) -> Built:
        engine, note = self.supply.engine, self.supply.observer.note
        if delivery.file:
            note(f"writing {delivery.file}")
            with activity(f"writing {delivery.file}"):
                outputs.write(engine, self.job, image, delivery.file, self.supply.cache)
        built = replace(built, tags=delivery.tags, file=delivery.file, unproven=None)
        if not isinstance(engine, Client):
            with activity("hashing the image"):
                built = replace(built, id=f"sha256:{sha256_of(Path(image))}")
            self._untag(name)
            return built
        for tag in delivery.tags:
            engine.tag(image, tag)
        self._untag(name)
        if delivery.push and built.plan_hash:
            return replace(built, digests=publishing.push(engine, image, delivery.tags, built.plan_hash, note))
        return built

    def build_stage(self, stage: str) -> Built:
        """The stage that the rendering stops at. Nothing proves it, so it gets no tag of the user's."""
        with self._temporary_tag(name := stage_tag(self.job, stage)):
            return self._build(name, {}, None)

    def forecast(self) -> list[Forecast]:
        """Which stages would run, and why. Nothing is downloaded or built."""
        job, supply = self.job, replace(self.supply, offline=True, bundle=None)
        files = supply.local_contents(job.rendering.needed)
        trees = _named_by_digest(files)
        for stage in job.rendering.needed:
            with suppress(StepFailed):
                trees |= supply.sources(job, [stage]) if stage.source and stage.name not in files else {}
        ids = {base: supply.engine.image_id(base, job.platform) for base in map(job.exactly, job.bases)}
        stages = self._history(trees, ids).forecast(files)
        if self.no_cache or not isinstance(supply.engine, Client):
            reason = "--no-cache was given" if self.no_cache else f"{supply.engine.name} has no cache"
            return [Forecast(stage.name, False, [reason]) for stage in stages]
        return stages

    def _history(self, trees: Mapping[str, Path], base_ids: Mapping[str, str | None]) -> History:
        builder = f"{self.supply.engine.identity} {self.other.name if self.other else ''}"
        return History(self.job, self.supply.cache, builder, trees, base_ids)

    def _build(self, name: str, known: Mapping[str, Path], hashed: str | None, *, needs_gpu: bool = False) -> Built:
        job, supply, engine = self.job, self.supply, self.supply.engine
        bases = supply.bases(job)
        if needs_gpu and bases:
            require_gpu(Container.with_gpus(engine, next(iter(bases))))
        missing = [stage for stage in job.rendering.needed if stage.name not in known]
        # Path sources are only hashed at first, since an unchanged build needs no snapshot of them.
        files = supply.local_contents(missing)
        trees = {**known, **supply.sources(job, [stage for stage in missing if stage.name not in files])}
        labels = {PLAN_LABEL: hashed} if hashed else {}
        has_history = job.plan and isinstance(engine, Client)
        progress, image = Progress(job.rendering), None
        if has_history and not (self.no_cache or self.registry_cache):
            image = self._history(trees | _named_by_digest(files), bases).image(labels)
        if not (image and self._still_has(image, name)):
            trees |= supply.snapshots(missing, files)
            self._run(name, trees, [*bases], labels, progress)
            image = engine.image_id(name) or name
            if has_history:
                self._history(trees, bases).record(image, labels)
        progress.finish()
        stages = [*progress.stages.values()]
        supply.observer.stages(stages)
        unproven = name if isinstance(engine, Client) else image
        return Built(job, image, stages, unproven, plan_hash=hashed, builder=self.other.name if self.other else None)

    def _still_has(self, image: str, name: str) -> bool:
        """If so, it now has that name too."""
        with suppress(StepFailed):
            if isinstance(self.supply.engine, Client):
                self.supply.engine.tag(image, name)
                return True
        return False

    def _run(
        self, name: str, trees: Mapping[str, Path], bases: Sequence[str], labels: Mapping[str, str], progress: Progress
    ) -> None:
        job, supply = self.job, self.supply
        rendering = job.carrying(resolution(job.plan, trees)) if job.plan else job.rendering
        request = BuildRequest(
            text=rendering.text,
            target=rendering.order[-1],
            platform=job.platform,
            network="none" if supply.offline else supply.network,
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
            supply.observer.stages([*progress.stages.values()])

        events = (self.other or supply.engine).build(request)
        jobs = self.jobs or supply.engine.cores
        with activity(progress.summary):
            follow_build(
                events,
                rendering,
                supply.cache,
                jobs,
                supply.observer.warn,
                watch=watch,
                watch_task=progress.record_task,
            )


def _named_by_digest(files: Mapping[str, Contents]) -> dict[str, Path]:
    """For History, which reads only the name of a tree."""
    return {stage: Path(digest_of(contents)) for stage, contents in files.items()}
