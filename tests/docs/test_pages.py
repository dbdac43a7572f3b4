"""The docs say what the code does."""

import dataclasses
import json
import re
import shlex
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
# What stands in the docs for a value of the reader's.
PLACEHOLDERS = {"REF@DIGEST": f"registry.example.com/solver@{DIGEST}", "sha256:...": DIGEST}
REPORT = {"digests": [DIGEST], "require_gpu": True, "gpus": [{}], "checks": []}


@pytest.fixture
def reader(project):
    """The project of one who has saved the docs' files."""
    for page in ("tutorial", "README", "clusters", "sagemaker"):
        for path, text in files(page).items():
            project.write(path, text)
    project.write("images/solver.toml", f"sm = [70, 80]\n{files('README')['images/solver.toml']}")
    project.write("recipe.py", "Stage0 += baseimage(image='debian:12')")
    project.write("train.py", "")
    return project


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run `make docs`"


@pytest.mark.parametrize(
    "argv",
    [argv for page in PAGES for argv in commands(page)]
    + [shlex.split(command.help.partition("Example: hpcbuild")[2]) for command in reference.commands().values()],
    ids=" ".join,
)
def test_each_command_works_or_lacks_only_an_engine(reader, monkeypatch, argv):
    """Every value is parsed and validated. test_tutorial.py and test_walk.py run the commands with an engine."""
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("HPCBUILD_INSTALL", "hpcbuild")
    (reader.root / ".github/workflows").mkdir(parents=True)
    for placeholder, value in PLACEHOLDERS.items():
        argv = [word.replace(placeholder, value) for word in argv]
    for name in ("SSH_AUTH_SOCK", "TOKEN"):
        monkeypatch.setenv(name, "a stand-in")
    write_named_files(reader, argv)
    if (outcome := reader.run(*argv, code=(0, 1) if argv[0] == "fit" else (0, 3))).code == 3:
        assert re.search("docker|apptainer|unsquashfs|skopeo", outcome.err + outcome.out)


def write_named_files(reader, argv):
    """The smallest valid file for each that a command reads."""
    reader.write("image.tar", docker_archive(tar({"etc/motd": b""})))
    reader.write("report.json", json.dumps(REPORT))
    reader.write("solver.sif", b"hsqs")  # as far as it is read without Apptainer and unsquashfs
    for wheel in (word for word in argv if word.endswith(".whl")):
        with zipfile.ZipFile(reader.write(wheel, ""), "w") as archive:
            archive.writestr("solver.py", "")
    if argv[0] == "build" and "--bundle" in argv:
        write_bundle_for(reader.plan(argv[1]), reader.root / argv[argv.index("--bundle") + 1])


def write_bundle_for(plan, path):
    """It lists all that the plan needs, and holds none of it."""
    stages = [stage for stage in ImageBuild.from_plan(plan, "docker", offline=True).rendering.stages if stage.source]
    sources = {lock_name(s.name): BundledSource(lock_key(s.source) or "", "empty", s.install_at) for s in stages}
    cache = Cache(path.parent)
    (cache.root / "trees/empty/source").mkdir(parents=True)
    (cache.root / "base").touch()
    index = BundleIndex(plan.name, sources, {"debian:12": BundledBase("base", "0" * 64)})
    write_bundle(path, index, resolved_lock(plan, {}), cache, cache.root)


@pytest.mark.parametrize("block", [block for page in PAGES for block in blocks(page, "console")])
def test_output_is_as_shown(reader, block):
    line, _, shown = block.partition("\n")
    assert reader.run(*shlex.split(line)[2:], code=(0, 1)).out == shown


@pytest.mark.parametrize(("page", "text"), [(page, text) for page in PAGES for text in blocks(page, "toml")])
def test_each_file_is_taken(reader, page, text):
    if text.startswith("# hpcbuild.toml"):
        reader.write("hpcbuild.toml", text)
        text = ""
    for named in ("images/src/CMakeLists.txt", "src/parser.c", "src/third_party/lib/libblob.a"):
        reader.write(named, "")
    reader.image(text)
    assert "FROM " in reader.run("render", "app", "--sm=70,80").out


@pytest.mark.parametrize(("page", "name"), [("recipes", "solver"), ("from-hpccm", "fftw")])
def test_each_recipe_renders(project, page, name):
    project.write(f"recipes/{name}.py", files(page)[f"recipes/{name}.py"])
    project.image(f'extends = "mpi-cuda"\ncomponents.{name} = {{}}')
    assert f" AS {name}\n" in project.run("render", "app").out


def test_the_python_example_runs(project, capfd):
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
def test_tables_are_whole(page, names):
    assert [name for name in names if f"`{name}`" not in PAGES[page].read_text()] == []


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert anchor in ("", *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)), path
