"""Checks whether an image can run on a target, and reports the reasons if it cannot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hpcbuild.cuda import compat
from hpcbuild.cuda.drivers import MIN_DRIVER_BY_CUDA_MAJOR, driver_for_toolkit_ptx
from hpcbuild.cuda.hardware import format_gib
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.cuda.toolkits import TOOLKITS
from hpcbuild.launch.targets import Target

Finding = tuple[bool, str]  # (whether the target is unfit, message)


@dataclass(frozen=True)
class ImageFacts:
    """The properties of an image that determine where it can run."""

    cuda: str | None
    sm: SmList
    has_ptx: bool
    fabrics: Sequence[str]


@dataclass(frozen=True)
class FitResult:
    """The result for one target. `reasons` explain why the image does not fit, and `notes` are only advisory."""

    name: str
    fits: bool
    reasons: Sequence[str]
    notes: Sequence[str]


def check_fit(image: ImageFacts, target: Target, memory_mib: int | None, driver: int | None) -> FitResult:
    findings = [
        *_check_cuda(image, target, driver or target.machine.driver),
        *_check_fabric(image, target),
        *_check_memory(target, memory_mib),
    ]
    reasons = [message for is_fatal, message in findings if is_fatal]
    return FitResult(target.name, not reasons, reasons, [message for is_fatal, message in findings if not is_fatal])


def _check_cuda(image: ImageFacts, target: Target, driver: int | None) -> Iterator[Finding]:
    """Check the image against the target's SM and driver version."""
    gpu = f"SM {target.machine.sm} ({target.machine.gpu})"
    if not image.cuda:
        yield False, "the image has no CUDA toolkit, so only `hpcbuild audit` can check its SMs and driver requirement"
        return
    supported = TOOLKITS[image.cuda].sms if image.cuda in TOOLKITS else ()
    verdict = compat.fit_sm_list(image.sm, target.machine.sm, has_ptx=image.has_ptx) if image.sm else None
    if supported and target.machine.sm < min(supported).number:
        yield True, f"SM: CUDA {image.cuda} no longer supports {gpu}"
    elif verdict == "none":
        extended = SmList([*image.sm, Sm(target.machine.sm)])
        yield True, f"SM: the image is built for SM {image.sm}, not {gpu}. Build it with --sm {extended}"
    elif verdict == "jit":
        yield False, f"{gpu} is not in the SM list {image.sm}, so the driver will JIT-compile PTX at startup"
    min_driver = (
        driver_for_toolkit_ptx(image.cuda)
        if verdict == "jit"
        else MIN_DRIVER_BY_CUDA_MAJOR.get(int(image.cuda.partition(".")[0]), 0)
    )
    if not driver:
        yield False, f"the driver version is unknown; the image requires {min_driver} or later"
    elif driver < min_driver:
        code = f"the PTX of CUDA {image.cuda}" if verdict == "jit" else f"CUDA {image.cuda}"
        yield True, f"driver: {code} requires driver {min_driver} or later, but the target has {driver}"


def _check_fabric(image: ImageFacts, target: Target) -> Iterator[Finding]:
    machine = target.machine
    if target.nodes > 1 and not machine.fabric:
        yield False, "this machine has no known network fabric, so the nodes will communicate over TCP"
    elif target.nodes > 1 and machine.fabric not in image.fabrics:
        yield True, f"fabric: the image cannot use {machine.fabric} between nodes. Build it with --on {machine.name}"


def _check_memory(target: Target, required_mib: int | None) -> Iterator[Finding]:
    available_mib = target.machine.memory_mib
    if required_mib and not available_mib:
        yield False, "the GPU memory of this machine is unknown"
    elif required_mib and available_mib and available_mib < required_mib:
        yield (
            True,
            f"memory: each GPU has {format_gib(available_mib)}, but the job needs {format_gib(required_mib)}. "
            "Adding GPUs does not increase the memory per GPU",
        )
