"""Checks whether an image can run on a target, and reports the reasons if it cannot."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hpcbuild.cuda import compat
from hpcbuild.cuda.drivers import describe_driver, driver_for_toolkit, parse_driver
from hpcbuild.cuda.hardware import Machine, format_gib, shipped_hardware
from hpcbuild.cuda.nvidia_require import DISABLE_HINT, Requirement, supports_cuda
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.cuda.toolkits import is_dropped
from hpcbuild.launch.targets import Target
from hpcbuild.model.contents import GpuCoverage
from hpcbuild.model.cpu_fit import CpuConflict, platform_mismatch, runs_on, target_mismatch
from hpcbuild.model.cpus import find_cpu

Kind = Literal["unfit", "unknown", "note"]
Finding = tuple[Kind, str]


@dataclass(frozen=True, kw_only=True)
class ImageFacts:
    """The properties of an image that determine where it can run."""

    platform: str | None
    cpu: str | None
    cuda: str | None
    sm: SmList  # as recorded
    has_ptx: bool
    is_pruned: bool = False  # whether `prune-sm` has removed the code for the GPUs outside `sm`
    fabrics: Collection[str]
    missing_features: Mapping[str, str] = field(default_factory=dict)  # of fabrics, each with the cause and remedy
    coverage: Callable[[int], Sequence[GpuCoverage]] | None = None  # by the GPU's SM; None for an image file
    marked_cpu: str | None = None  # the level that a binary is marked as needing
    cpu_conflicts: Callable[[str], Sequence[CpuConflict]] | None = None  # by the CPU; None for an image file
    is_foreign: bool = False  # whether it is a built image without a manifest
    requirements: Sequence[Requirement] = ()  # from the variables of a built image
    base_cuda: str | None = None  # for an image file, the CUDA version that its base image includes


@dataclass(frozen=True)
class FitResult:
    """The result for one target. The field names are keys of the JSON output."""

    name: str
    fits: bool | None  # None if nothing rules the target out, but the image does not reveal enough
    reasons: Sequence[str]  # why the image does not fit
    notes: Sequence[str]  # only advisory
    unknown: Sequence[str]  # what prevents a verdict


def check_fit(image: ImageFacts, target: Target, memory_mib: int | None, driver: str | None) -> FitResult:
    driver = driver or target.machine.driver_version
    findings = [
        *_check_cuda(image, target.machine, parse_driver(driver) if driver else None),
        *_check_requirements(image, target.machine.sm, driver),
        *_check_cpu(image, target.machine.cpu),
        *_check_fabric(image, target),
        *_check_gpu_count(target),
        *_check_memory(target, memory_mib),
    ]
    reasons, notes, unknown = ([text for of, text in findings if of == kind] for kind in ("unfit", "note", "unknown"))
    return FitResult(target.name, False if reasons else None if unknown else True, reasons, notes, unknown)


def _doubt(image: ImageFacts, subject: str, message: str) -> Finding:
    """hpcbuild has verified its own images against what they record, so their verdict stands."""
    return ("unknown", f"{subject}: {message}") if image.is_foreign else ("note", message)


def _check_cuda(image: ImageFacts, machine: Machine, driver: int | None) -> Iterator[Finding]:
    """Check the image against the target's SM and driver version."""
    if not (image.cuda or image.coverage or image.sm):
        yield "note", "the image has no CUDA toolkit, so only the built image shows its SMs and driver requirement"
        return
    gpu, files = f"SM {machine.sm} ({machine.gpu})", image.coverage(machine.sm) if image.coverage else ()
    verdict = None
    if image.sm:
        verdict = compat.fit_sm_list(image.sm, machine.sm, has_ptx=image.has_ptx, is_pruned=image.is_pruned)
    toolkit_driver = driver_for_toolkit(image.cuda, jit=verdict == "jit") if image.cuda else 0
    # Without an SM list, the files decide, because they may use an older runtime than the image's newest.
    if image.cuda and (image.sm or not files) and is_dropped(machine.sm, _with_minor_version(image.cuda)):
        yield "unfit", f"SM: CUDA {image.cuda} no longer supports {gpu}"
    elif verdict == "none":
        extended, made = SmList([*image.sm, Sm(machine.sm)]), "pruned to" if image.is_pruned else "built for"
        yield "unfit", f"SM: the image is {made} SM {image.sm}, not {gpu}. Build it with --sm {extended}"
    else:
        if verdict == "jit":
            jit = f"the driver will JIT-compile PTX at startup, which requires {describe_driver(toolkit_driver)}"
            yield "note", f"{gpu} is not in the SM list {image.sm}, so {jit}"
        elif paths := [file.path for file in files if file.verdict == "jit"]:
            yield "note", f"the driver will JIT-compile PTX for {gpu} at startup, from {_some(paths)}"
        yield from _check_files(image, files, gpu)
    toolkit = f"the PTX of CUDA {image.cuda}" if verdict == "jit" else f"CUDA {image.cuda}"
    yield from _check_driver(image, [file for file in files if file.verdict != "none"], toolkit, toolkit_driver, driver)


def _with_minor_version(cuda: str) -> str:
    return cuda if "." in cuda else f"{cuda}.0"


def _check_files(image: ImageFacts, files: Sequence[GpuCoverage], gpu: str) -> Iterator[Finding]:
    if image.coverage and not files and not image.sm:
        yield _doubt(image, "SM", "no GPU code was found, and code that is compiled at run time cannot be checked")
    if paths := [file.path for file in files if file.verdict == "none" and not file.is_inherited]:
        yield "unfit", f"SM: there is no code for {gpu} in {_some(paths)}"
    if paths := [file.path for file in files if file.verdict == "none" and file.is_inherited]:
        yield "note", f"there is no code for {gpu} in the base image's {_some(paths)}"
    if paths := [file.path for file in files if file.verdict == "partial"]:
        yield _doubt(image, "SM", f"only some kernels have code for {gpu} in {_some(paths)}")


