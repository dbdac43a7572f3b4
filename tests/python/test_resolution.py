"""`hpcbuild lock` with the real resolver script and the real uv, which run on the host here and not in an engine."""

import bz2
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from hpcbuild.model.stages import Write
from hpcbuild.render.graph.scripts import SCRIPTS_DIR
from hpcbuild.sources.kinds import python_resolution
from hpcbuild.util.errors import BuildError
from tests.support.archives import tar
from tests.support.python_index import BINARY, PackageIndex, metadata, project_files, wheel
from tests.support.servers import sha256, web_server

OPS = '[components.ops]\nbuild = "pip"\nsource = { path = "../ops" }\n'


@pytest.fixture
def index(project, fake, web, monkeypatch, tmp_path):
    """The default index. Files in the project's `base` directory stand for the base image's Python packages."""
    served = PackageIndex(web)
    (installed := project.root / "base").mkdir()
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {served.url}\n")
    fake.registry.digests["debian:12"] = fake.tags["debian:12"]

    def resolve_on_the_host(handler, directory, context):
        request = json.loads([step.text for step in context.stage.steps if isinstance(step, Write)][-1])
        request["installed"] = str(installed)
        for each in request["projects"]:
            each["directory"] = str(shutil.copytree(project.root / each["name"], directory.parent / each["name"]))
        (tmp_path / "request.json").write_text(json.dumps(request))
        env = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "UV_NO_CACHE": "1", "TMPDIR": str(tmp_path)}
        env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        argv = [sys.executable, "-m", "resolver", tmp_path / "request.json", directory]
        result = subprocess.run(argv, cwd=SCRIPTS_DIR, env=env, capture_output=True, text=True)
        if result.returncode:
            raise BuildError(result.stderr)

    monkeypatch.setattr(python_resolution.Handler, "fetch", resolve_on_the_host)
    return served


def in_base(project, name, version, requires=()):
    project.write(f"base/1/{name}-{version}.dist-info/METADATA", metadata(name, version, requires))


def write_project(project, name="ops", **keywords):
    for path, text in project_files(name, **keywords).items():
        project.write(f"{name}/{path}", text)


def locked_files(project, source="pip.wheels"):
    return tomllib.loads((project.root / "images/app.lock").read_text())["sources"][source].get("files", [])


def lock(project, text, *flags):
    project.image(text)
    project.run("lock", "app", *flags)
    return versions(project)


def versions(project, source="pip.wheels"):
    return {file["name"]: file["version"] for file in locked_files(project, source) if "builds" not in file}


def test_a_new_requirement_moves_no_other_pin_and_update_moves_one(project, index):
    for name in ("bar", "helper", "new"):
        index.add(name, "1.0", ["helper"] * (name == "bar"))
    assert lock(project, 'pip = ["bar"]') == {"bar": "1.0", "helper": "1.0"}
    index.add("bar", "2.0", ["helper"])
    index.add("helper", "2.0")

    project.image('pip = ["bar", "new"]')
    assert project.run("lock", "app").out.splitlines()[1:] == ["  pip.wheels: added new 1.0"]
    assert project.run("lock", "app", "--update", "Bar").out.splitlines()[1:] == [
        "  pip.wheels: updated bar 1.0 -> 2.0"
    ]
    assert versions(project) == {"bar": "2.0", "helper": "1.0", "new": "1.0"}
    changes = project.run("lock", "app", "--update", "pip", "--json").json["changes"]
    assert changes == [{"pin": "pip.wheels", "name": "helper", "old": "1.0", "new": "2.0"}]
    assert "Did you mean 'helper'?" in project.rejected("lock", "app", "--update", "helpers")


