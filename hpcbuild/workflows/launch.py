"""Describes the jobs that start an image on one or more targets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from hpcbuild.launch.distributed import RANK_VARIABLES, worker_command
from hpcbuild.launch.job import IB_DEVICES_VARIABLE, Launch
from hpcbuild.launch.sagemaker import Request, Training, training_request
from hpcbuild.launch.targets import Target
from hpcbuild.model.references import TAGGED_REFERENCE
from hpcbuild.util.errors import ConfigError
from hpcbuild.workflows.reporter import Reporter


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    """None selects the target's own value."""

    command: Sequence[str]
    name: str | None
    nodes: int | None
    ranks: int | None
    minutes: int | None
    env: Mapping[str, str]
    mounts: Sequence[str]
    uses_gpus: bool
    torchrun: bool = False


def plan_launch(image: str, target: Target, options: LaunchOptions, reporter: Reporter) -> Launch:
    for name in target.config.arrays if target.config else ():
        reporter.warn(f"{name} is a bash array, which cannot be exported. Pass its elements in the command")
    default_name = target.name if target.config else re.split(r"[:@]|\.s[qi]", PurePosixPath(image).name)[0]
    launch = Launch(
        image=image,
        target=target,
        command=worker_command(options.command) if options.torchrun and options.command else options.command,
        name=options.name or default_name,
        nodes=options.nodes or target.nodes,
        ranks=options.ranks or target.gpus_per_node,
        minutes=target.minutes if options.minutes is None else options.minutes,
        env={name: value for name, value in target.env.items() if name != IB_DEVICES_VARIABLE} | dict(options.env),
        mounts=options.mounts,
        uses_gpus=options.uses_gpus,
        torchrun=options.torchrun,
    )
    if launch.torchrun and (names := [name for name in RANK_VARIABLES if name in launch.env]):
        reporter.warn(f"torchrun will replace your value of {', '.join(names)}")
    if not launch.is_file and not re.fullmatch(rf"{TAGGED_REFERENCE}(@sha256:[0-9a-f]{{64}})?", image, re.ASCII):
        raise ConfigError(f"'{image}' is not an image reference", "Pass NAME:TAG, or the path of a .sif or .sqsh file.")
    return launch


def training_requests(launches: Sequence[Launch], training: Training, reporter: Reporter) -> list[Request]:
    requests = [training_request(launch, training, number) for number, launch in enumerate(launches, 1)]
    if ".dkr.ecr" not in launches[0].image:
        reporter.warn(f"{launches[0].image} is not in ECR, the registry that SageMaker pulls from")
    return requests
