"""Reports shared libraries that the dynamic loader will not find."""

import posixpath
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.linking.remedies import remedy
from hpcbuild.audit.rule_helpers import loaded_by_clause
from hpcbuild.audit.waivers import built_in_waiver

REASON = "A binary cannot start unless the dynamic loader finds every library that it requires."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    for dependency, root in context.linkage.unresolved:
        if dependency.versions:
            continue
        providers = sorted(context.linkage.providers[dependency.name])
        if dependency.found:
            cause = f"the loader finds {dependency.found}, which is not a valid shared library"
        elif context.linkage.loader.needs_ldconfig(dependency.name):
            cause = "ld.so.cache does not list it, although its directory is in ld.so.conf. Run ldconfig"
        elif providers:
            cause = (
                f"the loader does not search {posixpath.dirname(providers[0])}. Add that directory to LD_LIBRARY_PATH"
            )
        else:
            cause = f"it is not installed. {remedy(context.artifact, dependency.requester, dependency.name)}"
        failing = (dependency.requester, *context.linkage.graph.affected_roots(dependency))
        yield Violation(
            "error",
            dependency.requester,
            f"requires {dependency.name}{loaded_by_clause(root, dependency.requester)}, but {cause}.",
            waiver=None if dependency.found else built_in_waiver("missing-library", *failing, library=dependency.name),
        )
