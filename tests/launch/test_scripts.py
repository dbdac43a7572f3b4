"""Scripts for Slurm and Docker. srun and Apptainer are stand-ins here, and real in test_slurm."""

import json
import os
import resource
import subprocess
import sys

import pytest

from hpcbuild.launch import docker as docker_format
from tests.support.configs import AWKWARD, OLD, OLD_NAME

NOTE = """
import json, os, sys
print(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ)}), file=open("calls", "a"))
"""
VALUES = [f"--env=V{number}={value}" for number, value in enumerate(AWKWARD)]
ALLOCATION = {"SLURM_JOB_ID": "9", "SLURM_CPUS_ON_NODE": "96", "SLURM_JOB_NUM_NODES": "32"}


def calls_of(project, script, **env):
    project.write("note.py", NOTE)
    for name in ("srun", "apptainer", "docker"):
        project.program(name, f'exec {sys.executable} note.py "$@"')
    project.write("job", script.encode())
    subprocess.run(["shellcheck", "--shell=bash", "job"], check=True)
    subprocess.run(["bash", "job"], env=os.environ | ALLOCATION | env, check=True)
    assert not (project.root / "ran").exists()
    return [*map(json.loads, (project.root / "calls").read_text().splitlines())]


def test_the_dgx_2_job(project, monkeypatch):
    project.write(OLD_NAME, OLD)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")  # no engine
        script = project.run("launch", "reg.example.com/a/b:1", "--on", OLD_NAME, "--format", "sbatch", "--", "run").out
    assert {"#SBATCH --nodes=32", "#SBATCH --ntasks-per-node=16", "#SBATCH --time=08:00:00"} < {*script.splitlines()}
    checks, world, job = calls_of(project, script, DATADIR="/big data")
    assert {"--ntasks=32", "--ntasks-per-node=1"} < {*checks["argv"]}
    assert "hpcbuild test --here --require-gpu" in checks["argv"][-1]
    assert "mpi-allreduce-check" in world["argv"][-1]
    assert {*job["argv"]} > {
        "--mpi=pmix",
        "--cpu-bind=cores",
        "--cpus-per-task=6",
        "--container-image=reg.example.com#a/b:1",
        "--container-mounts=/big data:/data",
        "run",
    }
    [names] = [word.partition("=")[2].split(",") for word in job["argv"] if word.startswith("--container-env")]
    due = {"LR": "2.5", "DALI_CACHE_SIZE": "1024", "HOROVOD_CYCLE_TIME": "0.5", "MXNET_HOROVOD_NUM_GROUPS": "4"}
    assert {name: job["env"][name] for name in names}.items() > due.items()
    assert job["env"]["MELLANOX_VISIBLE_DEVICES"] == "all"


@pytest.mark.parametrize(
    ("runtime", "image"), [("pyxis", "a $b.sqsh"), ("apptainer", "it's.sif"), ("apptainer", "a:1")]
)
def test_awkward_values_reach_srun_unchanged(project, runtime, image):
    flags = ["--on", "2xdgx2", "--runtime", runtime, "--name", "a\nb", "--mount", "/a $b:/c d:ro", *VALUES]
    job = calls_of(project, project.run("launch", image, *flags, "--", "run", *AWKWARD).out)[-1]
    assert job["argv"][-len(AWKWARD) :] == AWKWARD
    prefix = "APPTAINERENV_" * (runtime == "apptainer")
    assert [job["env"][f"{prefix}V{number}"] for number in range(len(AWKWARD))] == AWKWARD
    assert any(word.endswith("=/a $b:/c d:ro") for word in job["argv"])


def test_docker_gets_the_devices_that_exist_and_the_limits_that_the_host_allows(project, monkeypatch):
    project.write(OLD_NAME, OLD)
    for name in ("rdma_cm", "uverbs1", "umad1"):
        directory = project.write(f"infiniband/{name}", "").parent
    monkeypatch.setattr(docker_format, "INFINIBAND", directory)
    monkeypatch.setattr(docker_format, "_daemon_may_raise_limits", lambda: False)
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (0, 4096 if kind == resource.RLIMIT_MEMLOCK else -1))
    outcome = project.run("launch", "a:1", "--on", OLD_NAME, "--format", "docker", "--", "run")
    [words] = [call["argv"] for call in calls_of(project, outcome.out)]
    assert [word.rpartition("/")[2] for word in words if word.startswith("--device")] == ["rdma_cm", "uverbs1", "umad1"]
    assert {"--gpus=all", "--ulimit=memlock=4096", "--ulimit=stack=67108864", "--env=LR=2.5"} < {*words}
    assert "2 of the 5 devices" in outcome.err


@pytest.mark.full
def test_the_docker_command_runs_here_and_awkward_values_arrive(project, docker):
    project.image("")
    project.write(OLD_NAME, OLD)
    show = " ".join(f'"$V{number}"' for number in range(len(AWKWARD)))
    command = ["sh", "-c", f'printf "%s\\0" "$LR" {show} "$@"', "sh", *AWKWARD]
    flags = ["--on", OLD_NAME, "--format", "docker", "--no-gpu", *VALUES]
    script = project.run("launch", project.build().tag, *flags, "--", *command).out
    subprocess.run(["shellcheck", "--shell=sh", "-"], input=script, text=True, check=True)
    said = subprocess.run(["sh", "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert said.split("\0")[:-1] == ["2.5", *AWKWARD, *AWKWARD]


@pytest.mark.parametrize(
    ("argv", "complaint"),
    [
        (["a:1"], "needs a command"),
        (["a.sif", "--", "run"], "--runtime apptainer"),
        (["A B", "--", "run"], "not an image reference"),
        (["a:1", "--mount", "a,b:/c", "--", "run"], "cannot mount"),
        (["a:1", "--env", "1=2", "--", "run"], "not NAME=VALUE"),
        (["a:1", "--time", "8h", "--", "run"], "is not a time"),
        (["a:1", "--submit", "--", "run"], "is for --format sagemaker"),
        (["a:1", "--on", "dgx1", "--", "run"], "one target"),
    ],
)
def test_bad_input(project, argv, complaint):
    assert complaint in project.refused("launch", "--on", "dgx2", *argv)
