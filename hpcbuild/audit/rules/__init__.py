"""Loads the audit rules that `AUDIT_RULES` lists, in that order.

The rule `some-name` is the module `some_name` in this package. It defines `REASON`, `REQUIRES` and `check`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Literal

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.model.manifest import AUDIT_RULES


@dataclass(frozen=True)
class Rule:
    name: str
    reason: str  # why the findings matter; reports print it once for each rule
    requires: Literal["files", "rootfs", "image"]  # any input, a root file system, or one with an image configuration
    check: Callable[[AuditContext], Iterable[Violation]]


def _load_rule(name: str) -> Rule:
    module = import_module(f"{__name__}.{name.replace('-', '_')}")
    return Rule(name, module.REASON, module.REQUIRES, module.check)


RULES = tuple(map(_load_rule, AUDIT_RULES))
