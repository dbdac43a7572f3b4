"""Reports ELF files, fatbins, layers and archives that are truncated or corrupt."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = "A truncated or corrupt file cannot be loaded."
REQUIRES = "files"


def check(context: AuditContext) -> Iterator[Violation]:
    corrupt_files = {path: file.corruption for path, file in context.artifact.files.items() if file.corruption}
    for path, corruption in {**context.artifact.corruption, **corrupt_files}.items():
        file = context.artifact.files.get(path)
        may_be_unused = context.artifact.is_rootfs and file and file.skipped_as  # a cubin or fatbin file
        yield Violation("warning" if may_be_unused else "error", path, f"{corruption}. Download or build it again.")
