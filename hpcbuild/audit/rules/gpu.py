"""Rules about GPU code."""

from collections.abc import Iterator

from hpcbuild.audit.coverage import cover, driver_for
from hpcbuild.audit.fatbin import GpuCode
from hpcbuild.audit.rules.model import Case, Fault
from hpcbuild.cuda.sm import Sm, SmList

_PASS_IT_ON = "Have its build use CMAKE_CUDA_ARCHITECTURES or NVCC_GENCODE as they are given."


def missing_sm(case: Case) -> Iterator[Fault]:
    for path, code in case.subject.gpu_code.items():
        major, floor = case.driver_floor(path)
        if case.driver and case.driver < floor:
            yield Fault("error", path, f"CUDA {major} needs driver {floor} or later, and {case.driver} is too old.")
            continue
        component, manifest = case.subject.compiler_of(path), case.subject.manifest
        asked = manifest.sm if manifest else ()
        with_any_driver = {gpu: cover(code, gpu.number).verdict for gpu in case.gpus}
        # PTX alone would run, but it shows that the build went by a default of its own.
        ignored = SmList(
            g for g in case.gpus if component and str(g) in asked and with_any_driver[g] in ("jit", "none")
        )
        if component and ignored:
            message = f"{component.name} ignored the SM list: no cubin for SM {ignored}."
            yield Fault("error", path, f"{message} {_has(code)} {_PASS_IT_ON}")
        failing = [gpu for gpu in case.gpus if case.coverage[path][gpu].verdict == "none" and gpu not in ignored]
        if lacking := SmList(gpu for gpu in failing if with_any_driver[gpu] == "none"):
            yield Fault("error", path, f"no code for SM {lacking}. {_has(code)} Build it with --sm {case.gpus}.")
        if too_new := SmList(gpu for gpu in failing if gpu not in lacking):
            needed = max(_driver_to_run(code, gpu) for gpu in too_new)
            yield Fault(
                "error", path, f"its code for SM {too_new} needs driver {needed}, and {case.driver} is too old."
            )


def partial_sm(case: Case) -> Iterator[Fault]:
    for path, by_gpu in case.coverage.items():
        counts = [
            f"SM {gpu} in {coverage.lacking} of {coverage.total} parts"
            for gpu, coverage in by_gpu.items()
            if coverage.verdict == "partial"
        ]
        if counts:
            component = case.subject.compiler_of(path)
            message = f"no code{f' that driver {case.driver} can load' if case.driver else ''} for {', '.join(counts)}."
            if component:
                yield Fault("error", path, f"{message} Some of {component.name} ignored the SM list. {_PASS_IT_ON}")
            else:
                yield Fault("warning", path, message)


def _driver_to_run(code: GpuCode, gpu: Sm) -> int:
    best = cover(code, gpu.number).lacking
    containers = (*code.linked, *code.relocatable)
    steps = {driver_for(entry) for container in containers for entry in (*container.cubins, *container.ptx)}
    return min(driver for driver in steps if cover(code, gpu.number, driver).lacking == best)


def _has(code: GpuCode) -> str:
    held = [f"{kind} for {SmList(sms)}" for kind, sms in (("cubins", code.cubins), ("PTX", code.ptx)) if sms]
    return f"It has {' and '.join(held)}."


def stray_sm(case: Case) -> Iterator[Fault]:
    subject, manifest = case.subject, case.subject.manifest
    if not manifest:
        return
    compilers = {path: component for path in subject.gpu_code if (component := subject.compiler_of(path))}
    for component in manifest.components:
        is_there = component.device_code and subject.tree.resolve(component.prefix)
        if is_there and component not in compilers.values():
            yield Fault("warning", component.prefix, f"{component.name} is marked as device code, and has none.")
    for path, component in compilers.items():
        extra = SmList(set(subject.gpu_code[path].cubins) - {*map(Sm.of, manifest.sm)})
        if extra and all(coverage.verdict == "native" for coverage in case.coverage[path].values()):
            yield Fault("warning", path, f"{component.name} built for SM {extra}, which was not asked. {_PASS_IT_ON}")