def _check_driver(
    image: ImageFacts, files: Sequence[GpuCoverage], toolkit: str, toolkit_driver: int, driver: int | None
) -> Iterator[Finding]:
    minimums = {toolkit: toolkit_driver} | {file.path: file.driver for file in files if file.driver}
    code = max(minimums, key=minimums.__getitem__)
    required = describe_driver(minimums[code])
    if not minimums[code]:
        if files:
            yield _doubt(image, "driver", "the image does not show its CUDA version, so any driver may be too old")
    elif not driver:
        yield "note", f"the driver version is unknown; the image requires {required.removeprefix('driver ')}"
    elif driver < minimums[code]:
        yield "unfit", f"driver: {code} requires {required}, but the target has {driver}"


def _check_requirements(image: ImageFacts, sm: int, driver: str | None) -> Iterator[Finding]:
    for requirement in image.requirements:
        verdict = requirement.evaluate(driver, sm)
        if verdict.is_met is None and not driver:
            yield "note", f"the image's {requirement.variable} requires {requirement.summary}"
        elif not verdict.is_met:
            message = f"driver: {requirement.variable} {verdict.detail}. {DISABLE_HINT}"
            yield "unknown" if verdict.is_met is None else "unfit", message
    if image.base_cuda and not supports_cuda(driver, image.base_cuda):
        yield (
            "note",
            f"the base image may require a driver for CUDA {image.base_cuda} through NVIDIA_REQUIRE_CUDA. "
            f"Run `hpcbuild fit` on the built image to evaluate it. {DISABLE_HINT}",
        )


def _some(paths: Sequence[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more, which `hpcbuild audit` lists" if paths[3:] else "")


def _check_cpu(image: ImageFacts, cpu: str | None) -> Iterator[Finding]:
    if not image.platform:
        yield _doubt(image, "platform", "the image has no configuration and no programs that show its platform")
    elif not cpu:
        required = image.cpu or image.marked_cpu or image.platform
        yield "note", f"the CPU of this machine is unknown; the image requires {required}"
    elif reason := platform_mismatch(image.platform, cpu):
        yield "unfit", f"platform: {reason}"
    else:
        conflicts = image.cpu_conflicts(cpu) if image.cpu_conflicts else ()
        yield from _check_cpu_conflicts("unfit", [each for each in conflicts if each.is_certain])
        yield from _check_cpu_conflicts("unknown", [each for each in conflicts if not each.is_certain])
        if image.cpu:
            yield from _check_cpu_target(image.cpu, cpu)
        elif image.is_foreign and not conflicts:
            yield "note", f"the image does not record the CPU that it was compiled for; this machine's is {cpu}"


def _check_cpu_conflicts(kind: Kind, conflicts: Sequence[CpuConflict]) -> Iterator[Finding]:
    if conflicts:
        others = f". Also affected: {_some([each.path for each in conflicts[1:]])}" if conflicts[1:] else ""
        yield kind, f"CPU: {conflicts[0].path} {conflicts[0].detail}{others}"


def _check_cpu_target(name: str, cpu: str) -> Iterator[Finding]:
    if not (target := find_cpu(name)):
        yield "unknown", f"CPU: the image is compiled for '{name}', which archspec does not know"
    elif (runs := runs_on(target, cpu)) is None:
        yield "unknown", f"CPU: the image is compiled for {target}, and may use instructions that {cpu} lacks"
    elif not runs:
        yield "unfit", f"CPU: {target_mismatch(target, cpu)}"


def _check_fabric(image: ImageFacts, target: Target) -> Iterator[Finding]:
    machine = target.machine
    if target.nodes == 1:
        return
    if machine.fabric in image.fabrics:
        for feature in machine.fabric_features:
            if cause := image.missing_features.get(feature):
                yield (
                    "unfit",
                    f"fabric: the image lacks {feature}, which {machine.name} requires between nodes: {cause}",
                )
    elif not machine.fabric:
        yield "note", "this machine has no known network fabric, so the nodes will communicate over TCP"
    elif not image.is_foreign:
        yield "unfit", f"fabric: the image cannot use {machine.fabric} between nodes. Build it with --on {machine.name}"
    elif components := shipped_hardware().fabrics.get(machine.fabric):
        remedy = f"Install {', '.join(components)} in it"
        yield "unfit", f"fabric: the image cannot use {machine.fabric} between nodes. {remedy}"
    else:
        yield "unknown", f"fabric: hpcbuild does not know which libraries {machine.fabric} requires"


def _check_gpu_count(target: Target) -> Iterator[Finding]:
    machine, wanted = target.machine, target.gpus_per_node
    if wanted <= machine.gpus:
        return
    if not machine.has_known_gpu_count:
        yield "note", f"the run config uses {wanted} GPUs on each node, and {machine.name} names only a GPU model"
    else:
        yield (
            "unfit",
            f"GPUs: the run config uses {wanted} on each node, but {machine.name} has {machine.gpus}. "
            f"Set DGXNGPU or GPUS_PER_NODE to at most {machine.gpus} and add nodes, "
            "or select another machine with --machine",
        )


def _check_memory(target: Target, required_mib: int | None) -> Iterator[Finding]:
    available_mib = target.machine.memory_mib
    if required_mib and not available_mib:
        yield "note", "the GPU memory of this machine is unknown"
    elif required_mib and available_mib and available_mib < required_mib:
        yield (
            "unfit",
            f"memory: each GPU has {format_gib(available_mib)}, but the job needs {format_gib(required_mib)}. "
            "Adding GPUs does not increase the memory per GPU",
        )
