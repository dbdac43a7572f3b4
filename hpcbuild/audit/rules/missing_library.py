"""Reports shared libraries that the dynamic loader will not find."""

import posixpath
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.rule_helpers import loaded_by_clause

REASON = "Nothing starts if the loader cannot find all that it links."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    for dependency, root in context.linkage.unresolved:
        if dependency.versions:
            continue
        providers = sorted(context.linkage.providers[dependency.name])
        if dependency.found:
            cause = f"the loader finds {dependency.found}, which is no library"
        elif context.linkage.loader.needs_ldconfig(dependency.name):
            cause = "its folder is in ld.so.conf but not yet in the loader's cache. Run ldconfig"
        elif providers:
            cause = f"the loader does not look in {posixpath.dirname(providers[0])}. Add that to LD_LIBRARY_PATH"
        else:
            cause = "nothing here provides it. Add its package to those that are kept for running"
        yield Violation(
            "error",
            dependency.requester,
            f"needs {dependency.name}{loaded_by_clause(root, dependency.requester)}, and {cause}.",
        )
