"""Failures during real builds. After each one, earlier results are intact and the same command can resume."""

import os
import secrets
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.samples import custom_component
from tests.support.servers import sha256, tarball, tcp_proxy, wait_until
from tools.testbed.engine import private_engine

pytestmark = pytest.mark.full("faults")
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
needs_root = pytest.mark.skipif(bool(os.geteuid()) and not os.environ.get("CI"), reason="mounts need root")


class Scenario:
    """A project with a good image, lock file and report, and a change whose build blocks until a test releases it."""

    def __init__(self, project, docker, web, base, tag):
        self.project, self.docker, self.web, self.base, self.tag = project, docker, web, base, tag
        self.name = f"app{secrets.token_hex(4)}"
        self.argv = ["build", self.name, "--tag", tag, "--network=host", "--junit=checks.xml"]
        self.released, self.arrivals = threading.Event(), []
        self.write()
        project.write(f"images/{self.name}.lock", 'schema = 1\ndistro = "debian12"\nplatform = "linux/amd64"\n')

    def write(self, *, source=None, step="true", check="true"):
        files = {"Makefile": f"all:\n\t{step}\ninstall:\n\ttouch $(PREFIX)/{secrets.token_hex(4)}\n"}
        table = custom_component(
            self.project, "slow", files, network="true", checks=f'[{{ run = "{check} # {self.name}" }}]'
        )
        table = table.replace('{ path = "../src/slow" }', source or '{ path = "../src/slow" }')
        first = custom_component(
            self.project, "first", {"Makefile": f"all:\ninstall:\n\ttouch $(PREFIX)/{secrets.token_hex(4)}"}
        )
        self.project.image(f'{self.base}\n{first}{table}needs = ["first"]', self.name)
        self.arrivals.clear()

    def start_from_a_good_image(self):
        self.docker("tag", self.docker.base, self.tag)
        self.project.write("checks.xml", "a good report")

    def block(self):
        self.arrivals.append(None)
        self.released.wait(300)

    def slow_fetch(self):
        body = tarball({"Makefile": "all:\ninstall:\n", "padding": secrets.token_hex(1200 << 10)})

        def respond(request):
            start = int(request.headers.get("Range", "=0-").partition("=")[2].rstrip("-"))
            self.resumed_at = start
            request.send_response(206 if start else 200)
            request.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            request.send_header("Content-Length", str(len(body) - start))
            request.end_headers()
            request.wfile.write(body[start:-1])
            time.sleep(0.5)
            self.block()
            request.wfile.write(body[-1:])

        self.write(source=f'{{ url = "{self.web.serve("/a.tar.bz2", respond)}", sha256 = "{sha256(body)}" }}')

    def slow_build(self):
        self.web.serve("/wait", lambda request: self.block())
        call = (
            f'exec 3<>/dev/tcp/127.0.0.1/{self.web.server_port}; printf "GET /wait HTTP/1.0\\r\\n\\r\\n" >&3; cat <&3'
        )
        self.write(step=f"bash -c '{call}'")

    def slow_check(self):
        self.write(check="sleep 4")

    def containers(self):
        return [c for c in self.docker("ps", "--all", "--no-trunc", "--format={{.Command}}").split() if self.name in c]

    def state(self):
        files = {path: path.read_bytes() for path in self.project.root.rglob("*") if path.is_file()}
        return self.docker("inspect", "--format={{.Id}}", self.tag), files

    @contextmanager
    def running(self, *flags):
        """Start a build, and yield its process once it has reached the slow phase."""
        self.arrivals.clear()
        # Tests that a script has started with `&` ignore Ctrl-C, and the build would inherit that.
        argv = ["env", "--default-signal=INT", sys.executable, "-m", "hpcbuild", *self.argv, *flags]
        with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, start_new_session=True) as build:
            try:
                wait_until(lambda: self.arrivals or self.containers() or build.poll() is not None)
                assert build.poll() is None, build.stderr.read()
                yield build
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(build.pid, signal.SIGKILL)

    def interrupt(self, number, *flags):
        with self.running(*flags) as build:
            (os.killpg if number == signal.SIGINT else os.kill)(build.pid, number)  # Ctrl-C goes to the whole group
            assert build.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
            if number != signal.SIGKILL:
                assert "Traceback" not in build.stderr.read()
                assert not self.containers()
                assert not self.docker("images", "--quiet", f"hpcbuild-unproven/{self.name}")
        wait_until(lambda: not self.containers())

    def finish(self, *flags):
        self.released.set()
        [image] = self.project.run(*self.argv, *flags, "--json").json["images"]
        assert self.docker("inspect", "--format={{.Id}}", self.tag).strip() == image["id"]
        return {stage["name"] for stage in image["stages"] if not stage["cached"]}


