"""Tests of the generated Slurm and Docker scripts, with stand-ins for srun and Apptainer (see also test_slurm)."""

import json
import os
import resource
import subprocess
import sys

import pytest

from hpcbuild.launch import docker as docker_format
from tests.support.configs import AWKWARD_VALUES, OLD_STYLE_CONFIG, OLD_STYLE_CONFIG_NAME

RECORDER = """
import json, os, sys
print(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ)}), file=open("calls", "a"))
"""
ENV_FLAGS = [f"--env=V{number}={value}" for number, value in enumerate(AWKWARD_VALUES)]
ALLOCATION = {"SLURM_JOB_ID": "9", "SLURM_CPUS_ON_NODE": "96", "SLURM_JOB_NUM_NODES": "32"}


def run_and_record_calls(project, script, **env):
    project.write("record.py", RECORDER)
    for name in ("srun", "apptainer", "docker"):
        project.program(name, f'exec {sys.executable} record.py "$@"')
    project.write("job", script.encode())
    subprocess.run(["shellcheck", "--shell=bash", "job"], check=True)
    subprocess.run(["bash", "job"], env=os.environ | ALLOCATION | env, check=True)
    assert not (project.root / "ran").exists()
    return [*map(json.loads, (project.root / "calls").read_text().splitlines())]


def test_sbatch_script_follows_a_dgx2_run_config(project, monkeypatch):
    project.write(OLD_STYLE_CONFIG_NAME, OLD_STYLE_CONFIG)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")  # launch must work without an engine
        script = project.run(
            "launch", "reg.example.com/a/b:1", "--on", OLD_STYLE_CONFIG_NAME, "--format", "sbatch", "--", "run"
        ).out
    assert {"#SBATCH --nodes=32", "#SBATCH --ntasks-per-node=16", "#SBATCH --time=08:00:00"} < {*script.splitlines()}
    checks, world_check, job = run_and_record_calls(project, script, DATADIR="/big data")
    assert {"--ntasks=32", "--ntasks-per-node=1"} < {*checks["argv"]}
    assert "hpcbuild test --here --require-gpu" in checks["argv"][-1]
    assert "mpi-allreduce-check" in world_check["argv"][-1]
    assert {*job["argv"]} > {
        "--mpi=pmix",
        "--cpu-bind=cores",
        "--cpus-per-task=6",
        "--container-image=reg.example.com#a/b:1",
        "--container-mounts=/big data:/data",
        "run",
    }
    [names] = [
        argument.partition("=")[2].split(",") for argument in job["argv"] if argument.startswith("--container-env")
    ]
    expected = {"LR": "2.5", "DALI_CACHE_SIZE": "1024", "HOROVOD_CYCLE_TIME": "0.5", "MXNET_HOROVOD_NUM_GROUPS": "4"}
    assert {name: job["env"][name] for name in names}.items() > expected.items()
    assert job["env"]["MELLANOX_VISIBLE_DEVICES"] == "all"


@pytest.mark.parametrize(
    ("runtime", "image"), [("pyxis", "a $b.sqsh"), ("apptainer", "it's.sif"), ("apptainer", "a:1")]
)
def test_special_characters_reach_srun_unchanged(project, runtime, image):
    flags = ["--on", "2xdgx2", "--runtime", runtime, "--name", "a\nb", "--mount", "/a $b:/c d:ro", *ENV_FLAGS]
    job = run_and_record_calls(project, project.run("launch", image, *flags, "--", "run", *AWKWARD_VALUES).out)[-1]
    assert job["argv"][-len(AWKWARD_VALUES) :] == AWKWARD_VALUES
    prefix = "APPTAINERENV_" * (runtime == "apptainer")
    assert [job["env"][f"{prefix}V{number}"] for number in range(len(AWKWARD_VALUES))] == AWKWARD_VALUES
    assert any(argument.endswith("=/a $b:/c d:ro") for argument in job["argv"])


def test_docker_command_uses_only_the_devices_and_limits_available_on_the_host(project, monkeypatch):
    project.write(OLD_STYLE_CONFIG_NAME, OLD_STYLE_CONFIG)
    for name in ("rdma_cm", "uverbs1", "umad1"):
        directory = project.write(f"infiniband/{name}", "").parent
    monkeypatch.setattr(docker_format, "INFINIBAND", directory)
    monkeypatch.setattr(docker_format, "_daemon_can_raise_limits", lambda: False)
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (0, 4096 if kind == resource.RLIMIT_MEMLOCK else -1))
    outcome = project.run("launch", "a:1", "--on", OLD_STYLE_CONFIG_NAME, "--format", "docker", "--", "run")
    [arguments] = [call["argv"] for call in run_and_record_calls(project, outcome.out)]
    assert [argument.rpartition("/")[2] for argument in arguments if argument.startswith("--device")] == [
        "rdma_cm",
        "uverbs1",
        "umad1",
    ]
    assert {"--gpus=all", "--ulimit=memlock=4096", "--ulimit=stack=67108864", "--env=LR=2.5"} < {*arguments}
    assert "2 of the 5 devices" in outcome.err


@pytest.mark.full
def test_docker_command_runs_and_preserves_special_characters(project, docker):
    project.image("")
    project.write(OLD_STYLE_CONFIG_NAME, OLD_STYLE_CONFIG)
    references = " ".join(f'"$V{number}"' for number in range(len(AWKWARD_VALUES)))
    command = ["sh", "-c", f'printf "%s\\0" "$LR" {references} "$@"', "sh", *AWKWARD_VALUES]
    flags = ["--on", OLD_STYLE_CONFIG_NAME, "--format", "docker", "--no-gpu", *ENV_FLAGS]
    script = project.run("launch", project.build().tag, *flags, "--", *command).out
    subprocess.run(["shellcheck", "--shell=sh", "-"], input=script, text=True, check=True)
    output = subprocess.run(["sh", "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert output.split("\0")[:-1] == ["2.5", *AWKWARD_VALUES, *AWKWARD_VALUES]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["a:1"], "requires a command"),
        (["a.sif", "--", "run"], "--runtime apptainer"),
        (["A B", "--", "run"], "not an image reference"),
        (["a:1", "--mount", "a,b:/c", "--", "run"], "invalid --mount argument 'a,b:/c'"),
        (["a:1", "--env", "1=2", "--", "run"], "invalid --env argument '1=2'"),
        (["a:1", "--time", "8h", "--", "run"], "invalid time limit '8h'"),
        (["a:1", "--submit", "--", "run"], "--submit requires --format sagemaker"),
        (["a:1", "--on", "dgx1", "--", "run"], "Pass a single target to --on"),
    ],
)
def test_invalid_input_is_rejected(project, argv, message):
    assert message in project.rejected("launch", "--on", "dgx2", *argv)
