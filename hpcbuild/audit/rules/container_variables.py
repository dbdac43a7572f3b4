"""Reports images that contain GPU code but do not set the NVIDIA container runtime's variables."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = "The NVIDIA container runtime and enroot attach GPUs only if the image's variables request them."
REQUIRES = "image"


def check(context: AuditContext) -> Iterator[Violation]:
    if not (context.artifact.gpu_code and context.artifact.config):
        return
    env = context.artifact.config.env
    if not env.get("NVIDIA_VISIBLE_DEVICES"):
        yield Violation(
            "warning", "$NVIDIA_VISIBLE_DEVICES", "is not set, but the image has GPU code. Set it to 'all'."
        )
    capabilities = {capability.strip() for capability in env.get("NVIDIA_DRIVER_CAPABILITIES", "").split(",")}
    if not {"all", "compute"} & capabilities:
        yield Violation("warning", "$NVIDIA_DRIVER_CAPABILITIES", "does not enable CUDA. Set it to 'compute,utility'.")
