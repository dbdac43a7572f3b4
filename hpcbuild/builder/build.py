"""Builds an image under a temporary name, proves it, and only then tags it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hpcbuild.audit.inputs import read_image
from hpcbuild.audit.report import Report, audit
from hpcbuild.builder import outputs, publishing
from hpcbuild.builder.delivery import Delivery
from hpcbuild.builder.job import Job
from hpcbuild.builder.locking import drift_in
from hpcbuild.builder.progress import Progress, StageProgress
from hpcbuild.builder.running import follow_build
from hpcbuild.builder.supply import Supply
from hpcbuild.builder.tags import cache_references, stage_tag, unproven_tag
from hpcbuild.engines.buildx import OtherBuilder
from hpcbuild.engines.client import Client
from hpcbuild.engines.events import BuildRequest, StepState
from hpcbuild.engines.registry import Registry
from hpcbuild.errors import HpcbuildError, MachineLacks
from hpcbuild.smoke.checks import Result, all_ok, require_gpu, run_checks
from hpcbuild.smoke.places import Container
from hpcbuild.sources.cache import sha256_of
from hpcbuild.sources.pins import resolution
from hpcbuild.spec.manifest import PLAN_LABEL


@dataclass(frozen=True)
class Built:
    job: Job
    id: str | None = None
    stages: Sequence[StageProgress] = ()
    unproven: str | None = None  # the name of an image that has not earned its tags
    audit: Report | None = None
    checks: Sequence[Result] = ()
    place: Container | None = None  # where they ran
    drift: Sequence[str] = ()
    tags: Sequence[str] = ()
    file: Path | None = None
    plan_hash: str | None = None
    digests: Mapping[str, str] = field(default_factory=dict)  # by tag, once it is in its registry
    reused: bool = False  # the registry had it, and nothing was built
    builder: str | None = None
    error: HpcbuildError | None = None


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
            hashed = publishing.plan_hash(job, supply, trees)
            delivery = delivery.with_hash(hashed)
            if delivery.may_reuse and not (needs_gpu or self.no_cache) and (digest := self._reuse(delivery, hashed)):
                digests = dict.fromkeys(delivery.tags, digest)
                return Built(job, tags=delivery.tags, plan_hash=hashed, digests=digests, reused=True)
        name = unproven_tag(job)
        built = self._build(name, trees, hashed, needs_gpu=needs_gpu)
        report = audit(read_image(supply.engine, name, job.platform), job.sm)
        supply.observer.audit(report)
        uses_gpus, image = job.cuda or job.sm or report.files, built.id or name
        place = Container.with_gpus(supply.engine, image) if uses_gpus else Container(supply.engine, image)
        drift = drift_in(job.plan.lock if job.plan else None, place)
        if drift:
            supply.observer.warn(f"OS packages have drifted from the lock: {', '.join(drift)}")
        checks = run_checks(place, supply.observer.check) if job.carries_checks else ()
        built = replace(built, audit=report, checks=checks, place=place, drift=drift)
        if not (report.ok and all_ok(checks)) or (locked and drift):
            return built
        if needs_gpu:
            require_gpu(place)
        return self._deliver(built, image, name, delivery)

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
            outputs.write(engine, self.job, image, delivery.file, self.supply.cache)
        built = replace(built, tags=delivery.tags, file=delivery.file, unproven=None)
        if not isinstance(engine, Client):
            built = replace(built, id=f"sha256:{sha256_of(Path(image))}")
            engine.untag(name)
            return built
        for tag in delivery.tags:
            engine.tag(image, tag)
        engine.untag(name)
        if delivery.push and built.plan_hash:
            return replace(built, digests=publishing.push(engine, image, delivery.tags, built.plan_hash, note))
        return built

    def build_stage(self, stage: str) -> Built:
        """The stage that the rendering stops at. Nothing proves it, so it gets no tag of the user's."""
        return self._build(stage_tag(self.job, stage), {}, None)

    def _build(self, name: str, known: Mapping[str, Path], hashed: str | None, *, needs_gpu: bool = False) -> Built:
        job, supply, engine = self.job, self.supply, self.supply.engine
        bases = supply.bases(job)
        if needs_gpu and bases:
            require_gpu(Container.with_gpus(engine, bases[0]))
        trees = {**known, **supply.sources(job, [stage for stage in job.rendering.needed if stage.name not in known])}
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
            labels={PLAN_LABEL: hashed} if hashed else {},
            caches=cache_references(job, self.registry_cache) if self.registry_cache else (),
            no_cache=self.no_cache,
            tag=name,
        )
        progress = Progress(rendering.order)
        stages = [*progress.stages.values()]

        def watch(step: StepState, output: str) -> None:
            progress.record(step, output)
            supply.observer.stages(stages)

        events = (self.other or engine).build(request)
        follow_build(events, rendering, supply.cache, self.jobs or engine.cores, watch=watch)
        progress.finish()
        supply.observer.stages(stages)
        found = engine.image_id(name) or name
        unproven = name if isinstance(engine, Client) else found
        return Built(job, found, stages, unproven, plan_hash=hashed, builder=self.other.name if self.other else None)
