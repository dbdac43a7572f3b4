"""pyproject.toml, uv.lock and pylock.toml. The real uv writes the lock files, against indexes on this host."""

import re

import pytest

from hpcbuild.config.requirements import declared_metadata
from hpcbuild.config.requirements.urls import pypi_url
from hpcbuild.model.requirements import Requirements
from tests.support.python_index import wheel
from tests.support.requirements import (
    SAVED_AS,
    built_with_pip,
    components_of,
    error_of,
    pyproject,
    read,
    serve_to_uv,
    uv,
)
from tests.support.servers import sha256, web_server

SITE = "https://example.com"
BUILD_SYSTEM = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"'
WHEELS = {
    "alpha": wheel("alpha", "1", ["beta<2", "unwanted"]),
    "beta": wheel("beta", "2"),
    "windows": wheel("windows", "1"),
    "linter": wheel("linter", "1"),
}
GPU_WHEEL = wheel("gpu", "2+cu1")


@pytest.fixture
def locked(project, web, git):
    """A locked workspace. Returns the URL of its default index, that of its other index, and a commit."""
    for name, file in WHEELS.items():
        index = serve_to_uv(web, name, dict([file]))
    commit = git.commit("repo", {"python/pyproject.toml": pyproject("remote", rest=BUILD_SYSTEM)})
    project.write("libs/member/pyproject.toml", pyproject("member", "local", rest=BUILD_SYSTEM))
    project.write("local/pyproject.toml", pyproject("local", rest=BUILD_SYSTEM))
    with web_server() as vendor:
        vendor_index = serve_to_uv(vendor, "gpu", dict([GPU_WHEEL]))
        settings = f"""requires-python = ">=3.10"
[dependency-groups]
dev = ["linter"]
[tool.uv]
override-dependencies = ["beta>=2", "unwanted; sys_platform == 'never'"]
environments = ["sys_platform == 'linux'", "sys_platform == 'win32'"]
workspace.members = ["libs/*"]
index = [{{ name = "vendor", url = "{vendor_index}", explicit = true }}, {{ url = "{index}", default = true }}]
[tool.uv.sources]
gpu = {{ index = "vendor" }}
member = {{ workspace = true }}
local = {{ path = "local", editable = true }}
remote = {{ git = "file://{git.root}/repo", branch = "main", subdirectory = "python" }}
"""
        dependencies = ["Alpha", "gpu", "member", "remote", "windows; sys_platform == 'win32'"]
        project.write("pyproject.toml", pyproject("app", *dependencies, rest=settings))
        uv(project, "lock")
        yield index, vendor_index, commit


def local_components(project):
    paths = {"pip-member": "libs/member", "pip-local": "local"}
    return {name: built_with_pip(path=project.root / path) for name, path in paths.items()}


def by_name(texts):
    return {re.split("[=;]", text)[0]: text for text in texts}


def test_pyproject_gives_its_dependencies_with_uvs_settings(project, git, locked):
    index, vendor_index, _ = locked
    image, requirements = read(project, "pyproject.toml")
    assert requirements == Requirements(
        packages=("alpha", "gpu", 'windows; sys_platform == "win32"'),
        overrides=("beta>=2", 'unwanted; sys_platform == "never"'),
        index=index,
        package_indexes={"gpu": vendor_index},
    )
    assert requirements.requires_python == {"pyproject.toml:5": ">=3.10"}
    remote = built_with_pip("python", git=f"file://{git.root}/repo", ref="main")
    assert components_of(image) == {**local_components(project), "pip-remote": remote}


