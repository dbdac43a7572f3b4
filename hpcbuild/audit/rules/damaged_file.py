"""Reports ELF files, layers and archives that are truncated or corrupt."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = "A truncated or corrupt file cannot be loaded."
REQUIRES = "files"


def check(context: AuditContext) -> Iterator[Violation]:
    corrupt_files = {path: file.corruption for path, file in context.artifact.files.items() if file.corruption}
    for path, corruption in {**context.artifact.corruption, **corrupt_files}.items():
        yield Violation("error", path, f"{corruption}. Download or build it again.")
