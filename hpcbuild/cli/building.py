"""build and shell."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.auditing import report_json
from hpcbuild.cli.output import print_json, say
from hpcbuild.errors import BadInput, ProofFailed, StepFailed

if TYPE_CHECKING:
    from hpcbuild.builder.build import Built

_DEFAULT_IMAGE = "mpi-cuda"


def build(
    images: Annotated[
        list[str] | None,
        typer.Argument(metavar="[IMAGE]...", help="The project's default images, else mpi-cuda."),
    ] = None,
    sm: o.Sm = None,
    tag: Annotated[
        list[str] | None, typer.Option("--tag", "-t", metavar="REF", help="In place of NAME:cudaX.Y-smA-B.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write FILE.sif, or FILE.sqsh for enroot.")
    ] = None,
    push: Annotated[bool, typer.Option("--push", help="Push each tag.")] = False,
    engine_name: o.EngineOption = None,
    stage: o.Stage = o.FinalStage.runtime,
    target: Annotated[
        str | None, typer.Option("--target", metavar="COMPONENT", help="Stop at this stage, with no checks.")
    ] = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    userargs: o.Userarg = None,
    network: o.NetworkOption = None,
    jobs: o.Jobs = None,
    require_gpu: o.RequireGpu = False,
    as_json: o.Json = False,
) -> None:
    """Build images, audit and check them, and only then tag them.

    Example: hpcbuild build --sm 70,80
    """
    from hpcbuild.builder.build import Builder
    from hpcbuild.builder.delivery import Wishes
    from hpcbuild.builder.failure import BuildFailed
    from hpcbuild.cli.jobs import engine_and_jobs, job_maker
    from hpcbuild.cli.views import BuildView
    from hpcbuild.sources.cache import Cache

    project, cache = o.find_project(), Cache.locate()
    defaults = [str(project.root / n) if n.endswith((".toml", ".py")) else n for n in project.settings.default]
    sm_lists: list[str | None] = [*sm] if sm else [None]
    selections = [
        o.Selection(image, sms, overrides, base, platform, userargs)
        for image in images or defaults or [_DEFAULT_IMAGE]
        for sms in sm_lists
    ]
    if (tag or output) and len(selections) > 1:
        raise BadInput(f"{'--tag' if tag else '-o'} would give several images one name", "Build them one at a time.")
    if target and (tag or require_gpu or output or push):
        raise BadInput("--target stops before the checks", "Leave out --tag, -o, --push and --require-gpu.")
    # All input is judged before the first build starts.
    wishes = Wishes(tag or (), output, push, project.settings.registry)
    engine, to_do = engine_and_jobs(engine_name, [job_maker(each, project, stage, target) for each in selections])
    deliveries = [wishes.for_job(job, engine, cache) for job in to_do]

    results: list[Built] = []
    for selection, job, delivery in zip(selections, to_do, deliveries, strict=True):
        try:
            with BuildView() as view:
                builder = Builder(job, engine, project.settings, view, cache, network, jobs)
                built = (
                    builder.build_stage(target.lower()) if target else builder.build(delivery, needs_gpu=require_gpu)
                )
        except BuildFailed as error:
            raise _with_shell_hint(error, error.component, selection, network=network, engine=engine_name) from None
        results.append(built)
        names = [*built.tags, *([str(built.file)] if built.file else [])]
        if names:
            word = "pushed " if push else "tagged " if built.tags else "wrote  "
            say(word, f"{', '.join(names)} ({_proof(built)})")
        if not as_json and (names or target):
            print(*(names or [built.unproven or built.id]), sep="\n")

    failed = [built for built in results if built.unproven and not target]
    if as_json:
        print_json(ok=not failed, engine=engine.name, images=[*map(_as_json, results)])
    if failed:
        outcome = "is not tagged" if deliveries[0].tags else "is not written"
        raise ProofFailed(
            "\n".join(f"{built.name} {outcome} ({_proof(built)})" for built in failed),
            "\n".join(f"It stays as {built.unproven}, to look into." for built in failed),
        )


def _proof(built: "Built") -> str:
    from hpcbuild.cli.views import tally

    return f"audit: {built.audit.tally if built.audit else 'not run'}; checks: {tally(built.checks)}"


def _with_shell_hint(
    error: StepFailed, component: str | None, selection: o.Selection, **flags: str | None
) -> StepFailed:
    if not component or selection.is_plain_recipe:
        return error
    argv = [
        "hpcbuild",
        "shell",
        *selection.arguments(),
        *(word for name, value in flags.items() if value for word in (f"--{name}", value)),
    ]
    return StepFailed(error.message, f"{error.hint}\nTo open that stage: {shlex.join([*argv, '--at', component])}")


def _as_json(built: "Built") -> dict[str, Any]:
    return {
        "name": built.name,
        "tags": built.tags,
        "id": built.id,
        "file": built.file and str(built.file),
        "unproven": built.unproven,
        "stages": [
            {"name": stage.name, "cached": stage.state == "cached", "seconds": round(stage.seconds, 2)}
            for stage in built.stages
        ],
        "audit": built.audit and report_json(built.audit),
        "checks": [*map(asdict, built.checks)],
    }


def shell(
    image: o.Image,
    at: Annotated[str, typer.Option("--at", metavar="COMPONENT", help="Whose build environment to open.")],
    sm: o.Sm = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    network: o.NetworkOption = None,
    jobs: o.Jobs = None,
    engine_name: o.EngineOption = None,
) -> None:
    """Open a component's build environment, with its source unpacked.

    Example: hpcbuild shell mpi-cuda --at ucx
    """
    from hpcbuild.builder.build import Builder
    from hpcbuild.builder.job import Job
    from hpcbuild.cli.jobs import built_component, engine_and_jobs
    from hpcbuild.cli.views import BuildView
    from hpcbuild.render.components import setup_stage
    from hpcbuild.sources.cache import Cache

    project = o.find_project()
    plan = o.Selection(image, o.only_one(sm), overrides, base, platform).plan(project)
    component = built_component(plan, at)
    stage = setup_stage(component)
    engine, [job] = engine_and_jobs(engine_name, [lambda format: Job.of_plan(plan, format, stop_at=stage)])
    with BuildView() as view:
        built = Builder(job, engine, project.settings, view, Cache.locate(), network, jobs).build_stage(stage)
    say("...", f"to build {component} as its stage does: sh /hpcbuild/steps")
    folder, steps = map(shlex.quote, job.rendering.shell_in(component))
    raise typer.Exit(engine.shell(built.id, f"printf %s {steps} >/hpcbuild/steps && cd {folder} && exec bash", network))
