"""Builds an image under a temporary name, proves it, and only then tags it."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from hpcbuild.audit.inputs import read_image
from hpcbuild.audit.report import Report, audit
from hpcbuild.builder import outputs
from hpcbuild.builder.delivery import Delivery
from hpcbuild.builder.failure import explain
from hpcbuild.builder.job import Job
from hpcbuild.builder.progress import Progress, StageProgress, is_cancelled
from hpcbuild.builder.tags import stage_tag, unproven_tag
from hpcbuild.engines.client import Client
from hpcbuild.engines.events import BuildEnded, BuildRequest, StepOutput, StepState
from hpcbuild.engines.protocol import Engine
from hpcbuild.errors import StepFailed
from hpcbuild.render.steps import Stage
from hpcbuild.render.text import Rendering
from hpcbuild.smoke.checks import Result, all_ok, require_gpu, run_checks
from hpcbuild.smoke.places import Container
from hpcbuild.sources import apt
from hpcbuild.sources.cache import Cache, sha256_of
from hpcbuild.sources.fetch import Fetcher
from hpcbuild.sources.host import client_secrets
from hpcbuild.spec.project import Settings


class Observer(Protocol):
    def note(self, message: str) -> None: ...

    def stages(self, stages: Sequence[StageProgress]) -> None: ...

    def audit(self, report: Report) -> None: ...

    def check(self, result: Result) -> None: ...


@dataclass(frozen=True)
class Built:
    name: str
    id: str
    stages: Sequence[StageProgress]
    unproven: str | None  # the name of an image that has not earned its tags
    audit: Report | None = None
    checks: Sequence[Result] = ()
    tags: Sequence[str] = ()
    file: Path | None = None


@dataclass(frozen=True)
class Builder:
    job: Job
    engine: Engine
    settings: Settings
    observer: Observer
    cache: Cache
    network: str | None = None
    jobs: int | None = None

    def build(self, delivery: Delivery, *, needs_gpu: bool = False) -> Built:
        job, name = self.job, unproven_tag(self.job)
        built = self._build(name, needs_gpu=needs_gpu)
        report = audit(read_image(self.engine, name, job.platform), job.sm)
        self.observer.audit(report)
        uses_gpus = job.cuda or job.sm or report.files
        place = Container.with_gpus(self.engine, built.id) if uses_gpus else Container(self.engine, built.id)
        built = replace(
            built, audit=report, checks=run_checks(place, self.observer.check) if job.carries_checks else ()
        )
        if not (report.ok and all_ok(built.checks)):
            return built
        if needs_gpu:
            require_gpu(place)
        return self._deliver(built, name, delivery)

    def _deliver(self, built: Built, name: str, delivery: Delivery) -> Built:
        engine, file = self.engine, delivery.file
        if file:
            self.observer.note(f"writing {file}")
            outputs.write(engine, self.job, built.id, file, self.cache)
        if isinstance(engine, Client):
            for tag in delivery.tags:
                engine.tag(built.id, tag)
            engine.untag(name)
            for tag in delivery.tags if delivery.push else ():
                self.observer.note(f"pushing {tag}")
                engine.push(tag)
        else:
            built = replace(built, id=f"sha256:{sha256_of(Path(built.id))}")
            engine.untag(name)
        return replace(built, tags=delivery.tags, file=file, unproven=None)

    def build_stage(self, stage: str) -> Built:
        """The stage that the rendering stops at. Nothing proves it, so it gets no tag of the user's."""
        return self._build(stage_tag(self.job, stage))

    def _build(self, name: str, *, needs_gpu: bool = False) -> Built:
        job = self.job
        self.engine.require_builder(job.platform)
        for image in job.bases:
            self._provide_base(image)
        if needs_gpu and job.bases:
            require_gpu(Container.with_gpus(self.engine, next(iter(job.bases))))
        request = replace(self._request(job.rendering), tag=name)
        if job.plan:
            fetcher = Fetcher(job.plan, self.cache, self.settings.mirrors, self._run_source_stage, self.observer.note)
            request = replace(request, contexts=fetcher.fetch_all(job.rendering.needed))
        progress = Progress(job.rendering.order)
        self._run(request, progress)
        progress.finish()
        self.observer.stages([*progress.stages.values()])
        found = self.engine.image_id(name) or name
        return Built(job.name, found, [*progress.stages.values()], name if isinstance(self.engine, Client) else found)

    def _provide_base(self, image: str) -> None:
        """One that the engine has is used without asking a registry."""
        base, platform = self.job.plan and self.job.plan.base, self.job.platform
        if self.engine.image_id(image, platform):
            return
        if base and base.bootstrapped and image == base.image:
            self.observer.note(f"making {image} from the package mirror")
            with tempfile.TemporaryDirectory(dir=self.cache.folder("incoming")) as folder:
                archive = Path(folder, "root.tar")
                apt.bootstrap(base.distro, platform, self.settings.mirrors.get(base.distro.id, ()), archive)
                self.engine.import_root(archive, image, platform)
            return
        self.observer.note(f"pulling {image}")
        if reason := self.engine.pull(image, platform):
            raise StepFailed(f"cannot get the base {image}: {reason}", self.job.bases[image])

    def _request(self, rendering: Rendering) -> BuildRequest:
        return BuildRequest(
            text=rendering.text,
            target=rendering.order[-1],
            platform=self.job.platform,
            network=self.network,
            context=self.job.context,
            secrets={"jobs": str(self.jobs).encode()} if self.jobs else {},
        )

    def _run_source_stage(self, stage: Stage, folder: Path) -> None:
        request = self._request(self.job.rendering.fetching(stage))
        self._run(replace(request, secrets=client_secrets(), export_to=folder), None)

    def _run(self, request: BuildRequest, progress: Progress | None) -> None:
        logs = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self.cache.folder("logs")))
        (logs / self.job.rendering.file_name).write_text(request.text, encoding="utf-8")
        steps: dict[str, StepState] = {}
        printed: dict[str, list[str]] = {}
        ended = BuildEnded(False, "")
        for event in self.engine.build(request):
            match event:
                case StepState():
                    steps[event.id] = event
                    if progress:
                        progress.record(event)
                        self.observer.stages([*progress.stages.values()])
                case StepOutput() if event.id in steps:
                    printed.setdefault(event.id, []).append(event.text)
                    with (logs / f"{steps[event.id].stage}.log").open("a", encoding="utf-8") as log:
                        log.write(event.text)
                case BuildEnded():
                    ended = event
        if ended.ok:
            if not printed:
                shutil.rmtree(logs)
            return
        failed = next((step for step in steps.values() if step.error and not is_cancelled(step)), None)
        path = logs / f"{failed.stage if failed else 'engine'}.log"
        with path.open("a", encoding="utf-8") as log:
            log.write(ended.message)
        output = "".join(printed.get(failed.id, [])) if failed else ""
        raise explain(failed, output, ended.message, path, self.jobs or self.engine.cores)
