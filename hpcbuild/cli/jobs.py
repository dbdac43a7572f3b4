"""From what the command line picks to jobs, and the engine for them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from hpcbuild.cli.options import Selection
from hpcbuild.cli.output import print_status, print_warnings
from hpcbuild.config.project import Project
from hpcbuild.engines.buildx import BuildxBuilder
from hpcbuild.engines.detect import find_build_engine
from hpcbuild.engines.docker import Docker
from hpcbuild.engines.protocol import Engine
from hpcbuild.hpccm_compat.recipe import HpccmRecipe
from hpcbuild.lock.bundle import Bundle
from hpcbuild.model.references import TAGGED
from hpcbuild.plan.model import Plan
from hpcbuild.sources.cache import Cache
from hpcbuild.util.errors import ConfigError, PrerequisiteError, suggest
from hpcbuild.workflows.builder import bundles
from hpcbuild.workflows.builder.image_build import ImageBuild

JobMaker = Callable[[str], ImageBuild]  # for a format


@dataclass(frozen=True)
class Strictness:
    locked: bool
    offline: bool
    bundle: Bundle | None


def job_maker(selection: Selection, project: Project, stage: str, target: str | None, how: Strictness) -> JobMaker:
    if selection.is_hpccm_recipe and not (target or how.locked or how.offline):
        return partial(_recipe_job, selection.recipe(stage))
    plan = selection.plan(project, locked=how.locked)
    plan = bundles.apply_bundle(plan, how.bundle) if how.bundle else plan

    def make(format: str) -> ImageBuild:
        job = ImageBuild.from_plan(plan, format, stage, target and built_component(plan, target), offline=how.offline)
        if how.offline and (networked_components := job.rendering.networked_components):
            hint = "Make those downloads sources of its recipe, or take it ready-built."
            raise ConfigError(
                f"{', '.join(networked_components)} downloads while it builds, so it cannot be built offline", hint
            )
        return job

    return make


def _recipe_job(recipe: HpccmRecipe, format: str) -> ImageBuild:
    rendered = recipe.render(format, to_build=True)
    print_warnings(rendered.warnings)
    return ImageBuild.from_recipe(recipe, rendered)


def workers_for(
    engine: Engine, builders: Sequence[str], registry_cache: str | None, network: str | None
) -> list[BuildxBuilder | None]:
    """None stands for the engine itself. Refuses what it cannot honour."""
    if registry_cache and not re.fullmatch(TAGGED, registry_cache, re.ASCII):
        raise ConfigError(f"--cache {registry_cache}: not a repository", "Such as registry.example.com/team/cache")
    if not isinstance(engine, Docker):
        if builders:
            raise ConfigError(f"--builder is buildx's, which {engine.name} cannot use", "Leave out --engine.")
        if engine.format == "singularity" and (registry_cache or network == "none"):
            raise ConfigError(
                "Apptainer builds with no cache, and the host's network", "Leave out --cache, and pass --network host."
            )
        return [None]
    store = Cache.locate().root / "bases"
    workers = [BuildxBuilder.connect(name, engine, store) for name in dict.fromkeys(builders)] or [None]
    if registry_cache and None in workers and not engine.has_containerd_store:
        raise PrerequisiteError(
            "--cache needs Docker's containerd image store, or another builder",
            "Run `docker buildx create --name mine`, and pass --builder mine.",
        )
    return workers


def engine_and_jobs(
    name: str | None, makers: Sequence[JobMaker], judge: Callable[[Sequence[ImageBuild]], None] = lambda jobs: None
) -> tuple[Engine, list[ImageBuild]]:
    """Jobs first, so that bad input is found on a machine with no engine too."""
    likely = "singularity" if name == "apptainer" else "docker"
    jobs = [make(likely) for make in makers]
    judge(jobs)
    engine = find_build_engine(name, Cache.locate().root)
    if not name:
        print_status("...", f"building with {engine.name} {engine.version}")
    return engine, jobs if engine.format == likely else [make(engine.format) for make in makers]


def built_component(plan: Plan, name: str) -> str:
    built = [component.name for component in plan.components.values() if component.is_built]
    if name.lower() not in built:
        raise ConfigError(f"{plan.name} builds no component '{name}'", suggest(name, built))
    return name.lower()