def test_a_lock_file_of_schema_1_stays_until_its_wheels_change_and_then_keeps_its_versions(project, index):
    old = index.add("bar", "1.0")
    index.add("bar", "2.0")
    index.add("new", "1.0")
    project.image('pip = ["bar"]')
    pin = f'{{ name = "bar", version = "1.0", file = "bar-1.0-py3-none-any.whl", sha256 = "{sha256(old)}" }}'
    head = 'schema = 1\ndistro = "debian12"\nplatform = "linux/amd64"\n'
    project.write("images/app.lock", f'{head}[sources."pip.wheels"]\nasks = "wheels: bar"\nfiles = [{pin}]')
    project.run("lock", "app")
    assert "\nschema = 1\n" in (project.root / "images/app.lock").read_text()
    assert "/.tools/pip install" in project.run("render", "app").out

    assert lock(project, 'pip = ["bar", "new"]') == {"bar": "1.0", "new": "1.0"}
    assert "\nschema = 2\n" in (project.root / "images/app.lock").read_text()
    project.run("lock", "app", "--check")


def test_the_packages_of_the_base_image_are_kept_unless_a_requirement_excludes_them(project, index):
    in_base(project, "engine", "2.6.0a0+vendor.24.11", ["arrays", "not a requirement !"])
    in_base(project, "arrays", "1.24")
    in_base(project, "odd", "1.1build1")
    for name, version in (("engine", "2.9"), ("arrays", "2.0")):
        index.add(name, version)
    index.add("trainer", "1.0", ["engine>=2.1"])
    assert lock(project, 'pip = ["trainer"]') == {"trainer": "1.0"}
    assert lock(project, 'pip = ["trainer", "arrays>=2"]') == {"arrays": "2.0", "trainer": "1.0"}
    index.add("arrays", "2.1")
    assert lock(project, 'pip = ["arrays>=2"]') == {"arrays": "2.0"}
    assert lock(project, 'pip = ["arrays"]') == {}
    project.run("lock", "app", "--check")


def test_a_recipes_packages_are_kept_and_never_moved_by_the_images_requirements(project, index):
    index.add("engine", "1.0", ["files"], tag=BINARY)
    index.add("engine", "2.0", ["files"], tag=BINARY)
    for version in ("1.0", "2.0"):
        index.add("files", version)
        index.add("vision", version, [f"engine=={version}"])
    project.recipe("framework", pip="['engine==1.0']", paths="{'PYTHONPATH': [PYTHON_DIR]}")
    assert lock(project, 'pip = ["vision", "files<2"]\ncomponents.framework = {}') == {"files": "1.0", "vision": "1.0"}
    assert versions(project, "framework.pip") == {"engine": "1.0", "files": "2.0"}
    project.image('pip = ["engine==2.0"]\ncomponents.framework = {}')
    error = " ".join(project.run("lock", "app", code=4).err.split())
    assert "engine==1.0 and engine==2.0" in error
    assert "framework requires engine==1.0. To change that, set the component's version." in error


def test_a_package_that_a_component_builds_is_not_installed_again(project, index):
    content = index.add_sdist("bindings", "1.0")
    index.add("bindings", "2.0")
    index.add("solver", "1.0", ["bindings"])
    sources = f"{{'pypi': Pypi('bindings', '1.0', '{sha256(content)}')}}"
    project.recipe("bindings", sources=sources, paths="{'PYTHONPATH': [PYTHON_DIR]}")
    assert lock(project, 'pip = ["solver"]\ncomponents.bindings = {}') == {"solver": "1.0"}


def test_a_projects_dependencies_and_build_requirements_come_from_its_backend(project, index):
    for name in ("config", "generator", "late_tool"):
        index.add(name.replace("_", "-"), "1.0")
    index.add("config", "2.0")
    index.add("plugin", "1.0", ["ops"])
    write_project(project, requires=["config<2"], tools=["generator"], more_tools=["late_tool"])
    assert lock(project, f'pip = ["config", "plugin"]\n{OPS}') == {"config": "1.0", "plugin": "1.0"}
    assert {*versions(project, "ops.wheels")} == {"generator", "late-tool", "toy-backend"}


