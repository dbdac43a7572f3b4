"""Audits and checks a built image. Results that pass are cached by image ID, and by the image's content."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module

from pydantic import TypeAdapter, ValidationError

from hpcbuild.audit.results import Report
from hpcbuild.checks.python_environment import Replacement
from hpcbuild.checks.runners import ContainerRunner
from hpcbuild.checks.suite import CheckResult, all_ok, run_checks, without_unsuitable_gpus
from hpcbuild.engines.protocol import Engine
from hpcbuild.sources.cache import Cache
from hpcbuild.util import process
from hpcbuild.util.activity import activity
from hpcbuild.util.parallel import cancelling_pool
from hpcbuild.util.terminal import printable
from hpcbuild.workflows.builder.drift import drift_message, image_package_drift
from hpcbuild.workflows.builder.history import hpcbuild_digest
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.inputs import BuildInputs
from hpcbuild.workflows.builder.labels import content_id
from hpcbuild.workflows.builder.outside_prefix import outside_prefix_warnings
from hpcbuild.workflows.builder.pruning import PruningReport, read_pruning_report
from hpcbuild.workflows.builder.python_check import as_check_results, check_python, has_legacy_pins

SIF = "sif"


@dataclass(frozen=True)
class Verification:
    audit: Report
    checks: Sequence[CheckResult]
    drift: Sequence[str]
    replacements: Sequence[Replacement] = ()
    seconds: float = 0.0
    cached: bool = False
    warnings: Sequence[str] = ()
    pruning: PruningReport | None = None
    checked_in: str | None = None  # SIF, or the name of the engine whose image the checks ran in
    gpu_checked_in: str | None = None  # the same for the checks that need a GPU, if one was attached

    @property
    def ok(self) -> bool:
        return self.audit.ok and all_ok(self.checks)

    def passes(self, *, locked: bool) -> bool:
        return self.ok and not (locked and self.drift)

    @property
    def test_cases(self) -> list[CheckResult]:
        return [*self.checks, *as_check_results(self.audit)]

    def located(self, runner: ContainerRunner, cpu_runner: ContainerRunner | None = None) -> "Verification":
        """Record where the checks ran."""
        gpu, cpu = (
            each.engine.name if each.engine.capabilities.tags else SIF for each in (runner, cpu_runner or runner)
        )
        return replace(self, checked_in=cpu, gpu_checked_in=gpu if runner.gpus else None)


@cache
def preload_audit() -> None:
    """Import the audit, which is slow, at a time when this thread would only wait for the engine."""
    for module in ("report", "reading.inputs", "reading.engine_images"):
        import_module(f"hpcbuild.audit.{module}")


def check_runner(
    build: ImageBuild, engine: Engine, image: str, *, use_cache: bool, require_gpu: bool
) -> ContainerRunner:
    """Attach a GPU, unless the image has no use for one or cannot run on it."""
    skips_gpu = use_cache and build.plan and not (build.cuda or any(check.gpu for check in build.plan.checks))
    runner = ContainerRunner(engine, image) if skips_gpu else ContainerRunner.with_gpus(engine, image)
    return without_unsuitable_gpus(runner) if build.has_checks and not require_gpu else runner


def verify(
    build: ImageBuild, inputs: BuildInputs, runner: ContainerRunner, name: str, *, use_cache: bool
) -> Verification:
    started, reporter, image = time.monotonic(), inputs.reporter, runner.name
    key = _cache_key(build, inputs.engine, runner)
    verification, content = _look_up(build, inputs, image, key, use_cache=use_cache)
    if verification:
        reporter.info("using the cached audit and check results of this image ID")
        for result in verification.checks:
            reporter.check(result)
    else:
        verification = _audit_and_check(build, inputs, runner, name)
    if verification.ok and image.startswith("sha256:") and (content or not verification.cached):
        record = TypeAdapter(Verification).dump_python(verification, mode="json")
        for identity in filter(None, (image, content)):
            inputs.cache.write_record((identity, key), record)
    reporter.warn_all(printable(str(each)) for each in (*verification.warnings, *verification.replacements))
    if verification.pruning:
        verification.pruning.send_to(reporter)
    reporter.audit(verification.audit)
    if verification.drift:
        reporter.warn(drift_message(verification.drift))
    verification = replace(verification, seconds=time.monotonic() - started)
    return verification.located(runner) if build.has_checks else verification


def _audit_and_check(build: ImageBuild, inputs: BuildInputs, runner: ContainerRunner, name: str) -> Verification:
    from hpcbuild.audit.gpu.deep import read_with_kernels  # slow to import, and an unchanged build needs no audit
    from hpcbuild.audit.reading.inputs import read_image
    from hpcbuild.audit.report import audit

    def audit_image() -> Report:
        with activity("auditing the image"):
            artifact = read_with_kernels(lambda: read_image(inputs.engine, name, build.platform, inputs.cache))
            return audit(artifact, build.sm, machines=build.machines, is_build=True)

    plan = build.plan
    # The audit's programs are terminated last, because that would also end those that remove the checks' containers.
    with (
        ThreadPoolExecutor(1) as audit_pool,
        process.terminate_all_on_signal(),
        cancelling_pool(runner.concurrency) as pool,
    ):
        report = audit_pool.submit(audit_image)
        python = pool.submit(check_python, plan, runner) if plan else None
        drift = pool.submit(image_package_drift, plan.lock if plan else None, runner)
        warnings = pool.submit(outside_prefix_warnings, plan, runner)
        pruning = pool.submit(read_pruning_report, plan, runner)
        checks = run_checks(runner, inputs.reporter.check) if build.has_checks else []
        found = Verification(
            report.result(), checks, drift.result(), warnings=warnings.result(), pruning=pruning.result()
        )
        if packages := python and python.result():
            return replace(found, audit=packages.added_to(found.audit), replacements=packages.replacements)
        return found


def _cache_key(build: ImageBuild, engine: Engine, runner: ContainerRunner) -> object:
    """GPUs are part of the cache key, so that a skipped check runs once it can."""
    lock = build.plan.lock if build.plan else None
    environment = (engine.name, runner.gpus or runner.no_gpu.reason, hpcbuild_digest())
    from_lock = build.plan and lock and (lock.os_packages.versions, has_legacy_pins(build.plan))
    cpus = [(machine.name, machine.cpu) for machine in build.machines]
    return "verification", str(build.sm), cpus, from_lock, environment, build.has_checks


def _look_up(
    build: ImageBuild, inputs: BuildInputs, image: str, key: object, *, use_cache: bool
) -> tuple[Verification | None, str | None]:
    """Return the cached results, and the image's content ID unless its image ID was enough to find them."""
    if use_cache and (verification := _read_cached(inputs.cache, (image, key))):
        return verification, None
    content = content_id(inputs.engine, image, build.platform)  # a new commit keeps this
    return _read_cached(inputs.cache, (content, key)) if use_cache and content else None, content


def _read_cached(cache: Cache, key: object) -> Verification | None:
    try:
        record = cache.read_record(key)
        return replace(TypeAdapter(Verification).validate_python(record), cached=True) if record else None
    except ValidationError:
        return None
