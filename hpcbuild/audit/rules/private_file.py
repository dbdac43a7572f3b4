"""Reports programs, libraries and Python packages that a cluster's user cannot use."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = (
    "A cluster runs a container as the job's user. Docker's --user, Kubernetes and a SIF file that the kernel mounts "
    "then enforce the image's owners and modes."
)
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    from hpcbuild.audit.startup.private_files import PrivateFiles

    return PrivateFiles(context).violations()
