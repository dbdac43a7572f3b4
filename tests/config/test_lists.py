"""The `extend-` keys of image files, and the warning for a list that drops inherited packages."""

import tomllib
from types import SimpleNamespace

import jsonschema
import pytest

from hpcbuild import api
from hpcbuild.blocks.catalog import SUPPORTED
from hpcbuild.blocks.default_lists import default_list, list_options
from hpcbuild.config.documents import Table
from hpcbuild.config.extends import load_image
from hpcbuild.config.image_file import ImageTable
from hpcbuild.config.lists import extensible
from hpcbuild.config.project import Project
from tests.support.workspace import SHIPPED_IMAGES

OWN_CODE = 'components.x.source.path = "."\ncomponents.x.build = "pip"\n'
CHECKS = ['{ run = "a" }', '{ run = "b" }', '{ run = "c" }']
NAMES = ['"a"', '"b"', '"c"']
PATHS = ['"/a"', '"/b"', '"/c"']
# Each list key with three items, and the other keys that it requires.
LISTS = {
    "requirements": (PATHS, ""),
    "components.x.patches": (PATHS, OWN_CODE),
    **dict.fromkeys(["pip", "packages", "packages.build", "packages.run", "on"], (NAMES, "")),
    **dict.fromkeys(["entrypoint", "cmd", "components.x.source.conda"], (NAMES, "")),
    "pip-indexes": ([f'"https://example.com/{name}"' for name in "abc"], ""),
    "sm": (["70", '"A100"', "90"], ""),
    "checks": (CHECKS, ""),
    "waivers": ([f'{{ rule = "missing-sm", reason = "{name}" }}' for name in "abc"], ""),
    "components.x.checks": (CHECKS, ""),
    **{
        f"components.x.{key}": (NAMES, OWN_CODE)
        for key in ("args", "needs", "build-requires", "packages", "packages.build", "source.prebuilt")
    },
    "components.x.options.configure_opts": (NAMES, 'components.x.block = "hdf5"\n'),
}


def load(project, image="app", *overrides):
    loaded = load_image(Project.find(project.root), image, overrides)
    assert loaded.errors == ()
    return loaded.table


def family(project, parent, child):
    project.image(parent, "parent")
    project.image(f'extends = "parent"\n{child}')


@pytest.mark.parametrize("key", LISTS)
def test_extending_a_list_is_the_same_as_writing_it_out(project, key):
    (a, b, c), rest = LISTS[key]
    table, dot, name = key.rpartition(".")
    extend = f"{table}{dot}extend-{name}"
    project.image(f"{rest}{key} = [{a}, {b}, {c}]", "whole")
    project.image(f"{rest}{extend} = [{c}]\n{key} = [{a}, {b}]", "together")
    project.image(f"{rest}{key} = [{a}]", "root")
    project.image(f'extends = "root"\n{extend} = [{b}]', "parent")
    project.image(f'extends = "parent"\n{extend} = [{c}]')
    tables = [
        load(project),
        load(project, "together"),
        load(project, "parent", f"{extend}=[{c}]"),
        load(project, "root", f"{extend}=[{b}]", f"{extend}=[{c}]"),
    ]
    for table in tables:
        assert type(table) is ImageTable
        assert table.model_dump(exclude={"extends"}) == load(project, "whole").model_dump(exclude={"extends"})


def test_every_list_in_the_json_schema_has_an_extend_key(project):
    schema = project.run("schema").json

    def accepts_list(node):
        return node.get("type") == "array" or any(map(accepts_list, node.get("anyOf", ())))

    def tables(node):
        if isinstance(node, dict) and "properties" in node:
            yield node["properties"]
        for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            yield from tables(child)

    lists = [(key, table) for table in tables(schema) for key in table if accepts_list(table[key])]
    assert {"pip", "sm", "packages", "run", "args", "conda", "expect", "configure_opts"} <= {key for key, _ in lists}
    assert [key for key, table in lists if not key.startswith("extend") and f"extend-{key}" not in table] == []


