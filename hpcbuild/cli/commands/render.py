from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.arguments import select, select_matrix
from hpcbuild.cli.output import write_document
from hpcbuild.cli.reporter import ConsoleReporter
from hpcbuild.util.errors import ConfigError
from hpcbuild.workflows.render import render_bake_file, render_image


class Format(StrEnum):
    docker = "docker"
    singularity = "singularity"
    bake = "bake"


def main(
    image: o.Image,
    format: Annotated[Format, typer.Option("--format", help="The output format.")] = Format.docker,
    sm: o.Sm = None,
    stage: o.Stage = o.FinalStage.runtime,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    userargs: o.Userarg = None,
    output: o.Output = None,
    context: Annotated[
        Path | None,
        typer.Option("--context", metavar="DIR", help="Write a build context that builds without hpcbuild."),
    ] = None,
) -> None:
    """Print a Dockerfile, a Singularity definition, or a file for `docker buildx bake`.

    Example: hpcbuild render hugectr-2.3 --sm 70,80 -o Dockerfile
    """
    if output and context:
        raise ConfigError("-o and --context cannot be used together", "Remove one of them.")
    reporter = ConsoleReporter()
    if format == Format.bake:
        result = render_bake_file(select_matrix([image], sm, on, overrides, base, platform, userargs), stage, reporter)
    else:
        result = render_image(select(image, sm, on, overrides, base, platform, userargs), format, stage, reporter)
    if context:
        result.write_context(context, reporter)
        return
    if result.rendering.needs_context:
        reporter.warn("this file copies local files from a build context. Use --context DIR to write one")
    write_document(result.text, output)
