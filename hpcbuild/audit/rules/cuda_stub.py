"""Reports CUDA stub libraries that the dynamic loader can find."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.rule_helpers import is_stub, reachable_libraries

REASON = "Stubs are for linking. One that is loaded in place of the real library makes every call fail."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    return (violation for _, violation in reachable_libraries(context, lambda path: is_stub(context, path), "a stub"))
