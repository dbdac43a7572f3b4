"""Compares a GPU and its driver with an image, so that a mismatch gets a clear message instead of a CUDA error."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from hpcbuild.checks.runners import CheckRunner
from hpcbuild.cuda.compat import Fit, fit_sm_list
from hpcbuild.cuda.drivers import describe_driver, driver_for_toolkit
from hpcbuild.cuda.gpus import Gpu
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.cuda.toolkits import is_dropped
from hpcbuild.model.manifest import Manifest

# With NVIDIA's forward compatibility package, some GPUs run an image on an older driver than its toolkit requires.
_HAS_FORWARD_COMPATIBILITY = "test -d /usr/local/cuda/compat"

GpuCode = Fit | Literal["unknown"]


@dataclass(frozen=True)
class Comparison:
    gpu: Gpu
    runs: Literal["yes", "no", "unknown"]  # only the GPU checks can decide "unknown"
    detail: str
    remedy: str = ""


def compare_gpus(runner: CheckRunner, manifest: Manifest, *, require_native: bool = False) -> list[Comparison]:
    """Return one comparison for each model of GPU."""
    comparisons = [_compare(gpu, manifest, runner) for gpu in dict.fromkeys(runner.gpus)]
    return [_only_native(each, manifest) for each in comparisons] if require_native else comparisons


def code_for(gpu: Gpu, manifest: Manifest) -> GpuCode | None:
    """Return which of the image's GPU code this GPU runs, or None if the image has no SM list."""
    if not manifest.sm:
        return None
    sms = SmList(map(Sm.of, manifest.sm))
    return fit_sm_list(sms, gpu.sm, has_ptx=manifest.has_ptx, is_pruned=manifest.is_pruned) if gpu.sm else "unknown"


def why_not_native(code_by_gpu: Iterable[tuple[str, GpuCode | None]]) -> str | None:
    """Every GPU counts, because a check may use any of them."""
    for name, code in code_by_gpu:
        if code == "unknown":
            return f"the driver does not report the SM of {name}, so it may not have run native code"
        if code not in ("native", None):
            return f"{name} has no native code in the image" + ", so its driver compiled PTX" * (code == "jit")
    return None


def _only_native(comparison: Comparison, manifest: Manifest) -> Comparison:
    gpu = comparison.gpu
    if comparison.runs == "no" or code_for(gpu, manifest) in ("native", None):
        return comparison
    detail = f"--require-native was specified, but {gpu} is not among the image's SMs, {','.join(manifest.sm)}"
    return Comparison(gpu, "no", detail, "Run this on a GPU that the image is for")


def _compare(gpu: Gpu, manifest: Manifest, runner: CheckRunner) -> Comparison:
    sms, cuda = SmList(map(Sm.of, manifest.sm)), manifest.cuda
    verdict = code_for(gpu, manifest)
    if gpu.sm and cuda and is_dropped(gpu.sm, cuda):
        detail = f"{gpu.name} is SM {gpu.sm}, which CUDA {cuda} no longer supports"
        return Comparison(gpu, "no", detail, "Use an older CUDA version")
    if gpu.sm and verdict == "none":
        detail = f"{gpu.name} is SM {gpu.sm}, and the image is for {sms}"
        return Comparison(gpu, "no", detail, f"Build it with --sm {SmList([*sms, Sm(gpu.sm)])}")

    required = driver_for_toolkit(cuda, jit=verdict == "jit") if cuda else 0
    if gpu.driver and gpu.driver < required:
        code = f"the PTX of CUDA {cuda}" if verdict == "jit" else f"CUDA {cuda}"
        detail = f"{gpu.name} has driver {gpu.driver}, and {code} requires {describe_driver(required)}"
        if runner.run(_HAS_FORWARD_COMPATIBILITY, 60).returncode:
            return Comparison(gpu, "no", detail, "Upgrade the driver")
        return Comparison(gpu, "unknown", f"{detail}, unless the image's forward compatibility package works")

    if not gpu.sm and (sms or cuda):
        return Comparison(gpu, "unknown", f"the driver does not report the SM of {gpu.name}")
    if verdict == "jit":
        driver = f", which requires {describe_driver(required)}" if required else ""
        return Comparison(gpu, "yes", f"{gpu}: outside {sms}, so the driver compiles PTX at each start{driver}")
    return Comparison(gpu, "yes", f"{gpu}: native" if verdict else str(gpu))
