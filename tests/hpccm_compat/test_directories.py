"""The directory in which a plain HPCCM recipe runs, and its build context."""

from pathlib import Path

import pytest

from tests.hpccm_compat.reference import BASE, hpccm

RECIPE = "recipes/app.py"
IMPORTS = "import glob, os, subprocess, sys\nfrom pathlib import Path\n"
LOOKUPS = [
    "open('packages.txt').read()",
    "Path('packages.txt').resolve().read_text()",
    "open(os.path.abspath('packages.txt')).read()",
    "os.path.exists('packages.txt')",
    "Path('packages.txt').is_file()",
    "glob.glob('*.txt')",
    "[*Path().glob('*.txt')]",
    "subprocess.check_output(['cat', 'packages.txt'])",
    "blob(docker='packages.txt')",
    "sys.path.append('lib') or __import__('versions').GCC",
]


def write_recipe(project, *lines):
    project.write(RECIPE, IMPORTS + BASE + "\n".join(lines))


def show(expression):
    return f"Stage0 += comment(str({expression}))"


def hpccm_beside_recipe(monkeypatch):
    with monkeypatch.context() as patch:
        patch.chdir("recipes")
        return hpccm("app.py")


def files_in(directory):
    return sorted(str(path.relative_to(directory)) for path in Path(directory).rglob("*") if path.is_file())


@pytest.mark.parametrize("lookup", LOOKUPS)
@pytest.mark.parametrize("directory", [".", "recipes"])
def test_file_is_found_in_the_current_directory_or_beside_the_recipe(project, monkeypatch, directory, lookup):
    write_recipe(project, show(lookup))
    project.write(f"{directory}/packages.txt", "wget")
    project.write(f"{directory}/lib/versions.py", "GCC = 12")
    outcome = project.run("render", RECIPE)
    assert (outcome.out, outcome.err) == (hpccm(RECIPE) if directory == "." else hpccm_beside_recipe(monkeypatch), "")


def test_file_in_both_directories_is_read_beside_the_recipe_with_a_warning_if_it_differs(project, monkeypatch):
    write_recipe(project, show(LOOKUPS[0]))
    project.write("packages.txt", "wget")
    project.write("recipes/packages.txt", "wget")
    assert project.run("render", RECIPE).err == ""
    project.write("recipes/packages.txt", "curl")
    outcome = project.run("render", RECIPE)
    in_current_directory = project.run("render", RECIPE, "--run-in=.")
    assert (in_current_directory.out, in_current_directory.err) == (hpccm(RECIPE), "")
    assert outcome.out == hpccm_beside_recipe(monkeypatch)
    assert "reads 'packages.txt' from recipes/, and not from the current directory" in outcome.err


def test_recipe_that_works_only_beside_itself_reads_every_file_there(project, monkeypatch):
    write_recipe(project, show("open('version').read()"), show(LOOKUPS[0]))
    for path in ("version", "recipes/version", "recipes/packages.txt"):
        project.write(path, path)
    outcome = project.run("render", RECIPE)
    assert (outcome.out, outcome.err) == (hpccm_beside_recipe(monkeypatch), "")


@pytest.mark.parametrize("order", [1, -1])
def test_optional_file_beside_the_recipe_does_not_hide_the_current_directory(project, order):
    write_recipe(project, *[show("os.path.exists('optional')"), show(LOOKUPS[0])][::order])
    project.write("packages.txt", "wget")
    project.write("recipes/optional", "")
    assert project.run("render", RECIPE).out == hpccm(RECIPE)


@pytest.mark.parametrize("directory", [".", "recipes", "neither"])
def test_side_effects_happen_once(project, directory):
    write_recipe(project, f"print(1, file=open({str(project.root / 'runs')!r}, 'a'))", show(LOOKUPS[0]))
    project.write(f"{directory}/packages.txt", "wget")
    project.run("render", RECIPE, code=2 if directory == "neither" else 0)
    assert Path("runs").read_text() == "1\n"


@pytest.mark.parametrize("directory", [".", "recipes"])
def test_generated_file_is_written_to_the_build_context_only(project, directory):
    write_recipe(project, "app = scif(name='a')", "app += copy(src='main.c', dest='/')", "Stage0 += app")
    project.write(RECIPE, Path(RECIPE).read_text() + "\nStage0 += copy(src='main.c', dest='/')")
    project.write(f"{directory}/main.c", "")
    assert "not found" not in project.run("render", RECIPE).err
    assert [*Path().rglob("a.scif")] == [Path(directory, "a.scif")]


@pytest.mark.parametrize(
    "step",
    [
        "copy(src='src/app.tar.gz', dest='/opt/')",
        "copy(src='src/*.gz', dest='/opt/')",
        "generic_cmake(package='src/app.tar.gz')",
        "shell(_arguments='--mount=type=bind,source=src,target=/src', commands=['true'])",
    ],
)
@pytest.mark.parametrize("directory", [".", "recipes"])
def test_build_context_is_the_directory_that_has_the_sources(project, fake, directory, step):
    write_recipe(project, f"Stage0 += {step}")
    project.write(f"{directory}/src/app.tar.gz", "")
    project.write("unrelated", "")
    project.run("build", RECIPE)
    assert fake.requests[-1].context == project.root / directory
    assert project.run("render", RECIPE, "--context=out").err == ""
    assert files_in("out") == ["Dockerfile", *["app.py"] * (directory == "recipes"), "src/app.tar.gz"]


def test_source_in_both_directories_is_copied_from_beside_the_recipe_with_a_warning(project, fake):
    write_recipe(project, "Stage0 += copy(src='.', dest='/src')")
    assert "copies '.' from recipes/, and not from the current directory" in project.run("build", RECIPE).err
    assert "warning" not in project.run("build", RECIPE, "--run-in=.").err
    assert [request.context for request in fake.requests] == [project.root / "recipes", project.root]


def test_recipe_that_reads_from_the_current_directory_copies_from_it(project, fake):
    write_recipe(project, show(LOOKUPS[0]), "Stage0 += copy(src='.', dest='/src')")
    project.write("packages.txt", "wget")
    project.run("build", RECIPE)
    assert fake.requests[-1].context == project.root


def test_pipeline_runs_the_recipe_in_the_same_directory(project, monkeypatch):
    write_recipe(project, show(LOOKUPS[0]))
    project.write("hpcbuild.toml", "")
    monkeypatch.chdir(project.write("site/packages.txt", "wget").parent)
    assert "--run-in=site" in project.run("ci", "gitlab", f"../{RECIPE}").out.split()