def test_a_new_list_key_gets_an_extend_key():
    class Inner(Table):
        new_key: list[int] | None = None
        text: str = ""

    class Outer(Table):
        inner: dict[str, Inner] = {}

    assert extensible(Outer).model_json_schema()["$defs"]["Inner"]["properties"].keys() == {
        *("new-key", "extend-new-key", "text")
    }


@pytest.mark.parametrize(
    ("child", "build", "run"),
    [
        ('extend-packages = { build = ["c"], run = ["d"] }', "ac", "bd"),
        ('extend-packages = ["c"]\npackages.extend-run = ["d"]', "a", "bdc"),
        ('packages = ["c"]\nextend-packages.build = ["d"]', "ad", "c"),
        ('Extend_Packages.Run = ["c"]', "a", "bc"),
    ],
)
def test_the_forms_of_packages_can_be_mixed(project, child, build, run):
    family(project, 'packages = { build = ["a"], run = ["b"] }', child)
    assert load(project).packages.model_dump() == {"build": [*build], "run": [*run]}


def test_set_extends_the_shorthand_of_an_earlier_set(project):
    project.image("")
    assert load(project, "app", 'packages=["a"]', 'packages.extend-run=["b"]').packages.run == ["a", "b"]
    assert load(project, "app", 'extend-packages=["a"]', 'extend-packages.run=["b"]').packages.run == ["a", "b"]


def test_a_plain_list_also_replaces_what_the_parent_appended(project):
    family(project, 'cmd = ["a"]\nextend-cmd = ["b"]', 'cmd = ["c"]\nextend-cmd = ["d"]')
    assert load(project).cmd == ["c", "d"]


def test_a_list_that_nothing_sets_starts_empty(project):
    project.image('extend-pip = ["a"]\nextend-sm = 80\nextend-checks = [{ run = "x", extend-expect = "y" }]')
    table = load(project)
    assert (table.pip, table.sm, table.checks[0].expect) == (["a"], "80", ["y"])


def test_extend_on_keeps_the_inherited_sm_list(project):
    family(project, 'sm = 86\ncomponents.cuda = "12.9"', 'extend-on = "dgx2"')
    assert str(project.plan().sm) == "70,86"
    assert str(project.plan("app", "on=dgx-a100", "extend-sm=90").sm) == "80,90"


def test_each_path_is_relative_to_the_file_that_contains_it(project):
    project.image('requirements = "a.txt"', "parent")
    project.write("deep/child.toml", 'extends = "parent"\nextend-requirements = "b.txt"')
    paths = load(project, "deep/child.toml", "extend-requirements=c.txt").requirements
    assert paths == [project.root / path for path in ("images/a.txt", "deep/b.txt", "c.txt")]


def test_extend_build_requires_adds_to_what_the_final_source_declares(project):
    project.write("new/pyproject.toml", 'build-system.requires = ["hatchling"]')
    family(project, f'{OWN_CODE}components.x.extend-build-requires = ["numpy"]', 'components.x.source.path = "../new"')
    assert load(project, "parent").components["x"].build_requires == ["setuptools", "wheel", "numpy"]
    assert load(project).components["x"].build_requires == ["hatchling", "numpy"]


def test_extending_a_block_option_adds_to_the_blocks_default(project):
    project.image('components.x = { block = "hdf5", options.extend-configure-opts = ["--a"] }')
    assert project.plan().components["x"].spec.options["configure_opts"] == ["--enable-cxx", "--enable-fortran", "--a"]


@pytest.mark.parametrize("block", SUPPORTED)
def test_a_default_that_the_catalog_replaces_is_never_extended(block):
    options = {"build": ["make"]}
    request = SimpleNamespace(block=block, options=options, prefixes={"hdf5": "/a"}, sm=(), cuda="12.9", is_x86=True)
    replaced = SUPPORTED[block].defaults(request).keys() & list_options(block)
    assert [option for option in replaced if default_list(block, option) is not None] == []


