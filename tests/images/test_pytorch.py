"""Plans the pytorch image without an engine, and builds the example from the real wheels."""

import json
import re
import shlex
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from hpcbuild.config.project import Project
from hpcbuild.render.rendering import render
from tests.support.slurm import run_job
from tests.support.workspace import CHECKOUT

EXAMPLE = CHECKOUT / "examples/fused-ops"
RECIPES_OF_THE_FIRST_RELEASE = """arrow aws-ofi-nccl cmake cuda cuda-libs cudf cudnn dlpack gdrcopy horovod
hugectr hwloc libfabric mpi4py nccl nccl-tests openmpi probe rdma-core rmm sagemaker sok tensorflow ucx"""


def refusal(project, sm, *settings):
    message = project.rejected("render", "pytorch", "--sm", sm, *(f"--set={setting}" for setting in settings))
    return " ".join(message.split())


def script(plan, component):
    return render(plan).component_script(component)[1]


@pytest.mark.parametrize(("cuda", "version"), [("12.9", "2.9.1"), ("13.2", "2.16.0")])
def test_pytorch_is_a_component_whose_default_version_follows_the_toolkit(project, cuda, version):
    project.image(f'components = {{ cuda = "{cuda}", pytorch = true }}')
    assert f"torch=={version}" in project.run("render", "app").out


@pytest.mark.parametrize("sm", ["89", "90a", "70,120"])
def test_an_sm_that_runs_the_wheels_cubins_is_accepted(project, sm):
    assert str(project.plan("pytorch", sm=sm).sm) == sm


@pytest.mark.parametrize(
    ("sm", "settings", "problem", "hint"),
    [
        ("61,80", [], "pytorch 2.9.1 does not support SM 61", '"2.7.1", which has code for SM 61,80.'),
        ("100", ["components.pytorch=2.6.0"], "2.6.0 does not support SM 100", '"2.10.0", which has code for SM 100.'),
        (
            "70",
            ["components.cuda=13.2"],
            "pytorch 2.16.0 does not support SM 70",
            '"2.10.0", which has code for SM 70 and requires cuda ==12.*.',
        ),
    ],
)
def test_an_sm_that_the_wheel_lacks_is_refused_with_a_version_that_has_it(project, sm, settings, problem, hint):
    message = refusal(project, sm, *settings)
    assert problem in message
    assert f"set components.pytorch = {hint}" in message


@pytest.mark.parametrize(
    ("sm", "settings"),
    [("60,100", []), ("87", []), ("75", ["components.cuda=13.2", "platform=linux/arm64"])],
    ids=["too far apart", "Jetson", "arm64"],
)
def test_no_version_is_suggested_if_none_has_the_whole_sm_list(project, sm, settings):
    message = refusal(project, sm, *settings)
    assert "does not support SM" in message
    assert "components.pytorch" not in message


@pytest.mark.parametrize(
    ("settings", "problem", "hint"),
    [
        (["components.cuda=13.0", "components.pytorch=2.9.1"], "is built for CUDA 12", 'pytorch = "2.16.0", or set'),
        (["components.pytorch=2.11.0"], "is built for CUDA 13", '"2.10.0", or set components.cuda = "13.0"'),
        (["base.image=rockylinux:9"], "3.10 to 3.14, but rocky9 has Python 3.9", '"2.8.0", or set python = "3.12"'),
        (["python=3.15"], "3.10 to 3.14, but the image has Python 3.15", 'Set python = "3.12"'),
        (["base.image=ubuntu:18.04", "python=3.12"], "requires glibc 2.28", '"2.6.0", or use a newer distribution'),
        (["platform=linux/arm64"], "has no GPU wheel for aarch64", "Use CUDA 13 and PyTorch 2.11.0 or later"),
        (["components.pytorch=2.9.7"], "does not know PyTorch 2.9.7", "2.9.0, 2.9.1, 2.10.0"),
        (["base.image=nvidia/cuda:12.8.1-devel-ubuntu24.04"], "a second set", "Use a base image without CUDA"),
    ],
)
def test_an_image_that_the_wheel_does_not_fit_is_refused_with_a_remedy(project, settings, problem, hint):
    message = refusal(project, "80", *settings)
    assert problem in message
    assert hint in message


def test_the_wheels_libraries_replace_the_components_that_would_be_second_copies(project):
    project.write("src/Makefile", "")
    project.image("""
        extends = "mpi-cuda"
        [components]
        pytorch = true
        nccl-tests = true
        solver = { source = { path = "../src" }, build = "make", needs = ["cuda-libs", "cudnn"] }
    """)
    plan = project.plan()
    assert plan.components.keys() & {"cuda-libs", "cudnn", "nccl"} == set()
    assert [*plan.components["solver"].needs] == ["pytorch"]
    assert "pytorch" in plan.components["probe"].needs
    assert "NCCL_HOME=/usr/local/pytorch" in script(plan, "nccl-tests")


