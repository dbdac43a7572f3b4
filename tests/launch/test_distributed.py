"""The variables of torch.distributed and --torchrun, in jobs for pyxis, Docker and SageMaker (see also test_slurm)."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.support.configs import AWKWARD_VALUES
from tests.support.ranks import PRINT_RANK, TORCHRUN_RECORDER, expected_ranks, printed_ranks, torchrun_calls

# A stand-in for srun on two nodes. It runs the tasks in turn, with the variables that srun(1) documents. As under pyxis
# (NVIDIA/pyxis, pyxis_slurmstepd.c at a35027c), a task inherits the environment of the job. There is no container.
SRUN = """
while [ "${1#--}" != "$1" ]; do
  case $1 in --ntasks-per-node=*) each=${1#*=} ;; esac
  shift
done
for task in $(seq 0 $((2 * each - 1))); do
  SLURM_PROCID=$task SLURM_LOCALID=$((task % each)) SLURM_NTASKS=$((2 * each)) "$@" || exit
done"""
# A stand-in for the two queries of scontrol(1). A node's address differs from its name.
SCONTROL = """
case "$2 $3" in
  "hostnames gpu[3-4]") printf 'gpu3\\ngpu4\\n' ;;
  "node gpu3") printf 'NodeName=gpu3 Arch=x86_64\\n   NodeAddr=192.0.2.3 NodeHostName=host3 Version=22.05.8\\n' ;;
  *) exit 1 ;;