def test_a_workspace_member_uses_the_settings_of_its_root(project, locked):
    image, requirements = read(project, "libs/member/pyproject.toml")
    assert (components_of(image).keys(), requirements.index) == ({"pip-local"}, locked[0])


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml", "pylock.gpu.toml", "exported.txt"])
def test_a_lock_file_gives_exact_pins_with_hashes_and_commits(project, git, locked, name):
    if name != "uv.lock":
        uv(project, "export", "--frozen", "--no-dev", "-o", name)
    image, requirements = read(project, name)
    pins = by_name(requirements.packages)
    assert [pin.partition(";")[0] for pin in pins.values()] == ["alpha==1", "beta==2", "gpu==2+cu1", "windows==1"]
    assert pins["windows"].endswith('; sys_platform == "win32"')
    files = {"alpha": WHEELS["alpha"], "beta": WHEELS["beta"], "gpu": GPU_WHEEL}
    assert requirements.hashes == {package: (sha256(content),) for package, (_, content) in files.items()}
    remote = built_with_pip("python", git=f"file://{git.root}/repo", commit=locked[2])
    assert components_of(image) == {**local_components(project), "pip-remote": remote}


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_a_locked_package_keeps_its_index_unless_that_is_pypi(project, locked, name):
    index, vendor_index, _ = locked
    uv(project, "export", "--frozen", "--no-dev", "-o", "pylock.toml")
    assert {*read(project, name)[1].package_indexes.values()} == {index, vendor_index}
    project.write(name, (project.root / name).read_text().replace(index, pypi_url()))
    _, requirements = read(project, name)
    assert (by_name(requirements.package_indexes).keys(), requirements.index) == ({"gpu"}, None)
    assert [*requirements.requires_python.values()] == [">=3.10"]


def test_the_pins_of_uv_lock_resolve_again_despite_its_overrides(project, locked):
    _, requirements = read(project, "uv.lock")
    for name in ("packages", "overrides", "excludes"):
        project.write(f"../{name}.txt", "\n".join(getattr(requirements, name)))
    flags = [
        "--overrides=../overrides.txt",
        "--excludes=../excludes.txt",
        "--no-config",
        "--no-annotate",
        "--no-header",
    ]
    pins = uv(project, "pip", "compile", "../packages.txt", *flags, "-i", locked[0], "--extra-index-url", locked[1])
    assert pins.split() == ["alpha==1", "beta==2", "gpu==2+cu1"]


def test_uv_lock_installs_the_project_if_it_is_a_package_and_changes_no_file(project, locked):
    project.write("pyproject.toml", (project.root / "pyproject.toml").read_text() + BUILD_SYSTEM)
    uv(project, "lock")
    project.image("")
    before = sorted(project.root.rglob("*"))
    image, _ = read(project, "uv.lock")
    assert components_of(image)["pip-app"] == built_with_pip(path=project.root)
    assert re.match(r"uv\.lock:\d+: ", image.location("components", "pip-app"))
    assert sorted(project.root.rglob("*")) == before


def test_uv_lock_can_lack_the_hashes_that_an_index_does_not_publish(project, locked):
    text = (project.root / "uv.lock").read_text()
    project.write("uv.lock", text.replace(f', hash = "sha256:{sha256(GPU_WHEEL[1])}"', ""))
    assert read(project, "uv.lock")[1].hashes.keys() == {"alpha", "beta"}


def test_uv_lock_with_local_and_remote_files_and_a_page_of_links(project, web):
    local = project.write(*wheel("local", "1"))
    url = web.serve(f"/{WHEELS['beta'][0]}", WHEELS["beta"][1])
    page = serve_to_uv(web, "gpu", dict([GPU_WHEEL])) + "/gpu/"
    settings = f"""[tool.uv]
sources = {{ local.path = "{local.name}", beta.url = "{url}" }}
index = [{{ url = "{page}", format = "flat", default = true }}]"""
    project.write("pyproject.toml", pyproject("app", "local", "beta", "gpu", rest=settings))
    uv(project, "lock")
    for name, gpu in {"uv.lock": "gpu==2+cu1", "pyproject.toml": "gpu"}.items():
        image, requirements = read(project, name)
        assert components_of(image) == {"pip-local": built_with_pip(path=local)}
        assert (requirements.packages, requirements.find_links) == ((f"beta @ {url}", gpu), (page,))
        assert requirements.package_indexes == {}


