"""Runs checks and judges them, by their output as well as their exit status."""

import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from hpcbuild.checks.runners import CheckRunner, LocalRunner
from hpcbuild.cuda.compat import fit
from hpcbuild.cuda.gpus import host_gpus
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.engines.protocol import CANNOT_START
from hpcbuild.model.manifest import MANIFEST, STUBS, Manifest, ManifestCheck, parse_manifest
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import ConfigError, PrerequisiteError
from hpcbuild.util.process import TIMED_OUT

_GPU_FIT = "GPU against the image's SM list"
# MPI needs a temporary folder, even on a read-only root.
_WRITABLE = 'rmdir "$(mktemp -d 2>/dev/null)" 2>/dev/null || export TMPDIR=/dev/shm'
_TOOLKIT_HINT = "Install the NVIDIA Container Toolkit, and restart the engine."


@dataclass(frozen=True)
class CheckResult:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""
    seconds: float = 0.0


def all_ok(results: Sequence[CheckResult]) -> bool:
    return all(result.status != "failed" for result in results)


def summarize(results: Sequence[CheckResult]) -> str:
    counts = {status: sum(r.status == status for r in results) for status in ("passed", "failed", "skipped")}
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count) or "no checks"


def require_gpu(place: CheckRunner) -> None:
    if not place.gpus:
        hint = _TOOLKIT_HINT if _cannot_attach(place) else "Run this on a machine with a GPU."
        raise PrerequisiteError(f"--require-gpu was given, and {no_gpu_reason(place)}", hint)


def run_checks(place: CheckRunner, report: Callable[[CheckResult], None]) -> list[CheckResult]:
    manifest = read_manifest(place)
    results = []
    obstacle = None if place.gpus else no_gpu_reason(place)
    if place.gpus and manifest.sm:
        results.append(_compare(place, manifest))
        report(results[-1])
        obstacle = None if all_ok(results) else "the image has no code for this GPU"
    for check in manifest.checks:
        results.append(
            CheckResult(check.name, "skipped", obstacle) if check.gpu and obstacle else _run(check, place, manifest)
        )
        report(results[-1])
    return results


def read_manifest(place: CheckRunner) -> Manifest:
    done = place.run(f"cat {MANIFEST}", 60)
    if done.returncode == CANNOT_START:
        said = done.stderr.strip().partition("\n")[0]
        raise PrerequisiteError(f"the engine cannot start a container: {said}", "Mend the engine, and run this again.")
    if done.returncode:
        raise ConfigError(
            f"{place.name} carries no checks: {done.stderr.strip()}",
            "Only an image that hpcbuild built has them.",
        )
    return parse_manifest(done.stdout, place.name)


def _cannot_attach(place: CheckRunner) -> bool:
    return not isinstance(place, LocalRunner) and bool(host_gpus())


def no_gpu_reason(place: CheckRunner) -> str:
    return "the engine cannot attach this machine's GPU" if _cannot_attach(place) else "there is no GPU"


def _compare(place: CheckRunner, manifest: Manifest) -> CheckResult:
    """Before any kernel is launched, so that a wrong GPU gets a sentence and not a CUDA error."""
    sms = SmList(map(Sm.of, manifest.sm))
    notes = []
    for gpu in dict.fromkeys(place.gpus):
        verdict = fit(sms, [sms.ptx] if manifest.has_ptx else [], gpu.sm)
        if verdict == "none":
            remedy = f"Build it with --sm {SmList([*sms, Sm(gpu.sm)])}"
            return CheckResult(_GPU_FIT, "failed", f"{gpu.name} is SM {gpu.sm}, and the image is for {sms}. {remedy}")
        how = "native" if verdict == "native" else f"outside {sms}, so the driver compiles PTX at each start"
        notes.append(f"{gpu.name} (SM {gpu.sm}): {how}")
    attached = [f"attached by {place.attached_by}"] if place.attached_by else []
    return CheckResult(_GPU_FIT, "passed", "; ".join(notes + attached))


def _run(check: ManifestCheck, place: CheckRunner, manifest: Manifest) -> CheckResult:
    lend = check.driver_stub and not place.gpus
    stub = f'export LD_LIBRARY_PATH={STUBS}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"\n' if lend else ""
    started = time.monotonic()
    move = f"cd {shlex.quote(manifest.workdir)} || exit\n" if manifest.workdir else ""
    with activity(f"running the check '{check.name}'"):
        done = place.run(f"exec 2>&1\n{_WRITABLE}\n{move}{stub}{check.run}", check.timeout)
    seconds = round(time.monotonic() - started, 2)
    output = done.stdout
    if done.returncode == TIMED_OUT:
        errors = [f"no result in {check.timeout} seconds"]
    elif done.returncode:
        errors, output = [f"exit status {done.returncode}"], output + done.stderr
    else:
        errors = [f"the output lacks {text!r}" for text in check.expect if text not in output]
        errors += [f"the output has {text!r}" for text in check.reject if text in output]
    if not errors:
        return CheckResult(check.name, "passed", "with the driver's stub" if lend else "", seconds)
    last = [line[:300] for line in output.strip().splitlines()[-15:]]
    return CheckResult(check.name, "failed", "\n".join(["; ".join(errors), f"$ {check.run}", *last]), seconds)
