"""Runs checks, and evaluates their exit status and output.

Images embed a shell version of this module, render/scripts/here.sh, which reports results in the same words.
"""

import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from hpcbuild.checks.runners import CheckRunner, LocalRunner
from hpcbuild.cuda.compat import fit_sm_list
from hpcbuild.cuda.gpus import host_gpus
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.engines.protocol import CANNOT_START
from hpcbuild.model.manifest import MANIFEST_PATH, STUBS_DIR, Manifest, ManifestCheck, parse_manifest
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import ConfigError, PrerequisiteError
from hpcbuild.util.process import TIMED_OUT

_GPU_FIT = "GPU against the image's SM list"
# MPI needs a temporary directory, even on a read-only root file system.
_ENSURE_TMPDIR = 'rmdir "$(mktemp -d 2>/dev/null)" 2>/dev/null || export TMPDIR=/dev/shm'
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


def require_gpu(runner: CheckRunner) -> None:
    if not runner.gpus:
        hint = _TOOLKIT_HINT if _cannot_attach(runner) else "Run this on a machine with a GPU."
        raise PrerequisiteError(f"--require-gpu was specified, but {no_gpu_reason(runner)}", hint)


def run_checks(runner: CheckRunner, report: Callable[[CheckResult], None]) -> list[CheckResult]:
    manifest = read_manifest(runner)
    results = []
    skip_reason = None if runner.gpus else no_gpu_reason(runner)
    if runner.gpus and manifest.sm:
        results.append(_check_gpu_support(runner, manifest))
        report(results[-1])
        skip_reason = None if all_ok(results) else "the image has no code for this GPU"
    for check in manifest.checks:
        results.append(
            CheckResult(check.name, "skipped", skip_reason)
            if check.gpu and skip_reason
            else _run_check(check, runner, manifest)
        )
        report(results[-1])
    return results


def read_manifest(runner: CheckRunner) -> Manifest:
    result = runner.run(f"cat {MANIFEST_PATH}", 60)
    if result.returncode == CANNOT_START:
        cause = result.stderr.strip().partition("\n")[0]
        raise PrerequisiteError(
            f"the engine cannot start a container: {cause}", "Fix the engine's error, and run the command again."
        )
    if result.returncode:
        raise ConfigError(
            f"{runner.name} has no embedded checks: {result.stderr.strip()}",
            "Specify an image that was built by hpcbuild.",
        )
    return parse_manifest(result.stdout, runner.name)


def _cannot_attach(runner: CheckRunner) -> bool:
    return not isinstance(runner, LocalRunner) and bool(host_gpus())


def no_gpu_reason(runner: CheckRunner) -> str:
    return "the engine cannot attach this machine's GPU" if _cannot_attach(runner) else "there is no GPU"


def _check_gpu_support(runner: CheckRunner, manifest: Manifest) -> CheckResult:
    """Compare the GPUs with the SM list first, so that a mismatch gets a clear message instead of a CUDA error."""
    sms = SmList(map(Sm.of, manifest.sm))
    details = []
    for gpu in dict.fromkeys(runner.gpus):
        verdict = fit_sm_list(sms, gpu.sm, has_ptx=manifest.has_ptx)
        if verdict == "none":
            remedy = f"Build it with --sm {SmList([*sms, Sm(gpu.sm)])}"
            return CheckResult(_GPU_FIT, "failed", f"{gpu.name} is SM {gpu.sm}, and the image is for {sms}. {remedy}")
        support = "native" if verdict == "native" else f"outside {sms}, so the driver compiles PTX at each start"
        details.append(f"{gpu.name} (SM {gpu.sm}): {support}")
    attached = [f"attached by {runner.attached_by}"] if runner.attached_by else []
    return CheckResult(_GPU_FIT, "passed", "; ".join(details + attached))


def _run_check(check: ManifestCheck, runner: CheckRunner, manifest: Manifest) -> CheckResult:
    uses_stub = check.driver_stub and not runner.gpus
    stub = f'export LD_LIBRARY_PATH={STUBS_DIR}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"\n' if uses_stub else ""
    started = time.monotonic()
    change_directory = f"cd {shlex.quote(manifest.workdir)} || exit\n" if manifest.workdir else ""
    with activity(f"running the check '{check.name}'"):
        result = runner.run(f"exec 2>&1\n{_ENSURE_TMPDIR}\n{change_directory}{stub}{check.run}", check.timeout)
    seconds = round(time.monotonic() - started, 2)
    output = result.stdout
    if result.returncode == TIMED_OUT:
        errors = [f"timed out after {check.timeout} seconds"]
    elif result.returncode:
        errors, output = [f"exit status {result.returncode}"], output + result.stderr
    else:
        errors = [f"the output does not contain {text!r}" for text in check.expect if text not in output]
        errors += [f"the output contains {text!r}" for text in check.reject if text in output]
    if not errors:
        return CheckResult(check.name, "passed", "with the driver stub" if uses_stub else "", seconds)
    last_lines = [line[:300] for line in output.strip().splitlines()[-15:]]
    return CheckResult(check.name, "failed", "\n".join(["; ".join(errors), f"$ {check.run}", *last_lines]), seconds)
