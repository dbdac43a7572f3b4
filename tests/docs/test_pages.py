"""The docs say what the code does."""

import dataclasses
import re
import shlex

import pytest

from hpcbuild.recipe import Recipe
from hpcbuild.spec.image import ImageTable
from hpcbuild.spec.manifest import AUDIT_RULES
from tests.support.pages import PAGES, blocks, commands, files
from tools.docs import reference

# They stand for what the reader has.
PLACEHOLDERS = re.compile(
    r"REF@DIGEST|sha256:\.\.\.|image\.tar|\.whl|(test|audit) solver\.sif|--bundle solver\.bundle --sm|--ssh"
)


@pytest.fixture
def reader(project):
    """The project of one who has saved the docs' files."""
    for page in ("README", "clusters", "sagemaker"):
        for path, text in files(page).items():
            project.write(path, text)
    project.write("images/solver.toml", f"sm = [70, 80]\n{files('README')['images/solver.toml']}")
    project.write("recipe.py", "Stage0 += baseimage(image='debian:12')")
    for path in ("src/CMakeLists.txt", "train.py"):
        project.write(path, "")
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
    """test_walk.py runs them with one."""
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("HPCBUILD_INSTALL", "hpcbuild")
    (reader.root / ".github/workflows").mkdir(parents=True)
    if PLACEHOLDERS.search(" ".join(argv)):
        assert "Usage:" in reader.run(*argv, "--help").out
    elif (outcome := reader.run(*argv, code=(0, 1) if argv[0] == "fit" else (0, 3))).code == 3:
        assert re.search("docker|apptainer", outcome.err + outcome.out)


@pytest.mark.parametrize("block", [block for page in PAGES for block in blocks(page, "console")])
def test_output_is_as_shown(reader, block):
    line, _, shown = block.partition("\n")
    assert reader.run(*shlex.split(line)[2:], code=(0, 1)).out == shown


@pytest.mark.parametrize(("page", "text"), [(page, text) for page in PAGES for text in blocks(page, "toml")])
def test_each_file_is_taken(reader, page, text):
    if text.startswith("# hpcbuild.toml"):
        reader.write("hpcbuild.toml", text)
        text = ""
    reader.write("images/src/CMakeLists.txt", "")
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
