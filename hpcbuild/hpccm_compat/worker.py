"""Runs a plain recipe as HPCCM does, and writes the result as JSON.

Usage: worker.py RECIPE FORMAT PLATFORM USERARGS RESULT

This runs in a separate process, because a recipe may change HPCCM's global state, print, or exit.
"""

import json
import logging
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import hpccm
import hpccm.config
from hpccm.primitives import shell

RECIPE, FORMAT, PLATFORM, USERARGS, RESULT = sys.argv[1:]
# hpcbuild works around both of the problems that these HPCCM warnings describe.
_IGNORED_WARNINGS = ("Multi-stage Singularity containers require", "Singularity 3.6 and later do not allow")

warnings: list[str] = []
checks: list[str] = []


class _WarningCollector(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not record.getMessage().startswith(_IGNORED_WARNINGS):
            warnings.append(f"HPCCM: {record.getMessage()}")


def _render_shell_strictly(step: Any, render: Any = shell.__str__) -> str:
    """Render a shell() step so that a failed `a && b` stops a Singularity build, which `sh -e` alone does not do."""
    commands = step.commands
    step.commands = [
        f"{line} || exit" if "&&" in line and not re.search(r"(^|\s)#|<<|[;&\n]\s*$", line) else line
        for line in filter(None, commands)
    ]
    try:
        return str(render(step))
    finally:
        step.commands = commands


def _inspect_and_add(stage: Any, layer: Any, add: Any = hpccm.Stage.__iadd__) -> Any:
    """Replace `Stage += ...` to collect the test steps, and to warn about steps that HPCCM drops."""
    caller = traceback.extract_stack()[-2]
    for step in layer if isinstance(layer, list) else [layer]:
        kind = type(step).__name__
        if kind == "shell" and step._test and not step._app:
            checks.append(" && ".join(filter(None, step.commands)))
        if warning := _dropped_step_warning(kind, step):
            warnings.append(f"{Path(caller.filename).name}:{caller.lineno}: {FORMAT.title()} {warning}")
    return add(stage, layer)


def _dropped_step_warning(kind: str, step: Any) -> str | None:
    if kind in ("blob", "raw", "user") and not str(step):
        return f"drops this {kind}() step"
    if FORMAT == "singularity" and kind == "workdir":
        return "drops this workdir() step, so later steps and the container start in a different directory"
    if FORMAT == "singularity" and kind == "copy" and step._copy__chown:
        return "drops the _chown argument of this copy() step"
    return None


def _run_recipe() -> list[str]:
    logging.getLogger().addHandler(_WarningCollector(logging.WARNING))
    hpccm.config.set_container_format(FORMAT)
    hpccm.config.set_cpu_architecture(PLATFORM)
    hpccm.config.set_singularity_version("3.2")  # the first version with multi-stage builds
    hpccm.Stage.__iadd__ = _inspect_and_add
    if FORMAT == "singularity":
        shell.__str__ = _render_shell_strictly
    hpccm.include.prepend_path = str(Path(RECIPE).parent)
    stages = [hpccm.Stage(), hpccm.Stage()]
    namespace = {**vars(sys.modules["hpccm.recipe"]), "USERARG": json.loads(USERARGS), "stages": stages}
    namespace |= {"Stage0": stages[0], "Stage1": stages[1], "recipe_file": RECIPE, "ctype": hpccm.config.g_ctype}
    exec(compile(Path(RECIPE).read_bytes(), RECIPE, "exec"), namespace)
    # HPCCM itself ignores Stage2 and later stages.
    later_stages = sorted((int(name[5:]), name) for name in namespace if re.fullmatch(r"Stage([2-9]|\d\d+)", name))
    stages += [namespace[name] for _, name in later_stages if namespace[name] not in stages]
    return [str(stage) for stage in stages if len(stage)]


def main() -> None:
    sys.path[0] = str(Path(RECIPE).parent)
    result: dict[str, object]
    try:
        result = {"stages": _run_recipe(), "warnings": warnings, "checks": checks}
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == RECIPE]
        line = error.lineno if isinstance(error, SyntaxError) else next(reversed(lines), None)
        result = {"error": f"{type(error).__name__}: {error}", "line": line}
    Path(RESULT).write_text(json.dumps(result), encoding="utf-8")


main()
