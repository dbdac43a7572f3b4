"""Components that take prebuilt conda packages, and are solved together."""

import tomllib

import pytest

from hpcbuild.workflows.builder.resolver import pins_to_update
from tests.support.workspace import CHECKOUT

GROUP = {"hwloc", "ucx", "openmpi"}


def test_each_package_of_the_mpi_stack_is_locked_once_and_shared_libraries_agree():
    sources = tomllib.loads((CHECKOUT / "images/mpi-cuda-prebuilt.lock").read_text())["sources"]
    files = [(owner, file) for owner in sorted(GROUP) for file in sources[owner]["files"]]
    stack = ("libhwloc", "ucx", "rdma-core", "openmpi", "libpmix")
    owners = [[owner for owner, file in files if file["name"] == name] for name in stack]
    assert owners == [["hwloc"], ["ucx"], ["ucx"], ["openmpi"], ["openmpi"]]
    assert len({file["file"] for _, file in files}) == len({file["name"] for _, file in files})


def test_names_prefixes_and_checks_are_those_of_a_source_build(project):
    prebuilt, compiled = (project.plan(image) for image in ("mpi-cuda-prebuilt", "mpi-cuda"))
    assert [(c.name, c.prefix, c.paths) for c in prebuilt.components.values()] == [
        (c.name, c.prefix, c.paths) for c in compiled.components.values()
    ]
    assert [check.name for check in prebuilt.checks] == [check.name for check in compiled.checks]


def test_their_pins_move_together(project):
    assert pins_to_update(project.plan("mpi-cuda-prebuilt"), ["ucx"]) == GROUP
    change = '--set=components.hwloc={ version = "2.12.2", source = "conda" }'
    stale = project.run("lock", "mpi-cuda-prebuilt", "--check", "--json", change, code=1).json["stale"]
    assert set(stale) == {f"{name} has changed" for name in GROUP}


def test_specs_in_an_image_file_stay_in_the_group(project):
    plan = project.plan("mpi-cuda-prebuilt", 'components.hwloc.source={ conda = "libhwloc=2.13.0=default*" }')
    assert "libhwloc=2.13.0=default*" in plan.components["openmpi"].source.solved_with


def test_a_source_build_may_use_prebuilt_needs(project):
    plan = project.plan("mpi-cuda-prebuilt", "components.openmpi.source=release")
    assert "openmpi=5.0.11" not in plan.components["ucx"].source.solved_with


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("ucx.source=release", 'Set components.ucx.source = "conda" too'),
        ("hwloc=2.12.2", 'Set components.hwloc.source = "conda" too'),
        ("ucx.gdrcopy=true", "UCX is prebuilt, so gdrcopy cannot be changed"),
        ("openmpi.cuda=false", "Open MPI is prebuilt, so cuda cannot be changed"),
        ("openmpi.args=['--with-tm']", "Remove its patches, args and subdir"),
    ],
)
def test_what_a_prebuilt_package_cannot_honour_is_refused(project, change, words):
    assert words in project.refused("render", "mpi-cuda-prebuilt", f"--set=components.{change}")


@pytest.mark.parametrize("machine", ["dgx2", "ml.p4d.24xlarge"])
def test_a_fabric_takes_the_prebuilt_rdma_core_and_no_second_copy(project, machine):
    prebuilt, compiled = (
        project.run("render", image, "--on", machine).out for image in ("mpi-cuda-prebuilt", "mpi-cuda")
    )
    assert ("ibverbs-providers" in prebuilt, "ibverbs-providers" in compiled) == (False, True)
    assert "ucx" in project.plan("mpi-cuda-prebuilt", f"on={machine}").components["rdma-core"].needs
