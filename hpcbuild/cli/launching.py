"""launch."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.output import print_json, print_status, print_table, print_warnings, with_schema, write_document
from hpcbuild.launch import sagemaker, submission
from hpcbuild.launch.docker import docker_run
from hpcbuild.launch.job import DEVICES, Launch, parse_mount, parse_pairs
from hpcbuild.launch.slurm import sbatch
from hpcbuild.launch.targets import Target, parse_minutes
from hpcbuild.model.references import TAGGED
from hpcbuild.util.errors import BuildError, ConfigError, VerificationError
from hpcbuild.util.units import format_duration


class Format(StrEnum):
    sbatch = "sbatch"
    docker = "docker"
    sagemaker = "sagemaker"


class Runtime(StrEnum):
    pyxis = "pyxis"
    apptainer = "apptainer"


class Pmi(StrEnum):
    pmix = "pmix"
    pmi2 = "pmi2"
    none = "none"


def launch(
    reference: Annotated[str, typer.Argument(metavar="REF", help="An image, or its .sif or .sqsh file.")],
    on: o.Targets,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="What each rank runs.")] = None,
    format: Annotated[Format, typer.Option("--format", help="What to write.")] = Format.sbatch,
    machine: o.MachineOption = None,
    name: Annotated[str | None, typer.Option("--name", help="The job's name.")] = None,
    nodes: Annotated[int | None, typer.Option("--nodes", min=1, help="In place of the target's.")] = None,
    ranks: Annotated[int | None, typer.Option("--ranks", min=1, help="On each node. By default, one a GPU.")] = None,
    time: Annotated[str | None, typer.Option("--time", help="Minutes, or HOURS:MINUTES:SECONDS.")] = None,
    env: o.Env = None,
    mounts: Annotated[list[str] | None, typer.Option("--mount", metavar="HOST:INSIDE[:ro]", help="A folder.")] = None,
    no_gpu: Annotated[bool, typer.Option("--no-gpu", help="To try it on nodes that have none.")] = False,
    runtime: Annotated[Runtime | None, typer.Option("--runtime", help="sbatch: by default, pyxis.")] = None,
    pmi: Annotated[Pmi | None, typer.Option("--mpi", help="sbatch: by default, pmix.")] = None,
    no_preflight: Annotated[bool, typer.Option("--no-preflight", help="sbatch: run no checks first.")] = False,
    role: Annotated[str | None, typer.Option("--role", metavar="ARN", help="SageMaker: the job's role.")] = None,
    output_path: Annotated[
        str | None, typer.Option("--output-path", metavar="S3URI", help="SageMaker: where the model goes.")
    ] = None,
    hyperparameters: Annotated[
        list[str] | None, typer.Option("--hyperparameter", metavar="NAME=VALUE", help="SageMaker: may be repeated.")
    ] = None,
    channels: Annotated[
        list[str] | None, typer.Option("--channel", metavar="NAME=S3URI", help="SageMaker: input data.")
    ] = None,
    volume: Annotated[int | None, typer.Option("--volume-gb", min=1, help="SageMaker: by default, 30.")] = None,
    submit: Annotated[bool, typer.Option("--submit", help="SageMaker: send the jobs, wait, and compare.")] = False,
    region: Annotated[str | None, typer.Option("--region", help="SageMaker: for --submit.")] = None,
    output: o.Output = None,
    as_json: Annotated[bool, typer.Option("--json", help="SageMaker: print the result as JSON.")] = False,
) -> None:
    """Write the job that starts an image: for Slurm, Docker or SageMaker. Needs no engine and no registry.

    Example: hpcbuild launch solver.sif --on 4xdgx2 --runtime apptainer -- solver --steps 100
    """
    only_for: dict[Format, dict[str, object]] = {
        Format.sbatch: {"--runtime": runtime, "--mpi": pmi, "--no-preflight": no_preflight},
        Format.sagemaker: {"--role": role, "--output-path": output_path, "--hyperparameter": hyperparameters}
        | {"--channel": channels, "--volume-gb": volume, "--submit": submit, "--region": region, "--json": as_json},
    }
    for other, flags in only_for.items():
        if other != format and (flag := next((flag for flag, value in flags.items() if value), None)):
            raise ConfigError(f"{flag} is for --format {other}", "Leave it out.")
    given, minutes = parse_pairs("--env", env or ()), None if time is None else parse_minutes(time)
    launches = [
        Launch(
            image=reference,
            target=target,
            command=command or (),
            name=name
            or (target.name if target.config else re.split(r"[:@]|\.s[qi]", PurePosixPath(reference).name)[0]),
            nodes=nodes or target.nodes,
            ranks=ranks or target.gpus_per_node,
            minutes=target.minutes if minutes is None else minutes,
            env=_environment(target, given),
            mounts=[*map(parse_mount, mounts or ())],
            uses_gpus=not no_gpu,
        )
        for target in o.targets(o.find_project(), on, machine, {**os.environ, **given})
    ]
    first = launches[0]
    if not first.is_file and not re.fullmatch(rf"{TAGGED}(@sha256:[0-9a-f]{{64}})?", reference, re.ASCII):
        raise ConfigError(f"'{reference}' is not an image reference", "Give NAME:TAG, or the path of its file.")
    if format == Format.sagemaker:
        if not (role and output_path):
            raise ConfigError("a training job needs --role and --output-path", "Give the role's ARN, and s3://BUCKET.")
        pairs = (
            parse_pairs("--hyperparameter", hyperparameters or (), ".+"),
            parse_pairs("--channel", channels or (), ".+"),
        )
        training = sagemaker.Training(role, output_path, *pairs, volume or 30)
        requests = [sagemaker.training_request(each, training, number) for number, each in enumerate(launches, 1)]
        if ".dkr.ecr" not in reference:
            print_warnings([f"{reference} is not in ECR, which SageMaker pulls from"])
        if output or not submit:
            whole = with_schema(requests=requests) if as_json else requests if requests[1:] else requests[0]
            write_document(json.dumps(whole, indent=2) + "\n", output)
        if submit:
            named = [(each.target.name, request) for each, request in zip(launches, requests, strict=True)]
            _report(submission.submit(named, region, lambda text: print_status("...", text)), as_json)
    elif launches[1:]:
        raise ConfigError(f"--format {format} writes one job", "Name one target.")
    elif format == Format.docker:
        write_document(docker_run(first, lambda text: print_warnings([text]), with_mpirun=bool(ranks)), output)
    else:
        write_document(sbatch(first, runtime or Runtime.pyxis, pmi or Pmi.pmix, preflight=not no_preflight), output)


def _environment(target: Target, given: Mapping[str, str]) -> dict[str, str]:
    arrays = target.config.arrays if target.config else ()
    print_warnings(
        f"{name} is an array, which no environment can hold. Give its words in the command" for name in arrays
    )
    return {name: value for name, value in target.env.items() if name != DEVICES} | dict(given)


def _report(outcomes: Sequence[submission.JobResult], as_json: bool) -> None:
    statuses = {outcome.status for outcome in outcomes}
    if as_json:
        print_json(ok=statuses == {"Completed"}, jobs=[*map(asdict, outcomes)])
    else:
        print_table(["SET-UP", "OUTCOME", "TIME", "DIFFERENCE", "REASON"], map(_row, outcomes))
    if statuses != {"Completed"}:
        raise typer.Exit((BuildError if submission.REFUSED in statuses else VerificationError).exit_code)


def _row(outcome: submission.JobResult) -> list[str]:
    time, percent = format_duration(outcome.seconds) if outcome.seconds else "", outcome.difference_percent
    return [outcome.name, outcome.status.lower(), time, "" if percent is None else f"{percent:+.1f}%", outcome.reason]
