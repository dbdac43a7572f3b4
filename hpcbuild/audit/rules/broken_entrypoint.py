"""Reports an entrypoint, command, user or working directory with which a container does not start."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = "A container does not start unless its user exists and can run its entrypoint or command."
REQUIRES = "image"


def check(context: AuditContext) -> Iterator[Violation]:
    from hpcbuild.audit.startup.entrypoint import check_entrypoint

    if context.artifact.config:
        yield from check_entrypoint(context.artifact, context.artifact.config)
