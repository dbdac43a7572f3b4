"""Reports files that have no loadable GPU code for one of the requested GPUs."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.formats.fatbin import GpuCode
from hpcbuild.audit.gpu.coverage import gpu_coverage, oldest_driver
from hpcbuild.audit.gpu.variants import gpus_without_variant
from hpcbuild.audit.rule_helpers import USE_SM_LIST_HINT
from hpcbuild.audit.waivers import built_in_waiver
from hpcbuild.cuda.drivers import describe_driver
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.model.manifest import ManifestComponent

REASON = "Launching a kernel without code that the GPU and driver can load fails with 'no kernel image is available'."
REQUIRES = "files"

_MAX_FINDINGS_IN_DIRECTORY = 10


def check(context: AuditContext) -> Iterator[Violation]:
    for path in context.artifact.gpu_code:
        yield from _check_file(context, path, context.gpus, context.artifact.device_code_component(path))
    alike: dict[tuple[Violation, str | None], list[str]] = defaultdict(list)
    for violation in _check_standalone_files(context):
        in_directory = replace(violation, path=posixpath.dirname(violation.path))
        alike[in_directory, context.artifact.waiver("missing-sm", violation.path)].append(violation.path)
    for (violation, _), paths in alike.items():
        if len(paths) > _MAX_FINDINGS_IN_DIRECTORY:
            others = f"The same goes for {len(paths) - 1} other files in this directory."
            yield replace(violation, path=paths[0], message=f"{violation.message} {others}")
        else:
            yield from (replace(violation, path=path) for path in paths)


def _check_standalone_files(context: AuditContext) -> Iterator[Violation]:
    """Nothing shows whether a program loads such a file, so it is an error only if no other code could run instead."""
    artifact = context.artifact
    if not artifact.standalone_code:
        return
    served: dict[ManifestComponent | None, set[Sm]] = defaultdict(set)  # by component, and None for the whole input
    served[None].update(context.gpus if artifact.is_rootfs else ())  # it may compile its code at run time
    for path, by_gpu in context.coverage.items():
        for scope in (artifact.device_code_component(path), None):
            served[scope].update(gpu for gpu in by_gpu if by_gpu[gpu].verdict != "none")
    for path, gpus in gpus_without_variant(context).items():
        is_certain = not served[artifact.device_code_component(path)].issuperset(gpus)
        for violation in _check_file(context, path, gpus, None) if gpus or not context.gpus else ():
            yield replace(
                violation, level="error" if is_certain else "warning", waiver=built_in_waiver("missing-sm", path)
            )


def _check_file(
    context: AuditContext, path: str, gpus: SmList, component: ManifestComponent | None
) -> Iterator[Violation]:
    """`component` is the one that had to compile a cubin for each SM of the image into this file."""
    code, manifest = context.artifact.all_gpu_code[path], context.artifact.manifest
    major, min_driver = context.toolkit_requirement(path)
    if context.driver and context.driver < min_driver:
        message = f"CUDA {major} requires driver {min_driver} or later, but the driver is {context.driver}."
        yield Violation("error", path, message)
        return
    image_sms = manifest.sm if manifest else ()
    with_any_driver = {gpu: gpu_coverage(code, gpu.number).verdict for gpu in gpus}
    # PTX alone would run, but a missing cubin shows that the build used its own default architectures.
    ignored = SmList(g for g in gpus if component and str(g) in image_sms and with_any_driver[g] in ("jit", "none"))
    if component and ignored:
        message = f"{component.name} ignored the SM list: no cubin for SM {ignored}."
        yield Violation("error", path, f"{message} {_describe_code(code)} {USE_SM_LIST_HINT}")
    failing = [gpu for gpu in gpus if context.coverage[path][gpu].verdict == "none" and gpu not in ignored]
    if missing := SmList(gpu for gpu in failing if with_any_driver[gpu] == "none"):
        hint = f"Build it with --sm {context.gpus}."
        if not component and context.linkage.is_in_python_package(path):
            hint = f"Install a version of its package that supports SM {missing}, or build the package from source."
        elif path in context.artifact.standalone_code:
            hint = f"Compile it for SM {missing} too, or remove it if nothing loads it."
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