def test_a_recipes_option_keeps_the_name_of_an_extend_key(project):
    project.recipe("x", options="{'extend_args': Option(False, 'An option')}")
    family(project, 'components.x.args = ["a"]', 'components.X = { Extend-Args = true, extend-packages = ["less"] }')
    component = project.plan().components["x"]
    assert (component.spec.options, component.args, [*component.packages.run]) == (
        {"extend_args": True},
        ("a",),
        ["less"],
    )
    overrides = ["components.x.extend-args=true", "components.x.extend-args=false"]
    assert project.plan("app", *overrides).components["x"].spec.options == {"extend_args": False}
    validator = jsonschema.Draft202012Validator(project.run("schema").json)
    assert validator.is_valid(tomllib.loads("components.x.extend-args = true"))
    assert not validator.is_valid(tomllib.loads("components.ucx.extend-args = true"))


def test_names_that_the_user_chooses_can_start_with_extend(project):
    family(project, 'labels = { a = "1", extend-a = "2" }', 'labels.extend-a = "3"')
    assert load(project).labels == {"a": "1", "extend-a": "3"}


BLOCK = '[components.x]\nblock = "hdf5"'


@pytest.mark.parametrize(
    ("parent", "child", "message"),
    [
        ("", '\nextend-pip = ["a b"]', "app.toml:3: extend-pip[0]: 'a b' is not a pip requirement"),
        ("", 'extend-pip = "a"', "app.toml:2: extend-pip: must be a list"),
        ("", "extend-pipp = []", "app.toml:2: extend-pipp: unknown key. Did you mean 'extend-pip'?"),
        ("", "extend-env = {}", "app.toml:2: extend-env: unknown key. `env` is not a list"),
        ("", "components.ucx.extend-need = []", "Did you mean 'extend-needs'?"),
        ('on = "dgx2"', 'extend-on = "dgx9"', "app.toml:2: extend-on: "),
        ('on = "dgx9"', 'extend-on = "dgx2"', "parent.toml:2: on: "),
        ("", 'extend-on = "dgx9"\non = "dgx2"', "app.toml:2: extend-on: "),
        ("", '[components.ucx]\nextend-patches = ["gone"]', "app.toml:3: components.ucx.extend-patches: the patch"),
        ("sm = 70", "extend-sm = [11]", "app.toml:2: extend-sm: no CUDA toolkit supports SM 11"),
        (
            'components.ucx.needs = ["hwloc"]',
            '[components.ucx]\n\nextend-needs = ["gone"]',
            "app.toml:4: components.ucx.extend-needs: ucx depends on the unknown component 'gone'",
        ),
        ('base = "rockylinux:9"\npackages = ["less"]', 'extend-packages = ["libz-dev"]', "app.toml:2: extend-packages"),
        ('base = "rockylinux:9"\npackages = ["libz-dev"]', 'packages.extend-run = ["less"]', "parent.toml:2: packages"),
        ("", 'components.ucx.source.extend-conda = ["a"]', "app.toml:2: components.ucx.source.extend-conda: there is"),
        (BLOCK, 'components.x.options.extend-configure_opts = "a"', "extend-configure_opts: must be a list"),
        (BLOCK, "components.x.options.extend-configure_opts = [1]", "extend-configure_opts: must be a list"),
        (BLOCK, "components.x.options.extend-check = true", "the hdf5 block has no option 'extend_check'"),
        (BLOCK, 'components.x.options.extend-ospackages = ["a"]', "app.toml:2: components.x.options.extend-ospackages"),
        ("", 'components.x = { block = "fftw", options.extend-configure-opts = ["--a"] }', "`args`"),
        ("", 'components.x = { block = "openblas", options.extend-make-opts = ["A=1"] }', "computes its default"),
    ],
)
def test_an_error_points_at_the_key_that_caused_it(project, parent, child, message):
    family(project, parent, child)
    assert message in project.rejected("render", "app")