@pytest.mark.parametrize("name", ["pyproject.toml", "uv.lock", "pylock.toml"])
def test_equivalent_files_give_equal_requirements(project, locked, name):
    uv(project, "export", "--frozen", "-o", "pylock.toml")
    text = (project.root / name).read_text()
    image, requirements = read(project, name)
    for save in SAVED_AS.values():
        project.write(name.upper(), save(text))
        other_image, other = read(project, name.upper())
        assert (components_of(other_image), other) == (components_of(image), requirements)


def test_pylock_without_an_index_selects_the_wheel_for_the_image(project, web):
    tags = ["cp311-cp311-manylinux_2_28_x86_64", "cp311-cp311-manylinux_2_28_aarch64", "cp312-cp312-linux_x86_64"]
    wheels = dict(wheel("native", "1", tag=tag) for tag in tags)
    index = serve_to_uv(web, "native", wheels)
    project.write("in.txt", "native")
    uv(project, "pip", "compile", "in.txt", "--universal", "--python-version=3.11", "-i", index, "-o", "pylock.toml")
    text = re.sub(r"(?m)^index = .*\n", "", (project.root / "pylock.toml").read_text())
    project.write("pylock.toml", text)
    name, content = next(iter(wheels.items()))
    expected = Requirements(packages=(f"native @ {web.url}/files/{name}",), hashes={"native": (sha256(content),)})
    assert read(project, "pylock.toml")[1] == expected

    project.write("pylock.toml", text.replace("/files/", f"/packages/ab/cd/{'e' * 60}/"))  # as on PyPI
    assert read(project, "pylock.toml")[1].packages == ("native==1",)
    project.write("pylock.toml", text.replace("cp311", "cp310"))
    assert "native has no wheel for the image's Python" in error_of(project, "pylock.toml")


def test_pylock_installs_its_default_groups_and_no_extra(project):
    markers = {"a": "'default' in dependency_groups", "b": "'dev' in dependency_groups", "c": "'x' in extras"}
    packages = "".join(
        f'[[packages]]\nname = "{name}"\nmarker = "{marker}"\ndirectory.path = "{name}"\n'
        for name, marker in markers.items()
    )
    project.write("a/setup.py", "")
    project.write("pylock.toml", f'lock-version = "1.0"\ncreated-by = "pdm"\ndefault-groups = ["default"]\n{packages}')
    assert components_of(read(project, "pylock.toml")[0]).keys() == {"pip-a"}


def test_pyproject_with_dynamic_dependencies_and_more_settings(project):
    project.write("base.txt", "# comment\nsix  # why\n\nTorch\n")
    project.write(
        "pyproject.toml",
        f"""
        project = {{ name = "app", dynamic = ["dependencies"] }}
        tool.setuptools.dynamic.dependencies.file = "base.txt"
        [tool.uv]
        constraint-dependencies = ["six<2"]
        build-constraint-dependencies = ["setuptools<80"]
        prerelease = "allow"
        no-binary-package = ["six"]
        no-build-isolation-package = ["six"]
        index = [{{ url = "https://me:hunter2@example.com/a" }}, {{ name = "gpu", url = "{SITE}/b", explicit = true }}]
        sources.torch = [
            {{ index = "gpu", marker = "sys_platform == 'linux'" }}, {{ path = "x", marker = "os_name == 'nt'" }}
        ]
        """,
    )
    _, requirements = read(project, "pyproject.toml")
    assert requirements == Requirements(
        packages=("six", "torch"),
        constraints=("six<2",),
        build_constraints=("setuptools<80",),
        extra_indexes=(f"{SITE}/a",),
        package_indexes={'torch; sys_platform == "linux"': f"{SITE}/b"},
        index_strategy="first-index",
        options=("--no-binary=six", "--prerelease=allow"),
    )
    assert [warning.split(": ")[0] for warning in requirements.warnings] == ["pyproject.toml:9", "pyproject.toml:8"]


