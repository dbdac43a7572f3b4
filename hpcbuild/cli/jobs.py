"""From what the command line picks to jobs, and the engine for them."""

from collections.abc import Callable, Sequence

from hpcbuild.builder.job import Job
from hpcbuild.cli.options import Selection
from hpcbuild.cli.output import say, warn
from hpcbuild.engines.choose import engine_to_build
from hpcbuild.engines.protocol import Engine
from hpcbuild.errors import BadInput, suggest
from hpcbuild.plan.model import Plan
from hpcbuild.sources.cache import Cache
from hpcbuild.spec.project import Project

JobMaker = Callable[[str], Job]  # for a format


def job_maker(selection: Selection, project: Project, stage: str, target: str | None) -> JobMaker:
    if not selection.is_plain_recipe or target:
        plan = selection.plan(project)
        return lambda format: Job.of_plan(plan, format, stage, target and built_component(plan, target))
    recipe = selection.recipe(stage)

    def make(format: str) -> Job:
        rendered = recipe.render(format, to_build=True)
        warn(rendered.warnings)
        return Job.of_recipe(recipe, rendered)

    return make


def engine_and_jobs(name: str | None, makers: Sequence[JobMaker]) -> tuple[Engine, list[Job]]:
    """Jobs first, so that bad input is found on a machine with no engine too."""
    likely = "singularity" if name == "apptainer" else "docker"
    jobs = [make(likely) for make in makers]
    engine = engine_to_build(name, Cache.locate().root)
    if not name:
        say("...", f"building with {engine.name} {engine.version}")
    return engine, jobs if engine.format == likely else [make(engine.format) for make in makers]


def built_component(plan: Plan, name: str) -> str:
    built = [component.name for component in plan.components.values() if component.is_built]
    if name.lower() not in built:
        raise BadInput(f"{plan.name} builds no component '{name}'", suggest(name, built))
    return name.lower()
