"""Reports files that have no loadable GPU code for one of the requested GPUs."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.coverage import gpu_coverage, oldest_driver
from hpcbuild.audit.fatbin import GpuCode
from hpcbuild.audit.rule_helpers import USE_SM_LIST_HINT
from hpcbuild.audit.waivers import built_in_waiver
from hpcbuild.cuda.drivers import describe_driver
from hpcbuild.cuda.sm import SmList

REASON = "Launching a kernel without code that the GPU and driver can load fails with 'no kernel image is available'."
REQUIRES = "files"


def check(context: AuditContext) -> Iterator[Violation]:
    for path, code in context.artifact.gpu_code.items():
        major, min_driver = context.toolkit_requirement(path)
        if context.driver and context.driver < min_driver:
            yield Violation(
                "error",
                path,
                f"CUDA {major} requires driver {min_driver} or later, but the driver is {context.driver}.",
            )
            continue
        component, manifest = context.artifact.device_code_component(path), context.artifact.manifest
        image_sms = manifest.sm if manifest else ()
        with_any_driver = {gpu: gpu_coverage(code, gpu.number).verdict for gpu in context.gpus}
        # PTX alone would run, but a missing cubin shows that the build used its own default architectures.
        ignored = SmList(
            g for g in context.gpus if component and str(g) in image_sms and with_any_driver[g] in ("jit", "none")
        )
        if component and ignored:
            message = f"{component.name} ignored the SM list: no cubin for SM {ignored}."
            yield Violation("error", path, f"{message} {_describe_code(code)} {USE_SM_LIST_HINT}")
        failing = [gpu for gpu in context.gpus if context.coverage[path][gpu].verdict == "none" and gpu not in ignored]
        if missing := SmList(gpu for gpu in failing if with_any_driver[gpu] == "none"):
            hint = f"Build it with --sm {context.gpus}."
            if not component and context.linkage.is_in_python_package(path):
                hint = f"Install a version of its package that supports SM {missing}, or build the package from source."
            message = f"no code for SM {missing}. {_describe_code(code)} {hint}"
            yield Violation("error", path, message, waiver=built_in_waiver("missing-sm", path))
        if needs_newer_driver := SmList(gpu for gpu in failing if gpu not in missing):
            required = max(oldest_driver(code, gpu.number) for gpu in needs_newer_driver)
            yield Violation(
                "error",
                path,
                f"its code for SM {needs_newer_driver} requires {describe_driver(required)}, "
                f"but the driver is {context.driver}.",
            )


def _describe_code(code: GpuCode) -> str:
    kinds = [f"{kind} for {SmList(sms)}" for kind, sms in (("cubins", code.cubins), ("PTX", code.ptx)) if sms]
    return f"It has {' and '.join(kinds)}."
