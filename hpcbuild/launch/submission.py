"""Submits training jobs to SageMaker and waits for them to finish."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hpcbuild.launch.sagemaker import Request
from hpcbuild.util.errors import BuildError, PrerequisiteError

POLL_SECONDS = 30
REFUSED = "Refused"  # not a SageMaker status: the request was rejected, so no job was created
_FINAL_STATUSES = ("Completed", "Failed", "Stopped", REFUSED)


@dataclass(frozen=True)
class JobResult:
    name: str
    job: str
    status: str
    reason: str = ""
    seconds: int | None = None
    difference_percent: float | None = None  # duration relative to the first completed job in the list


def submit(requests: Sequence[tuple[str, Request]], region: str | None, info: Callable[[str], None]) -> list[JobResult]:
    """Submit each (target name, request) pair and wait for all the jobs. A rejection does not stop the others."""
    try:
        import boto3
        from botocore import exceptions
        from botocore.config import Config
    except ImportError:
        raise PrerequisiteError(
            "--submit requires boto3, which is not installed", "Install hpcbuild with the `hpcbuild[sagemaker]` extra."
        ) from None

    results: list[JobResult] = []
    try:
        client = boto3.Session(region_name=region).client("sagemaker", config=Config(retries={"mode": "standard"}))
        for name, request in requests:
            result = JobResult(name, request["TrainingJobName"], "InProgress")
            try:
                client.create_training_job(**request)
                info(f"{name}: started {result.job}")
            except exceptions.ClientError as error:
                result = replace(result, status=REFUSED, reason=error.response["Error"].get("Message", ""))
            results.append(result)
        while True:
            results[:] = [
                result if result.status in _FINAL_STATUSES else _poll(client, result, info) for result in results
            ]
            if all(result.status in _FINAL_STATUSES for result in results):
                return _with_time_differences(results)
            time.sleep(POLL_SECONDS)
    except (exceptions.NoCredentialsError, exceptions.NoRegionError, exceptions.ProfileNotFound) as error:
        raise PrerequisiteError(f"AWS is not configured: {error}", "Run `aws configure`, and pass --region.") from None
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise BuildError(f"the request to SageMaker failed: {error}") from None
    finally:
        for result in results:
            if result.status not in _FINAL_STATUSES:
                stop_command = f"aws sagemaker stop-training-job --training-job-name {result.job}"
                info(f"this job is still running and being billed. To stop it, run: {stop_command}")


def _poll(client: Any, result: JobResult, info: Callable[[str], None]) -> JobResult:
    description = client.describe_training_job(TrainingJobName=result.job)
    if (status := description["TrainingJobStatus"]) in _FINAL_STATUSES:
        info(f"{result.name}: {status.lower()}")
    return replace(
        result,
        status=status,
        reason=description.get("FailureReason", ""),
        seconds=description.get("TrainingTimeInSeconds"),
    )


def _with_time_differences(results: Sequence[JobResult]) -> list[JobResult]:
    """Compare the durations of the completed jobs. The duration of a failed job says nothing about its speed."""
    times = [result.seconds if result.status == "Completed" else None for result in results]
    baseline = next(filter(None, times), 0)
    return [
        replace(result, difference_percent=round((seconds / baseline - 1) * 100, 1)) if seconds else result
        for result, seconds in zip(results, times, strict=True)
    ]
