"""Reports files that have no loadable GPU code for one of the requested GPUs."""

from collections.abc import Iterator

from hpcbuild.audit.context import Case, Fault
from hpcbuild.audit.coverage import cover, driver_for
from hpcbuild.audit.fatbin import GpuCode
from hpcbuild.audit.rule_helpers import USE_SM_LIST_HINT
from hpcbuild.cuda.sm import Sm, SmList

REASON = "A kernel with no code that the GPU and its driver can load fails with 'no kernel image is available'."
REQUIRES = "files"


def check(case: Case) -> Iterator[Fault]:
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
            yield Fault("error", path, f"{message} {_has(code)} {USE_SM_LIST_HINT}")
        failing = [gpu for gpu in case.gpus if case.coverage[path][gpu].verdict == "none" and gpu not in ignored]
        if lacking := SmList(gpu for gpu in failing if with_any_driver[gpu] == "none"):
            yield Fault("error", path, f"no code for SM {lacking}. {_has(code)} Build it with --sm {case.gpus}.")
        if too_new := SmList(gpu for gpu in failing if gpu not in lacking):
            needed = max(_driver_to_run(code, gpu) for gpu in too_new)
            yield Fault(
                "error", path, f"its code for SM {too_new} needs driver {needed}, and {case.driver} is too old."
            )


def _driver_to_run(code: GpuCode, gpu: Sm) -> int:
    best = cover(code, gpu.number).lacking
    containers = (*code.linked, *code.relocatable)
    steps = {driver_for(entry) for container in containers for entry in (*container.cubins, *container.ptx)}
    return min(driver for driver in steps if cover(code, gpu.number, driver).lacking == best)


def _has(code: GpuCode) -> str:
    held = [f"{kind} for {SmList(sms)}" for kind, sms in (("cubins", code.cubins), ("PTX", code.ptx)) if sms]
    return f"It has {' and '.join(held)}."
