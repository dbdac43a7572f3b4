"""The CreateTrainingJob request for a job, held to the service's limits. botocore checks only their lower ends."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hpcbuild.launch.job import Launch
from hpcbuild.util.errors import ConfigError

Request = dict[str, Any]

MAX_ITEMS = {"HyperParameters": 100, "Environment": 100, "InputDataConfig": 20, "ContainerArguments": 100}
MAX_LENGTHS = {
    "TrainingJobName": 63,
    "TrainingImage": 255,
    "RoleArn": 2048,
    "S3Uri": 1024,
    "ChannelName": 64,
    "ContainerArgument": 256,
    "HyperParameterKey": 256,
    "HyperParameterValue": 2500,
    "TrainingEnvironmentKey": 512,
    "TrainingEnvironmentValue": 512,
}
_FORMATS = {
    "RoleArn": (r"arn:aws[a-z-]*:iam::[0-9]{12}:role/?[\w+=,.@/-]+", "a role, as arn:aws:iam::ACCOUNT:role/NAME"),
    "S3Uri": (r"(https|s3)://[^/]+/?.*", "an address such as s3://bucket/folder"),
    "ChannelName": (r"[\w.-]+", "a name of letters, digits and ._-"),
    "ContainerArgument": (r".*", "one line"),
    "HyperParameterValue": (r".*", "one line"),
}
_MINUTES_PER_DAY = 24 * 60
_MAX_DAYS = 28


@dataclass(frozen=True)
class Training:
    role: str
    output_path: str
    hyperparameters: Mapping[str, str]
    channels: Mapping[str, str]
    volume_gb: int


def training_request(launch: Launch, training: Training, number: int) -> Request:
    machine, minutes = launch.target.machine, launch.minutes or _MINUTES_PER_DAY
    if launch.is_file or launch.mounts:
        raise ConfigError("SageMaker takes no image file and no --mount", "Push the image to ECR, and use --channel.")
    if not machine.name.startswith("ml.") or machine.name.endswith(".metal"):
        raise ConfigError(f"SageMaker does not train on {machine.name}", "Name one of its types, as ml.p4d.24xlarge.")
    if minutes > _MAX_DAYS * _MINUTES_PER_DAY:
        raise ConfigError(f"SageMaker stops a job after {_MAX_DAYS} days at most", "Give a shorter --time.")
    mpi = {"sagemaker_mpi_enabled": "true", "sagemaker_mpi_num_of_processes_per_host": str(launch.ranks)}
    # The toolkit reads each as JSON, in which False would be a text, and so true.
    user_hyperparameters = {
        key: value.lower() if value in ("True", "False") else value for key, value in training.hyperparameters.items()
    }
    entrypoint = {"ContainerEntrypoint": ["train"], "ContainerArguments": [*launch.command]} if launch.command else {}
    request = {
        "TrainingJobName": _job_name(launch, number),
        "RoleArn": training.role,
        "AlgorithmSpecification": {"TrainingImage": launch.image, "TrainingInputMode": "File", **entrypoint},
        "HyperParameters": {**(mpi if launch.nodes * launch.ranks > 1 else {}), **user_hyperparameters},
        "Environment": dict(launch.env),
        "InputDataConfig": [_channel(name, uri) for name, uri in training.channels.items()],
        "OutputDataConfig": {"S3OutputPath": training.output_path},
        "ResourceConfig": {
            "InstanceType": machine.name,
            "InstanceCount": launch.nodes,
            "VolumeSizeInGB": training.volume_gb,
        },
        "StoppingCondition": {"MaxRuntimeInSeconds": minutes * 60},
    }
    if errors := [*_validation_errors(request, launch, training)]:
        raise ConfigError(
            "\n  ".join(["SageMaker would refuse this job:", *errors]), "Put long values in a channel's file."
        )
    return {key: value for key, value in request.items() if value}


def _channel(name: str, uri: str) -> Request:
    source = {"S3DataType": "S3Prefix", "S3Uri": uri, "S3DataDistributionType": "FullyReplicated"}
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}}


def _job_name(launch: Launch, number: int) -> str:
    """A name can be used only once in an account."""
    suffix = (
        f"{launch.nodes}x{launch.target.machine.name[3:27]}-{time.strftime('%y%m%d-%H%M%S', time.gmtime())}-{number}"
    )
    return re.sub(
        r"[^A-Za-z0-9]+", "-", f"{launch.name[: MAX_LENGTHS['TrainingJobName'] - 1 - len(suffix)]}-{suffix}"
    ).strip("-")


def _validation_errors(request: Request, launch: Launch, training: Training) -> Iterator[str]:
    for key, limit in MAX_ITEMS.items():
        if (count := len(request.get(key, launch.command))) > limit:
            yield f"{key} has {count} entries, and may have {limit}"
    values = [
        ("TrainingImage", "the image", launch.image),
        ("RoleArn", "--role", training.role),
        ("S3Uri", "--output-path", training.output_path),
        *(
            ("ContainerArgument", f"word {position} of the command", argument)
            for position, argument in enumerate(launch.command, 1)
        ),
    ]
    for label, pairs, shapes in (
        ("channel", training.channels, ("ChannelName", "S3Uri")),
        ("hyperparameter", request["HyperParameters"], ("HyperParameterKey", "HyperParameterValue")),
        ("variable", launch.env, ("TrainingEnvironmentKey", "TrainingEnvironmentValue")),
    ):
        values += [
            (shape, f"the {label} {pair[0][:40]}", value)
            for pair in pairs.items()
            for shape, value in zip(shapes, pair, strict=True)
        ]
    for shape, label, value in values:
        if len(value) > MAX_LENGTHS[shape]:
            yield f"{label} has {len(value)} characters, and may have {MAX_LENGTHS[shape]}"
        elif shape in _FORMATS and not re.fullmatch(_FORMATS[shape][0], value, re.ASCII):
            yield f"{label}: {value!r} is not {_FORMATS[shape][1]}"
