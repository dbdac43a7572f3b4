"""test and doctor, and what show says of a built image."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.output import print_json, print_table
from hpcbuild.errors import BadInput, MachineLacks, ProofFailed
from hpcbuild.files import require_writable, write_text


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
    from hpcbuild.cli.folding import add_to_summary
    from hpcbuild.cli.views import print_check
    from hpcbuild.engines.client import Client
    from hpcbuild.smoke import checks
    from hpcbuild.smoke.junit import junit
    from hpcbuild.smoke.places import Container, Here, Place
    from hpcbuild.smoke.sagemaker import rehearse

    if bool(reference) == here:
        raise BadInput("test takes an image, or else --here", "Such as: hpcbuild test mpi-cuda:cuda12.9-sm70-80")
    for file in filter(None, [junit_file, summary]):
        require_writable(file)
    selection = o.Selection(reference or "", o.only_one(sm), None, None, None, userargs)
    if selection.is_plain_recipe:
        reference = _image_of(selection, engine)
    elif sm or userargs:
        raise BadInput("--sm and --userarg only pick a plain recipe's image", "Leave them out.")
    place: Place = Container.with_gpus(o.engine_with(reference, engine), reference) if reference else Here()
    if require_gpu:
        checks.require_gpu(place)
    client = place.engine if isinstance(place, Container) and isinstance(place.engine, Client) else None
    if sagemaker and not client:
        raise BadInput("--sagemaker starts containers as the service does", "Name an image of Docker's or Podman's.")
    report = partial(print_check, stderr=as_json)
    results = checks.run_checks(place, report)
    if sagemaker and client:
        results += rehearse(client, place.name, report)
    if junit_file:
        write_text(junit_file, junit([(place.name, place, results)]))
    rows = [[result.name, result.status, result.detail.partition("\n")[0]] for result in results]
    add_to_summary(["CHECK", "RESULT", "DETAIL"], rows, summary)
    if as_json:
        gpus = [{"name": gpu.name, "sm": str(gpu.sm)} for gpu in place.gpus]
        digests: list[str] = client.digests(place.name) if client else []
        print_json(
            ok=checks.all_ok(results),
            image=reference,
            digests=sorted({entry.partition("@")[2] for entry in digests}),
            require_gpu=require_gpu,
            checks=[*map(asdict, results)],
            gpus=gpus,
            attached_by=place.attached_by,
        )
    else:
        print(checks.tally(results))
    if not checks.all_ok(results):
        raise typer.Exit(ProofFailed.exit_code)


def _image_of(selection: o.Selection, engine: o.EngineName | None) -> str:
    """What `build` makes of a plain recipe."""
    from hpcbuild.builder.delivery import Wishes
    from hpcbuild.builder.job import Job
    from hpcbuild.builder.tags import default_file

    recipe = selection.recipe()
    job = Job.of_recipe(recipe, recipe.render("docker"))
    if engine == "apptainer" or (engine is None and default_file(job).is_file()):
        return str(default_file(job))
    return Wishes(o.find_project()).tags_of(job)[0]


def show_built(reference: str, engine: o.EngineName | None, as_json: bool) -> None:
    from hpcbuild.audit.table import size_of
    from hpcbuild.smoke.checks import read_manifest
    from hpcbuild.smoke.places import Container
    from hpcbuild.smoke.sizes import measure

    place = Container(o.engine_with(reference, engine), reference)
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
        return [name, version, f"{size_of(size):>7}", "█" * round(40 * size / sizes.total)]

    print(f"{manifest.name} ({manifest.stage}): CUDA {manifest.cuda or 'none'}, SM {','.join(manifest.sm) or 'none'}")
    largest_first = sorted(manifest.components, key=lambda c: -(sizes.components[c.name] or 0))
    rows = [row(c.name, c.version, sizes.components[c.name]) for c in largest_first]
    rest = [row("base and packages", "", sizes.rest), ["total", "", f"{size_of(sizes.total):>7}", ""]]
    print_table(["COMPONENT", "VERSION", "SIZE", ""], [*rows, *rest])


def doctor(as_json: o.Json = False) -> None:
    """Say what this machine lacks, and how to get it.

    Example: hpcbuild doctor
    """
    from hpcbuild.builder.doctor import examine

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
        raise typer.Exit(MachineLacks.exit_code)