def test_an_edit_makes_the_lock_file_stale_only_if_it_changes_what_the_project_declares(project, index):
    index.add("config", "1.0")
    write_project(project)
    pyproject = (project.root / "ops/pyproject.toml").read_text() + '[project]\nname = "ops"\nversion = "1.0"\n'
    project.write("ops/pyproject.toml", pyproject)
    assert lock(project, OPS) == {}
    project.write("ops/ops.py", "edited = True")
    project.write("ops/pyproject.toml", f'{pyproject}description = "edited"')
    project.run("lock", "app", "--check")
    project.write("ops/pyproject.toml", f'{pyproject}dependencies = ["config"]')
    assert "ops.wheels has changed" in project.run("lock", "app", "--check", code=1).err
    assert lock(project, OPS) == {"config": "1.0"}


def test_the_dependencies_of_a_setup_py_that_imports_a_missing_package_are_found(project, index):
    index.add("config", "1.0")
    write_project(project)
    (project.root / "ops/pyproject.toml").unlink()
    setup = """
        from setuptools import setup
        from not_installed.utils import CUDAExtension
        setup(name="ops", ext_modules=[CUDAExtension("ops")], install_requires=["config"])"""
    project.write("ops/setup.py", setup)
    assert lock(project, f"{OPS}build-requires = []") == {"config": "1.0"}


def test_an_extension_is_built_with_the_version_of_a_binary_package_that_it_runs_with(project, index):
    for version in ("1.0", "2.0"):
        index.add("engine", version, tag=BINARY)
    write_project(project, tools=["engine"])
    lock(project, f'pip = ["engine<2"]\n{OPS}')
    assert versions(project, "ops.wheels") == {"engine": "1.0", "toy-backend": "1.0"}
    lock(project, f'pip = ["engine<2"]\n{OPS}needs = ["pip"]')
    assert versions(project, "ops.wheels") == {"toy-backend": "1.0"}


def test_the_build_requirements_of_a_source_distribution_are_locked(project, index):
    index.add("generator", "1.0")
    index.add_sdist("legacy", "1.0", tools=["generator"])
    project.image('pip = ["legacy"]')
    assert "legacy" not in str(project.run("lock", "app", "--json").json["unpinned"])
    found = {(file["name"], file.get("builds"), file["layer"]) for file in locked_files(project)}
    assert found == {("legacy", None, 1), ("generator", "legacy", 1), ("toy-backend", "legacy", 1)}


def test_large_wheels_keep_their_layers_when_a_larger_one_is_added(project, index):
    for name, size in (("large", 11_000_000), ("larger", 12_000_000), ("small", 0)):
        index.add(name, "1.0", size=size)
    lock(project, 'pip = ["large", "small"]')
    lock(project, 'pip = ["large", "larger", "small"]')
    assert {file["name"]: file.get("layer") for file in locked_files(project)} == {
        "large": 1,
        "larger": 2,
        "small": None,
    }


def test_constraints_markers_and_hashes_of_a_requirements_file_apply(project, index):
    pure = index.add("bar", "1.0")
    index.add("bar", "1.0", tag=BINARY)
    index.add("bar", "2.0")
    project.write("constraints.txt", "bar<2")
    project.write("requirements.txt", "-c constraints.txt\nbar\nmissing; sys_platform == 'win32'")
    assert lock(project, 'requirements = "../requirements.txt"') == {"bar": "1.0"}
    assert locked_files(project)[0]["file"] == f"bar-1.0-{BINARY}.whl"
    project.write("requirements.txt", f"bar==1.0 --hash=sha256:{sha256(pure)}")
    project.run("lock", "app")
    assert locked_files(project)[0]["file"] == "bar-1.0-py3-none-any.whl"
    project.write("requirements.txt", f"bar==1.0 --hash=sha256:{'0' * 64}")
    assert f"expected {'0' * 64}, got" in project.run("lock", "app", code=4).err


def test_a_file_that_changes_on_the_index_is_rejected_when_another_requirement_is_added(project, index):
    index.add("bar", "1.0")
    index.add("new", "1.0")
    lock(project, 'pip = ["bar"]')
    index.add("bar", "1.0", code="tampered = True")
    project.image('pip = ["bar", "new"]')
    assert "checksum mismatch for bar-1.0-py3-none-any.whl" in project.run("lock", "app", code=4).err


