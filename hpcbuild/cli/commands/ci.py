from enum import StrEnum
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.arguments import find_project, select_matrix
from hpcbuild.cli.output import write_document
from hpcbuild.cli.reporter import ConsoleReporter
from hpcbuild.workflows.ci import generate_pipeline


class Service(StrEnum):
    github = "github"
    gitlab = "gitlab"
    codebuild = "codebuild"


def main(
    service: Annotated[Service, typer.Argument(help="The CI service.")],
    images: o.Images = None,
    sm: o.Sm = None,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    network: o.Network = None,
    install: Annotated[
        str | None,
        typer.Option("--install", metavar="REQUIREMENT", help="The pip requirement from which CI installs hpcbuild."),
    ] = None,
    output: o.Output = None,
) -> None:
    """Print a pipeline that builds a candidate on CPUs, tests that digest on a GPU, and only then promotes it.

    Example: hpcbuild ci github solver --sm 80 --sm 90 -o .github/workflows/images.yml
    """
    selections = select_matrix(images, sm, on, overrides, base, platform)
    text = generate_pipeline(
        find_project(), service, selections, ConsoleReporter(), network=network, requirement=install
    )
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    write_document(text, output)
