"""What `show`, `sbom` and `fit` say about pruning."""

import hashlib
import json
import tomllib

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from hpcbuild.model.manifest import EMBEDDED_LOCK, MANIFEST_PATH
from hpcbuild.plan.resolution import resolved_lock
from hpcbuild.pruner.directory import prune_directory
from hpcbuild.render.graph.manifest import manifest
from tests.support.prunable import compile_libraries
from tests.support.python_index import metadata

SITE = "/usr/local/pytorch/lib/python"
PYTORCH = 'extends = "pytorch"\nsm = 80\n'


@pytest.fixture(scope="module")
def library(site, toolkit, tmp_path_factory):
    return compile_libraries(site, toolkit, tmp_path_factory.mktemp("libraries"), "a")["a"]


def write_rootfs(project, text, files):
    """Write the metadata that a build of the image file embeds, and the files."""
    project.image(text)
    plan = project.plan()
    files = {MANIFEST_PATH: manifest(plan, "runtime", ()), EMBEDDED_LOCK: resolved_lock(plan, {}).text(), **files}
    for path, content in {"/etc/os-release": "ID=debian\n", **files}.items():
        project.write(f"rootfs{path}", content)


def package(name, library):
    info = f"{SITE}/{name}-1.dist-info"
    record = f"{name}/lib.so,,\n"
    return {f"{SITE}/{name}/lib.so": library, f"{info}/METADATA": metadata(name, "1"), f"{info}/RECORD": record}


@pytest.fixture
def saved(project, library):
    """The bytes that the pruner saves in the package torch of a PyTorch image, which has others too."""
    files = package("torch", library) | package("triton", library) | package("unlocked", library)
    write_rootfs(project, f'{PYTORCH}prune-sm = "torch"', files | {"/opt/lib.so": library})
    assert len([*prune_directory(project.root / "rootfs", "80", ["torch"])]) == 1
    return len(library) - (project.root / f"rootfs{SITE}/torch/lib.so").stat().st_size


def sbom(project, *argv):
    outcome = project.run("sbom", *argv)
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(outcome.out) is None
    return outcome.json["components"]


def marked(components):
    nested = [*components, *(part for each in components for part in each.get("components", ()))]
    found = [each for each in nested if "hpcbuild:pruned" in [p["name"] for p in each.get("properties", ())]]
    assert found == [each for each in nested if "pedigree" in each]
    assert not any("hashes" in each or "checksum" in each.get("purl", "") for each in found)
    return {each["bom-ref"]: each["pedigree"]["ancestors"][0].get("hashes", [{}])[0].get("content") for each in found}


def test_show_lists_what_was_saved_and_what_can_be(project, saved):
    summary = project.run("show", "./rootfs", "--json").json["pruning"]
    parts = {(part["kind"], part["name"]): (part["saved_bytes"], part["prunable_bytes"]) for part in summary["parts"]}
    estimate = (0, pytest.approx(saved, rel=0.01))
    others = dict.fromkeys([("package", "triton"), ("component", "pytorch"), ("other", "")], estimate)
    assert parts == {("package", "torch"): (saved, 0), **others}

    line = project.run("show", "./rootfs").out.splitlines()[-1]
    assert tomllib.loads(line) == {"extend-prune-sm": ["pytorch", "triton"]}
    project.image(f'{PYTORCH}prune-sm = "torch"\n{line}')
    assert "pruned to SM 80\n" in project.run("show", "app").out


def test_show_names_the_component_that_a_collected_library_comes_from(project, library):
    write_rootfs(project, "sm = 80\ncomponents.cuda-libs = {}", {"/usr/local/cuda/lib64/libcublas.so.12": library})
    assert project.run("show", "./rootfs", "--json").json["pruning"]["names_to_add"] == ["cuda-libs"]


def test_show_needs_an_sm_list_for_an_image_without_one(project, library):
    for path, content in package("torch", library).items():
        project.write(f"folder{path}", content)
    assert "To see what pruning would save, pass --sm." in project.run("show", "./folder").out
    out = project.run("show", "./folder", "--sm=A100").out
    assert "WOULD SAVE FOR SM 80\ntorch " in out
    assert "hpcbuild prune-sm" in out


def test_the_sbom_of_an_image_marks_each_pruned_file_and_its_package(project, saved, library):
    found = marked(sbom(project, "./rootfs"))
    assert found.pop(f"file:{SITE}/torch/lib.so") == hashlib.sha256(library).hexdigest()
    assert [ref.split("-")[0] for ref in sorted(found)] == [
        "component:pytorch",
        "pkg:pypi/torch@1",
        "source:pytorch.pip/torch",
    ]


def test_the_sbom_stays_valid_if_a_marker_has_a_corrupt_checksum(project, saved, library):
    file = project.root / f"rootfs{SITE}/torch/lib.so"
    file.write_bytes(file.read_bytes().replace(hashlib.sha256(library).hexdigest().encode(), b"?" * 64))
    assert marked(sbom(project, "./rootfs"))[f"file:{SITE}/torch/lib.so"] is None


@pytest.mark.parametrize("image", ["mpi-cuda", "mpi-cuda-prebuilt"])
def test_the_sbom_of_an_image_file_moves_the_upstream_checksum_to_the_pedigree(project, image):
    plain = sbom(project, image)
    upstream = next(each for each in plain if each["name"] == "nccl")["hashes"][0]["content"]
    assert marked(plain) == {}
    assert marked(sbom(project, image, "--set=prune-sm=nccl")) == {"component:nccl": upstream}


def test_codebuild_warns_that_its_gpu_is_outside_the_list_of_a_pruned_image(project):
    project.image(PYTORCH)
    assert "A10G" not in project.run("ci", "codebuild", "app").err
    assert "A10G" in project.run("ci", "codebuild", "app", "--set=prune-sm=torch").err


def test_a_pruned_image_fits_only_the_gpus_in_its_list(project):
    def verdicts(*flags):
        out = project.run("fit", "app", "--on=A100,A10,H100", "--json", *flags, code=(0, 1)).out
        return [each["fits"] for each in json.loads(out)["targets"]]

    project.image(PYTORCH)
    assert verdicts() == [True, True, True]
    assert verdicts("--set=prune-sm=torch") == [True, False, False]
    project.image('sm = 80\npip = ["torch"]\nprune-sm = "torch"')
    assert verdicts() == [True, False, False]
