"""init, sbom, ci and promote."""

import json
import os
import re
import shlex
from enum import StrEnum
from importlib import import_module, metadata
from pathlib import Path
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.output import print_json, print_status, print_warnings, write_document
from hpcbuild.util.errors import BuildError, ConfigError
from hpcbuild.util.files import read_text, write_text
from hpcbuild.workflows.promote import require_gpu_report, require_passed

_STARTER = Path(__file__).parents[1] / "starter"


def init(directory: Annotated[Path, typer.Argument(help="Made if it is not there.")] = Path()) -> None:
    """Write a starter project: a small CUDA program, and its image file.

    Example: hpcbuild init solver
    """
    from hpcbuild.config.project import Project, Settings
    from hpcbuild.config.schemas import json_schema

    files = {path.relative_to(_STARTER): read_text(path) for path in sorted(_STARTER.rglob("*")) if path.is_file()}
    files[Path("images/schema.json")] = json_schema(Project(directory, Settings()), "image")
    for file in files:
        in_the_way = [path for path in (directory / file).parents if path.exists() and not path.is_dir()]
        if taken := next(iter(in_the_way), os.path.lexists(directory / file) and directory / file):
            raise ConfigError(f"{taken} is already there", "Name a new folder: hpcbuild init FOLDER")
    for file, text in files.items():
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        write_text(directory / file, text)
        print(directory / file)
    enter = "" if directory.samefile(".") else f"cd {shlex.quote(str(directory))} && "
    print_status("next:", f"{enter}hpcbuild build")


def sbom(
    image: o.ImageOrReference,
    sm: o.Sm = None,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    engine: o.EngineOption = None,
    output: o.Output = None,
    as_json: Annotated[bool, typer.Option("--json", help="It is always JSON.")] = True,
) -> None:
    """Print a CycloneDX bill of materials. For a built image, it has its OS and Python packages too.

    Example: hpcbuild sbom mpi-cuda:cuda12.9-sm70-80 -o sbom.cdx.json
    """
    from hpcbuild.checks.runners import ContainerRunner
    from hpcbuild.checks.suite import read_manifest
    from hpcbuild.plan.pins import lockable_sources
    from hpcbuild.sbom import Contents, cyclonedx

    overrides = o.with_machines(overrides, on)
    selection = o.Selection(image, o.only_one(sm), overrides, base, platform)
    if selection.names_a_built_image():
        runner = ContainerRunner(o.engine_with(image, engine), image)
        contents = Contents.from_image(image, read_manifest(runner), runner.run)
    else:
        plan = selection.plan(o.find_project())
        contents = Contents.from_plan(plan)
        if open_ones := sorted(lockable_sources(plan).keys() - (contents.lock.sources if contents.lock else {})):
            print_warnings([f"these have no hashes until `hpcbuild lock` pins them: {', '.join(open_ones)}"])
    write_document(cyclonedx(contents), output)


class Service(StrEnum):
    github = "github"
    gitlab = "gitlab"
    codebuild = "codebuild"


def ci(
    service: Annotated[Service, typer.Argument(help="Who runs it.")],
    images: o.Images = None,
    sm: o.Sm = None,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    network: o.NetworkOption = None,
    install: Annotated[
        str | None, typer.Option("--install", metavar="REQUIREMENT", help="What pip installs hpcbuild from.")
    ] = None,
    output: o.Output = None,
) -> None:
    """Print a pipeline that builds a candidate on CPUs, tests that digest on a GPU, and only then promotes it.

    Example: hpcbuild ci github solver --sm 80 --sm 90 -o .github/workflows/images.yml
    """
    from dataclasses import replace

    from hpcbuild.ci.steps import Pipeline, Variant
    from hpcbuild.cli.jobs import Strictness, job_maker
    from hpcbuild.workflows.builder.tags import variant

    if install and re.search(r"https?://[^/]*@", install):
        raise ConfigError(
            "--install has credentials, and a pipeline holds none", "Set the CI variable HPCBUILD_INSTALL."
        )
    overrides = o.with_machines(overrides, on)
    project, variants = o.find_project(), {}
    for selection in o.selections(project, images, sm, overrides, base, platform):
        job = job_maker(selection, project, "runtime", None, Strictness(False, False, None))("docker")
        # The runner starts at the project's root, and has no GPU to resolve `native` on.
        is_a_path = Path(selection.image).is_file()
        image = os.path.relpath(selection.image, project.root) if is_a_path else selection.image
        arguments = replace(selection, image=image, sm=selection.sm and str(job.sm)).arguments()
        entry = Variant(job.name, variant(job), [*arguments, *([f"--network={network}"] if network else [])])
        variants[entry.id] = entry
    pipeline = Pipeline([*variants.values()], project.settings.registry, install or _installed_from())
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    write_document(import_module(f"hpcbuild.ci.{service}").write(pipeline), output)


def _installed_from() -> str | None:
    """This very commit, if pip took it from a git URL."""
    origin = json.loads(metadata.distribution("hpcbuild").read_text("direct_url.json") or "{}")
    is_shared = "vcs_info" in origin and not origin["url"].startswith("file:")
    return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}" if is_shared else None


def promote(
    candidate: Annotated[str, typer.Argument(metavar="REF@DIGEST", help="As `build --push` printed it.")],
    tag: Annotated[str, typer.Argument(metavar="TAG", help="A whole reference, or a tag in the same repository.")],
    report: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="From `test --require-gpu --json`. Else test here.")
    ] = None,
    engine: o.EngineOption = None,
    as_json: o.Json = False,
) -> None:
    """Move a release tag to an image that has passed on a GPU. Nothing is built.

    Example: hpcbuild promote registry.example.com/solver@sha256:... stable --report report.json
    """
    from hpcbuild.checks import suite
    from hpcbuild.checks.runners import ContainerRunner
    from hpcbuild.cli.progress import print_check
    from hpcbuild.engines.registry import Registry
    from hpcbuild.model.references import TAGGED, repository_of

    if not re.fullmatch(rf"{TAGGED}@sha256:[0-9a-f]{{64}}", candidate, re.ASCII):
        raise ConfigError(f"'{candidate}' is not REF@DIGEST", "A tag can move, so give what `build --push` printed.")
    repository, digest = repository_of(candidate), candidate.partition("@")[2]
    release = tag if re.search("[:/]", tag) else f"{repository}:{tag}"
    if not re.fullmatch(TAGGED, release, re.ASCII):
        raise ConfigError(f"'{tag}' is not a tag", "Such as stable, or registry.example.com/solver:1.0")
    if report:
        require_gpu_report(report, digest)
    registry = Registry.connect(engine)
    if not registry.digest(exact := f"{repository}@{digest}"):
        raise BuildError(f"the registry has no {exact}", "Push it with `hpcbuild build --push`.")
    if not report:
        place = ContainerRunner.with_gpus(o.engine_with(exact, engine), exact)
        suite.require_gpu(place)
        results = suite.run_checks(place, lambda result: print_check(result, stderr=True))
        require_passed([(result.name, result.status) for result in results])
    previous = registry.digest(release)
    registry.copy(repository, digest, release)
    if as_json:
        print_json(ok=True, tag=release, digest=digest, previous=previous)
    else:
        print_status("tagged ", release + (f", which was {previous}" if previous not in (None, digest) else ""))
        print(f"{release}@{digest}")
