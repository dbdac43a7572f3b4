from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.arguments import find_project, select
from hpcbuild.cli.reporter import ConsoleReporter
from hpcbuild.workflows.options import BuilderOptions, BuildOptions, InputOptions
from hpcbuild.workflows.shell import run_shell


def main(
    image: o.Image,
    at: Annotated[
        str, typer.Option("--at", metavar="COMPONENT", help="The component whose build environment to open.")
    ],
    sm: o.Sm = None,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    offline: o.Offline = False,
    bundle: o.Bundle = None,
    secrets: o.Secrets = None,
    ssh: o.Ssh = None,
    network: o.Network = None,
    jobs: o.Jobs = None,
    engine: o.Engine = None,
) -> None:
    """Open a shell in a component's build environment, with its source unpacked.

    Example: hpcbuild shell mpi-cuda --at ucx
    """
    inputs = InputOptions(
        engine=engine, network=network, secrets=secrets or (), ssh=ssh or (), offline=offline, bundle=bundle
    )
    options = BuildOptions(inputs=inputs, builder=BuilderOptions(jobs=jobs))
    project, reporter = find_project(), ConsoleReporter()
    plan = select(image, sm, on, overrides, base, platform).plan(project, reporter)
    raise typer.Exit(run_shell(project, plan, at, options, reporter))
