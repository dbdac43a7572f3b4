"""Reports images whose variables do not ask the NVIDIA container runtime for the GPUs or the driver's libraries."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.linking.linkage import DRIVER_LIBRARY
from hpcbuild.cuda.libraries import known_libraries, split_soname

REASON = "The NVIDIA container runtime and enroot attach GPUs only if the image's variables request them."
REQUIRES = "image"


def check(context: AuditContext) -> Iterator[Violation]:
    artifact = context.artifact
    env = artifact.config.env if artifact.config else {}
    if artifact.gpu_code and not env.get("NVIDIA_VISIBLE_DEVICES"):
        yield Violation(
            "warning", "$NVIDIA_VISIBLE_DEVICES", "is not set, but the image has GPU code. Set it to 'all'."
        )
    # Both runtimes enable `utility` by default, and `display` includes `graphics`.
    value = (env.get("NVIDIA_DRIVER_CAPABILITIES") or "utility").replace("display", "graphics")
    capabilities = {capability.strip() for capability in value.split(",")}
    if "all" in capabilities:
        return
    if artifact.gpu_code and "compute" not in capabilities:
        yield Violation("warning", "$NVIDIA_DRIVER_CAPABILITIES", "does not enable CUDA. Set it to 'compute,utility'.")
    for path, elf in artifact.binaries.items():
        for name in filter(DRIVER_LIBRARY.match, elf.needed):
            capability = known_libraries().driver_capabilities.get(split_soname(name)[0])
            if capability and capability not in capabilities and not artifact.is_in_conda_cache(path):
                capabilities.add(capability)
                message = f"does not mount {name}, which {path} requires. Add '{capability}' to it."
                yield Violation("warning", "$NVIDIA_DRIVER_CAPABILITIES", message)
