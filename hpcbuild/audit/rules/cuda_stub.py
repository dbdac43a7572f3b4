"""Reports CUDA stub libraries that the dynamic loader can find."""

from collections.abc import Iterator

from hpcbuild.audit.context import Case, Fault
from hpcbuild.audit.rule_helpers import is_stub, reachable_libraries

REASON = "Stubs are for linking. One that is loaded in place of the real library makes every call fail."
REQUIRES = "rootfs"


def check(case: Case) -> Iterator[Fault]:
    return (fault for _, fault in reachable_libraries(case, lambda path: is_stub(case, path), "a stub"))
