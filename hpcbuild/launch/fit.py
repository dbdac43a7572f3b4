"""Whether an image can run on a target, and why not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hpcbuild.cuda import compat
from hpcbuild.cuda.drivers import BY_MAJOR, driver_for_ptx_of
from hpcbuild.cuda.hardware import format_gib
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.cuda.toolkits import TOOLKITS
from hpcbuild.launch.targets import Target

Remark = tuple[bool, str]  # whether it rules the target out, and the words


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


def check_fit(offer: ImageFacts, target: Target, memory_mib: int | None, driver: int | None) -> FitResult:
    remarks = [
        *_code(offer, target, driver or target.machine.driver),
        *_fabric(offer, target),
        *_memory(target, memory_mib),
    ]
    reasons = [text for is_fatal, text in remarks if is_fatal]
    return FitResult(target.name, not reasons, reasons, [text for is_fatal, text in remarks if not is_fatal])


def _code(offer: ImageFacts, target: Target, driver: int | None) -> Iterator[Remark]:
    gpu = f"SM {target.machine.sm} ({target.machine.gpu})"
    if not offer.cuda:
        yield False, "the image has no CUDA toolkit, so only `hpcbuild audit` can judge its SMs and driver"
        return
    known = TOOLKITS[offer.cuda].sms if offer.cuda in TOOLKITS else ()
    how = compat.fit_sm_list(offer.sm, target.machine.sm, has_ptx=offer.has_ptx) if offer.sm else None
    if known and target.machine.sm < min(known).number:
        yield True, f"SM: CUDA {offer.cuda} has dropped {gpu}"
    elif how == "none":
        wider = SmList([*offer.sm, Sm(target.machine.sm)])
        yield True, f"SM: the image is for {offer.sm}, not {gpu}. Build it with --sm {wider}"
    elif how == "jit":
        yield False, f"{gpu} is outside {offer.sm}, so the driver compiles PTX at each start"
    least = driver_for_ptx_of(offer.cuda) if how == "jit" else BY_MAJOR.get(int(offer.cuda.partition(".")[0]), 0)
    if not driver:
        yield False, f"the driver is not known, and must be {least} or later"
    elif driver < least:
        code = f"the PTX of CUDA {offer.cuda}" if how == "jit" else f"CUDA {offer.cuda}"
        yield True, f"driver: {code} needs {least} or later, not {driver}"


def _fabric(offer: ImageFacts, target: Target) -> Iterator[Remark]:
    machine = target.machine
    if target.nodes > 1 and not machine.fabric:
        yield False, "it has no known fabric, so its nodes talk over TCP"
    elif target.nodes > 1 and machine.fabric not in offer.fabrics:
        yield True, f"fabric: the image cannot use {machine.fabric} between nodes. Build it with --on {machine.name}"


def _memory(target: Target, wanted: int | None) -> Iterator[Remark]:
    held = target.machine.memory_mib
    if wanted and not held:
        yield False, "its GPUs' memory is not known"
    elif wanted and held and held < wanted:
        yield (
            True,
            f"memory: each GPU has {format_gib(held)}, and the job needs {format_gib(wanted)}. "
            "More GPUs do not add to that",
        )
