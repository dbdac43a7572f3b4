"""Reports symbol versions that are missing from the library that the dynamic loader finds."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.rule_helpers import loaded_by_clause

REASON = "The dynamic loader rejects a binary that was built against a newer glibc or libstdc++ than it finds."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    for dependency, root in context.linkage.unresolved:
        if dependency.versions:
            versions, loaded_by = ", ".join(sorted(dependency.versions)), loaded_by_clause(root, dependency.requester)
            message = f"requires {versions}{loaded_by}, which {dependency.found} does not define."
            hint = "Build it on this base image, or use a newer base image."
            yield Violation("error", dependency.requester, f"{message} {hint}")
