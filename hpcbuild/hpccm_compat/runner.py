"""Runs a plain HPCCM recipe, and selects its working directory and its build context.

`hpccm` runs a recipe in the current directory, but a recipe may also rely on files beside itself.
"""

import pickle
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import hpcbuild
from hpcbuild.hpccm_compat import definitions, dockerfiles
from hpcbuild.hpccm_compat.build_context import BuildContext, describe
from hpcbuild.hpccm_compat.findings import Finding
from hpcbuild.hpccm_compat.messages import FileUsage, Request, Response
from hpcbuild.hpccm_compat.outline import Outline
from hpcbuild.hpccm_compat.worker.files import is_same_file
from hpcbuild.util import process
from hpcbuild.util.temporary import temporary_directory

# Imports this copy of hpcbuild, even if it is not installed.
_WORKER = "import sys; sys.path.insert(0, sys.argv[1]); from hpcbuild.hpccm_compat.worker.main import main; main()"


@dataclass(frozen=True)
class Run:
    response: Response

    @cached_property
    def outline(self) -> Outline:
        text, format = self.response.text, self.response.format
        parse = {"docker": dockerfiles.parse, "singularity": definitions.parse}.get(format)
        return parse(text) if parse else Outline(format, text)

    def context(self, directory: Path) -> BuildContext:
        return BuildContext(directory, self.outline)


def run_recipe(request: Request) -> tuple[Response, BuildContext]:
    current, beside = Path.cwd(), request.recipe.parent.resolve()
    if request.options.run_in is not None or current == beside:
        run = _run(request, FileUsage(Path(request.options.run_in or current).resolve()))
        return run.response, run.context(run.response.files.directory)
    run = _run(request, FileUsage(current, beside, may_move=True))
    other = beside if run.response.files.directory == current else current
    if _may_belong_in(other, run):
        run = _keep_better(run, _run(request, FileUsage(other, run.response.files.directory)))
    return run.response, _select_context(run, current, beside)


def _run(request: Request, files: FileUsage) -> Run:
    with temporary_directory() as directory:
        (directory / "request").write_bytes(pickle.dumps((request, files)))
        argv: process.Argv = [sys.executable, "-BPc", _WORKER, Path(hpcbuild.__file__).parents[1], directory]
        completed = process.run_unchecked(argv, cwd=files.directory)
        try:
            response = pickle.loads((directory / "response").read_bytes())
        except FileNotFoundError:
            response = Response(files, error=Finding("the recipe exited unexpectedly"))
    return Run(replace(response, output=response.output + completed.stdout + completed.stderr))


def _may_belong_in(other: Path, run: Run) -> bool:
    """Return whether to run the recipe again in the other directory. That repeats its side effects."""
    files = run.response.files
    if run.response.error:
        return bool(files.only_there or files.is_incomplete)
    if files.only_here or not (files.has_paths or files.is_incomplete):
        return False
    if files.only_there or files.ambiguous:  # if both have a file, the one beside the recipe takes precedence
        return True
    return bool(run.context(files.directory).missing_sources - run.context(other).missing_sources)


def _keep_better(first: Run, second: Run) -> Run:
    """Return the run that got further, and remove the files that the other one created."""
    files = first.response.files
    is_second_better = not second.response.error or (first.response.error and files.only_there and not files.only_here)
    kept, discarded = (second, first) if is_second_better else (first, second)
    for path in reversed(discarded.response.files.created):
        with suppress(OSError):
            path.rmdir() if path.is_dir() else path.unlink()
    return kept


def _select_context(run: Run, current: Path, beside: Path) -> BuildContext:
    """Select the directory that has the copied files, and warn if the choice between the two is a guess."""
    files, warnings = run.response.files, run.response.warnings
    directories = [current, beside] if files.directory == current and files.has_paths else [beside, current]
    best, rest = sorted(map(run.context, directories), key=lambda context: len(context.missing_sources))
    is_guess = not (files.only_here or files.only_there or rest.missing_sources - best.missing_sources)
    if is_guess:
        unused = beside if files.directory == current else current
        warnings += _ambiguity_warnings(files.ambiguous, "reads", files.directory, unused)
        different = (each for each in best.sources if not _are_same_files(best.find(each), rest.find(each)))
        warnings += _ambiguity_warnings(different, "copies", best.directory, rest.directory)
    return best if best.sources else run.context(beside)


def _are_same_files(first: list[Path], second: list[Path]) -> bool:
    return len(first) == len(second) and all(map(is_same_file, sorted(first), sorted(second)))


def _ambiguity_warnings(paths: Iterable[str], verb: str, used: Path, unused: Path) -> list[Finding]:
    names = ", ".join(f"'{path}'" for path in dict.fromkeys(paths))
    message = f"the recipe {verb} {names} from {describe(used)}, and not from {describe(unused)}"
    return [Finding(message, "To choose the directory, pass --run-in DIR.")] if names else []
