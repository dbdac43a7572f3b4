"""Builds images with each origin of Python, and with real wheels."""

import pytest

from tests.support.stand_ins.nvidia_base_2020.images import BaseImagesOf2020

pytestmark = pytest.mark.full("python")
PIP = 'pip = ["markupsafe"]\n'
# It prints the file of a compiled module, whose name has the version of Python that it was built for.
IMPORT = "python -c 'import sys, markupsafe._speedups as m; print(sys.executable, m.__file__)'"
EXTENSION = """#include <Python.h>
#include <zlib.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "ext", PY_VERSION};
PyMODINIT_FUNC PyInit_ext(void) { return zlibVersion() ? PyModule_Create(&module) : NULL; }
"""
SETUP = "from setuptools import *\nsetup(name='ext', ext_modules=[Extension('ext', ['ext.c'], libraries=['z'])])\n"


def assert_runs(docker, tag, directory, version):
    executable, module = docker.sh(tag, IMPORT).split()
    assert (executable, f".cpython-{version.replace('.', '')}-" in module) == (f"{directory}/python", True)
    assert docker.sh(tag, "python --version") == docker.sh(tag, "python3 --version")


def test_python_comes_from_conda_forge_and_extensions_build_against_it(project, docker):
    project.write("ext/ext.c", EXTENSION)
    project.write("ext/setup.py", SETUP)
    component = 'components.ext = { source.path = "../ext", build = "pip", packages.build = ["zlib1g-dev"] }'
    project.image(f'python = "3.12"\n{PIP}{component}')
    tag = project.build().tag
    assert_runs(docker, tag, "/usr/local/python/bin", "3.12")
    assert docker.sh(tag, "python3 -c 'import ext, sqlite3, ssl; print(ext.__doc__)'").startswith("3.12.")
    assert docker.sh(tag, "ls /usr/bin | grep python; ldd /usr/bin/dpkg-deb | grep /usr/local; command -v xz; :") == ""


def test_wheels_are_for_the_python_of_a_conda_component(project, docker):
    project.image(f'{PIP}components.env.source.conda = ["python=3.12"]')
    tag = project.build().tag
    assert_runs(docker, tag, "/usr/local/env/bin", "3.12")


def test_python_that_a_conda_package_pulls_in_has_the_version_and_is_the_only_one(project, docker):
    project.image(f'python = "3.12"\n{PIP}components.env.source.conda = ["six"]')
    tag = project.build().tag
    assert_runs(docker, tag, "/usr/local/env/bin", "3.12")
    assert docker.sh(tag, "python -c 'import six' && ls -A /usr/local/python") == ""


def test_standalone_dockerfile_builds_the_same_python(project, docker):
    project.image(f'python = "3.12"\n{PIP}')
    project.run("render", "app", "--context", "out", *docker.base_flags)
    assert_runs(docker, docker.plain_build(project.root / "out"), "/usr/local/python/bin", "3.12")


def test_bundle_builds_offline(project, docker, monkeypatch, tmp_path):
    project.image(f'python = "3.12"\n{PIP}')
    project.run("lock", "app", *docker.flags)
    project.run("fetch", "app", "--locked", "--bundle", "app.bundle", *docker.flags)
    monkeypatch.setenv("HPCBUILD_CACHE", str(tmp_path / "empty"))
    assert_runs(docker, project.build("--locked", "--bundle", "app.bundle").tag, "/usr/local/python/bin", "3.12")


@pytest.fixture(scope="module")
def vendor_base(site, tmp_path_factory):
    """The flags for a base image that has the distro's Python, and Python 3.12 before it on PATH."""
    directory = tmp_path_factory.mktemp("vendor")
    (directory / "a.toml").write_text('base = "debian:12"\npython = "3.12"\npackages = ["python3"]')
    steps = "RUN mv /usr/local/python /opt/vendor && rm -r /usr/local/share/hpcbuild\nENV PATH=/opt/vendor/bin:$PATH"
    base = site.derive(site.hpcbuild_image(directory / "a.toml"), steps, directory)
    return ["--base", base, "--set=base.distro=debian12"]


@pytest.mark.parametrize(
    ("setting", "directory", "version"),
    [
        ('python = "3.12"', "/opt/vendor/bin", "3.12"),
        ('python = "3.11"', "/usr/local/python/bin", "3.11"),
        ('env.PATH = "/usr/local/bin:/usr/bin"', "/usr/local/bin", "3.11"),
    ],
    ids=["the base's", "the distro's", "PATH"],
)
def test_python_of_the_base_image_is_used(project, docker, vendor_base, setting, directory, version):
    project.image(f"{setting}\n{PIP}")
    tag = project.build(*vendor_base).tag
    assert_runs(docker, tag, directory, version)
    assert not docker.sh(tag, "find /usr/local/python -type f 2>/dev/null; :")


def test_old_distro_gets_a_current_python(project, docker):
    project.image(f'python = "3.12"\n{PIP}')
    assert_runs(docker, project.build(*BaseImagesOf2020.build(docker).flags()).tag, "/usr/local/python/bin", "3.12")


def test_python_is_an_entrypoint(project, docker):
    project.image('packages = ["python3"]\nentrypoint = ["python", "-c", "print(6 * 7)"]')
    tag = project.build().tag
    assert docker.sh(tag, "readlink -f $(command -v python) /usr/bin/python3 | uniq") == "/usr/bin/python3.11\n"
    assert docker("run", "--rm", "--network=none", tag) == "42\n"


def write_user_site(home, version):
    """Write a package that shadows the image's, with a .pth file like those of editable installs."""
    site = home / f".local/lib/python{version}/site-packages"
    (site / "mine").mkdir(parents=True)
    (site / "mine/six.py").write_text("")
    (site / "mine.pth").write_text(
        f"import os, sys; sys.path.insert(0, os.environ['HOME'] + '/{site.relative_to(home)}/mine')\n"
    )


FIND_SIX = "python3 -c 'import six; print(six.__file__)'"


def test_packages_in_a_mounted_home_directory_do_not_win(project, docker, tmp_path):
    write_user_site(tmp_path / "home", "3.11")
    flags = [f"--volume={tmp_path}/home:/home/me:ro", "--env=HOME=/home/me"]
    project.image('pip = ["six"]')
    assert docker.sh(project.build().tag, FIND_SIX, *flags).startswith("/usr/local/pip/")
    assert docker.sh(project.build("--set=env.PYTHONNOUSERSITE=0").tag, FIND_SIX, *flags).startswith("/home/me/")


@pytest.mark.parametrize("engine", ["rootless podman", "apptainer"])
def test_other_engines_fetch_wheels_with_the_python_of_the_image(fleet, engine):
    seat = fleet.seat(engine)
    seat.image('python = "3.12"\npip = ["markupsafe", "six"]', compilers=True)
    write_user_site(home := seat.root / "home", "3.12")
    image = seat.build().tag
    flags = [f"--home={home}"] if engine == "apptainer" else [f"--volume={home}:/home/me", "--env=HOME=/home/me"]
    script = f"{IMPORT} && {FIND_SIX} && PYTHONNOUSERSITE= {FIND_SIX}"
    _, module, six, unprotected = seat.start(image, "sh", "-c", script, flags=flags).split()
    assert (".cpython-312-" in module, six.startswith("/usr/local/pip/"), "/.local/" in unprotected) == (True,) * 3
