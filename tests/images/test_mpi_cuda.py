"""Builds the mpi-cuda image from its real sources."""

import pytest

from tests.support.samples import cubins_in

pytestmark = pytest.mark.full("mpi-cuda")
SM = ("--sm", "70,80")


def test_image_has_code_only_for_the_sm_list(project, docker):
    [image] = project.build(*SM, "--json", image="mpi-cuda").json["images"]
    assert image["audit"]["findings"] == image["audit"]["waived"] == []
    passed = {check["name"] for check in image["checks"] if check["status"] == "passed"}
    assert passed >= {
        "ucx: CUDA modules",
        "openmpi: CUDA support",
        "openmpi: two ranks over UCX",
        "mpi4py: two ranks over UCX",
    }
    devel = project.build(*SM, "--stage", "devel", image="mpi-cuda").tag
    for program in ("kernel", "mpi", "nccl"):
        assert cubins_in(docker, devel, f"/usr/local/probe/bin/probe-{program}") == {"70", "80"}


# Starts each rank as a separate job, like a launcher whose PMI version the image does not support.
SINGLETON_RANKS = """printf '#!/bin/sh\\n"$@"; "$@"\\n' >/usr/local/openmpi/bin/mpirun-pair"""
NOT_CUDA_AWARE = """printf '#!/bin/sh\\necho mca:mpi:base:param:mpi_built_with_cuda_support:value:false\\n' \
    >/usr/local/openmpi/bin/ompi_info"""
CRASHES_AT_EXIT = NOT_CUDA_AWARE.replace("false", "true; exit 139")
NO_MODULE_LOADS = "true\nENV UCX_MODULES=none"


@pytest.mark.parametrize(
    ("defect", "failing"),
    [
        ("rm /usr/local/ucx/lib/ucx/libuct_cuda*", {"ucx: CUDA modules"}),
        ("rm /usr/local/ucx/lib/ucx/libuct_ib*", {"ucx: verbs modules"}),
        (NO_MODULE_LOADS, {"ucx: loads its modules"}),
        (
            "rm /usr/local/ucx/bin/ucx_info",
            {"ucx: version", "ucx: loads its modules", "ucx: CUDA modules", "ucx: verbs modules"},
        ),
        (CRASHES_AT_EXIT, {"openmpi: CUDA support"}),
        (NOT_CUDA_AWARE, {"openmpi: CUDA support"}),
        (SINGLETON_RANKS, {"openmpi: two ranks over UCX", "mpi4py: two ranks over UCX"}),
        ("rm /usr/local/openmpi/lib/*/mca_pml_ucx.so", {"openmpi: two ranks over UCX", "mpi4py: two ranks over UCX"}),
        ("rm /usr/local/hwloc/bin/lstopo-no-graphics", {"hwloc: sees this machine"}),
        ("rm /usr/local/nccl/lib/*", {"nccl: libnccl.so.2 loads"}),
        ("rm /usr/local/cuda/lib64/libcudart*", {"probe: loads", "ucx: CUDA modules"}),
    ],
)
def test_each_check_fails_on_a_broken_image(project, docker, defect, failing):
    project.write("broken/Dockerfile", f"FROM {project.build(*SM, image='mpi-cuda').tag}\nRUN {defect}")
    checks = project.run("test", docker.plain_build(project.root / "broken"), "--json", code=1).json["checks"]
    assert {check["name"] for check in checks if check["status"] == "failed"} == failing


def test_runtime_stage_is_at_most_40_percent_of_the_devel_size(project, docker):
    tags = [project.build(*SM, "--stage", stage, image="mpi-cuda").tag for stage in ("runtime", "devel")]
    runtime, devel = (project.run("show", tag, "--json").json["bytes"] for tag in tags)
    assert runtime <= 0.4 * devel


def test_probes_report_a_missing_driver_and_checks_pass_for_any_user(project, docker):
    tag = project.build(*SM, image="mpi-cuda").tag
    for program in ("kernel", "mpi", "nccl"):
        assert docker.sh(tag, f"! probe-{program} 2>&1").startswith("error: no NVIDIA driver here")
    assert "10 passed, 0 failed" in docker.sh(
        tag, "hpcbuild test --here", "--read-only", "--user=4321", "--shm-size=1g"
    )


@pytest.mark.full("mpi-cuda-apptainer")
def test_unprivileged_user_can_build_the_image_with_apptainer(fleet):
    seat = fleet.seat("apptainer")
    file = seat.build(*SM, "--base", "bootstrap", image="mpi-cuda").tag
    assert "passed  openmpi: two ranks over UCX" in seat.run("test", file).out
