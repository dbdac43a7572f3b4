"""Inheritance, overrides and error messages of image files."""

import pytest

from hpcbuild.model.sources import AptSource, FromBase, Url
from tests.support.samples import MAKE, custom_component


def test_inherited_tables_are_merged_and_inherited_lists_are_replaced(project):
    project.image('packages = ["less", "vim"]\nenv = { A = "1", B = "2" }', "parent")
    project.image('extends = "./parent.toml"\npackages = ["nano"]\nenv = { B = "3" }')
    table = project.plan().table
    assert (table.packages.run, table.env) == (["nano"], {"A": "1", "B": "3"})


def test_changing_a_version_discards_only_that_components_inherited_source(project):
    project.image('extends = "mpi-cuda"\ncomponents = { ucx = "1.19.1" }')
    components = project.plan().components
    assert isinstance(components["ucx"].source, Url)
    assert isinstance(components["hwloc"].source, AptSource)


def test_a_base_image_with_cuda_replaces_the_inherited_cuda_component(project):
    project.image('extends = "mpi-cuda"\nbase = "nvidia/cuda:12.4.1-devel-ubuntu22.04"')
    plan = project.plan()
    assert (plan.cuda, type(plan.components["cuda"].source)) == ("12.4", FromBase)


def test_changing_the_base_image_discards_the_inherited_base_keys(project):
    project.image('base = { image = "team/a:1", runtime = "team/b:1", distro = "rocky9", cuda = "12.4" }', "parent")
    project.image('extends = "parent"\nbase = "debian:12"')
    base = project.plan().base
    assert (base.runtime, base.distro.name, base.cuda) == ("debian:12", "debian12", None)


def test_false_removes_a_component(project):
    project.image('extends = "mpi-cuda"\ncomponents = { mpi4py = false }')
    assert "mpi4py" not in project.plan().components


def test_an_image_can_extend_the_shipped_image_with_the_same_name(project):
    project.image('extends = "mpi-cuda"\nsm = [86]', "mpi-cuda")
    plan = project.plan("mpi-cuda")
    assert (str(plan.sm), "openmpi" in plan.components) == ("86", True)


def test_paths_are_relative_to_the_file_that_contains_them(project):
    project.image(custom_component(project, "hello", MAKE), "parent")
    project.write("elsewhere/deep/child.toml", 'extends = "../../images/parent.toml"')
    assert project.plan("elsewhere/deep/child.toml").components["hello"].source.path == project.root / "src/hello"


def test_set_overrides_any_key(project):
    overrides = ["components.ucx.version=1.20.1", "components.openmpi.fortran=true", "env.A=true", "labels.a.b=c"]
    plan = project.plan("mpi-cuda", *overrides, 'packages=["less"]')
    assert plan.components["ucx"].version == "1.20.1"
    assert plan.components["openmpi"].spec.options["fortran"] is True
    assert (plan.table.env, plan.table.labels, plan.table.packages.run) == ({"A": "true"}, {"a.b": "c"}, ["less"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lables = {}", "images/app.toml:2: lables: unknown key. Did you mean 'labels'?"),
        ('[components.openmpi]\nverison = "5.0.3"', "app.toml:3: components.openmpi.verison: openmpi has no option"),
        ("[components.ucx]\nverbz = true", "Did you mean 'verbs'?"),
        ('[components.ucx]\nverbs = "yes"', "components.ucx.verbs: must be true or false"),
        ('[components]\nopenmip = "5"', "Did you mean 'openmpi'?"),
        ("[components]\nucx = 1.20", "the version must be a quoted string"),
        ("[components]\nucx = 1.19.1", "is not valid TOML"),
        ('[components.a]\nsource = { path = "gone" }\nbuild = "make"', "gone does not exist"),
        ('[components.a]\nsource = { path = "." }\nbuild = "cmkae"', "Did you mean 'cmake'?"),
        ('[components.a]\nsource = { git = "x", url = "http://x/y" }\nbuild = "make"', "must have exactly one kind"),
        ('[components.a]\nsource = { url = "https://me:pw@x/y" }\nbuild = "make"', "credentials"),
        ('checks = [{ run = "x", expcet = "y" }]', "checks[0].expcet: unknown key. Did you mean 'expect'?"),
        ('packages = ["vim; reboot"]', "is not a valid OS package name"),
        ('env = { A = "two\\nlines" }', "is not a single line"),
        ('extends = "app"', "circular dependency between image files: images/app.toml -> images/app.toml"),
        ('extends = "mpi-cdua"', "Did you mean 'mpi-cuda'?"),
        ("schema = 2", "Upgrade hpcbuild"),
    ],
)
def test_an_invalid_image_file_is_rejected_with_a_specific_message(project, text, message):
    project.image(text)
    assert message in project.rejected("render", "app")


@pytest.mark.parametrize(("file", "header"), [("hpcbuild.toml", ""), ("pyproject.toml", "[tool.hpcbuild]\n")])
def test_the_settings_file_marks_the_project_root(project, monkeypatch, file, header):
    project.write(file, f'{header}default = "app"')
    project.image("")
    monkeypatch.chdir(project.root / "images")
    assert project.run("show", "app", "--json").json["name"] == "app"
    project.write(file, f'{header}defualt = "app"')
    assert "Did you mean 'default'?" in project.rejected("list")
