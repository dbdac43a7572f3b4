"""Compiles the packages of `Build.pip` in their prefix. pip's own bytecode names its random temporary directory."""

from collections.abc import Sequence
from dataclasses import replace

from hpcbuild.model.build import PYTHON_DIR
from hpcbuild.model.stages import Run, Stage, Step
from hpcbuild.plan.model import Plan
from hpcbuild.util.quoting import quote

_PIP_INSTALL = "/.tools/pip install"


def compile_in_prefix(stages: Sequence[Stage], plan: Plan) -> list[Stage]:
    def rewrite(stage: Stage) -> Stage:
        if not (component := plan.components.get(stage.name)):
            return stage
        return replace(stage, steps=[_rewrite(step, f"{component.prefix}/{PYTHON_DIR}") for step in stage.steps])

    return [*map(rewrite, stages)]


def _rewrite(step: Step, target: str) -> Step:
    if not isinstance(step, Run):
        return step
    commands = [
        line.replace(_PIP_INSTALL, f"{_PIP_INSTALL} --no-compile") if f"--target={target}" in line else line
        for line in step.commands
    ]
    if commands == [*step.commands]:
        return step
    # As with pip, a file that does not compile is not an error. In /, no module of the source shadows Python's.
    return replace(step, commands=[*commands, f"(cd / && python3 -W ignore -m compileall -qq {quote(target)} || true)"])