@pytest.fixture
def scenario(project, docker, registry, web):
    base = f'base = {{ image = "{registry.base_with_compilers}", runtime = "{registry.base}" }}'
    scenario = Scenario(project, docker, web, base, docker.new_tag())
    yield scenario
    scenario.released.set()


@pytest.mark.parametrize("phase", ["fetch", "build", "check"])
def test_signal_keeps_earlier_results_and_the_build_resumes(scenario, phase):
    scenario.start_from_a_good_image()
    getattr(scenario, f"slow_{phase}")()
    good = scenario.state()
    for number in SIGNALS:
        scenario.interrupt(number)
        assert scenario.state() == good
    rebuilt = scenario.finish()
    assert scenario.state()[0] != good[0]
    assert scenario.resumed_at if phase == "fetch" else "first" not in rebuilt
    assert ("slow" in rebuilt) == (phase != "check")


def test_signal_during_a_push_keeps_the_remote_tag(scenario, registry):
    with tcp_proxy(registry.host, lambda sent: sent.startswith(b"POST ") and scenario.block()) as host:
        scenario.tag = scenario.argv[3] = f"{host}/{scenario.name}:stable"
        scenario.docker.images.append(scenario.tag)
        scenario.finish("--push")
        good = registry.digest(f"{registry.host}/{scenario.name}:stable")
        scenario.released.clear()
        for number in SIGNALS:
            scenario.write()
            scenario.interrupt(number, "--push")
            assert registry.digest(f"{registry.host}/{scenario.name}:stable") == good
        assert not scenario.finish("--push") - {"runtime"}
        assert registry.digest(f"{registry.host}/{scenario.name}:stable") not in (good, None)


def test_hanging_check_is_killed_and_keeps_the_old_tag(scenario):
    scenario.start_from_a_good_image()
    good = scenario.state()[0]
    hanging = f"--set=checks=[{{ run = \"trap '' TERM; sleep 999 & wait # {scenario.name}\", timeout = 1 }}]"
    stderr = scenario.project.run(*scenario.argv, hanging, code=1).err
    scenario.docker.adopt(stderr)
    assert ("timed out after 1 seconds" in stderr, scenario.state()[0], scenario.containers()) == (True, good, [])


def test_concurrent_builds_share_one_download(scenario):
    scenario.slow_fetch()
    scenario.released.set()
    argv = [sys.executable, "-m", "hpcbuild", *scenario.argv]
    builds = [subprocess.Popen([*argv, f"--set=env.N={number % 2}"]) for number in range(4)]
    assert [build.wait() for build in builds] == [0] * 4
    assert scenario.web.requests == ["/a.tar.bz2"]
    assert scenario.docker.sh(scenario.tag, "echo $N").strip() in ("0", "1")
    assert (scenario.project.root / "checks.xml").read_text().count("</testsuites>") == 1
    assert not scenario.docker("images", "--quiet", f"hpcbuild-unproven/{scenario.name}")


def test_corrupt_cache_is_refetched(scenario, monkeypatch, tmp_path):
    monkeypatch.setenv("HPCBUILD_CACHE", str(tmp_path / "cache"))
    scenario.slow_fetch()
    scenario.finish()
    for garbage in (b"[1]", b"\xff\0"):
        for file in filter(Path.is_file, (tmp_path / "cache").rglob("*")):
            file.write_bytes(garbage)
        scenario.project.run(*scenario.argv, "--dry-run")
    assert not scenario.finish()
    assert len(scenario.web.requests) == 2


