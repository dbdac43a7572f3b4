"""Incompatible SM lists, toolkits and component versions, which are rejected before anything is built."""

import pytest


def test_cuda_13_rejects_sm_70_and_suggests_older_toolkits(project):
    message = project.rejected("build", "--sm", "70,80", "--set", "components.cuda=13.0")
    assert "CUDA 13.0 no longer supports SM 70" in message
    assert "Use CUDA 11.0 to 12.9 to build for 70,80" in message


def test_the_sm_list_is_validated_against_the_toolkit_even_without_device_code(project):
    project.image('components = { cuda = "13.0" }')
    assert "no longer supports SM 70" in project.rejected("render", "app", "--sm", "70")


def test_hugectr_2_3_rejects_sm_90(project):
    message = project.rejected("render", "hugectr-2.3", "--sm", "90")
    assert "hugectr 2.3 does not support SM 90" in message
    assert "60,61,70,75,80" in message


def test_hugectr_25_03_rejects_sm_60_instead_of_silently_ignoring_it(project):
    project.image('base = "nvidia/cuda:12.8.1-cudnn-devel-ubuntu24.04"\ncomponents = { hugectr = "25.03" }')
    message = project.rejected("render", "app", "--sm", "60,80")
    assert "hugectr 25.03 does not support SM 60" in message
    assert "70,75,80,90,100" in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the SM list is empty"),
        ("7O", "a letter in place of a digit. Did you mean 70?"),
        ("71", "no CUDA toolkit supports SM 71"),
        ("A1000", "Did you mean A100?"),
        ("100,100f", "nvcc cannot build both 100 and 100f"),
    ],
)
def test_an_invalid_sm_list_is_rejected_with_the_cause(project, text, cause):
    assert cause in project.rejected("render", "mpi-cuda", "--sm", text)


def test_native_requires_a_gpu(project):
    project.program("nvidia-smi", "echo 'No devices were found'; exit 6")
    assert "requires a GPU on this machine" in project.run("render", "mpi-cuda", "--sm", "native", code=3).err


def test_native_is_resolved_on_the_host(project):
    project.program("nvidia-smi", "echo 'NVIDIA H100 PCIe, 9.0'; echo 'Tesla T4, 7.5'")
    text = project.run("render", "mpi-cuda", "--sm", "native").out
    assert text == project.run("render", "mpi-cuda", "--sm", "75,90").out


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("components.dlpack=0.4", "cudf 0.16.0 requires dlpack <=0.3, but the image has dlpack 0.4"),
        ("components.arrow=2.0.0", "cudf 0.16.0 requires arrow ==1.0.1, but the image has arrow 2.0.0"),
        ("components.openmpi=4.1.8", "openmpi 4.1.8 requires ucx >=1.9, but the image has ucx 1.8.0"),
        ("components.cudf=false", "cannot remove cudf, because hugectr depends on it"),
        ("components.cuda=12.9", "the base image includes CUDA 11.0"),
    ],
)
def test_dependency_conflicts_are_rejected(project, override, message):
    assert message in project.rejected("render", "hugectr-2.3", "--set", override)


def test_a_gcc_that_is_too_new_for_the_toolkit_is_rejected(project):
    message = project.rejected("render", "mpi-cuda", "--base", "debian:13", "--set", "components.cuda=12.4")
    assert "CUDA 12.4 supports GCC 13 or earlier" in message
    assert "Use CUDA 12.8" in message


def test_device_code_requires_an_sm_list(project):
    project.image("components = { probe = { mpi = false, nccl = false } }")
    assert "probe compiles device code, but there is no SM list" in project.rejected("render", "app")


def test_a_circular_dependency_is_reported_with_its_cycle(project):
    project.recipe("hen", needs="{'egg': ''}")
    project.recipe("egg", needs="{'hen': ''}")
    project.image("components = { hen = {} }")
    assert "circular dependency between components: egg -> hen -> egg" in project.rejected("render", "app")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sm", "60,80"], "does not support SM 60"),
        (["--sm", "86"], "sok 2.1.0 does not support SM 86"),
        (["--set", "components.tensorflow=2.16.1"], "horovod 0.28.1 requires tensorflow <2.16"),
        (["--set", "components.cudnn=9.10.2.21"], "tensorflow 2.15.1 requires cudnn ==8.9.*"),
        (["--set", "components.rmm=26.10.0"], "requires cmake >=4"),
        (["--set", "components.cudf=26.10.2"], "cudf 26.10.2 requires rmm ==26.10.*"),
        (["--base", "debian:13"], "debian13 has Python 3.13"),
    ],
)
def test_hugectr_sok_rejects_incompatible_sms_and_versions(project, flags, message):
    assert message in project.rejected("render", "hugectr-sok", *flags)


def test_the_default_nccl_version_depends_on_the_toolkit(project):
    assert project.plan("mpi-cuda", "components.cuda=13.0", sm="80").components["nccl"].version == "2.27.7"
