"""SageMaker's container contract, in a real engine."""

import pytest

from hpcbuild.checks.sagemaker import training_job
from hpcbuild.engines.docker import Docker

pytestmark = pytest.mark.full
CASES = ("a job succeeds", "a failure gives its reason", "SIGTERM reaches the program", "MPI spans two hosts")
TRAIN = "/usr/local/sagemaker/bin/train"


@pytest.fixture(scope="module")
def trainer(site, tmp_path_factory):
    """An image with the distro's MPI, which needs no build. tests/images covers an MPI that hpcbuild builds."""
    file = tmp_path_factory.mktemp("trainer") / "trainer.toml"
    file.write_text('base = "debian:12"\ncomponents.sagemaker = {}\npackages = ["openmpi-bin"]')
    return site.hpcbuild_image(file)


def statuses(project, image, code):
    checks = project.run("test", image, "--sagemaker", "--json", code=code).json["checks"]
    return [check["status"] for case in CASES for check in checks if check["name"] == f"sagemaker: {case}"]


def test_every_simulated_job_passes_and_leaves_no_container(project, docker, trainer):
    assert statuses(project, trainer, 0) == ["passed"] * 4
    assert not docker("ps", "--all", "--quiet", f"--filter=ancestor={trainer}")
    assert not docker.sh(trainer, "find / -xdev -name 'id_*sa' -o -name 'ssh_host_*' -o -name authorized_keys")


def test_each_case_fails_on_a_broken_image(project, docker, trainer):
    defects = ["s/, .job.to_cmd_args()//", "s/if status and not/if 0 and/", "s/os.kill(pid, number)/os._exit(1)/"]
    defects += ["s/if not is_on(job/if 1 or is_on(job/"]
    script = "; ".join(defects)
    assert (
        statuses(project, docker.derive(trainer, f"RUN sed -i '{script}' {TRAIN}", project.root), 1) == ["failed"] * 4
    )
    without = docker.derive(trainer, f"RUN rm {TRAIN}", project.root)
    assert "Add `sagemaker = {}`" in project.run("test", without, "--sagemaker", code=1).out


def test_sigterm_gives_the_ranks_of_every_host_their_time_to_save(docker, trainer):
    program = "trap 'sleep 2; echo saved >$SM_MODEL_DIR/result; exit' TERM; echo ready $SM_CURRENT_HOST\n"
    program += "while :; do sleep 0.1; done"
    settings = {"sagemaker_mpi_enabled": "true"}
    with training_job(Docker.connect(), trainer, program, settings, 2) as hosts:
        for name in ("algo-1", "algo-2"):
            hosts[0].wait_for(f"ready {name}")
        for host in hosts:
            host.stop()
        assert [(host.wait(), host.read("model/result")) for host in hosts] == [(0, "saved")] * 2


def test_a_rank_that_fails_on_another_host_fails_the_job_with_its_reason(docker, trainer):
    program = '[ "$SM_CURRENT_HOST" = algo-1 ] || { echo CUDA out of memory >&2; exit 7; }; sleep 60'
    with training_job(Docker.connect(), trainer, program, {"sagemaker_mpi_enabled": "true"}, 2) as hosts:
        assert [host.wait() for host in hosts] == [7, 0]
        assert "CUDA out of memory" in hosts[0].read("output/failure")[:1024]
