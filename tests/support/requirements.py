"""Reads the requirements of a test project, and creates small Python packages."""

import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from hpcbuild.config.extends import load_image
from hpcbuild.config.project import Project
from hpcbuild.config.requirements import read_requirements
from hpcbuild.util.errors import ConfigError
from tests.support.servers import serve_python_package

ENVIRONMENT = {"sys_platform": "linux", "platform_machine": "x86_64", "python_version": "3.11"}
# How editors and shells save a file. PowerShell's > writes UTF-16.
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: f"\n\n{text}\n\n".encode(),
}


def read(project, *files, text=""):
    """Return the image and the requirements for an image file that lists these files of the project."""
    project.image(f"requirements = {[f'../{file}' for file in files]}\n{text}")
    image = load_image(Project.find(project.root), "app")
    assert not image.errors
    return read_requirements(image, ENVIRONMENT)


def error_of(project, *files, text=""):
    with pytest.raises(ConfigError) as error:
        read(project, *files, text=text)
    return str(error.value)


def components_of(image):
    tables = image.table.components
    return {name: table and table.model_dump(by_alias=True, exclude_defaults=True) for name, table in tables.items()}


def built_with_pip(subdir=None, **source):
    return {"source": source, "build": "pip", **({"subdir": subdir} if subdir else {})}


def pyproject(name, *dependencies, rest=""):
    return f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {[*dependencies]}\n{rest}\n'


def serve_to_uv(web, name, files):
    """Serve a package. If HEAD is not allowed, uv downloads a whole wheel instead of a range of it."""

    class Handler(web.RequestHandlerClass):
        def do_HEAD(self):
            self.send_error(405)

    web.RequestHandlerClass = Handler
    return serve_python_package(web, name, files)


def uv(project, *arguments):
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    argv = [find_uv_bin(), *arguments, "--no-cache", "--python", sys.executable]
    result = subprocess.run(argv, cwd=project.root, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout
