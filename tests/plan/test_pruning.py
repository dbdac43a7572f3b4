"""What the names in `prune-sm` select, and what an image with that key promises."""

import json

import jsonschema
import pytest

from hpcbuild.checks.compatibility import code_for
from hpcbuild.cuda.gpus import Gpu
from hpcbuild.model.manifest import parse_manifest
from hpcbuild.plan.pruning import scope_of, unconfirmed_names
from hpcbuild.render.graph.manifest import labels, manifest

PYTORCH, MPI = 'extends = "pytorch"\n', 'extends = "mpi-cuda-prebuilt"\n'


def selected(project, text, *overrides):
    project.image(text)
    plan = project.plan("app", *overrides)
    scopes = {name: scope_of(plan, component) for name, component in plan.components.items()}
    return {name: scope.is_whole or [*scope.packages] for name, scope in scopes.items() if scope}


@pytest.mark.parametrize(
    ("parent", "names", "expected"),
    [
        (MPI, ["NCCL"], {"nccl": True}),
        (MPI, ["nvidia-*"], {"nccl": True}),  # it is taken from the wheel nvidia-nccl-cu12
        (PYTORCH, ["pytorch", "torch"], {"pytorch": True}),
        (PYTORCH, ["torch"], {"pytorch": ["torch"]}),
        (PYTORCH, ["nccl", "torch"], {"pytorch": ["nvidia-nccl-*", "torch"]}),
        (PYTORCH, ["Nvidia_cuBLAS.cu12", "nvidia-*"], {"pytorch": ["nvidia-*", "nvidia-cublas-cu12"]}),
        (PYTORCH, ["*"], {"cuda": True, "pytorch": True}),
    ],
)
def test_a_name_selects_a_component_or_packages_in_one(project, parent, names, expected):
    assert selected(project, f"{parent}prune-sm = {names}") == expected


def test_each_component_that_pytorch_includes_stands_for_its_locked_wheels(project):
    project.image(PYTORCH)
    wheels = [pin.name for pin in project.plan().python_packages["pytorch.pip"].pins]
    for part, count in {"cuda-libs": 8, "cudnn": 1, "nccl": 1}.items():
        project.image(f'{PYTORCH}prune-sm = "{part}"')
        plan = project.plan()
        scope = scope_of(plan, plan.components["pytorch"])
        assert scope.limited_to(wheels) == scope
        assert sum(bool(scope.limited_to([wheel])) for wheel in wheels) == count


def test_the_key_is_extended_set_and_unset_like_any_list(project):
    project.image(f'{PYTORCH}prune-sm = ["torch"]', "parent")
    child = 'extends = "parent"\nextend-prune-sm = ["triton"]'
    assert selected(project, child) == {"pytorch": ["torch", "triton"]}
    assert selected(project, child, 'extend-prune-sm=["numpy"]') == {"pytorch": ["numpy", "torch", "triton"]}
    assert selected(project, child, "prune-sm=numpy") == {"pytorch": ["numpy"]}
    assert selected(project, child, "prune-sm-") == {}
    jsonschema.validate({"prune-sm": ["a"], "extend-prune-sm": "b"}, project.run("schema").json)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{MPI}prune-sm = ["ncl"]', "'ncl' matches no component or Python package that the build installs"),
        (f'{PYTORCH}prune-sm = ["troch"]', "Did you mean 'torch'?"),
        (f'{PYTORCH}prune-sm = ["rapids-*"]', "'rapids-*' matches no component"),
        (f'{PYTORCH}prune-sm = ["torch==2.9.1"]', "is not the name of a component or a Python package"),
        (f'{PYTORCH}prune-sm = ["$(id)"]', "is not the name of a component or a Python package"),
        ('base = "debian:12"\nprune-sm = ["torch"]\npip = ["torch"]', "there is no SM list to prune to"),
        (
            'base = "nvidia/cuda:12.9.1-devel-ubuntu24.04"\nprune-sm = "cuda-libs"\nsm = 90\ncomponents.cuda-libs = {}',
            "cannot prune cuda-libs, because the base image provides it",
        ),
        (
            'base = { image = "vendor:1", distro = "debian12" }\nprune-sm = "torch"\nsm = 90',
            "A package of the base image cannot be pruned.",
        ),
    ],
)
def test_a_name_that_cannot_be_pruned_is_rejected_with_its_line(project, text, message):
    project.image(text)
    error = project.rejected("render", "app")
    assert "app.toml:2" in error
    assert message in error


def test_a_part_of_a_component_needs_the_recipe_to_name_its_packages(project):
    project.recipe("suite", provides="{'nccl': ''}")
    project.image('sm = 90\ncomponents.suite = {}\nprune-sm = "nccl"')
    assert "it is part of suite 1\nName suite instead." in project.rejected("render", "app")


def test_a_name_may_belong_to_a_package_that_is_not_resolved_yet(project):
    text = 'sm = 90\npip = ["torch"]\ncomponents.nccl.source = "wheel"\nprune-sm = ["nccl", "triton"]'
    assert selected(project, text) == {"nccl": True, "pip": ["triton"]}
    assert unconfirmed_names(project.plan()) == ["triton"]


def test_the_key_keeps_the_sm_list_of_an_image_without_a_toolkit(project):
    project.image('sm = 90\npip = ["torch"]\nprune-sm = "torch"')
    shown = project.run("show", "app", "--json")
    assert (shown.json["sm"], shown.err) == (["90"], "")


def test_the_key_does_not_make_a_lock_file_stale(project):
    assert "stale" not in project.run("render", "mpi-cuda-prebuilt", "--set", "prune-sm=nccl").err


def test_a_pruned_image_promises_only_the_sms_in_its_list(project):
    project.image("sm = [70, 80]\ncomponents.nccl = {}\ncomponents.probe = {}")
    plain, pruned = project.plan(), project.plan("app", "prune-sm=nccl")
    before, after = (json.loads(manifest(plan, "runtime", ())) for plan in (plain, pruned))
    assert (86 in before["native_on"], before["jit_from"]) == (True, 80)
    assert (after["native_on"], after["jit_from"]) == ([70, 80], None)
    assert {c["name"]: c["ptx"] for c in after["components"] if "ptx" in c} == {"nccl": False, "probe": True}
    assert labels(pruned, "runtime")["hpcbuild.pruned"] == "nccl"

    def verdicts(plan):
        recorded = parse_manifest(manifest(plan, "runtime", ()), "app")
        return [code_for(Gpu("A GPU", sm, 580), recorded) for sm in (80, 86, 90)]

    assert (verdicts(plain), verdicts(pruned)) == (["native", "native", "jit"], ["native", "none", "none"])