@pytest.mark.parametrize(
    ("parent", "table", "setting"),
    [
        ("mpi-cuda-prebuilt", "", "version"),
        ("mpi-cuda", 'nccl.source = "release"', "source"),
        ("mpi-cuda", 'nccl.source = "base"', "source"),
    ],
)
def test_a_request_for_another_nccl_is_refused_and_the_remedy_works(project, parent, table, setting):
    project.image(f'extends = "{parent}"\n[components]\npytorch = true\n{table}')
    message = project.rejected("render", "app")
    assert f"pytorch 2.9.1 includes nccl 2.27.5, so nccl cannot have its own {setting}" in message
    assert 'set components.nccl = "2.27.5"' in message
    project.image(f'extends = "{parent}"\n[components]\npytorch = true\nnccl = "2.27.5"')
    assert "nccl" not in project.plan().components


def test_a_version_range_applies_to_the_included_copy(project):
    project.image('extends = "pytorch"\ncomponents.tensorflow = "2.15.1"')
    message = project.rejected("render", "app")
    assert "tensorflow 2.15.1 requires cudnn ==8.9.*, but pytorch 2.9.1 includes cudnn 9.10.2.21" in message


@pytest.mark.parametrize(
    ("table", "summary"),
    [
        ('source = { conda = ["zlib"] }', "Binary packages"),
        ('source = { path = "../src" }, build = "make"', "Built with make"),
    ],
    ids=["conda", "make"],
)
def test_no_later_recipe_changes_a_component_with_its_own_source(project, table, summary):
    project.write("src/Makefile", "")
    names = Project.find(project.root).recipes().keys() - {*RECIPES_OF_THE_FIRST_RELEASE.split()}
    for name in sorted(names | {"python", "pytorch", "uv"}):
        project.image(f"components.{name} = {{ {table} }}")
        summaries = {component.name: component.recipe.summary for component in project.plan().components.values()}
        assert summaries == {name: summary}


@pytest.mark.parametrize(
    ("source", "message"), [('{ path = "." }', "pytorch has no build system"), ('"wheel"', "must be a table")]
)
def test_an_incomplete_source_is_not_ignored(project, source, message):
    project.image(f"components.pytorch.source = {source}")
    assert message in project.rejected("render", "app")


def test_the_compiler_for_torch_compile_can_be_left_out(project):
    for setting, expected in (("true", True), ("false", False)):
        plan = project.plan("pytorch", f"components.pytorch.compile={setting}")
        assert ("g++" in plan.components["pytorch"].packages.run) == expected
        assert any("g++" in check.run for check in plan.checks) == expected


def test_an_extension_is_built_against_the_images_torch(project):
    project.write("requirements.txt", "tqdm\n")
    project.image(f"""
        extends = "pytorch"
        python = "3.12"
        requirements = ["../requirements.txt"]
        extend-pip = ["wandb"]
        pip-indexes = ["https://wheels.example.com/simple"]

        [components.fused-ops]
        source = {{ path = "{EXAMPLE}/ops" }}
        build = "pip"
        needs = ["pytorch"]
        device-code = true
    """)
    plan = project.plan(sm="80,90")
    commands = script(plan, "fused-ops")
    assert "--no-build-isolation" in commands
    assert "TORCH_CUDA_ARCH_LIST='8.0 9.0+PTX'" in commands
    assert "pip" not in {component.name for component in plan.dependencies(plan.components["fused-ops"])}


real_build = pytest.mark.full("pytorch")
LIST_LIBRARIES = r"find / -xdev -type f -regex '.*/lib\(cu[a-df-qs-z]\|curand\|nccl\|nv\)[^/]*\.so[^/]*'"
USE_EXTENSION = """python -c 'import fused_ops, torch
print(fused_ops.bias_relu(torch.tensor([-3.0, 1.0]), torch.ones(2)), open("/proc/self/maps").read())'"""
COMPILE = "python -c 'import torch; print(torch.compile(lambda x: x * 2 + 1)(torch.ones(2)))'"


def build_example(project, *lines):
    project.image("\n".join([f'extends = "{EXAMPLE}/fused-ops.toml"', *lines]))
    return project.build("--sm", "70,90", "--json")


