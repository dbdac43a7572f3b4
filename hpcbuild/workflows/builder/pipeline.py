"""Builds one image under a temporary name, verifies it, and only then tags it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hpcbuild.checks import suite
from hpcbuild.checks.runners import ContainerRunner
from hpcbuild.engines.events import BuildRequest, StepState
from hpcbuild.engines.protocol import RemoteBuilder
from hpcbuild.model.manifest import PLAN_LABEL, REVISION_LABEL
from hpcbuild.sources.checkout import checkout_state
from hpcbuild.sources.trees import Contents, digest_of, sha256_of
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import BuildError
from hpcbuild.workflows.builder.export import ImageExport
from hpcbuild.workflows.builder.history import BuildHistory, CacheStatus
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.image_files import write_image_file
from hpcbuild.workflows.builder.inputs import BuildInputs
from hpcbuild.workflows.builder.labels import project_revision, recorded_labels
from hpcbuild.workflows.builder.logs import follow_build
from hpcbuild.workflows.builder.plan_hash import plan_hash, unpinned_stages
from hpcbuild.workflows.builder.progress import Progress
from hpcbuild.workflows.builder.push import push_image, reuse_pushed_image
from hpcbuild.workflows.builder.python import with_python_pins
from hpcbuild.workflows.builder.results import BuildResult
from hpcbuild.workflows.builder.second_copies import warn_about_second_copies
from hpcbuild.workflows.builder.sif_conversion import SifConversion
from hpcbuild.workflows.builder.tags import cache_references, stage_tag, unverified_tag
from hpcbuild.workflows.builder.verification import check_runner, preload_audit, verify
from hpcbuild.workflows.options import BuilderOptions


@dataclass(frozen=True)
class Pipeline:
    build: ImageBuild
    inputs: BuildInputs
    options: BuilderOptions
    remote: RemoteBuilder | None = None

    def run(self, export: ImageExport, *, require_gpu: bool = False, locked: bool = False) -> BuildResult:
        build, inputs, hashed, trees = self.build, self.inputs, None, {}
        use_cached_results = not (require_gpu or self.options.no_cache)
        if export.needs_hash:
            trees = inputs.fetch_sources(build, unpinned_stages(build))
            with activity("computing the plan hash"):
                hashed = plan_hash(build, inputs, trees)
            export = export.with_hash(hashed)
            if export.may_reuse and use_cached_results and (result := self._reuse_pushed(export, hashed, locked)):
                return result
        name, converter = unverified_tag(build), export.converter
        if converter:
            converter.conversion_flags()  # raises an error now if the conversion would fail
        create_runner = partial(check_runner, build, use_cache=use_cached_results, require_gpu=require_gpu)
        with self._temporary_tag(name), ExitStack() as stack:
            needs_engine_gpu = require_gpu and not (converter and converter.gpu_options())
            result = self._build(name, trees, hashed, require_gpu=needs_engine_gpu)
            image, sif = result.id or name, None
            if converter and export.file:
                conversion = SifConversion(build, inputs, image, converter, create_runner)
                verified = conversion.verify(name, export.file, use_cache=use_cached_results, locked=locked)
                verification, runner, sif = stack.enter_context(verified)
            else:
                runner = create_runner(inputs.engine, image)
                verification = verify(build, inputs, runner, name, use_cache=use_cached_results)
            result = replace(result, verification=verification, runner=runner, wants_file=bool(export.file))
            if not verification.passes(locked=locked):
                return result
            if require_gpu:
                suite.require_gpu(runner)
            result = self._export(result, image, name, export, sif)
            if not (export.push and hashed):
                return result
            if export.signer:
                return export.signer.push(result, inputs.reporter, locked=locked)
            digests = push_image(inputs.engine, image, export.tags, hashed, inputs.reporter, locked=locked)
            return replace(result, digests=digests)

    def build_stage(self, stage: str) -> BuildResult:
        """Build the stage that the rendering stops at. It is not verified, so it gets none of the user's tags."""
        with self._temporary_tag(name := stage_tag(self.build, stage)):
            return self._build(name, {}, None)

    def cache_status(self) -> list[CacheStatus]:
        """Predict which stages would run, and why. Nothing is downloaded or built."""
        build, inputs, engine = self.build, replace(self.inputs, offline=True, bundle=None), self.inputs.engine
        with suppress(BuildError):
            if (pinned := with_python_pins(build, inputs)) is not build:
                return replace(self, build=pinned).cache_status()
        files = inputs.local_contents(build.rendering.stages_to_build)
        trees = _tree_names(files)
        for stage in build.rendering.stages_to_build:
            with suppress(BuildError):
                trees |= inputs.fetch_sources(build, [stage]) if stage.source and stage.name not in files else {}
        base_ids = {base: engine.image_id(base, build.platform) for base in map(build.pinned_reference, build.bases)}
        statuses = self._history(trees, base_ids).cache_status(files)
        if self.options.no_cache or not engine.capabilities.layer_cache:
            reason = "--no-cache was passed" if self.options.no_cache else f"{engine.name} has no layer cache"
            return [CacheStatus(status.name, False, [reason]) for status in statuses]
        return statuses

    @contextmanager
    def _temporary_tag(self, name: str) -> Iterator[None]:
        """Remove the tag on an error, since no error mentions it. The record lets `cache prune` remove it otherwise."""
        engine = self.inputs.engine
        self.inputs.cache.record_temporary_tag(engine.identity, name)
        try:
            yield
        except BaseException as error:
            engine.untag(name)
            if isinstance(error, BuildError):
                engine.require_running()
            raise

    def _reuse_pushed(self, export: ImageExport, hashed: str, locked: bool) -> BuildResult | None:
        engine, tags, signer = self.inputs.engine, export.tags, export.signer
        if not (digest := reuse_pushed_image(engine, tags, hashed, self.inputs.reporter, locked=locked, signer=signer)):
            return None
        result = BuildResult(self.build, engine, tags=tags, plan_hash=hashed, digests=dict.fromkeys(tags, digest))
        return replace(result, reused=True, signed=bool(signer))

    def _build(
        self, name: str, fetched: Mapping[str, Path], hashed: str | None, *, require_gpu: bool = False
    ) -> BuildResult:
        build, inputs, engine = self.build, self.inputs, self.inputs.engine
        bases = inputs.fetch_bases(build)
        if require_gpu and bases:
            suite.require_gpu(ContainerRunner.with_gpus(engine, next(iter(bases))))
        missing = [stage for stage in build.rendering.stages_to_build if stage.name not in fetched]
        # Path sources are only hashed at first, because an unchanged build needs no snapshot of them.
        files = inputs.local_contents(missing)
        trees = {**fetched, **inputs.fetch_sources(build, [stage for stage in missing if stage.name not in files])}
        labels = {PLAN_LABEL: hashed} if hashed else {}
        identity = {**labels, REVISION_LABEL: checkout_state(build.project_directory)}  # a new commit changes labels
        has_history = build.plan and engine.capabilities.layer_cache
        progress, image = Progress(build.rendering), None
        if has_history and not (self.options.no_cache or self.options.registry_cache):
            image = self._history(trees | _tree_names(files), bases).image(identity)
        if not (image and self._try_tag(image, name)):
            warn_about_second_copies(build, inputs)
            trees |= inputs.snapshots(missing, files)
            revision = project_revision(build)
            labels |= recorded_labels(build, trees, revision, inputs.reporter.warn)
            self._run_engine(name, trees, [*bases], labels, progress)
            image = engine.image_id(name) or name
            if has_history:
                self._history(trees, bases).record(image, identity, revision)
        progress.finish()
        stages = [*progress.stages.values()]
        inputs.reporter.stages(stages)
        unverified, builder = name if engine.capabilities.tags else image, self.remote.name if self.remote else None
        return BuildResult(build, engine, image, stages, unverified, plan_hash=hashed, builder=builder)

    def _history(self, trees: Mapping[str, Path], base_ids: Mapping[str, str | None]) -> BuildHistory:
        builder = f"{self.inputs.engine.identity} {self.remote.name if self.remote else ''}"
        return BuildHistory(self.build, self.inputs.cache, builder, trees, base_ids)

    def _try_tag(self, image: str, name: str) -> bool:
        """Tag the image of an earlier build, unless the engine no longer has it."""
        with suppress(BuildError):
            self.inputs.engine.tag(image, name)
            return True
        return False

    def _run_engine(
        self, name: str, trees: Mapping[str, Path], bases: Sequence[str], labels: Mapping[str, str], progress: Progress
    ) -> None:
        build, inputs, options = self.build, self.inputs, self.options
        rendering = build.with_embedded_lock(inputs.record(build, build.plan, trees)) if build.plan else build.rendering
        request = BuildRequest(
            text=rendering.text,
            target=rendering.order[-1],
            platform=build.platform,
            network="none" if inputs.offline else inputs.network,
            context=build.context,
            contexts=trees,
            secrets={"jobs": str(options.jobs).encode()} if options.jobs else {},
            bases=bases,
            labels=labels,
            caches=cache_references(build, options.registry_cache) if options.registry_cache else (),
            no_cache=options.no_cache,
            epoch=build.epoch,
            tag=name,
        )

        def on_step(step: StepState, output: str) -> None:
            preload_audit()
            progress.record(step, output)
            inputs.reporter.stages([*progress.stages.values()])

        events, jobs = (self.remote or inputs.engine).build(request), options.jobs or inputs.engine.cores
        with activity(progress.summary):
            follow_build(
                events,
                rendering,
                inputs.cache,
                jobs,
                inputs.reporter.warn,
                on_step=on_step,
                on_task=progress.record_task,
            )

    def _export(self, result: BuildResult, image: str, name: str, export: ImageExport, sif: Path | None) -> BuildResult:
        engine, cache, info = self.inputs.engine, self.inputs.cache, self.inputs.reporter.info
        if export.file:
            info(f"writing {export.file}")
            with activity(f"writing {export.file}"):
                write_image_file(engine, image, export.file, sif)
        result = replace(result, tags=export.tags, file=export.file, unverified=None)
        if not engine.capabilities.tags:
            with activity("hashing the image"):
                result = replace(result, id=f"sha256:{sha256_of(Path(image))}")
        for tag in export.tags:
            engine.tag(image, tag)
        engine.untag(name)
        cache.forget_temporary_tag(engine.identity, name)
        return result


def _tree_names(files: Mapping[str, Contents]) -> dict[str, Path]:
    """Name each tree by its digest without creating it, since BuildHistory reads only the name."""
    return {stage: Path(digest_of(contents)) for stage, contents in files.items()}
