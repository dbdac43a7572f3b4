"""test and doctor, and what show says of a built image."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.output import print_json, print_table
from hpcbuild.util.errors import ConfigError, PrerequisiteError, VerificationError
from hpcbuild.util.files import require_writable, write_text


def test(
    reference: Annotated[
        str | None,
        typer.Argument(metavar="[REF]", help="An image or SIF file that hpcbuild built, or its plain recipe."),
    ] = None,
    here: Annotated[bool, typer.Option("--here", help="From inside the image, with no engine.")] = False,
    sagemaker: Annotated[bool, typer.Option("--sagemaker", help="Also rehearse it as a training job.")] = False,
    require_gpu: o.RequireGpu = False,
    junit_file: o.Junit = None,
    summary: o.Summary = None,
    engine: o.EngineOption = None,
    sm: Annotated[list[str] | None, typer.Option("--sm", metavar="LIST", help="As a plain recipe was built.")] = None,
    userargs: o.Userarg = None,
    as_json: o.Json = False,
) -> None:
    """Run the checks that an image carries.

    Example: hpcbuild test mpi-cuda:cuda12.9-sm70-80 --require-gpu
    """
    from hpcbuild.checks import suite
    from hpcbuild.checks.junit import junit_xml
    from hpcbuild.checks.runners import CheckRunner, ContainerRunner, LocalRunner
    from hpcbuild.checks.sagemaker import simulate_training
    from hpcbuild.cli.ci_logs import add_to_summary
    from hpcbuild.cli.progress import print_check
    from hpcbuild.engines.oci import OciEngine

    if bool(reference) == here:
        raise ConfigError("test takes an image, or else --here", "Such as: hpcbuild test mpi-cuda:cuda12.9-sm70-80")
    for file in filter(None, [junit_file, summary]):
        require_writable(file)
    selection = o.Selection(reference or "", o.only_one(sm), None, None, None, userargs)
    if selection.is_hpccm_recipe:
        reference = _image_of(selection, engine)
    elif sm or userargs:
        raise ConfigError("--sm and --userarg only pick a plain recipe's image", "Leave them out.")
    place: CheckRunner = (
        ContainerRunner.with_gpus(o.engine_with(reference, engine), reference) if reference else LocalRunner()
    )
    if require_gpu:
        suite.require_gpu(place)
    client = place.engine if isinstance(place, ContainerRunner) and isinstance(place.engine, OciEngine) else None
    if sagemaker and not client:
        raise ConfigError("--sagemaker starts containers as the service does", "Name an image of Docker's or Podman's.")
    report = partial(print_check, stderr=as_json)
    results = suite.run_checks(place, report)
    if sagemaker and client:
        results += simulate_training(client, place.name, report)
    if junit_file:
        write_text(junit_file, junit_xml([(place.name, place, results)]))
    rows = [[result.name, result.status, result.detail.partition("\n")[0]] for result in results]
    add_to_summary(["CHECK", "RESULT", "DETAIL"], rows, summary)
    if as_json:
        gpus = [{"name": gpu.name, "sm": str(gpu.sm)} for gpu in place.gpus]
        digests: list[str] = client.digests(place.name) if client else []
        print_json(
            ok=suite.all_ok(results),
            image=reference,
            digests=sorted({entry.partition("@")[2] for entry in digests}),
            require_gpu=require_gpu,
            checks=[*map(asdict, results)],
            gpus=gpus,
            attached_by=place.attached_by,
        )
    else:
        print(suite.summarize(results))
    if not suite.all_ok(results):
        raise typer.Exit(VerificationError.exit_code)


def _image_of(selection: o.Selection, engine: o.EngineName | None) -> str:
    """What `build` makes of a plain recipe."""
    from hpcbuild.workflows.builder.export import OutputOptions
    from hpcbuild.workflows.builder.image_build import ImageBuild
    from hpcbuild.workflows.builder.tags import default_file

    recipe = selection.recipe()
    job = ImageBuild.from_recipe(recipe, recipe.render("docker"))
    if engine == "apptainer" or (engine is None and default_file(job).is_file()):
        return str(default_file(job))
    return OutputOptions(o.find_project()).tags_of(job)[0]


def show_built(reference: str, engine: o.EngineName | None, as_json: bool) -> None:
    from hpcbuild.checks.runners import ContainerRunner
    from hpcbuild.checks.sizes import measure
    from hpcbuild.checks.suite import read_manifest
    from hpcbuild.util.units import format_size

    place = ContainerRunner(o.engine_with(reference, engine), reference)
    manifest = read_manifest(place)
    sizes = measure(place, manifest)
    if as_json:
        components = [
            {"name": c.name, "version": c.version, "prefix": c.prefix, "device_code": c.device_code}
            | {"bytes": sizes.components[c.name]}
            for c in manifest.components
        ]
        facts = {"name": manifest.name, "stage": manifest.stage, "cuda": manifest.cuda, "sm": manifest.sm}
        print_json(**facts, bytes=sizes.total, components=components)
        return

    def row(name: str, version: str, size: int | None) -> list[str]:
        if not size:
            return [name, version, "", "in the base" if size is None else "not in this stage"]
        return [name, version, f"{format_size(size):>7}", "█" * round(40 * size / sizes.total)]

    print(f"{manifest.name} ({manifest.stage}): CUDA {manifest.cuda or 'none'}, SM {','.join(manifest.sm) or 'none'}")
    largest_first = sorted(manifest.components, key=lambda c: -(sizes.components[c.name] or 0))
    rows = [row(c.name, c.version, sizes.components[c.name]) for c in largest_first]
    rest = [row("base and packages", "", sizes.rest), ["total", "", f"{format_size(sizes.total):>7}", ""]]
    print_table(["COMPONENT", "VERSION", "SIZE", ""], [*rows, *rest])


def doctor(as_json: o.Json = False) -> None:
    """Say what this machine lacks, and how to get it.

    Example: hpcbuild doctor
    """
    from hpcbuild.workflows.doctor import examine

    findings = examine()
    ok = all(finding.status != "missing" for finding in findings)
    if as_json:
        print_json(ok=ok, findings=[*map(asdict, findings)])
    else:
        print_table(
            ["NEED", "STATUS", "DETAIL"],
            [[f.name, f.status, f"{f.detail.rstrip('.')}.\n{f.remedy}" if f.remedy else f.detail] for f in findings],
        )
    if not ok:
        raise typer.Exit(PrerequisiteError.exit_code)
