"""Tests of SageMaker training requests, against botocore's service model and moto."""

import json
import socket
import sys

import boto3
import botocore.session
import pytest
from botocore.validate import validate_parameters
from moto import mock_aws
from moto.sagemaker.models import SageMakerModelBackend

from hpcbuild.launch import sagemaker, submission
from tests.support.interface import assert_matches_interface, key_paths

IMAGE = "123456789012.dkr.ecr.us-east-1.amazonaws.com/trainer:1"
ACCOUNT_FLAGS = ["--role", "arn:aws:iam::123456789012:role/train", "--output-path", "s3://bucket/out"]
HYPERPARAMETERS = {"activation_checkpointing": "1", "microbatches": "4", "active_microbatches": "4", "max_steps": "80"}
LAUNCH_ONE = ["launch", IMAGE, "--format", "sagemaker", *ACCOUNT_FLAGS, "--on", "ml.p4d.24xlarge"]
LAUNCH_THREE = [*LAUNCH_ONE[:-1], "2xml.p3.16xlarge,ml.p3dn.24xlarge,ml.p4d.24xlarge"]
LAUNCH_THREE += [f"--hyperparameter={name}={value}" for name, value in HYPERPARAMETERS.items()]


@pytest.fixture(autouse=True)
def no_sockets(monkeypatch):
    """Fail on any network access, in addition to the unreachable endpoints that conftest sets for every test."""
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, lambda *arguments, **keywords: pytest.fail("unexpected network access"))


@pytest.fixture
def aws(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # moto recognizes services by their default endpoint URLs
    monkeypatch.setattr(submission, "POLL_SECONDS", 0)
    with mock_aws():
        yield boto3.client("sagemaker", region_name="us-east-1")


@pytest.fixture(scope="module")
def model():
    return botocore.session.Session().get_service_model("sagemaker")


def test_each_target_gets_a_valid_request(project, model):
    requests = project.run(
        *LAUNCH_THREE, "--channel=train=s3://b/d", "--hyperparameter=x=False", "--", "run", "a b"
    ).json
    for request in requests:
        validate_parameters(request, model.operation_model("CreateTrainingJob").input_shape)
        assert (
            request["HyperParameters"].items()
            > {**HYPERPARAMETERS, "x": "false", "sagemaker_mpi_enabled": "true"}.items()
        )
    shapes = [(r["ResourceConfig"]["InstanceCount"], r["ResourceConfig"]["InstanceType"]) for r in requests]
    assert shapes == [(2, "ml.p3.16xlarge"), (1, "ml.p3dn.24xlarge"), (1, "ml.p4d.24xlarge")]
    assert len({request["TrainingJobName"] for request in requests}) == 3


def test_limits_match_the_botocore_service_model(model):
    shapes = {"TrainingImage": "AlgorithmImage", "ContainerArgument": "TrainingContainerArgument"}
    shapes |= {"Environment": "TrainingEnvironmentMap", "ContainerArguments": "TrainingContainerArguments"}
    limits = sagemaker.MAX_LENGTHS | sagemaker.MAX_ITEMS
    assert {name: model.shape_for(shapes.get(name, name)).metadata["max"] for name in limits} == limits


def test_all_request_errors_are_reported_together(project):
    too_many = [f"--hyperparameter=h{number}=1" for number in range(100)]
    stderr = project.rejected(
        *LAUNCH_ONE, *too_many, "--env=A=" + "x" * 513, "--role=me", "--channel=a b=s3://b", "--", "x" * 257
    )
    for message in ("HyperParameters has 102", "variable A has 513", "--role: 'me'", "channel a b", "argument 1 of"):
        assert message in stderr
    assert "28 days" in project.rejected(*LAUNCH_ONE, "--time", "29-0")
    assert "dgx2 is not a SageMaker training instance type" in project.rejected(*LAUNCH_ONE[:-1], "dgx2")
    assert len(project.run(*LAUNCH_ONE, "--name", "é" + "n" * 99).json["TrainingJobName"]) <= 63


def test_submit_creates_the_training_jobs(project, aws):
    result = project.run(*LAUNCH_THREE, "--submit", "--region", "us-east-1", "--json").json
    assert_matches_interface("submit-json", key_paths("launch", result))
    jobs = result["jobs"]
    described = [aws.describe_training_job(TrainingJobName=job["job"]) for job in jobs]
    assert [job["ResourceConfig"]["InstanceCount"] for job in described] == [2, 1, 1]
    assert all(job["HyperParameters"].items() > HYPERPARAMETERS.items() for job in described)


def test_submit_waits_for_the_jobs_and_compares_their_times(project, aws, monkeypatch):
    """moto completes every job immediately with the same result, so this test scripts the final states."""
    final_states = {
        "ml.p3.16xlarge": {"TrainingJobStatus": "Failed", "FailureReason": "out of memory", "TrainingTimeInSeconds": 9},
        "ml.p3dn.24xlarge": {"TrainingTimeInSeconds": 1000},
        "ml.p4d.24xlarge": {"TrainingTimeInSeconds": 781},
    }
    describe, polled = SageMakerModelBackend.describe_training_job, []

    def scripted(backend, name):
        polled.append(name)
        job = describe(backend, name)
        is_finished = polled.count(name) > 2
        return job | (
            final_states[job["ResourceConfig"]["InstanceType"]] if is_finished else {"TrainingJobStatus": "InProgress"}
        )

    monkeypatch.setattr(SageMakerModelBackend, "describe_training_job", scripted)
    _, failed, slower, faster = project.run(*LAUNCH_THREE, "--submit", "--region", "us-east-1", code=1).out.splitlines()
    assert "out of memory" in failed
    assert "%" not in failed
    assert (slower.split()[-1], faster.split()[-1]) == ("+0.0%", "-21.9%")


def test_missing_region_or_boto3_is_reported(project, aws, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)
    assert "--region" in project.run(*LAUNCH_ONE, "--submit", code=3).err
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert "hpcbuild[sagemaker]" in project.run(*LAUNCH_ONE, "--submit", code=3).err
    project.run(*LAUNCH_ONE, "-o", "request.json")
    assert json.loads((project.root / "request.json").read_text())["RoleArn"] == ACCOUNT_FLAGS[1]
