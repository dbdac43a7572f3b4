from pathlib import Path
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.arguments import find_project, select
from hpcbuild.cli.output import print_json, print_status
from hpcbuild.cli.reporter import ConsoleReporter
from hpcbuild.util.units import format_size
from hpcbuild.workflows.fetch import run_fetch
from hpcbuild.workflows.options import InputOptions


def main(
    image: o.Image,
    bundle: Annotated[
        Path | None,
        typer.Option(
            "--bundle", metavar="FILE", help="Also write everything to a bundle, for a machine with no network."
        ),
    ] = None,
    sm: o.Sm = None,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    locked: o.Locked = False,
    secrets: o.Secrets = None,
    ssh: o.Ssh = None,
    network: o.Network = None,
    engine: o.Engine = None,
    as_json: o.Json = False,
) -> None:
    """Download an image's sources, base images and OS packages, so that `build --offline` needs no network.

    Example: hpcbuild fetch mpi-cuda --bundle mpi-cuda.bundle
    """
    project, reporter = find_project(), ConsoleReporter()
    plan = select(image, sm, on, overrides, base, platform).plan(project, reporter, locked=locked, require_sm=False)
    options = InputOptions(engine=engine, network=network, secrets=secrets or (), ssh=ssh or ())
    result = run_fetch(project, plan, options, reporter, bundle=bundle, locked=locked)
    if as_json:
        print_json(**result.as_json())
    else:
        written = f", and wrote {bundle} ({format_size(bundle.stat().st_size)})" if bundle else ""
        print_status("fetched", f"all inputs of {plan.name}{written}", stderr=False)