def test_only_the_dependencies_of_a_project_that_is_no_package_are_installed(project):
    project.write("lib/pyproject.toml", pyproject("lib", "six", rest="optional-dependencies.x = ['tqdm']"))
    sources = "[tool.uv.sources]\nlib = { path = 'lib', package = false }"
    project.write("pyproject.toml", pyproject("app", "lib[x]", rest=sources))
    image, requirements = read(project, "pyproject.toml")
    assert (components_of(image), requirements.packages) == ({}, ("six", "tqdm"))


PYLOCK = 'lock-version = "1.0"\ncreated-by = "pip"\n'


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("pyproject.toml", "[tool.poetry.dependencies]\nsix = '*'", "(?s)pyproject.toml: .*poetry export"),
        ("pyproject.toml", "[tool.ruff]", r"pyproject.toml: the file has no \[project\] table"),
        ("pyproject.toml", "[project]\ndynamic = ['dependencies']", "pyproject.toml:2: only the build backend"),
        ("pyproject.toml", "[project]\ndependencies = 'six'", "pyproject.toml:2: project.dependencies: must be a list"),
        ("pyproject.toml", "[project]\ndependencies = [\n'a',\n'b=1',\n]", "pyproject.toml:4: 'b=1' is not"),
        ("pyproject.toml", "[project]\nrequires-python = '3.11'", "pyproject.toml:2: '3.11' is not a version spec"),
        ("pyproject.toml", pyproject("p", "a", rest="[tool.uv.sources]\na.index = 'x'"), ".*:4: .* no index 'x'"),
        (
            "pyproject.toml",
            pyproject("p", "a", rest="[tool.uv.sources]\na.workspace = true"),
            ".*:4: a is not a member",
        ),
        ("pyproject.toml", "[project", "pyproject.toml is not valid TOML"),
        ("uv.lock", "version = 99", "uv.lock: uv cannot export it: "),
        ("uv.lock", "<<<<<<< HEAD", "uv.lock is not valid TOML"),
        ("pylock.toml", 'lock-version = "2.0"\ncreated-by = "x"\npackages = []', "pylock.toml.*invalid lock file"),
        ("pylock.toml", f"{PYLOCK}[[packages]]\nname = 'a'", "pylock.toml:3: invalid lock file"),
        ("pylock.toml", f"{PYLOCK}environments = ['os_name == \"nt\"']\npackages = []", "pylock.toml:3: .*platform"),
    ],
)
def test_an_unusable_file_is_reported_with_its_location(project, name, text, expected):
    project.write(name, text)
    assert re.match(expected, error_of(project, name))


def test_static_metadata_is_the_normalized_lists(project):
    rest = (
        "description = 'x'\noptional-dependencies.A_B = ['c']\n[build-system]\nrequires = ['Torch', 'setuptools >= 70']"
    )
    project.write("pyproject.toml", pyproject("a", "PyYAML", "b @ https://me:hunter2@example.com/b.zip", rest=rest))
    assert declared_metadata(project.root) == (
        f"dependencies: b @ {SITE}/b.zip, pyyaml | extra a-b: c | build requires: setuptools>=70, torch"
    )


@pytest.mark.parametrize("name", ["setup.py", "setup.cfg", "pyproject.toml", "requirements-gpu.txt"])
def test_dynamic_metadata_changes_only_with_the_files_that_can_declare_it(project, name):
    text = "[project]\ndynamic = ['dependencies']\n"
    project.write(name, text)
    before = declared_metadata(project.root)
    project.write("module.py", "")
    for saved_as in ("bom", "crlf"):
        project.write(name, SAVED_AS[saved_as](text))
        assert declared_metadata(project.root) == before
    project.write(name, f"{text}x = 1")
    assert declared_metadata(project.root) != before
