"""Reports programs on PATH that the kernel refuses to start."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = "A program does not start unless the kernel accepts its format and finds its interpreter."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    from hpcbuild.audit.startup.path_programs import check_programs

    return check_programs(context.artifact)
