"""Identifies the Python that a fetch stage runs, for the cache keys of the files that depend on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hpcbuild.model.stages import Stage, component_of
from hpcbuild.plan.components import PYTHON
from hpcbuild.plan.interpreter import python_path
from hpcbuild.render.dockerfile import stage_text
from hpcbuild.sources.kinds import handler_for
from hpcbuild.workflows.builder.image_build import ImageBuild


def interpreter_id(
    build: ImageBuild,
    fetch: Callable[[Sequence[Stage]], Mapping[str, Path]],
    base_id: Callable[[], str],
    stage: Stage,
) -> tuple[str, ...]:
    """Return whatever can make `python3` differ from the distribution's. Other conda packages have no effect on it."""
    if not (plan := build.plan):
        return ()
    facts = [base_id()] if plan.base.may_have_own_python else []
    if component_of(stage.name) in plan.interpreter_names:
        return tuple(facts)
    facts += filter(None, [python_path(plan.table.env, plan.base, bool(plan.interpreters))])
    stages = [each for each in build.online_rendering.stages if component_of(each.name) in plan.interpreter_names]
    sources = [s for s in stages if component_of(s.name) == PYTHON or handler_for(s.source).may_provide_python]
    trees = fetch(sources)
    for each in sources:
        if (handler := handler_for(each.source)).may_provide_python:
            pins = handler.read_resolution(trees[each.name] / "source").files
            facts += [pin.file for pin in pins if pin.name == PYTHON]
        else:
            facts.append(trees[each.name].name if each.name in trees else stage_text(replace(each, comment="")))
    return tuple(facts)
