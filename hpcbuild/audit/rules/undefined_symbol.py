"""Reports imported symbols that no loaded file will define."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = 'A binary fails with "undefined symbol" if its libraries lack a function or variable that it was built to use.'
REQUIRES = "files"


def check(context: AuditContext) -> Iterator[Violation]:
    if not context.artifact.corruption and any(elf.symbols for elf in context.artifact.binaries.values()):
        from hpcbuild.audit.linking.symbol_findings import (
            symbol_findings,  # the audit of a single file does not need it
        )

        yield from symbol_findings(context)
