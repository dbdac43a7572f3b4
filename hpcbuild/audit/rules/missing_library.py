"""Reports shared libraries that the dynamic loader will not find."""

import posixpath
from collections.abc import Iterator

from hpcbuild.audit.context import Case, Fault
from hpcbuild.audit.rule_helpers import loaded_by_clause

REASON = "Nothing starts if the loader cannot find all that it links."
REQUIRES = "rootfs"


def check(case: Case) -> Iterator[Fault]:
    for gap, root in case.linkage.gaps:
        if gap.versions:
            continue
        elsewhere = sorted(case.linkage.providers[gap.name])
        if gap.found:
            cause = f"the loader finds {gap.found}, which is no library"
        elif case.linkage.loader.awaits_ldconfig(gap.name):
            cause = "its folder is in ld.so.conf but not yet in the loader's cache. Run ldconfig"
        elif elsewhere:
            cause = f"the loader does not look in {posixpath.dirname(elsewhere[0])}. Add that to LD_LIBRARY_PATH"
        else:
            cause = "nothing here provides it. Add its package to those that are kept for running"
        yield Fault("error", gap.needer, f"needs {gap.name}{loaded_by_clause(root, gap.needer)}, and {cause}.")
