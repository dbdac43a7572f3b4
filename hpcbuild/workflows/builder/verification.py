"""Audits and checks a built image, or remembers that this very image passed."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from hpcbuild.audit.report import Report, audit
from hpcbuild.checks.runners import ContainerRunner
from hpcbuild.checks.suite import CheckResult, all_ok, no_gpu_reason, run_checks
from hpcbuild.util import process
from hpcbuild.util.activity import activity
from hpcbuild.workflows.builder.drift import image_package_drift
from hpcbuild.workflows.builder.history import hpcbuild_digest
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.inputs import BuildInputs


@dataclass(frozen=True)
class Verification:
    audit: Report
    checks: Sequence[CheckResult]
    drift: Sequence[str]
    seconds: float = 0.0
    remembered: bool = False

    @property
    def ok(self) -> bool:
        return self.audit.ok and all_ok(self.checks)


def verify(
    job: ImageBuild, inputs: BuildInputs, image: str, name: str, *, afresh: bool
) -> tuple[Verification, ContainerRunner]:
    """Also gives where the checks ran. It looks for GPUs each time, so that a skipped check runs once it can."""
    started, engine, reporter = time.monotonic(), inputs.engine, inputs.reporter
    lock = job.plan.lock if job.plan else None
    needs_no_gpu = job.plan and not (job.cuda or afresh or any(check.gpu for check in job.plan.checks))
    place = ContainerRunner(engine, image) if needs_no_gpu else ContainerRunner.with_gpus(engine, image)
    surroundings = (engine.name, place.gpus or no_gpu_reason(place), hpcbuild_digest())
    key = ("proof", image, str(job.sm), lock and lock.os_packages.versions, surroundings)
    proof = None if afresh else _recall(inputs, key)
    if proof:
        reporter.info("this very image has passed before, so its audit and checks are remembered")
        for result in proof.checks:
            reporter.check(result)
    else:
        from hpcbuild.audit.inputs import read_image  # slow to import, and an unchanged build does without it

        def audit_image() -> Report:
            with activity("auditing the image"):
                return audit(read_image(engine, name, job.platform), job.sm)

        with ThreadPoolExecutor(1) as pool, process.terminate_all_on_signal():
            report = pool.submit(audit_image)
            checks = run_checks(place, reporter.check) if job.has_checks else []
            drift = image_package_drift(lock, place)
            proof = Verification(report.result(), checks, drift)
        if proof.ok and image.startswith("sha256:"):
            inputs.cache.write_record(key, TypeAdapter(Verification).dump_python(proof, mode="json"))
    reporter.audit(proof.audit)
    if proof.drift:
        reporter.warn(f"OS packages have drifted from the lock: {', '.join(proof.drift)}")
    return replace(proof, seconds=time.monotonic() - started), place


def _recall(inputs: BuildInputs, key: object) -> Verification | None:
    try:
        noted = inputs.cache.read_record(key)
        return replace(TypeAdapter(Verification).validate_python(noted), remembered=True) if noted else None
    except ValidationError:
        return None