esac"""
ALLOCATION = {"SLURM_CPUS_ON_NODE": "96", "SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_NODELIST": "gpu[3-4]"}
SAGEMAKER_FLAGS = ["--format=sagemaker", "--role=arn:aws:iam::123456789012:role/a", "--output-path=s3://a"]


@pytest.fixture
def pyxis_job(project):
    """A function that runs a job with three ranks on each of two nodes, and returns its output."""
    project.program("srun", SRUN)
    project.program("scontrol", SCONTROL)
    project.program("python3", f'exec {sys.executable} "$@"')
    project.write("torch/__init__.py", "")
    project.write("torch/distributed/run.py", TORCHRUN_RECORDER)

    def run(*argv, **env):
        project.run("launch", "a:1", "--on=2xdgx2", "--ranks=3", "--no-preflight", "--output=job", *argv)
        subprocess.run(["shellcheck", "job"], check=True)
        env = os.environ | ALLOCATION | {"SLURM_JOB_ID": "9"} | env
        return subprocess.run(["bash", "job"], env=env, check=True, stdout=subprocess.PIPE, text=True).stdout

    return run


def test_each_rank_gets_the_variables_under_pyxis(pyxis_job):
    ranks = printed_ranks(pyxis_job("--", "sh", "-c", PRINT_RANK, RANK="5", WORLD_SIZE="1"))
    assert ranks == expected_ranks(2, 3, "192.0.2.3", ranks[0][-1])
    assert 1024 < int(ranks[0][-1]) < 32768


def test_the_values_of_the_user_win(pyxis_job):
    flags = ["--env=MASTER_ADDR=a b", "--env=LOCAL_RANK=0"]
    ranks = printed_ranks(pyxis_job(*flags, "--", "sh", "-c", PRINT_RANK, MASTER_ADDR="other", MASTER_PORT="1234"))
    assert ranks == [[str(rank), "0", "6", "3", "a b", "1234"] for rank in range(6)]


def test_a_job_takes_neither_the_port_of_another_job_nor_a_port_in_use(pyxis_job):
    def port(job):
        return printed_ranks(pyxis_job("--", "sh", "-c", PRINT_RANK, SLURM_JOB_ID=job))[0][-1]

    first, second = port("9"), port("10")
    assert first != second
    with socket.create_server(("127.0.0.1", int(first))):
        assert port("9") not in (first, second)


def test_the_node_name_is_the_address_if_slurm_hides_its_nodes(pyxis_job, project):
    project.program("scontrol", '[ "$2" = hostnames ] && echo gpu3')
    assert printed_ranks(pyxis_job("--", "sh", "-c", PRINT_RANK))[0][4] == "gpu3"


def test_the_ranks_of_a_nested_mpirun_do_not_inherit_one_rank(pyxis_job, project):
    project.program("mpirun", PRINT_RANK)
    assert {tuple(rank[:5]) for rank in printed_ranks(pyxis_job("--", "mpirun"))} == {("", "", "", "", "192.0.2.3")}


def test_python_settings_of_the_host_stay_out_unless_they_are_passed(pyxis_job):
    command = ["--", "sh", "-c", 'echo "$PYTHONPATH,$PYTHONHOME,$PYTHONNOUSERSITE"']
    host = {"PYTHONPATH": "/host", "PYTHONHOME": "/host"}
    assert {*pyxis_job(*command, **host).split()} == {",,1"}
    assert {*pyxis_job("--env=PYTHONPATH=/code", "--env=PYTHONNOUSERSITE=", *command, **host).split()} == {"/code,,"}


@pytest.mark.parametrize(
    ("command", "worker"),
    [
        ("python3 train.py", "python3 -u train.py"),
        ("train.py", "python3 -u train.py"),
        ("python -m pkg", "python3 -u -m pkg"),
        ("-m pkg", "python3 -u -m pkg"),
        ("bash train.sh", "bash train.sh"),
    ],
)
def test_each_node_starts_one_torchrun(pyxis_job, command, worker):
    calls = torchrun_calls(pyxis_job("--torchrun", "--env=MASTER_PORT=1234", "--", *command.split(), *AWKWARD_VALUES))
    options = {"nnodes": "2", "nproc_per_node": "3", "master_addr": "192.0.2.3", "master_port": "1234"}
    assert calls == [(options | {"node_rank": node}, [*worker.split(), *AWKWARD_VALUES]) for node in "01"]


def test_torchrun_runs_in_the_interpreter_of_the_command(pyxis_job, project):
    project.write("my env/python3.12", '#!/bin/sh\necho "my python $2"', executable=True)
    assert pyxis_job("--torchrun", "--", "my env/python3.12", "train.py") == "my python torch.distributed.run\n" * 2


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "requires a command"),
        (["--format=docker"], "requires a command"),
        (["--mpi=pmix", "--", "train.py"], "Remove --mpi or --torchrun"),
        (["--", "torchrun", "train.py"], "cannot run torchrun"),
        (["--", "python3", "-u", "-m", "torch.distributed.run", "train.py"], "cannot run torch.distributed.run"),
        (["--", "/usr/bin/mpirun", "train.py"], "cannot run mpirun"),
        (["--", "--max-restarts=3", "train.py"], "--env PET_MAX_RESTARTS=3"),
    ],
)
def test_invalid_use_of_torchrun_is_rejected(project, argv, message):
    assert message in project.rejected("launch", "a:1", "--on=dgx2", "--torchrun", *argv)


def test_values_that_torchrun_replaces_are_reported(project):
    outcome = project.run("launch", "a:1", "--on=dgx2", "--torchrun", "--env=RANK=1", "--", "train.py")
    assert "torchrun will replace your value of RANK" in outcome.err


def test_sagemaker_request_asks_for_torchrun_instead_of_mpi(project):
    argv = ["launch", "a:1", "--on=2xml.p4d.24xlarge", *SAGEMAKER_FLAGS, "--torchrun", "--", "train.py"]
    request = project.run(*argv).json
    assert request["HyperParameters"] == {
        "sagemaker_torch_distributed_enabled": "true",
        "sagemaker_mpi_num_of_processes_per_host": "8",
    }
    assert request["AlgorithmSpecification"]["ContainerArguments"] == ["python3", "-u", "train.py"]


@pytest.fixture(scope="module")
def images(site, tmp_path_factory):
    """Images with and without MPI."""
    directory = tmp_path_factory.mktemp("images")
    (directory / "run.py").write_text(TORCHRUN_RECORDER)
    (directory / "mpi.toml").write_text('base = "debian:12"\npackages = ["openmpi-bin", "python3"]')
    mpi = site.hpcbuild_image(directory / "mpi.toml")
    steps = "RUN rm /usr/bin/mpirun\nCOPY run.py /torch/distributed/"
    return {"mpi": mpi, "no mpi": site.derive(mpi, steps, directory)}


def docker_job(project, image, *argv):
    script = project.run("launch", image, "--on=dgx2", "--format=docker", "--no-gpu", *argv).out
    subprocess.run(["shellcheck", "--shell=sh", "-"], input=script, text=True, check=True)
    return subprocess.run(["sh", "-c", script], stdout=subprocess.PIPE, text=True, timeout=120)


@pytest.mark.full
@pytest.mark.parametrize(("image", "ranks"), [("mpi", 2), ("no mpi", 2), ("no mpi", None)])
def test_each_rank_gets_the_variables_under_docker(project, images, image, ranks):
    flags = [f"--ranks={ranks}", "--env=OMPI_MCA_rmaps_base_oversubscribe=1"] if ranks else []
    save = f'{PRINT_RANK}; printf "%s\\0" "$OMPI_COMM_WORLD_SIZE" "$@" >/out/$RANK'
    command = ["sh", "-c", save, "sh", *AWKWARD_VALUES]
    job = docker_job(project, images[image], *flags, f"--mount={project.root}:/out", "--", *command)
    printed = printed_ranks(job.stdout)
    assert (job.returncode, printed) == (
        0,
        expected_ranks(1, ranks or 1, "127.0.0.1", printed[0][-1] if printed else 0),
    )
    assert (project.root / "0").read_text().split("\0")[:-1] == ["2" * (image == "mpi"), *AWKWARD_VALUES]


@pytest.mark.full
def test_docker_without_mpi_ends_with_the_first_failed_rank(project, images):
    command = ["sh", "-c", '[ "$RANK" != 1 ] || exit 7; sleep 600']
    assert docker_job(project, images["no mpi"], "--ranks=3", "--", *command).returncode == 7


@pytest.mark.full
def test_docker_without_mpi_gives_each_rank_its_time_to_save(project, images):
    """Rank 0 sends the signal to PID 1, as `docker stop` does."""
    script = """trap 'sleep $RANK; echo saved $RANK; exit 1' TERM; touch /$RANK
    while :; do [ $RANK = 1 ] || ! rm /1 2>/dev/null || kill 1; sleep 0.1; done"""
    job = docker_job(project, images["no mpi"], "--ranks=2", "--", "sh", "-c", script)
    assert (job.returncode, sorted(job.stdout.splitlines())) == (143, ["saved 0", "saved 1"])


@pytest.mark.full
def test_docker_starts_one_torchrun_with_a_rank_for_each_gpu(project, images):
    job = docker_job(project, images["no mpi"], "--torchrun", "--env=MASTER_PORT=1234", "--", "train.py", "a b")
    options = {"nnodes": "1", "node_rank": "0", "nproc_per_node": "16", "master_addr": "127.0.0.1"}
    assert torchrun_calls(job.stdout) == [(options | {"master_port": "1234"}, ["python3", "-u", "train.py", "a b"])]


def test_each_run_of_a_docker_command_chooses_a_port_and_keeps_the_entrypoint(project):
    project.program("docker", f"""exec {sys.executable} -c 'import json, sys; print(json.dumps(sys.argv))' "$@" """)
    script = project.run("launch", "a:1", "--on=dgx2", "--format=docker", "--env=RANK=3", "--", "--steps", "1").out
    runs = [json.loads(subprocess.check_output(["sh", "-c", script])) for _ in range(4)]
    assert len({flag for argv in runs for flag in argv if flag.startswith("--env=MASTER_PORT=")}) > 1
    assert [flag for flag in runs[0] if flag.startswith("--env=RANK=")] == ["--env=RANK=3"]
    assert runs[0][-3:] == ["a:1", "--steps", "1"]
