"""Reports device-code components that have cubins for SMs outside the image's SM list, or no GPU code at all."""

from collections.abc import Iterator

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.rule_helpers import USE_SM_LIST_HINT
from hpcbuild.audit.tree import LTO_IR
from hpcbuild.audit.waivers import built_in_waiver
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.model.manifest import ManifestComponent, cuda_source_marker

REASON = "If a component's GPU code does not match the SM list, its build will probably ignore other SM lists too."
REQUIRES = "files"

# A program that links one of these can compile or load GPU code that the audit cannot see.
_CODE_LOADERS = ("libcuda.so", "libnvrtc.so", "libnvJitLink.so")


def check(context: AuditContext) -> Iterator[Violation]:
    artifact, manifest = context.artifact, context.artifact.manifest
    if not manifest:
        return
    code = [*artifact.all_gpu_code, *(path for path, file in artifact.files.items() if file.skipped_as == LTO_IR)]
    with_code = {*map(artifact.device_code_component, code)}
    for component in manifest.components:
        is_installed = artifact.tree.resolve(component.file_list if component.shares_prefix else component.prefix)
        if component.device_code and is_installed and component not in with_code:
            yield _without_gpu_code(artifact, component)
    for path, gpu_code in artifact.gpu_code.items():
        extra = SmList(set(gpu_code.cubins) - {*map(Sm.of, manifest.sm)})
        is_native = all(coverage.verdict == "native" for coverage in context.coverage[path].values())
        if extra and is_native and (owner := artifact.device_code_component(path)):
            message = f"{owner.name} was built for SM {extra}, which is not in the SM list."
            yield Violation("warning", path, f"{message} {USE_SM_LIST_HINT}", waiver=built_in_waiver("stray-sm", path))


def _without_gpu_code(artifact: Artifact, component: ManifestComponent) -> Violation:
    name, prefix = component.name, component.prefix
    waiver = artifact.waiver("stray-sm", f"{prefix}/")  # a waiver of all the component's files
    if not (artifact.tree.resolve(cuda_source_marker(prefix, name)) and _runs_without_gpu(artifact, component)):
        return Violation("warning", prefix, f"{name} is marked as device-code, but has no GPU code.", waiver=waiver)
    message = (
        f"{name} has CUDA source files, but was built with no GPU code. Its build probably looked for a GPU, as "
        "torch.cuda.is_available() does, and builds have none. Use its own switch for CUDA, such as "
        '`build-env = { FORCE_CUDA = "1" }`, or `args = ["-DUSE_CUDA=ON"]` for CMake. '
        "If it compiles its kernels at run time, waive this finding."
    )
    return Violation("error", prefix, message, waiver=waiver)


def _runs_without_gpu(artifact: Artifact, component: ManifestComponent) -> bool:
    """Return whether it has code that runs, which a header-only library lacks, and no way to load GPU code."""
    tree = artifact.tree
    if component.shares_prefix:
        files = dict(filter(None, map(tree.file, tree.lines(component.file_list))))
    else:
        files = {f"{top}/{name}": file for top, below in tree.walk(component.prefix) for name, file in below.items()}
    runnable = [
        file
        for path, file in files.items()
        if (file.elf or file.shebang or path.endswith(".py")) and not path.startswith(f"{component.prefix}/share/")
    ]
    needed = (name for file in runnable if file.elf for name in file.elf.needed)
    return bool(runnable) and not any(name.startswith(_CODE_LOADERS) for name in needed)
