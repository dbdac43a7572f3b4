"""Whether an image can run on a target, and why not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hpcbuild.cuda import compat
from hpcbuild.cuda.drivers import BY_MAJOR, driver_for_toolkit_ptx
from hpcbuild.cuda.hardware import format_gib
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.cuda.toolkits import TOOLKITS
from hpcbuild.launch.targets import Target

Finding = tuple[bool, str]  # whether it rules the target out, and the words


@dataclass(frozen=True)
class ImageFacts:
    """What an image brings."""

    cuda: str | None
    sm: SmList
    has_ptx: bool
    fabrics: Sequence[str]


@dataclass(frozen=True)
class FitResult:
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
    gpu = f"SM {target.machine.sm} ({target.machine.gpu})"
    if not image.cuda:
        yield False, "the image has no CUDA toolkit, so only `hpcbuild audit` can judge its SMs and driver"
        return
    supported = TOOLKITS[image.cuda].sms if image.cuda in TOOLKITS else ()
    verdict = compat.fit_sm_list(image.sm, target.machine.sm, has_ptx=image.has_ptx) if image.sm else None
    if supported and target.machine.sm < min(supported).number:
        yield True, f"SM: CUDA {image.cuda} has dropped {gpu}"
    elif verdict == "none":
        extended = SmList([*image.sm, Sm(target.machine.sm)])
        yield True, f"SM: the image is for {image.sm}, not {gpu}. Build it with --sm {extended}"
    elif verdict == "jit":
        yield False, f"{gpu} is outside {image.sm}, so the driver compiles PTX at each start"
    min_driver = (
        driver_for_toolkit_ptx(image.cuda) if verdict == "jit" else BY_MAJOR.get(int(image.cuda.partition(".")[0]), 0)
    )
    if not driver:
        yield False, f"the driver is not known, and must be {min_driver} or later"
    elif driver < min_driver:
        code = f"the PTX of CUDA {image.cuda}" if verdict == "jit" else f"CUDA {image.cuda}"
        yield True, f"driver: {code} needs {min_driver} or later, not {driver}"


def _check_fabric(image: ImageFacts, target: Target) -> Iterator[Finding]:
    machine = target.machine
    if target.nodes > 1 and not machine.fabric:
        yield False, "it has no known fabric, so its nodes talk over TCP"
    elif target.nodes > 1 and machine.fabric not in image.fabrics:
        yield True, f"fabric: the image cannot use {machine.fabric} between nodes. Build it with --on {machine.name}"


def _check_memory(target: Target, required_mib: int | None) -> Iterator[Finding]:
    available_mib = target.machine.memory_mib
    if required_mib and not available_mib:
        yield False, "its GPUs' memory is not known"
    elif required_mib and available_mib and available_mib < required_mib:
        yield (
            True,
            f"memory: each GPU has {format_gib(available_mib)}, and the job needs {format_gib(required_mib)}. "
            "More GPUs do not add to that",
        )
