"""Machines, run configs, `--on` and `fit`."""

import gzip
import json
from importlib.resources import files

import pytest

from hpcbuild.cuda.hardware import shipped_hardware
from hpcbuild.launch.targets import parse_minutes
from tests.support.configs import NEW, OLD, OLD_NAME

THREE = "2xml.p3.16xlarge,ml.p3dn.24xlarge,ml.p4d.24xlarge"


def test_the_aws_rows_agree_with_ec2_s_own_descriptions():
    described = json.loads(gzip.decompress((files("moto") / "ec2/resources/instance_types.json.gz").read_bytes()))
    ours = {m.name[3:]: m for m in shipped_hardware().machines.values() if m.name.startswith("ml.")}
    assert all(name.startswith("p3") for name in ours.keys() - described.keys())  # retired
    for name in ours.keys() & described.keys():
        [gpu], has_efa = described[name]["GpuInfo"]["Gpus"], described[name]["NetworkInfo"]["EfaSupported"]
        due = (gpu["Name"], gpu["Count"], gpu["MemoryInfo"]["SizeInMiB"], "efa" if has_efa else None)
        assert (ours[name].gpu, ours[name].gpus, ours[name].memory_mib, ours[name].fabric) == due, name


def test_an_old_config_gives_its_shape_and_all_its_variables(project):
    project.write(OLD_NAME, OLD)
    found = project.run("target", OLD_NAME, "--json").json
    assert [found[key] for key in ("sm", "nodes", "gpus_per_node", "walltime_minutes")] == [["70"], 32, 16, 480]
    assert found["env"].items() >= {"LR": "2.5", "DGXSYSTEM": "DGX2_multi_32x16x65", "DGXNGPU": "16"}.items()
    assert "32 x dgx2" in project.run("target", OLD_NAME).out


def test_a_new_config_keeps_back_what_it_does_not_export(project):
    project.write("config_DGXA100_9x8.sh", NEW)
    found = project.run("target", "config_DGXA100_9x8.sh", "--env", "NEXP=3", "--json").json
    assert found["env"] == {"DGXNNODES": "2", "DGXNGPU": "8", "LR": "0.1"}
    assert (found["nodes"], found["walltime_minutes"]) == (2, 65)


def test_the_machine_is_the_flag_s_then_the_variable_s_then_the_name_s_and_nodes_are_never_the_name_s(project):
    def found(text, *flags):
        project.write("config_DGX1_4x8.sh", text)
        target = project.run("target", "config_DGX1_4x8.sh", *flags, "--json").json
        return target["machine"]["name"], target["nodes"]

    assert found("LR=1") == ("dgx1", 1)
    assert found("DGXSYSTEM=DGXH100_8x8") == ("dgx-h100", 1)
    assert found("DGXSYSTEM=DGXH100_8x8", "--machine", "DGX-B200") == ("dgx-b200", 1)
    project.write("config_2xXE8545.sh", "LR=1")
    assert "--machine" in project.refused("target", "config_2xXE8545.sh")


@pytest.mark.parametrize(
    ("text", "minutes"), [("75", 75), ("10:30", 11), ("08:00:00", 480), ("1-2", 1560), ("1-2:30", 1590), ("0", 0)]
)
def test_times_are_slurm_s(text, minutes):
    assert parse_minutes(text) == minutes


def test_an_empty_config_is_not_taken_for_one_node(project):
    assert "sets no variable" in project.refused("target", project.write("config_DGX2_multi.sh", "\n"))


def test_on_gives_the_sm_list_and_what_each_fabric_needs(project):
    def shown(*flags):
        found = project.run("show", "mpi-cuda", *flags, "--json").json
        return found["sm"], {component["name"] for component in found["components"]}

    plain = shown()[1]
    assert shown("--on", "ml.p3.16xlarge") == (["70"], plain)
    assert shown("--on", "dgx2") == (["70"], plain | {"rdma-core"})
    efa = {"rdma-core", "libfabric", "aws-ofi-nccl"}
    assert shown("--on", "dgx2,ml.p4d.24xlarge") == (["70", "80"], plain | efa)


def test_a_project_adds_machines_and_fabrics(project):
    project.write(
        "hpcbuild.toml",
        'fabrics.ours = ["hwloc"]\nmachines.Lab = { gpu = "A100", gpus = 4, memory = "80GiB", fabric = "ours" }',
    )
    project.image('components.cuda = "12.9"')
    assert project.run("target", "3xlab", "--json").json["gpus_per_node"] == 4
    assert "hwloc" in project.run("show", "app", "--on", "lab").out
    assert project.run("fit", "app", "--sm", "lab", "--on", "lab", "--gpu-memory", "80GiB").out.startswith("fits")
    project.write("hpcbuild.toml", '\n[machines]\nlab = { gpu = "A101", gpus = 4 }')
    assert "hpcbuild.toml:2: machines.lab" in project.refused("target", "lab")


def verdicts(project, *argv, code):
    return {each["name"]: each for each in project.run("fit", *argv, "--json", code=code).json["targets"]}


def test_memory_counts_for_each_gpu_and_not_in_total(project):
    found = verdicts(project, "mpi-cuda", "--on", THREE, "--gpu-memory", "20GiB", code=1)
    assert [each["fits"] for each in found.values()] == [False, True, True]
    [reason] = found["2xml.p3.16xlarge"]["reasons"]
    assert "each GPU has 16 GiB, and the job needs 20 GiB" in reason
    assert "driver is not known" in found["ml.p4d.24xlarge"]["notes"][0]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--sm", "80", "--on", "dgx2"], "Build it with --sm 70,80"),
        (["--on", "2xml.p4d.24xlarge"], "cannot use efa"),
        (["--on", "dgx2", "--driver", "470"], "CUDA 12.9 needs 525 or later, not 470"),
        (["--sm", "70", "--on", "dgx-h100", "--driver", "535"], "the PTX of CUDA 12.9 needs 575"),
        (["--sm", "80", "--set", "components.cuda=13.0", "--on", "dgx2"], "CUDA 13.0 has dropped SM 70"),
    ],
)
def test_each_reason(project, flags, reason):
    [verdict] = verdicts(project, "mpi-cuda", *flags, code=1).values()
    assert reason in verdict["reasons"][0]


def test_fabric_counts_only_between_nodes(project):
    assert len(verdicts(project, "mpi-cuda", "--on", "ml.p4d.24xlarge,4xdgx2", code=0)) == 2


@pytest.mark.full
def test_a_built_image_is_judged_by_what_it_carries(project, docker):
    project.image('components = { cuda = "12.9", probe = { mpi = false, nccl = false } }')
    tag = project.build("--on", "dgx-a100").tag
    found = verdicts(project, tag, "--on", "2xdgx-a100,dgx2,2xml.p4d.24xlarge", code=1)
    assert [[reason.split(":")[0] for reason in each["reasons"]] for each in found.values()] == [[], ["SM"], ["fabric"]]


@pytest.mark.parametrize(
    ("argv", "complaint"),
    [
        (["target", "dgx3"], "Did you mean"),
        (["target", "0xdgx2"], "no nodes"),
        (["target", "missing.sh"], "cannot read"),
        (["fit", "mpi-cuda", "--on", ""], "no machine is named"),
        (["fit", "mpi-cuda", "--on", "dgx2", "--gpu-memory", "20"], "20GiB"),
    ],
)
def test_bad_input(project, argv, complaint):
    assert complaint in project.refused(*argv)
