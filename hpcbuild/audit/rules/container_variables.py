"""Reports images that contain GPU code but do not set the NVIDIA container runtime's variables."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = "The NVIDIA runtime and enroot attach no GPU unless the image asks for it."
REQUIRES = "image"


def check(context: AuditContext) -> Iterator[Violation]:
    if not (context.artifact.gpu_code and context.artifact.config):
        return
    env = context.artifact.config.env
    if not env.get("NVIDIA_VISIBLE_DEVICES"):
        yield Violation("warning", "$NVIDIA_VISIBLE_DEVICES", "is not set, and the image has GPU code. Set it to all.")
    if not {"all", "compute"} & {
        capability.strip() for capability in env.get("NVIDIA_DRIVER_CAPABILITIES", "").split(",")
    }:
        yield Violation("warning", "$NVIDIA_DRIVER_CAPABILITIES", "does not ask for CUDA. Set it to compute,utility.")
