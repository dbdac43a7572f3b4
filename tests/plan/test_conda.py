"""Components that install prebuilt conda packages and are solved as a group."""

import tomllib

import pytest

from hpcbuild.workflows.builder.resolver import parse_update
from tests.support.workspace import CHECKOUT

MPI_GROUP = {"hwloc", "ucx", "openmpi"}


def test_each_package_of_the_mpi_stack_is_locked_once_and_at_one_version():
    sources = tomllib.loads((CHECKOUT / "images/mpi-cuda-prebuilt.lock").read_text())["sources"]
    files = [(owner, file) for owner in sorted(MPI_GROUP) for file in sources[owner]["files"]]
    stack = ("libhwloc", "ucx", "rdma-core", "openmpi", "libpmix")
    owners = [[owner for owner, file in files if file["name"] == name] for name in stack]
    assert owners == [["hwloc"], ["ucx"], ["ucx"], ["openmpi"], ["openmpi"]]
    assert len({file["file"] for _, file in files}) == len({file["name"] for _, file in files})


def test_names_prefixes_and_checks_match_a_source_build(project):
    prebuilt, compiled = (project.plan(image) for image in ("mpi-cuda-prebuilt", "mpi-cuda"))
    assert [(c.name, c.prefix, c.paths) for c in prebuilt.components.values()] == [
        (c.name, c.prefix, c.paths) for c in compiled.components.values()
    ]
    assert [check.name for check in prebuilt.checks] == [check.name for check in compiled.checks]


def test_the_pins_of_a_group_are_updated_together(project):
    assert parse_update(project.plan("mpi-cuda-prebuilt"), None, ["ucx"]).pins == MPI_GROUP
    override = '--set=components.hwloc={ version = "2.12.2", source = "conda" }'
    stale = project.run("lock", "mpi-cuda-prebuilt", "--check", "--json", override, code=1).json["stale"]
    assert set(stale) == {f"{name} has changed" for name in MPI_GROUP}


def test_specs_from_an_image_file_are_solved_with_the_group(project):
    plan = project.plan("mpi-cuda-prebuilt", 'components.hwloc.source={ conda = "libhwloc=2.13.0=default*" }')
    assert "libhwloc=2.13.0=default*" in plan.components["openmpi"].source.solved_with


def test_a_source_build_can_have_prebuilt_dependencies(project):
    plan = project.plan("mpi-cuda-prebuilt", "components.openmpi.source=release")
    assert "openmpi=5.0.11" not in plan.components["ucx"].source.solved_with


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ucx.source=release", 'Set components.ucx.source = "conda" too'),
        ("hwloc=2.12.2", 'Set components.hwloc.source = "conda" too'),
        ("ucx.gdrcopy=true", "UCX is prebuilt, so gdrcopy cannot be changed"),
        ("openmpi.cuda=false", "Open MPI is prebuilt, so cuda cannot be changed"),
        ("openmpi.args=['--with-tm']", "Remove `patches`, `args` and `subdir`"),
    ],
)
def test_settings_that_conflict_with_a_prebuilt_package_are_rejected(project, override, message):
    assert message in project.rejected("render", "mpi-cuda-prebuilt", f"--set=components.{override}")


@pytest.mark.parametrize("machine", ["dgx2", "ml.p4d.24xlarge"])
def test_a_fabric_uses_the_prebuilt_rdma_core_instead_of_os_packages(project, machine):
    prebuilt, compiled = (
        project.run("render", image, "--on", machine).out for image in ("mpi-cuda-prebuilt", "mpi-cuda")
    )
    assert ("ibverbs-providers" in prebuilt, "ibverbs-providers" in compiled) == (False, True)
    assert "ucx" in project.plan("mpi-cuda-prebuilt", f"on={machine}").components["rdma-core"].needs
