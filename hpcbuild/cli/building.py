"""build and shell."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hpcbuild.checks.junit import junit_xml
from hpcbuild.cli import options as o
from hpcbuild.cli import reports
from hpcbuild.cli.ci_logs import add_to_summary
from hpcbuild.cli.jobs import Strictness, built_component, engine_and_jobs, job_maker, workers_for
from hpcbuild.cli.output import print_error, print_json, print_status, print_table
from hpcbuild.cli.progress import BuildView
from hpcbuild.engines.buildx import BuildxBuilder
from hpcbuild.lock.bundle import Bundle
from hpcbuild.render.graph.components import setup_stage
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.credentials import Credentials
from hpcbuild.util.errors import BuildError, ConfigError, HpcbuildError
from hpcbuild.util.files import require_writable, write_text
from hpcbuild.workflows.builder import matrix, results
from hpcbuild.workflows.builder.export import ImageExport, OutputOptions
from hpcbuild.workflows.builder.failure import BuildFailed
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.inputs import BuildInputs
from hpcbuild.workflows.builder.pipeline import Builder
from hpcbuild.workflows.builder.results import BuildResult
from hpcbuild.workflows.builder.tags import variant


def build(
    images: o.Images = None,
    sm: o.Sm = None,
    tag: Annotated[
        list[str] | None,
        typer.Option("--tag", "-t", metavar="REF", help="In place of {name}:{variant}. May have {commit} and {hash}."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write FILE.sif, or FILE.sqsh for enroot.")
    ] = None,
    push: Annotated[bool, typer.Option("--push", help="Push each tag, unless the registry has the image.")] = False,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Build even what the registry has.")] = False,
    engine_name: o.EngineOption = None,
    builders: Annotated[
        list[str] | None, typer.Option("--builder", metavar="NAME", help="A buildx builder. Several share a matrix.")
    ] = None,
    registry_cache: Annotated[
        str | None, typer.Option("--cache", metavar="REF", help="Keep every stage in this repository.")
    ] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Run every step again.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which stages will run, and why.")] = False,
    stage: o.Stage = o.FinalStage.runtime,
    target: Annotated[
        str | None, typer.Option("--target", metavar="COMPONENT", help="Stop at this stage, with no checks.")
    ] = None,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    userargs: o.Userarg = None,
    locked: o.Locked = False,
    offline: Annotated[bool, typer.Option("--offline", help="Use only what `fetch` got, or a bundle.")] = False,
    bundle_file: Annotated[
        Path | None, typer.Option("--bundle", metavar="FILE", help="Build offline from this bundle.")
    ] = None,
    secrets: o.Secrets = None,
    ssh: o.Ssh = None,
    network: o.NetworkOption = None,
    jobs: o.Jobs = None,
    require_gpu: o.RequireGpu = False,
    junit_file: o.Junit = None,
    summary: o.Summary = None,
    as_json: o.Json = False,
) -> None:
    """Build images, audit and check them, and only then tag them. Several images or --sm lists are a matrix.

    Example: hpcbuild build --sm 70,80
    """
    project, cache = o.find_project(), Cache.locate()
    overrides, network = o.with_machines(overrides, on), o.network_of(project, network)
    selections = o.selections(project, images, sm, overrides, base, platform, userargs)
    # All input is judged before the first build starts.
    if output and len(selections) > 1:
        raise ConfigError("-o would give several images one name", "Build them one at a time.")
    if target and (tag or require_gpu or output or push):
        raise ConfigError("--target stops before the checks", "Leave out --tag, -o, --push and --require-gpu.")
    if dry_run and any(each.is_hpccm_recipe for each in selections):
        raise ConfigError("--dry-run goes by components, and a plain recipe has none", "Leave it out.")
    for file in filter(None, [junit_file, summary]):
        require_writable(file)
    credentials = Credentials.parse(secrets or (), ssh or ())
    strictness = Strictness(locked, offline or bool(bundle_file), Bundle.open(bundle_file) if bundle_file else None)
    wishes = OutputOptions(project, tag or (), output, push, rebuild)
    makers = [job_maker(each, project, stage, target, strictness) for each in selections]
    wanted = engine_name or (o.EngineName.docker if builders else None)
    engine, to_do = engine_and_jobs(wanted, makers, wishes.require_distinct_names)
    deliveries = [wishes.for_job(job, engine, cache) for job in to_do]
    workers = workers_for(engine, builders or (), registry_cache, network)
    is_matrix = len(to_do) > 1

    def builder_of(job: ImageBuild, worker: BuildxBuilder | None, view: BuildView) -> Builder:
        inputs = BuildInputs(
            engine, cache, project.settings, view, network, credentials, strictness.offline, strictness.bundle
        )
        return Builder(job, inputs, worker, jobs, registry_cache, no_cache)

    if dry_run:
        forecasts = [(job, builder_of(job, workers[0], BuildView()).forecast()) for job in to_do]
        reports.print_forecasts(forecasts, as_json=as_json)
        return

    def build_one(
        selection: o.Selection, job: ImageBuild, delivery: ImageExport, worker: BuildxBuilder | None
    ) -> BuildResult:
        title = f"{job.name}:{variant(job)}"
        if is_matrix:
            print_status("...", f"building {title}" + (f" on {worker.name}" if worker else ""))
        try:
            with BuildView(title if len(workers) > 1 else "") as view:
                builder = builder_of(job, worker, view)
                if target:
                    return builder.build_stage(target.lower())
                built = builder.build(delivery, needs_gpu=require_gpu, locked=locked)
        except HpcbuildError as failure:
            error = _with_shell_hint(failure, selection, network=network, engine=engine_name)
            if not is_matrix:
                raise error from None
            print_error(error)
            return BuildResult(job, builder=worker.name if worker else None, error=error)
        reports.announce(built)
        return built

    tasks: list[Callable[[BuildxBuilder | None], BuildResult]] = [
        partial(build_one, *each) for each in zip(selections, to_do, deliveries, strict=True)
    ]
    with cache.in_use():
        done = matrix.share(tasks, workers)

    rows = [*map(reports.row, done)]
    add_to_summary(reports.HEADER, rows, summary)
    if junit_file:
        suites = [(results.label(b), b.place, b.proof.checks) for b in done if b.place and b.proof]
        write_text(junit_file, junit_xml(suites))
    if is_matrix:
        print_table(reports.HEADER, rows, stderr=True)
    error = results.failure(done, for_tags=bool(deliveries[0].tags), locked=locked)
    if as_json:
        print_json(ok=not error, engine=engine.name, images=[*map(results.as_json, done)])
    else:
        for built in done:
            for name in filter(None, [built.unproven] if target else results.names(built)):
                print(name)
    if error:
        raise error


def _with_shell_hint(error: HpcbuildError, selection: o.Selection, **flags: str | None) -> HpcbuildError:
    if not (isinstance(error, BuildFailed) and error.component) or selection.is_hpccm_recipe:
        return error
    given = [word for name, value in flags.items() if value for word in (f"--{name}", value)]
    argv = ["hpcbuild", "shell", *selection.arguments(), *given, "--at", error.component]
    return BuildError(error.message, f"{error.hint}\nTo open that stage: {shlex.join(argv)}")


def shell(
    image: o.Image,
    at: Annotated[str, typer.Option("--at", metavar="COMPONENT", help="Whose build environment to open.")],
    sm: o.Sm = None,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    secrets: o.Secrets = None,
    ssh: o.Ssh = None,
    network: o.NetworkOption = None,
    jobs: o.Jobs = None,
    engine_name: o.EngineOption = None,
) -> None:
    """Open a component's build environment, with its source unpacked.

    Example: hpcbuild shell mpi-cuda --at ucx
    """
    project, cache = o.find_project(), Cache.locate()
    overrides, network = o.with_machines(overrides, on), o.network_of(project, network)
    plan = o.Selection(image, o.only_one(sm), overrides, base, platform).plan(project)
    component = built_component(plan, at)
    stage = setup_stage(component)
    credentials = Credentials.parse(secrets or (), ssh or ())
    engine, [job] = engine_and_jobs(engine_name, [lambda format: ImageBuild.from_plan(plan, format, stop_at=stage)])
    with cache.in_use(), BuildView() as view:
        inputs = BuildInputs(engine, cache, project.settings, view, network, credentials)
        built = Builder(job, inputs, jobs=jobs).build_stage(stage)
    print_status("...", f"to build {component} as its stage does: sh /hpcbuild/steps")
    directory, steps = map(shlex.quote, job.rendering.shell_script_of(component))
    script = f"printf %s {steps} >/hpcbuild/steps && cd {directory} && exec bash"
    raise typer.Exit(engine.shell(str(built.id), script, network))
