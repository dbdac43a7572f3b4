"""Audits and checks a built image, or remembers that this very image passed."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from hpcbuild import process
from hpcbuild.activity import activity
from hpcbuild.audit.report import Report, audit
from hpcbuild.builder.history import hpcbuild_digest
from hpcbuild.builder.job import Job
from hpcbuild.builder.locking import drift_in
from hpcbuild.builder.supply import Supply
from hpcbuild.smoke.checks import Result, all_ok, run_checks, why_no_gpu
from hpcbuild.smoke.places import Container


@dataclass(frozen=True)
class Proof:
    audit: Report
    checks: Sequence[Result]
    drift: Sequence[str]
    seconds: float = 0.0
    remembered: bool = False

    @property
    def ok(self) -> bool:
        return self.audit.ok and all_ok(self.checks)


def prove(job: Job, supply: Supply, image: str, name: str, *, afresh: bool) -> tuple[Proof, Container]:
    """Also gives where the checks ran. It looks for GPUs each time, so that a skipped check runs once it can."""
    started, engine, observer = time.monotonic(), supply.engine, supply.observer
    lock = job.plan.lock if job.plan else None
    needs_no_gpu = job.plan and not (job.cuda or afresh or any(check.gpu for check in job.plan.checks))
    place = Container(engine, image) if needs_no_gpu else Container.with_gpus(engine, image)
    surroundings = (engine.name, place.gpus or why_no_gpu(place), hpcbuild_digest())
    key = ("proof", image, str(job.sm), lock and lock.os_packages.versions, surroundings)
    proof = None if afresh else _recall(supply, key)
    if proof:
        observer.note("this very image has passed before, so its audit and checks are remembered")
        for result in proof.checks:
            observer.check(result)
    else:
        from hpcbuild.audit.inputs import read_image  # slow to import, and an unchanged build does without it

        def audit_image() -> Report:
            with activity("auditing the image"):
                return audit(read_image(engine, name, job.platform), job.sm)

        with ThreadPoolExecutor(1) as pool, process.ending_all_on_a_signal():
            report = pool.submit(audit_image)
            checks = run_checks(place, observer.check) if job.carries_checks else []
            drift = drift_in(lock, place)
            proof = Proof(report.result(), checks, drift)
        if proof.ok and image.startswith("sha256:"):
            supply.cache.note(key, TypeAdapter(Proof).dump_python(proof, mode="json"))
    observer.audit(proof.audit)
    if proof.drift:
        observer.warn(f"OS packages have drifted from the lock: {', '.join(proof.drift)}")
    return replace(proof, seconds=time.monotonic() - started), place


def _recall(supply: Supply, key: object) -> Proof | None:
    try:
        noted = supply.cache.recall(key)
        return replace(TypeAdapter(Proof).validate_python(noted), remembered=True) if noted else None
    except ValidationError:
        return None
