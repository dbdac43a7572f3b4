"""From what the command line picks to jobs, and the engine for them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from hpcbuild.builder import bundling
from hpcbuild.builder.job import Job
from hpcbuild.cli.options import Selection
from hpcbuild.cli.output import say, warn
from hpcbuild.engines.buildx import OtherBuilder
from hpcbuild.engines.choose import engine_to_build
from hpcbuild.engines.docker import Docker
from hpcbuild.engines.protocol import Engine
from hpcbuild.errors import BadInput, MachineLacks, suggest
from hpcbuild.foreign.recipe import PlainRecipe
from hpcbuild.plan.model import Plan
from hpcbuild.sources.bundle import Bundle
from hpcbuild.sources.cache import Cache
from hpcbuild.spec.project import Project
from hpcbuild.spec.values import TAGGED

JobMaker = Callable[[str], Job]  # for a format


@dataclass(frozen=True)
class Strictness:
    locked: bool
    offline: bool
    bundle: Bundle | None


def job_maker(selection: Selection, project: Project, stage: str, target: str | None, how: Strictness) -> JobMaker:
    if selection.is_plain_recipe and not (target or how.locked or how.offline):
        return partial(_recipe_job, selection.recipe(stage))
    plan = selection.plan(project, locked=how.locked)
    plan = bundling.fit(plan, how.bundle) if how.bundle else plan

    def make(format: str) -> Job:
        job = Job.of_plan(plan, format, stage, target and built_component(plan, target), offline=how.offline)
        if how.offline and (online := job.rendering.online):
            hint = "Make those downloads sources of its recipe, or take it ready-built."
            raise BadInput(f"{', '.join(online)} downloads while it builds, so it cannot be built offline", hint)
        return job

    return make


def _recipe_job(recipe: PlainRecipe, format: str) -> Job:
    rendered = recipe.render(format, to_build=True)
    warn(rendered.warnings)
    return Job.of_recipe(recipe, rendered)


def workers_for(
    engine: Engine, builders: Sequence[str], registry_cache: str | None, network: str | None
) -> list[OtherBuilder | None]:
    """None stands for the engine itself. Refuses what it cannot honour."""
    if registry_cache and not re.fullmatch(TAGGED, registry_cache, re.ASCII):
        raise BadInput(f"--cache {registry_cache}: not a repository", "Such as registry.example.com/team/cache")
    if not isinstance(engine, Docker):
        if builders:
            raise BadInput(f"--builder is buildx's, which {engine.name} cannot use", "Leave out --engine.")
        if engine.format == "singularity" and (registry_cache or network == "none"):
            raise BadInput(
                "Apptainer builds with no cache, and the host's network", "Leave out --cache, and pass --network host."
            )
        return [None]
    store = Cache.locate().root / "bases"
    workers = [OtherBuilder.connect(name, engine, store) for name in dict.fromkeys(builders)] or [None]
    if registry_cache and None in workers and not engine.has_containerd_store:
        raise MachineLacks(
            "--cache needs Docker's containerd image store, or another builder",
            "Run `docker buildx create --name mine`, and pass --builder mine.",
        )
    return workers


def engine_and_jobs(
    name: str | None, makers: Sequence[JobMaker], judge: Callable[[Sequence[Job]], None] = lambda jobs: None
) -> tuple[Engine, list[Job]]:
    """Jobs first, so that bad input is found on a machine with no engine too."""
    likely = "singularity" if name == "apptainer" else "docker"
    jobs = [make(likely) for make in makers]
    judge(jobs)
    engine = engine_to_build(name, Cache.locate().root)
    if not name:
        say("...", f"building with {engine.name} {engine.version}")
    return engine, jobs if engine.format == likely else [make(engine.format) for make in makers]


def built_component(plan: Plan, name: str) -> str:
    built = [component.name for component in plan.components.values() if component.is_built]
    if name.lower() not in built:
        raise BadInput(f"{plan.name} builds no component '{name}'", suggest(name, built))
    return name.lower()
