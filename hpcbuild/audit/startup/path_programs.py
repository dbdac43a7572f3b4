"""Checks that the programs on PATH start."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.context import Violation
from hpcbuild.audit.startup.command import PYTHON, started_files
from hpcbuild.audit.startup.execution import Kernel, Refusal
from hpcbuild.audit.startup.programs import packaged_programs, programs_on_path
from hpcbuild.audit.startup.wording import MAX_NAMED, name_some
from hpcbuild.audit.waivers import built_in_waiver

_RULE = "broken-program"
_SYSTEM_DIRECTORIES = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")


def check_programs(artifact: Artifact) -> Iterator[Violation]:
    """Report many programs with the same fault, such as the scripts of one virtual environment, as one."""
    groups: dict[tuple[Violation, bool, str | None], list[str]] = defaultdict(list)
    for path, refusal in _refusals(artifact):
        waiver = built_in_waiver(_RULE, path) if refusal.missing_interpreter else None
        violation = Violation(refusal.level, "", f"is on PATH, but it {refusal.message}", waiver=waiver)
        groups[violation, artifact.is_inherited(path), artifact.waiver(_RULE, path)].append(path)
    for (violation, _, _), (first, *others) in groups.items():
        if len(others) < MAX_NAMED:
            yield from (replace(violation, path=path) for path in (first, *others))
        else:
            yield replace(violation, path=first, message=f"{violation.message} The same holds for {name_some(others)}.")


def _refusals(artifact: Artifact) -> Iterator[tuple[str, Refusal]]:
    tree, kernel, packaged = artifact.tree, Kernel(artifact), packaged_programs(artifact)
    entrypoints = {found[0] for path in started_files(artifact) if (found := tree.resolve(path, follow=False))}
    has_unread_database = any(
        file.database and file.database.error and "/rpm/" in path for path, file in artifact.files.items()
    )
    for name, path in programs_on_path(artifact).items():
        refusal = None if path in entrypoints else kernel.execute(path).refusal
        if not refusal:
            continue
        found, directory = tree.file(path), posixpath.dirname(path)
        is_packaged = path in packaged or bool(found and found[0] in packaged)
        if is_packaged or (has_unread_database and directory in _SYSTEM_DIRECTORIES):
            # A package may only recommend its scripts' interpreter. A conda environment that was moved is broken.
            if _was_moved(artifact, directory, refusal):
                yield path, refusal
        elif not found:
            is_certain = bool(PYTHON.fullmatch(name)) or not kernel.may_be_mounted(kernel.link_target(path))
            yield path, replace(refusal, is_certain=is_certain)
        elif not found[1].is_executable or refusal.shell_runs_it:
            if found[1].shebang or (found[1].elf and found[1].elf.is_executable):
                yield path, replace(refusal, is_certain=False)  # a shell can still run it
        else:
            yield path, replace(refusal, is_certain=False) if _is_helper(artifact, path, refusal) else refusal


def _was_moved(artifact: Artifact, directory: str, refusal: Refusal) -> bool:
    """Return whether a script's missing interpreter is now next to the script."""
    interpreter = refusal.missing_interpreter or ""
    is_beside = artifact.tree.file(posixpath.join(directory, posixpath.basename(interpreter)))
    return bool(is_beside) and posixpath.dirname(interpreter) not in ("", *_SYSTEM_DIRECTORIES)


def _is_helper(artifact: Artifact, path: str, refusal: Refusal) -> bool:
    """Return whether a component installed a script in a language such as Perl, which it often does unasked."""
    language = posixpath.basename(refusal.missing_interpreter or "")
    return language in ("csh", "ksh", "perl", "tclsh", "tcsh", "wish") and bool(artifact.owners(path))
