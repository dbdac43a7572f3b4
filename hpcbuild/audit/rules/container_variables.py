"""Reports images that contain GPU code but do not set the NVIDIA container runtime's variables."""

from collections.abc import Iterator

from hpcbuild.audit.context import Case, Fault

REASON = "The NVIDIA runtime and enroot attach no GPU unless the image asks for it."
REQUIRES = "image"


def check(case: Case) -> Iterator[Fault]:
    if not (case.subject.gpu_code and case.subject.config):
        return
    env = case.subject.config.env
    if not env.get("NVIDIA_VISIBLE_DEVICES"):
        yield Fault("warning", "$NVIDIA_VISIBLE_DEVICES", "is not set, and the image has GPU code. Set it to all.")
    if not {"all", "compute"} & {word.strip() for word in env.get("NVIDIA_DRIVER_CAPABILITIES", "").split(",")}:
        yield Fault("warning", "$NVIDIA_DRIVER_CAPABILITIES", "does not ask for CUDA. Set it to compute,utility.")
