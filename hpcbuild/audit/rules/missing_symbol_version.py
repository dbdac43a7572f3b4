"""Reports symbol versions that are missing from the library that the dynamic loader finds."""

from collections.abc import Iterator

from hpcbuild.audit.context import Case, Fault
from hpcbuild.audit.rule_helpers import loaded_by_clause

REASON = "A binary that was built against a newer glibc or libstdc++ is refused by the loader."
REQUIRES = "rootfs"


def check(case: Case) -> Iterator[Fault]:
    for gap, root in case.linkage.gaps:
        if gap.versions:
            message = (
                f"needs {', '.join(sorted(gap.versions))}{loaded_by_clause(root, gap.needer)}, which {gap.found} lacks."
            )
            yield Fault("error", gap.needer, f"{message} Build it on this base, or take a newer base.")
