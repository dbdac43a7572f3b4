import contextlib
import functools
import os
import secrets
import shlex
import socket
import subprocess
import sys

import pytest
from hypothesis import settings

from hpcbuild.cuda.gpus import GpuQuery
from hpcbuild.engines.docker import Docker
from hpcbuild.util.errors import PrerequisiteError
from tests.support.daemons import CONTAINERD_STORE, empty_daemon
from tests.support.fleet import Fleet
from tests.support.registry import Registry
from tests.support.servers import git_server, web_server
from tests.support.site import SUPPORT, Site
from tests.support.stand_ins.engine import FakeEngine
from tests.support.stand_ins.nvidia_base.images import BaseImages
from tests.support.stand_ins.pyxis.seat import PYTHON, PyxisSeat, squashfs_tools
from tests.support.workspace import CHECKOUT, Workspace
from tools.testbed import TOOLS
from tools.testbed.programs import compose

FIRST_RELEASE = "37098d0"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test, and nothing that one starts, may reach a real account, AWS itself or the instance metadata service.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:0",
)


@pytest.fixture
def closed_port():
    """A port that refuses connections. It stays bound, so that another test's server cannot get it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def project(tmp_path, monkeypatch, capfd):
    """An empty project as the working directory, with a separate cache."""
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("HPCBUILD_CACHE", str(tmp_path / "cache"))
    return Workspace(root, monkeypatch, capfd)


@pytest.fixture
def fake(project, monkeypatch, tmp_path):
    """A fake engine and registry, in place of every real one."""
    engine = project.site = FakeEngine(tmp_path / "containers")
    monkeypatch.setattr("hpcbuild.engines.detect._connect", lambda name, cache, to_build: engine)
    monkeypatch.setattr("hpcbuild.engines.registry.Registry.connect", lambda name=None: engine.registry)
    monkeypatch.setattr("hpcbuild.checks.runners.query_host", GpuQuery)
    return engine


@pytest.fixture(scope="session")
def site():
    try:
        Docker.connect().require_builder()
    except PrerequisiteError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{error.message}; `make test` starts an engine")
    found = Site.detect()
    yield found
    found.remove_images()


@pytest.fixture
def docker(site, project, monkeypatch):
    """The real engine. Its tests share one cache, so that the toolkit is fetched once."""
    monkeypatch.setenv("HPCBUILD_CACHE", str(TOOLS / "cache"))
    project.site = site
    return site


@pytest.fixture(scope="session")
def toolkit(site, tmp_path_factory):
    """A devel image with real nvcc."""
    directory = tmp_path_factory.mktemp("toolkit")
    (directory / "toolkit.toml").write_text('base = "debian:12"\ncomponents = { cuda = "12.9" }')
    return site.hpcbuild_image(directory / "toolkit.toml", "--stage", "devel")


@pytest.fixture(scope="session")
def binaries(site, toolkit, tmp_path_factory):
    """The directory of the files that support/binaries.sh compiles."""
    directory = tmp_path_factory.mktemp("binaries")
    site.run_and_collect(toolkit, (SUPPORT / "binaries.sh").read_text(), directory)
    return directory


@pytest.fixture(scope="session")
def nvidia_base(site, toolkit):
    return BaseImages.build(site, toolkit)


@pytest.fixture(scope="session")
def registry_settings(site, tmp_path_factory):
    return Registry.configure(site, tmp_path_factory.mktemp("registry"))


@pytest.fixture(scope="session")
def docker_compose_file(registry_settings):
    return registry_settings.compose_file


@pytest.fixture(scope="session")
def docker_compose_command():
    return shlex.quote(str(compose()))


@pytest.fixture(scope="session")
def docker_setup():
    return "up --wait"


@pytest.fixture(scope="session")
def registry(site, registry_settings, docker_services):
    docker_services.wait_until_responsive(lambda: registry_settings.get(""), timeout=30, pause=0.1)
    registry_settings.push_base_images(site)
    return registry_settings


@pytest.fixture
def team(project, docker, registry):
    """A new namespace in the registry, as the project's `registry`."""
    name = f"{registry.host}/{secrets.token_hex(4)}"
    project.write("hpcbuild.toml", f'registry = "{name}"')
    yield name
    docker.images += docker("images", "--format={{.Repository}}:{{.Tag}}", f"{name}/*").split()


@pytest.fixture(scope="module")
def second(site, tmp_path_factory):
    """Another daemon, with the containerd image store."""
    with empty_daemon(tmp_path_factory.mktemp("second"), CONTAINERD_STORE) as env:
        yield env


@pytest.fixture(scope="session")
def fleet(site, registry):
    """Accounts and programs for running every real engine."""
    with Fleet.start(site, registry) as started:
        yield started


@pytest.fixture(scope="session")
def enroot_file(site, tmp_path_factory):
    """A function that builds an image as a .sqsh file, once for each set of arguments, and returns its path."""

    @functools.cache
    def build(image, *flags):
        file = tmp_path_factory.mktemp("enroot") / "image.sqsh"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{squashfs_tools()}/bin")
            site.hpcbuild_image(image, "--output", file, *flags)
        return file

    return build


@pytest.fixture
def pyxis(project, docker, tmp_path, monkeypatch):
    """The project, for jobs on a real Slurm cluster with a stand-in for pyxis and enroot. It can build .sqsh files."""
    if os.geteuid() or not PYTHON.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the Slurm cluster needs root and {PYTHON}")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{squashfs_tools()}/bin")
    with contextlib.closing(PyxisSeat(project, tmp_path / "pyxis")) as seat:
        yield seat


@pytest.fixture
def web():
    with web_server() as server:
        yield server


@pytest.fixture
def git(tmp_path):
    with git_server(tmp_path / "repositories") as server:
        yield server


@pytest.fixture
def first_release(project, tmp_path):
    """A function that runs a command of the first release in the project."""
    release = tmp_path / "release"
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", CHECKOUT, release], check=True)
    subprocess.run(["git", "checkout", "--quiet", FIRST_RELEASE], cwd=release, check=True)

    def run(*argv):
        env = os.environ | {"PYTHONPATH": str(release)}
        return subprocess.check_output([sys.executable, *argv], cwd=project.root, env=env, text=True)

    assert run("-c", "import hpcbuild; print(hpcbuild.__file__)").startswith(str(release))
    return lambda *argv: run("-m", "hpcbuild", *argv)


def pytest_addoption(parser):
    parser.addoption("--area", action="append", help="Run the tests of `make test-full` in this area.")


def area_of(item):
    """Return the argument of a test's `full` marker, or else its directory. Return None without that marker."""
    marker = item.get_closest_marker("full")
    return marker and (*marker.args, item.path.parent.name)[0]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if selected := {area for text in config.getoption("area") or () for area in text.split(",")}:
        known = set(filter(None, map(area_of, items)))
        if not selected <= known:
            raise pytest.UsageError(f"unknown area {min(selected - known)}. Choose from: {', '.join(sorted(known))}")
        items[:] = [item for item in items if area_of(item) in selected]
    for item in items:
        if "site" in item.fixturenames:
            item.add_marker(pytest.mark.engine)
            # To reuse fixtures, one worker runs a whole file, or all tests that share the fleet or the binaries.
            shared = [name for name in ("fleet", "binaries") if name in item.fixturenames]
            item.add_marker(pytest.mark.xdist_group((*shared, item.path.stem)[0]))
    items.sort(key=lambda item: "site" not in item.fixturenames)  # so that short tests fill the last minute
