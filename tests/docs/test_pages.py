"""Checks that the commands, files and output in the docs match the code."""

import dataclasses
import json
import os
import re
import shlex
import shutil
import sys
import zipfile

import pytest

from hpcbuild.config.image_file import ImageTable
from hpcbuild.lock.bundle import BundledBase, BundledSource, BundleIndex, write_bundle
from hpcbuild.lock.lockfile import lock_key
from hpcbuild.model.manifest import AUDIT_RULES
from hpcbuild.model.stages import lock_name
from hpcbuild.plan.resolution import resolved_lock
from hpcbuild.recipe import Recipe
from hpcbuild.sources.cache import Cache
from hpcbuild.workflows.builder.image_build import ImageBuild
from tests.support.archives import docker_archive, tar
from tests.support.pages import PAGES, blocks, commands, files
from tools.docs import reference

DIGEST = "sha256:" + "a" * 64
# Valid values for the placeholders in the docs.
PLACEHOLDERS = {"REF@DIGEST": f"registry.example.com/solver@{DIGEST}", "sha256:...": DIGEST}
REPORT = {"digests": [DIGEST], "require_gpu": True, "gpus": [{}], "checks": []}


@pytest.fixture
def docs_project(project):
    """A project that contains the example files from the docs."""
    for page in ("tutorial", "README", "clusters", "sagemaker"):
        for path, text in files(page).items():
            project.write(path, text)
    project.write("images/solver.toml", f"sm = [70, 80]\n{files('README')['images/solver.toml']}")
    project.write("recipe.py", "Stage0 += baseimage(image='debian:12')")
    project.write("train.py", "")
    return project


def test_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "run `make docs`"


@pytest.mark.parametrize(
    "argv",
    [argv for page in PAGES for argv in commands(page)]
    + [shlex.split(command.help.partition("Example: hpcbuild")[2]) for command in reference.commands().values()],
    ids=" ".join,
)
def test_each_command_succeeds_or_fails_only_for_a_missing_engine(docs_project, monkeypatch, argv):
    """Parse and validate every value. test_tutorial.py and test_walkthrough.py run the commands with an engine."""
    monkeypatch.setenv("PATH", os.defpath if argv[0] == "prune-sm" else "")  # it runs cp, and uses no engine
    monkeypatch.setenv("HPCBUILD_INSTALL", "hpcbuild")
    (docs_project.root / ".github/workflows").mkdir(parents=True)
    for placeholder, value in PLACEHOLDERS.items():
        argv = [argument.replace(placeholder, value) for argument in argv]
    for name in ("SSH_AUTH_SOCK", "TOKEN"):
        monkeypatch.setenv(name, "a stand-in")
    write_input_files(docs_project, argv)
    if (outcome := docs_project.run(*argv, code=(0, 1) if argv[0] == "fit" else (0, 3))).code == 3:
        assert re.search("docker|apptainer|unsquashfs|skopeo", outcome.err + outcome.out)


def write_input_files(docs_project, argv):
    """Write a minimal valid version of each file that the command reads."""
    docs_project.write("image.tar", docker_archive(tar({"etc/motd": b""})))
    docs_project.write("Dockerfile", "FROM debian:12")
    docs_project.write("report.json", json.dumps(REPORT))
    docs_project.write("solver.sif", b"hsqs")  # only the magic number is read without Apptainer and unsquashfs
    for wheel in (argument for argument in argv if argument.endswith(".whl")):
        with zipfile.ZipFile(docs_project.write(wheel, ""), "w") as archive:
            archive.writestr("solver.py", "")
            archive.writestr("solver-1.dist-info/RECORD", "")
    if argv[0] == "prune-sm":
        shutil.copy(sys.executable, docs_project.write("libtorch_cuda.so", ""))
        docs_project.write("site-packages/solver.py", "")
    if argv[0] == "build" and "--bundle" in argv:
        write_empty_bundle(docs_project.plan(argv[1]), docs_project.root / argv[argv.index("--bundle") + 1])


def write_empty_bundle(plan, path):
    """Write a bundle that lists every input of the plan, with empty contents."""
    stages = [stage for stage in ImageBuild.from_plan(plan, "docker", offline=True).rendering.stages if stage.source]
    sources = {lock_name(s.name): BundledSource(lock_key(s.source) or "", "empty", s.install_at) for s in stages}
    cache = Cache(path.parent)
    (cache.root / "trees/empty/source").mkdir(parents=True)
    (cache.root / "base").touch()
    index = BundleIndex(plan.name, sources, {"debian:12": BundledBase("base", "0" * 64)})
    write_bundle(path, index, resolved_lock(plan, {}), cache, cache.root)


@pytest.mark.parametrize("block", [block for page in PAGES for block in blocks(page, "console")])
def test_console_blocks_match_the_real_output(docs_project, block):
    line, _, expected = block.partition("\n")
    assert docs_project.run(*shlex.split(line)[2:], code=(0, 1)).out == expected


@pytest.mark.parametrize(("page", "text"), [(page, text) for page in PAGES for text in blocks(page, "toml")])
def test_each_toml_example_is_valid(docs_project, page, text):
    if text.startswith("# hpcbuild.toml"):
        docs_project.write("hpcbuild.toml", text)
        text = ""
    sources = ("images/src/CMakeLists.txt", "ops/setup.py", "src/parser.c", "src/third_party/lib/libblob.a")
    for path in (*sources, "app/train.py", "requirements.txt"):
        docs_project.write(path, "")
    docs_project.image(text)
    assert "FROM " in docs_project.run("render", "app", "--sm=70,80").out


@pytest.mark.parametrize(("page", "name"), [("recipes", "solver"), ("from-hpccm", "fftw")])
def test_each_recipe_renders(project, page, name):
    project.write(f"recipes/{name}.py", files(page)[f"recipes/{name}.py"])
    project.image(f'extends = "mpi-cuda"\ncomponents.{name} = {{}}')
    assert f" AS {name}\n" in project.run("render", "app").out


def test_python_example_runs(project, capfd):
    exec(blocks("python", "python")[0])
    assert capfd.readouterr().out.startswith("('70', '80') 4.1.4\n")


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("image-files", [*ImageTable.model_json_schema()["properties"]]),
        ("recipes", [field.name for field in dataclasses.fields(Recipe)]),
        ("audit", AUDIT_RULES),
    ],
)
def test_tables_list_every_name(page, names):
    assert [name for name in names if f"`{name}`" not in PAGES[page].read_text()] == []


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert anchor in ("", *anchors), path
