"""target and fit."""

import os
from dataclasses import asdict
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.output import print_json, print_status, print_table, print_warnings
from hpcbuild.cuda.drivers import parse_driver
from hpcbuild.cuda.hardware import Hardware, format_gib, parse_mib
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.launch.fit import ImageFacts, check_fit
from hpcbuild.launch.job import parse_pairs
from hpcbuild.launch.targets import Target
from hpcbuild.util.errors import ConfigError, VerificationError


def target(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME|CONFIG.sh]", help="With none, list the machines.", autocompletion=o.machine_names
        ),
    ] = None,
    machine: o.MachineOption = None,
    env: o.Env = None,
    as_json: o.Json = False,
) -> None:
    """Describe a machine, or the cluster in an MLPerf run config. The file is read, and never run.

    Example: hpcbuild target config_DGX2_multi_32x16x65.sh
    """
    project = o.find_project()
    if name is None:
        _list_machines(project.hardware, as_json)
        return
    found, *more = o.targets(project, [name], machine, {**os.environ, **parse_pairs("--env", env or ())})
    if more:
        raise ConfigError("target takes one name", "`hpcbuild fit` takes several.")
    if as_json:
        print_json(**_target_json(found))
        return
    memory = f" of {format_gib(found.machine.memory_mib)}" if found.machine.memory_mib else ""
    print(f"{found.name}: {found.nodes} x {found.machine.name}")
    print(f"GPUs    {found.gpus_per_node} {found.machine.gpu}{memory} on each node, SM {found.machine.sm}")
    print(f"fabric  {found.machine.fabric or 'none'}")
    if found.minutes is not None:
        print(f"time    {found.minutes // 60} h {found.minutes % 60} min")
    if found.env:
        print()
        print_table(["VARIABLE", "VALUE"], [[*pair] for pair in found.env.items()])


def _target_json(found: Target) -> dict[str, object]:
    return {
        "name": found.name,
        "machine": asdict(found.machine),
        "sm": [str(found.machine.sm)],
        "nodes": found.nodes,
        "gpus_per_node": found.gpus_per_node,
        "walltime_minutes": found.minutes,
        "env": found.env,
        "variables": {**found.config.variables, **found.config.arrays} if found.config else {},
        "exported": sorted(found.config.exported) if found.config else [],
    }


def _list_machines(hardware: Hardware, as_json: bool) -> None:
    machines = hardware.machines.values()
    if as_json:
        print_json(machines=[*map(asdict, machines)])
        return
    rows = [
        [m.name, f"{m.gpus} x {m.gpu}", format_gib(m.memory_mib) if m.memory_mib else "", str(m.sm), m.fabric or ""]
        for m in machines
    ]
    print_table(["MACHINE", "GPUS", "MEMORY OF EACH", "SM", "FABRIC"], rows)


def fit(
    image: o.ImageOrReference,
    on: o.Targets,
    gpu_memory: Annotated[
        str | None, typer.Option("--gpu-memory", metavar="SIZE", help="What the job needs on each GPU, as 20GiB.")
    ] = None,
    driver: o.Driver = None,
    machine: o.MachineOption = None,
    sm: o.Sm = None,
    overrides: o.Set = None,
    base: o.Base = None,
    engine: o.EngineOption = None,
    as_json: o.Json = False,
) -> None:
    """Say which set-ups can run an image, and why not: SM, driver, fabric, and memory on each GPU.

    Example: hpcbuild fit mpi-cuda --on 2xml.p3.16xlarge,ml.p4d.24xlarge --gpu-memory 20GiB
    """
    project = o.find_project()
    targets = o.targets(project, on, machine)
    memory, branch = (
        None if gpu_memory is None else parse_mib(gpu_memory),
        None if driver is None else parse_driver(driver),
    )
    selection = o.Selection(image, o.only_one(sm), overrides, base, None)
    if selection.names_a_built_image():
        from hpcbuild.checks.runners import ContainerRunner
        from hpcbuild.checks.suite import read_manifest

        built = read_manifest(ContainerRunner(o.engine_with(image, engine), image))
        offer = ImageFacts(built.cuda, SmList(map(Sm.of, built.sm)), built.has_ptx, built.fabrics)
    else:
        plan = selection.unlocked(project)[1]
        print_warnings(plan.warnings)
        offer = ImageFacts(plan.cuda, plan.sm, plan.has_ptx, plan.fabrics)
    verdicts = [check_fit(offer, each, memory, branch) for each in targets]
    if as_json:
        print_json(ok=all(verdict.fits for verdict in verdicts), targets=[*map(asdict, verdicts)])
    for verdict in [] if as_json else verdicts:
        print_status("fits  " if verdict.fits else "unfit ", verdict.name, stderr=False)
        for line in (*verdict.reasons, *(f"note: {note}" for note in verdict.notes)):
            print_status(" " * 6, line, stderr=False)
    if not all(verdict.fits for verdict in verdicts):
        raise typer.Exit(VerificationError.exit_code)
