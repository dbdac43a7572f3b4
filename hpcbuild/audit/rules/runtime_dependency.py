"""Reports missing libraries, programs and files that well-known GPU software opens or starts at run time."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = "Some software opens a library or starts a program only on first use, so it loads and then fails."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    """Every finding is a warning, because an image may never use the part of the software that fails."""
    from hpcbuild.audit.software.runtime_gaps import runtime_gaps  # imported lazily, to keep the audit of one file fast

    for dependency, path, message in runtime_gaps(context):
        yield Violation("warning", path, message, waiver=dependency.optional)
