"""Sends training jobs to SageMaker, and waits for their ends."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hpcbuild.launch.sagemaker import Request
from hpcbuild.util.errors import BuildError, PrerequisiteError

POLL_SECONDS = 30
REFUSED = "Refused"  # not one of the service's states: the job was never made
_ENDS = ("Completed", "Failed", "Stopped", REFUSED)


@dataclass(frozen=True)
class JobResult:
    name: str
    job: str
    status: str
    reason: str = ""
    seconds: int | None = None
    difference_percent: float | None = None  # in time, from the first that completed


def submit(requests: Sequence[tuple[str, Request]], region: str | None, info: Callable[[str], None]) -> list[JobResult]:
    """Each request comes with the name of its set-up. One that is refused does not stop the others."""
    try:
        import boto3
        from botocore import exceptions
        from botocore.config import Config
    except ImportError:
        raise PrerequisiteError(
            "--submit needs boto3", "Install hpcbuild with its extra: hpcbuild[sagemaker]"
        ) from None

    outcomes: list[JobResult] = []
    try:
        client = boto3.Session(region_name=region).client("sagemaker", config=Config(retries={"mode": "standard"}))
        for name, request in requests:
            outcome = JobResult(name, request["TrainingJobName"], "InProgress")
            try:
                client.create_training_job(**request)
                info(f"{name}: started {outcome.job}")
            except exceptions.ClientError as refusal:
                outcome = replace(outcome, status=REFUSED, reason=refusal.response["Error"].get("Message", ""))
            outcomes.append(outcome)
        while True:
            outcomes[:] = [each if each.status in _ENDS else _asked(client, each, info) for each in outcomes]
            if all(each.status in _ENDS for each in outcomes):
                return _compared(outcomes)
            time.sleep(POLL_SECONDS)
    except (exceptions.NoCredentialsError, exceptions.NoRegionError, exceptions.ProfileNotFound) as lack:
        raise PrerequisiteError(f"cannot use AWS: {lack}", "Run `aws configure`, and pass --region.") from None
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise BuildError(f"SageMaker does not answer: {error}") from None
    finally:
        for each in outcomes:
            if each.status not in _ENDS:
                info(f"this job goes on, and is billed: aws sagemaker stop-training-job --training-job-name {each.job}")


def _asked(client: Any, outcome: JobResult, info: Callable[[str], None]) -> JobResult:
    found = client.describe_training_job(TrainingJobName=outcome.job)
    if (status := found["TrainingJobStatus"]) in _ENDS:
        info(f"{outcome.name}: {status.lower()}")
    return replace(
        outcome, status=status, reason=found.get("FailureReason", ""), seconds=found.get("TrainingTimeInSeconds")
    )


def _compared(outcomes: Sequence[JobResult]) -> list[JobResult]:
    """How soon a job failed says nothing of its speed."""
    times = [each.seconds if each.status == "Completed" else None for each in outcomes]
    first = next(filter(None, times), 0)
    return [
        replace(each, difference_percent=round((seconds / first - 1) * 100, 1)) if seconds else each
        for each, seconds in zip(outcomes, times, strict=True)
    ]
