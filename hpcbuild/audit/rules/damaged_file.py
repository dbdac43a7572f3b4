"""Reports ELF files, layers and archives that are truncated or corrupt."""

from collections.abc import Iterator

from hpcbuild.audit.context import Case, Fault

REASON = "A file that is cut short or corrupt cannot be loaded."
REQUIRES = "files"


def check(case: Case) -> Iterator[Fault]:
    in_files = {path: file.damage for path, file in case.subject.files.items() if file.damage}
    for path, damage in {**case.subject.damage, **in_files}.items():
        yield Fault("error", path, f"{damage}. Fetch or build it again.")
