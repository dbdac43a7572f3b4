"""Tests the script that installs conda packages, using a channel in a local directory."""

import bz2
import hashlib
import json
import os
import subprocess
import sys

import pytest

from hpcbuild.sources.kinds.conda import INSTALL_SCRIPT
from tests.support.archives import tar

PACKAGE_PATH = "noarch/greeting-1-0.tar.bz2"
INDEX = {"name": "greeting", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch", "depends": []}
PACKAGE = bz2.compress(tar({"info/index.json": json.dumps(INDEX).encode(), "info/files": b"hi\n", "hi": b"hello"}))


@pytest.fixture
def install(tmp_path):
    (tmp_path / "noarch").mkdir()
    (tmp_path / PACKAGE_PATH).write_bytes(PACKAGE)
    # A stand-in for the rare abort at shutdown: PyO3/pyo3-async-runtimes, issue 40.
    (tmp_path / "sitecustomize.py").write_text("import atexit, os; atexit.register(os.abort)")
    env = {"PYTHONPATH": tmp_path, "HPCBUILD_CONDA_FORGE": tmp_path.as_uri(), "RATTLER_CACHE_DIR": tmp_path / "cache"}

    def run(path):
        pin = f"{path}#{hashlib.sha256(PACKAGE).hexdigest()}"
        command = [sys.executable, INSTALL_SCRIPT, tmp_path / "out", "/opt/x", "linux-64", pin]
        return subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)

    return run


def test_a_finished_install_succeeds_even_if_pythons_shutdown_would_abort(install, tmp_path):
    result = install(PACKAGE_PATH)
    assert (result.returncode, result.stderr, (tmp_path / "out/hi").read_text()) == (0, "", "hello")


def test_a_failed_install_names_the_package(install):
    result = install("noarch/missing-1-0.tar.bz2")
    assert result.returncode == 1
    assert "missing-1-0" in result.stderr
