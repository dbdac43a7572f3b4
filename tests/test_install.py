"""Tests hpcbuild when it is installed in a separate virtual environment, outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.support.samples import MAKE, custom_component
from tests.support.workspace import CHECKOUT


@pytest.mark.full("install")
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_package_renders_and_builds(project, docker, git, tmp_path, origin):
    if origin == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path / "dist", CHECKOUT], check=True)
        requirement = str(next(tmp_path.glob("dist/*.whl")))
    else:
        ignored = shutil.ignore_patterns(".*", "__pycache__", "tests")
        shutil.copytree(CHECKOUT, git.root / "hpcbuild", ignore=ignored)
        git.commit("hpcbuild", {})
        requirement = f"git+{git.url('hpcbuild')}"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", requirement], check=True)

    def run_installed(*argv):
        return subprocess.check_output([tmp_path / "venv/bin/hpcbuild", *argv], text=True)

    assert run_installed("render", "mpi-cuda") == project.run("render", "mpi-cuda").out
    project.image(custom_component(project, "hello", MAKE))
    assert (
        docker.sh(run_installed("build", "app", "--tag", docker.new_tag(), *docker.flags).strip(), "hello")
        == "hello 1\n"
    )