@contextmanager
def small_disk(directory, size):
    """Mount a tmpfs, and yield a function that changes its mount options."""
    directory.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", directory], check=True)
    try:
        yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", directory], check=True)
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@needs_root
def test_full_or_read_only_cache_is_reported(scenario, monkeypatch, tmp_path):
    monkeypatch.setenv("HPCBUILD_CACHE", str(tmp_path / "cache"))
    with small_disk(tmp_path / "cache", "1m") as remount:
        scenario.start_from_a_good_image()
        scenario.slow_fetch()
        scenario.released.set()
        good = scenario.state()
        assert f"cannot write to {tmp_path}/cache/" in scenario.project.run(*scenario.argv, code=3).err
        remount("ro,size=50m")
        assert "Set HPCBUILD_CACHE to" in scenario.project.run(*scenario.argv, code=3).err
        assert scenario.state() == good
        remount("rw")
        assert "slow" in scenario.finish()


@needs_root
def test_files_on_a_full_disk_stay_intact(scenario, monkeypatch, tmp_path):
    with small_disk(disk := tmp_path / "disk", "64k") as remount:
        (disk / "app.toml").write_text(scenario.base)
        commands = [["lock", "app.toml", "--network=host"], ["render", "app.toml", "-o", "Dockerfile"]]
        commands += [["fetch", "app.toml", "--bundle", "app.bundle", "--network=host"]]
        monkeypatch.chdir(disk)
        scenario.project.run(*commands[0])
        for name in ("Dockerfile", "app.bundle"):
            (disk / name).write_text("good")
        with suppress(OSError):
            (disk / "padding").write_bytes(bytes(1 << 20))
        good = {path: path.read_bytes() for path in disk.iterdir()}
        for command in commands:
            assert "No space left" in scenario.project.run(*command, code=3).err
        assert {path: path.read_bytes() for path in disk.iterdir()} == good
        remount("size=1m")
        scenario.project.run(*commands[1])


@needs_root
@pytest.mark.parametrize(("full", "file"), [("TMPDIR", "a.sif"), ("output", "a.sif"), ("output", "a.sqsh")])
def test_error_names_the_full_disk_of_an_image_file(fleet, tmp_path, full, file):
    seat, name = fleet.seat("docker"), f"app{secrets.token_hex(4)}"
    seat.image("", name)
    with small_disk(disk := tmp_path / "disk", "2m"):
        temporary, output = (disk, tmp_path) if full == "TMPDIR" else (tmp_path, disk)
        build = ("hpcbuild", "build", name, "--network=host", "-o", output / file)
        stderr = seat.command("env", f"TMPDIR={temporary}", *build, code=3).err.partition("error: ")[2]
        assert (str(disk) in stderr, "no space left" in stderr.lower(), [*disk.iterdir()]) == (True, True, []), stderr
    assert not fleet.site("images", "--quiet", f"hpcbuild-unproven/{name}")


@contextmanager
def crashable_engine(home, monkeypatch):
    """Start a daemon, and yield a function that kills it with all its processes, as a crash would."""
    with private_engine(home, under=["unshare", "--pid", "--fork", "--mount-proc"]) as env:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(env["DOCKER_HOST"].removeprefix("unix://"))
            daemon = os.pidfd_open(
                struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
            )
        with monkeypatch.context() as patch:
            patch.setenv("DOCKER_HOST", env["DOCKER_HOST"])
            try:
                yield lambda: signal.pidfd_send_signal(daemon, signal.SIGKILL)
            finally:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(daemon, signal.SIGKILL)
                os.close(daemon)


@needs_root
def test_daemon_crash_and_full_daemon_disk_are_reported(scenario, monkeypatch, tmp_path):
    with small_disk(home := tmp_path / "engine", "1500m") as remount:
        for phase in ("build", "check"):
            with crashable_engine(home, monkeypatch) as crash:
                scenario.finish()
                scenario.released.clear()
                getattr(scenario, f"slow_{phase}")()
                good = scenario.state()
                with scenario.running() as build:
                    crash()
                    stderr = build.communicate(timeout=120)[1]
                assert (build.returncode, "has stopped responding" in stderr, "Traceback" in stderr) == (
                    3,
                    True,
                    False,
                ), stderr
            with crashable_engine(home, monkeypatch):
                assert scenario.state() == good
        with crashable_engine(home, monkeypatch):
            assert not scenario.finish()
            scenario.write(step="head -c 1500M /dev/zero >large; status=$$?; rm large; exit $$status")
            good = scenario.state()
            assert "The engine's disk is full" in scenario.project.run(*scenario.argv, code=3).err
            assert scenario.state() == good
            remount("size=3g")
            assert "first" not in scenario.finish()