@real_build
def test_example_has_cubins_for_exactly_the_sm_list_and_one_copy_of_each_library(project, docker):
    outcome = build_example(project)
    (image,) = outcome.json["images"]
    statuses = {check["name"]: check["status"] for check in image["checks"]}
    assert statuses["pytorch: two ranks train on the CPU"] == "passed"
    assert image["audit"]["findings"] == []
    code = [(f["cubins"], f["ptx"]) for f in image["audit"]["files"] if f["path"].startswith("/usr/local/fused-ops/")]
    assert code == [(["70", "90"], ["90"])]

    # Triton's wheel has a private CUPTI for its profiler.
    libraries = [path for path in docker.sh(outcome.tag, LIST_LIBRARIES).split() if "/lib/cupti/" not in path]
    names = [path.rpartition("/")[2].partition(".so")[0] for path in libraries]
    assert {"libcublas", "libcudart", "libcudnn", "libnccl"} <= set(names)
    assert [name for name in names if names.count(name) > 1] == []
    assert [path for path in libraries if not path.startswith("/usr/local/pytorch/")] == []
    output = docker.sh(outcome.tag, USE_EXTENSION)
    assert "tensor([0., 2.])" in output
    assert {*re.findall(r"/\S*/lib(?:cudart|nccl)\.so\S*", output)} == {
        f"/usr/local/pytorch/lib/python/nvidia/{path}"
        for path in ("cuda_runtime/lib/libcudart.so.12", "nccl/lib/libnccl.so.2")
    }


@real_build
def test_torch_compile_works_in_the_runtime_stage(project, docker):
    assert "tensor([3., 3.])" in docker.sh(build_example(project).tag, COMPILE)


@real_build
def test_adding_a_small_package_rebuilds_neither_pytorch_nor_the_extension(project, docker):
    build_example(project)
    outcome = build_example(project, 'extend-pip = ["six"]')
    cached = {stage["name"]: stage["cached"] for stage in outcome.json["images"][0]["stages"]}
    assert (cached["pytorch"], cached["fused-ops"]) == (True, True)
    assert "/usr/local/pip/" in docker.sh(outcome.tag, "python -c 'import six; print(six.__file__)'")


@real_build
def test_runtime_stage_has_conda_pythons_headers_and_no_library_from_the_toolkit(project, docker):
    """To stay small, this installs only the CUDA runtime's wheel with the recipe's steps."""
    shortened = f"""
        import dataclasses, runpy
        shipped = runpy.run_path("{CHECKOUT}/recipes/pytorch.py")["recipe"]
        recipe = dataclasses.replace(shipped, pip=["nvidia-cuda-runtime-cu12"], checks=lambda c: shipped.checks(c)[2:])
    """
    project.write("recipes/pytorch.py", shortened)
    project.recipe("opener", loads='["libcudart.so.*"]')
    project.image('python = "3.12"\ncomponents = { cuda = "12.8", pytorch = true, opener = true }')
    outcome = project.build("--json")
    statuses = {check["name"]: check["status"] for check in outcome.json["images"][0]["checks"]}
    assert statuses["pytorch: torch.compile has a compiler"] == "passed"
    assert docker.sh(outcome.tag, "find /usr/local -type f -name 'libcudart.so*'").split() == [
        "/usr/local/pytorch/lib/python/nvidia/cuda_runtime/lib/libcudart.so.12"
    ]


@contextmanager
def apptainer_sandbox(docker, image, directory):
    """Mount a container's files as a sandbox directory, because a SIF file and each of its ranks would copy them."""
    container = docker("run", "--detach", "--rm", "--network=none", image, "sleep", "3600").strip()
    with ExitStack() as stack:
        stack.callback(docker, "kill", container)
        (details,) = json.loads(docker("inspect", container))
        if (driver := details.get("GraphDriver") or {}).get("Name") != "overlay2":
            pytest.skip("only Docker's overlay2 storage driver names the directory of a container's files")
        directory.mkdir()
        subprocess.run(["mount", "--bind", driver["Data"]["MergedDir"], directory], check=True)
        stack.callback(directory.rmdir)
        stack.callback(subprocess.run, ["umount", directory], check=True)
        environment = directory / ".singularity.d/env/10-docker2singularity.sh"
        environment.parent.mkdir(parents=True)
        environment.write_text(shlex.join(["export", *details["Config"]["Env"]]))
        yield directory


@real_build
@pytest.mark.parametrize("flags", [[], ["--torchrun"]], ids=["srun", "torchrun"])
def test_example_trains_with_two_ranks_under_slurm(project, docker, fleet, flags):
    command = ["python", "/app/train.py", "--steps=50"]
    with apptainer_sandbox(docker, build_example(project).tag, fleet.directory / "fused-ops") as sandbox:
        status, log = run_job(fleet.seat("apptainer"), sandbox, "--on=dgx2", "--ranks=2", *flags, "--", *command)
    assert status == 0, log
    results = sorted(re.findall(r"rank (\d) of 2: loss (\S+) -> (\S+), weights (\S+)", log))
    ranks, first_losses, last_losses, weights = zip(*results, strict=True)
    assert ranks == ("0", "1"), log
    assert max(map(float, last_losses)) < min(map(float, first_losses)) / 10
    # The ranks have different data, so only the exchange of gradients keeps their weights equal.
    assert (len({*first_losses}), len({*weights})) == (2, 1)
