"""Tests the script that installs conda packages, using a channel in a local directory."""

import bz2
import hashlib
import json

import pytest

from hpcbuild.model.sources import Conda, Pin
from hpcbuild.model.stages import Stage
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.fetch import Fetcher, FetchOptions
from hpcbuild.util.errors import BuildError
from tests.support.archives import tar

PACKAGE_PATH = "noarch/greeting-1-0.tar.bz2"
INDEX = {"name": "greeting", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch", "depends": []}
PACKAGE = bz2.compress(tar({"info/index.json": json.dumps(INDEX).encode(), "info/files": b"hi\n", "hi": b"hello"}))


@pytest.fixture
def install(project, tmp_path, monkeypatch):
    (tmp_path / "noarch").mkdir()
    (tmp_path / PACKAGE_PATH).write_bytes(PACKAGE)
    # A stand-in for the rare abort at shutdown: PyO3/pyo3-async-runtimes, issue 40.
    (tmp_path / "sitecustomize.py").write_text("import atexit, os; atexit.register(os.abort)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    project.image("")

    def run(path):
        source = Conda(("greeting",), pins=(Pin("greeting", "1", path, hashlib.sha256(PACKAGE).hexdigest()),))
        fetcher = Fetcher(
            project.plan().system, Cache(tmp_path / "cache"), FetchOptions({"conda-forge": [tmp_path.as_uri()]})
        )
        return fetcher.fetch_all([Stage("a.source", "", [], source=source, install_at="/opt/x")])["a.source"]

    return run


def test_a_finished_install_succeeds_even_if_pythons_shutdown_would_abort(install):
    assert (install(PACKAGE_PATH) / "source/hi").read_text() == "hello"


def test_a_failed_install_names_the_package_without_a_traceback(install):
    with pytest.raises(BuildError, match=r"conda-forge: .*missing-1-0") as error:
        install("noarch/missing-1-0.tar.bz2")
    assert "Traceback" not in error.value.message
