"""The table is the only list of engines, and its capabilities are true."""

import subprocess
import sys

import pytest

from hpcbuild.engines.protocol import Engine
from hpcbuild.engines.table import ENGINES, Capabilities, EngineEntry
from tests.support.workspace import CHECKOUT

METHODS = {"tags": ["tag", "push", "config", "export", "create_container"], "remote_builders": ["remote_builder"]}


@pytest.mark.parametrize("name", ENGINES)
def test_engine_implements_exactly_the_capabilities_that_it_declares(name):
    engine_class = ENGINES[name].load()
    assert (engine_class.name, engine_class.__abstractmethods__) == (name, set())
    for capability, methods in METHODS.items():
        implemented = {getattr(engine_class, method) is not getattr(Engine, method) for method in methods}
        assert implemented == {getattr(ENGINES[name].capabilities, capability)}


def test_table_loads_no_engine():
    script = "import sys, hpcbuild.engines.table; print([m for m in sys.modules if m.startswith('hpcbuild.engines.')])"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=CHECKOUT) == b"['hpcbuild.engines.table']\n"


@pytest.fixture
def empty_table():
    """Remove the real engines, so that none of them is selected, and restore them in their order."""
    entries = dict(ENGINES)
    ENGINES.clear()
    yield
    ENGINES.clear()
    ENGINES.update(entries)


def test_one_module_and_one_table_entry_add_an_engine(project, monkeypatch, empty_table):
    toy = """
        from tests.support.stand_ins.engine import FakeEngine


        class Toy(FakeEngine):
            name = "toy"
    """
    monkeypatch.syspath_prepend(project.write("../modules/toy_engine.py", toy).parent)
    ENGINES["toy"] = EngineEntry("toy_engine:Toy", Capabilities(format="docker", tags=True))
    project.image('checks = [{ run = "echo hello", expect = "hello" }]')
    report = project.run("build", "app", "--json").json
    assert (report["engine"], report["images"][0]["checks"][0]["status"]) == ("toy", "passed")