def test_other_indexes_and_urls_are_used_but_not_recorded(project, index):
    index.add("bar", "1.0")
    with web_server() as other:
        private = PackageIndex(other)
        private.add("bar", "1.0+cuda")
        url = other.serve("/direct-1.0-py3-none-any.whl", wheel("direct", "1.0")[1])
        text = f'pip = ["bar", "direct @ {url}"]\npip-indexes = ["{private.url}"]'
        assert lock(project, text) == {"bar": "1.0+cuda", "direct": "1.0"}
    assert "127.0.0.1" not in (project.root / "images/app.lock").read_text()


def test_a_package_that_pyproject_assigns_to_an_index_comes_only_from_there(project, index):
    index.add("bar", "2.0")
    index.add("other", "1.0")
    with web_server() as other:
        private = PackageIndex(other)
        private.add("bar", "1.0")
        private.add("other", "2.0")
        pyproject = f"""
            [project]
            name = "app"
            version = "1"
            dependencies = ["bar", "other"]
            [tool.uv]
            sources.bar.index = "private"
            index = [{{ name = "private", url = "{private.url}", explicit = true }}]"""
        project.write("pyproject.toml", pyproject)
        assert lock(project, 'requirements = "../pyproject.toml"') == {"bar": "1.0", "other": "1.0"}


def test_pips_flags_that_are_always_in_effect_are_still_accepted_in_args(project):
    write_project(project)
    project.image(f'{OPS}args = ["--no-build-isolation", "--use-pep517", "--config-settings=fast=1"]')
    words = project.run("render", "app").out.split()
    assert [words.count(flag) for flag in ("--no-build-isolation", "--use-pep517", "--config-settings=fast=1")] == [
        1,
        0,
        1,
    ]


def test_a_new_conda_package_moves_no_other_pin_and_update_moves_one(project, fake, web):
    records = {}

    def publish(name, version):
        record = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "noarch", "depends": []}
        content = bz2.compress(tar({"info/index.json": json.dumps(record).encode(), "info/files": b""}))
        web.serve(f"/channel/noarch/{name}-{version}-0.tar.bz2", content)
        records[f"{name}-{version}-0.tar.bz2"] = record | {"sha256": sha256(content)}
        web.serve("/channel/noarch/repodata.json", json.dumps({"packages": records}).encode())

    def lock_conda(specs, *flags):
        project.image(f"components.tools.source.conda = {specs}")
        project.run("lock", "app", *flags)
        return versions(project, "tools")

    project.write("hpcbuild.toml", f'mirrors.conda-forge = "{web.url}/channel"')
    for name in "abc":
        publish(name, "1")
    assert lock_conda(["a", "b"]) == {"a": "1", "b": "1"}
    for name in "abc":
        publish(name, "2")
    assert lock_conda(["a", "b", "c"]) == {"a": "1", "b": "1", "c": "2"}
    assert lock_conda(["a", "b", "c"], "--update", "b") == {"a": "1", "b": "2", "c": "2"}


def test_wheels_that_the_first_release_locked_for_the_distributions_python_stay_valid_until_conda_changes(project):
    project.recipe("tool", extra_sources="{'wheels': Wheels(('a',))}", paths="{'PYTHONPATH': [PYTHON_DIR]}")
    project.image('components = { tool = {}, env = { source = { conda = "python=3.12" } } }')
    pin = f'files = [{{ name = "a", version = "1", file = "noarch/a-1-0.conda", sha256 = "{"1" * 64}" }}]'
    sources = (
        f'[sources."tool.wheels"]\nasks = "wheels: a"\n{pin}\n[sources.env]\nasks = "conda-forge: python=3.12"\n{pin}'
    )
    project.write("images/app.lock", f'schema = 1\ndistro = "debian12"\nplatform = "linux/amd64"\n{sources}')
    project.run("lock", "app", "--check")
    stale = project.run("lock", "app", "--check", "--set", "components.env.source.conda=python=3.13", code=1).err
    assert "tool.wheels has changed" in stale
