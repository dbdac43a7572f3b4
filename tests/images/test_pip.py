"""Installs real Python packages, with the Python 3.6 and pip 9 of Ubuntu 18.04 and with a current Python."""

import pytest

from tests.support.samples import CONVERT_NOTEBOOK

pytestmark = pytest.mark.full("pip")
# `jupyter server extension list` does not read the whole search path, but the server does.
LIST_SERVER_EXTENSIONS = """from jupyter_core.paths import jupyter_config_path
from jupyter_server.extension.config import ExtensionConfigManager
print(ExtensionConfigManager(read_config_path=jupyter_config_path()).get_jpserver_extensions())"""


def test_source_distribution_is_installed_with_python_3_6(project, docker, base_of_2020):
    project.image('pip = ["sniffio==1.2.0"]')  # its dependency contextvars has no wheel and no pyproject.toml
    tag = project.build(*base_of_2020.flags()).tag
    script = "python3 -c 'import sys, contextvars; print(sys.version_info[:2], contextvars.__file__)'"
    assert docker.sh(tag, script) == "(3, 6) /usr/local/pip/lib/python/contextvars/__init__.py\n"


def test_project_with_only_setup_py_is_built_with_python_3_6(project, docker, base_of_2020):
    project.write("tool/setup.py", "from setuptools import setup\nsetup(name='tool', py_modules=['tool'])\n")
    project.write("tool/tool.py", "print('tool ran')\n")
    project.image('components.tool = { source = { path = "../tool" }, build = "pip" }')
    assert docker.sh(project.build(*base_of_2020.flags()).tag, "python3 -m tool") == "tool ran\n"


def test_jupyter_finds_its_data_files(project, docker):
    project.image('pip = ["jupyterlab"]')
    tag = project.build().tag
    assert "<html" in docker.sh(tag, CONVERT_NOTEBOOK)
    assert "'jupyterlab': True" in docker.sh(tag, f"python3 -c '{LIST_SERVER_EXTENSIONS}'")
    assert "index.html" in docker.sh(tag, "ls $(jupyter lab path | sed -n 's/^Application directory: *//p')/static")


def test_release_that_excludes_python_3_6_without_a_lower_bound_is_not_selected(project, docker, base_of_2020):
    """Send2Trash 2.0.0 has `!=3.6.*` in Requires-Python."""
    project.image('pip = ["send2trash<=2.0.0"]')
    listing = docker.sh(project.build(*base_of_2020.flags()).tag, "ls /usr/local/pip/lib/python").lower()
    assert "send2trash-1." in listing
