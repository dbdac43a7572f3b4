"""Reports symbol versions that are missing from the library that the dynamic loader finds."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.rule_helpers import loaded_by_clause

REASON = "A binary that was built against a newer glibc or libstdc++ is refused by the loader."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    for dependency, root in context.linkage.unresolved:
        if dependency.versions:
            versions, loaded_by = ", ".join(sorted(dependency.versions)), loaded_by_clause(root, dependency.requester)
            message = f"needs {versions}{loaded_by}, which {dependency.found} lacks."
            yield Violation("error", dependency.requester, f"{message} Build it on this base, or take a newer base.")