def test_a_childs_pip_list_warns_that_it_drops_torch_and_extend_pip_keeps_it(project):
    project.image('pip = ["torch==2.9.1", "numpy"]', "torch")
    project.image('extends = "./torch.toml"\npip = ["wandb", "numpy"]')
    assert project.run("render", "app").err == (
        "warning: images/app.toml:2: pip: the list replaces the inherited one, which drops torch==2.9.1. "
        "To add to the inherited list, use `extend-pip`\n"
    )
    assert project.plan().table.pip == ["wandb", "numpy"]
    assert len(api.plan(api.load("app")).warnings) == 1
    project.image('extends = "./torch.toml"\nextend-pip = ["wandb"]')
    plan = project.plan()
    assert (plan.table.pip, plan.warnings) == (["torch==2.9.1", "numpy", "wandb"], ())


def warnings(project, *overrides):
    return load_image(Project.find(project.root), "app", overrides).warnings


@pytest.mark.parametrize(
    ("parent", "child", "dropped", "remedy"),
    [
        ('packages = ["a", "b", "c"]', 'packages = ["b"]', "a, c", "extend-packages"),
        ('packages = { build = ["a"], run = ["b"] }', "packages = { build = [], run = [] }", "a, b", "extend-packages"),
        ('packages = ["a"]', 'packages = { build = ["a"], run = [] }', "a", "extend-packages"),
        ('components.x.packages = ["a"]', 'components.x.packages = ["b"]', "a", "extend-packages"),
        ('requirements = "a.txt"', 'requirements = "b.txt"', "images/a.txt", "extend-requirements"),
        ('extend-pip = ["a"]', 'pip = ["b"]\nextend-pip = ["c"]', "a", "extend-pip"),
    ],
)
def test_one_warning_names_what_a_list_drops(project, parent, child, dropped, remedy):
    family(project, parent, child)
    [warning] = warnings(project)
    assert warning.startswith("images/app.toml:2: ")
    assert f"drops {dropped}. " in warning
    assert warning.endswith(f"`{remedy}`")


@pytest.mark.parametrize(
    ("parent", "child", "overrides"),
    [
        ('pip = ["scikit-learn==1.4", "a.b[c]"]', """pip = ["A_B ; os_name == 'posix'", "Scikit_Learn>=1.5"]""", []),
        ('pip = ["a"]', 'pip = ["a @ https://example.com/a.whl"]', []),
        ('pip = ["a"]', 'pip = ["b"]\nextend-pip = ["a"]', []),
        ('pip = ["a"]', 'pip = ["b"]', ['extend-pip=["a"]']),
        ('pip = ["a"]', "", ["pip-", 'pip=["b"]']),
        ('packages = ["less=590"]', 'packages = ["less=643", "vim"]', []),
        ('packages.build = ["a"]', 'packages = ["b"]', []),
        ('packages.build = ["a"]', 'packages = { build = [], run = ["a"] }', []),
        ('requirements = "a.txt"', 'requirements = ["../images/a.txt", "b.txt"]', []),
        ('components.x.packages = ["a"]', 'components.x.packages = ["b"]', ["components.x=false"]),
        ('cmd = ["a"]', 'cmd = ["b"]', []),
    ],
)
def test_there_is_no_warning_if_no_package_is_dropped(project, parent, child, overrides):
    family(project, parent, child)
    assert warnings(project, *overrides) == ()


def test_set_warns_like_a_file(project):
    project.image('pip = ["a"]')
    assert "command line: pip: the list replaces" in project.run("show", "app", '--set=pip=["b"]').err


@pytest.mark.parametrize("name", SHIPPED_IMAGES)
def test_shipped_images_drop_nothing(project, name):
    assert load_image(Project.find(project.root), name).warnings == ()
