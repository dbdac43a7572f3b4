"""Faults in real builds. After each, what was good is whole, and the same command goes on."""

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

from tests.support.samples import own
from tests.support.servers import relay, sha256, tarball, until
from tools.testbed.engine import private_engine

pytestmark = pytest.mark.full("faults")
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
needs_root = pytest.mark.skipif(bool(os.geteuid()) and not os.environ.get("CI"), reason="mounts need root")


class Scene:
    """A project with a good image, lock and report, and a change to it that takes as long as a test wants."""

    def __init__(self, project, docker, web, base, tag):
        self.project, self.docker, self.web, self.base, self.tag = project, docker, web, base, tag
        self.name = f"app{secrets.token_hex(4)}"
        self.argv = ["build", self.name, "--tag", tag, "--network=host", "--junit=checks.xml"]
        self.is_open, self.arrivals = threading.Event(), []
        self.write()
        project.write(f"images/{self.name}.lock", 'schema = 1\ndistro = "debian12"\nplatform = "linux/amd64"\n')

    def write(self, *, source=None, step="true", check="true"):
        files = {"Makefile": f"all:\n\t{step}\ninstall:\n\ttouch $(PREFIX)/{secrets.token_hex(4)}\n"}
        table = own(self.project, "slow", files, network="true", checks=f'[{{ run = "{check} # {self.name}" }}]')
        table = table.replace('{ path = "../src/slow" }', source or '{ path = "../src/slow" }')
        first = own(self.project, "first", {"Makefile": f"all:\ninstall:\n\ttouch $(PREFIX)/{secrets.token_hex(4)}"})
        self.project.image(f'{self.base}\n{first}{table}needs = ["first"]', self.name)
        self.arrivals.clear()

    def start_from_a_good_image(self):
        self.docker("tag", self.docker.base, self.tag)
        self.project.write("checks.xml", "a good report")

    def hold(self):
        self.arrivals.append(None)
        self.is_open.wait(300)

    def slow_fetch(self):
        body = tarball({"Makefile": "all:\ninstall:\n", "filling": secrets.token_hex(1200 << 10)})

        def answer(request):
            start = int(request.headers.get("Range", "=0-").partition("=")[2].rstrip("-"))
            self.resumed_at = start
            request.send_response(206 if start else 200)
            request.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            request.send_header("Content-Length", str(len(body) - start))
            request.end_headers()
            request.wfile.write(body[start:-1])
            time.sleep(0.5)
            self.hold()
            request.wfile.write(body[-1:])

        self.write(source=f'{{ url = "{self.web.serve("/a.tar.bz2", answer)}", sha256 = "{sha256(body)}" }}')

    def slow_build(self):
        self.web.serve("/wait", lambda request: self.hold())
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
        """A build, once it has come to its slow part."""
        self.arrivals.clear()
        # Tests that a script has started with `&` ignore Ctrl-C, and the build would inherit that.
        argv = ["env", "--default-signal=INT", sys.executable, "-m", "hpcbuild", *self.argv, *flags]
        with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, start_new_session=True) as build:
            try:
                until(lambda: self.arrivals or self.containers() or build.poll() is not None)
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
        until(lambda: not self.containers())

    def finish(self, *flags):
        self.is_open.set()
        [image] = self.project.run(*self.argv, *flags, "--json").json["images"]
        assert self.docker("inspect", "--format={{.Id}}", self.tag).strip() == image["id"]
        return {stage["name"] for stage in image["stages"] if not stage["cached"]}


@pytest.fixture
def scene(project, docker, registry, web):
    base = f'base = {{ image = "{registry.base_with_compilers}", runtime = "{registry.base}" }}'
    made = Scene(project, docker, web, base, docker.new_tag())
    yield made
    made.is_open.set()


@pytest.mark.parametrize("phase", ["fetch", "build", "check"])
def test_a_signal(scene, phase):
    scene.start_from_a_good_image()
    getattr(scene, f"slow_{phase}")()
    good = scene.state()
    for number in SIGNALS:
        scene.interrupt(number)
        assert scene.state() == good
    ran = scene.finish()
    assert scene.state()[0] != good[0]
    assert scene.resumed_at if phase == "fetch" else "first" not in ran
    assert ("slow" in ran) == (phase != "check")


def test_a_signal_during_a_push(scene, registry):
    with relay(registry.host, lambda sent: sent.startswith(b"POST ") and scene.hold()) as host:
        scene.tag = scene.argv[3] = f"{host}/{scene.name}:stable"
        scene.docker.images.append(scene.tag)
        scene.finish("--push")
        good = registry.digest(f"{registry.host}/{scene.name}:stable")
        scene.is_open.clear()
        for number in SIGNALS:
            scene.write()
            scene.interrupt(number, "--push")
            assert registry.digest(f"{registry.host}/{scene.name}:stable") == good
        assert not scene.finish("--push") - {"runtime"}
        assert registry.digest(f"{registry.host}/{scene.name}:stable") not in (good, None)


def test_a_check_that_hangs(scene):
    scene.start_from_a_good_image()
    good = scene.state()[0]
    hanging = f"--set=checks=[{{ run = \"trap '' TERM; sleep 999 & wait # {scene.name}\", timeout = 1 }}]"
    said = scene.project.run(*scene.argv, hanging, code=1).err
    scene.docker.adopt(said)
    assert ("no result in 1 seconds" in said, scene.state()[0], scene.containers()) == (True, good, [])


def test_four_builds_at_once(scene):
    scene.slow_fetch()
    scene.is_open.set()
    argv = [sys.executable, "-m", "hpcbuild", *scene.argv]
    builds = [subprocess.Popen([*argv, f"--set=env.N={number % 2}"]) for number in range(4)]
    assert [build.wait() for build in builds] == [0] * 4
    assert scene.web.requests == ["/a.tar.bz2"]
    assert scene.docker.sh(scene.tag, "echo $N").strip() in ("0", "1")
    assert (scene.project.root / "checks.xml").read_text().count("</testsuites>") == 1
    assert not scene.docker("images", "--quiet", f"hpcbuild-unproven/{scene.name}")


def test_a_damaged_cache(scene, monkeypatch, tmp_path):
    monkeypatch.setenv("HPCBUILD_CACHE", str(tmp_path / "cache"))
    scene.slow_fetch()
    scene.finish()
    for rubbish in (b"[1]", b"\xff\0"):
        for file in filter(Path.is_file, (tmp_path / "cache").rglob("*")):
            file.write_bytes(rubbish)
        scene.project.run(*scene.argv, "--dry-run")
    assert not scene.finish()
    assert len(scene.web.requests) == 2


@contextmanager
def small_disk(directory, size):
    """Yields what changes its mount's options."""
    directory.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", directory], check=True)
    try:
        yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", directory], check=True)
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@needs_root
def test_a_cache_that_is_full_or_read_only(scene, monkeypatch, tmp_path):
    monkeypatch.setenv("HPCBUILD_CACHE", str(tmp_path / "cache"))
    with small_disk(tmp_path / "cache", "1m") as remount:
        scene.start_from_a_good_image()
        scene.slow_fetch()
        scene.is_open.set()
        good = scene.state()
        assert f"cannot write to {tmp_path}/cache/" in scene.project.run(*scene.argv, code=3).err
        remount("ro,size=50m")
        assert "Point HPCBUILD_CACHE at" in scene.project.run(*scene.argv, code=3).err
        assert scene.state() == good
        remount("rw")
        assert "slow" in scene.finish()


@needs_root
def test_files_on_a_full_disk_stay_whole(scene, monkeypatch, tmp_path):
    with small_disk(disk := tmp_path / "disk", "64k") as remount:
        (disk / "app.toml").write_text(scene.base)
        commands = [["lock", "app.toml", "--network=host"], ["render", "app.toml", "-o", "Dockerfile"]]
        commands += [["fetch", "app.toml", "--bundle", "app.bundle", "--network=host"]]
        monkeypatch.chdir(disk)
        scene.project.run(*commands[0])
        for name in ("Dockerfile", "app.bundle"):
            (disk / name).write_text("good")
        with suppress(OSError):
            (disk / "filling").write_bytes(bytes(1 << 20))
        good = {path: path.read_bytes() for path in disk.iterdir()}
        for command in commands:
            assert "No space left" in scene.project.run(*command, code=3).err
        assert {path: path.read_bytes() for path in disk.iterdir()} == good
        remount("size=1m")
        scene.project.run(*commands[1])


@needs_root
@pytest.mark.parametrize(("full", "file"), [("TMPDIR", "a.sif"), ("output", "a.sif"), ("output", "a.sqsh")])
def test_a_full_disk_for_an_image_file_is_named(fleet, tmp_path, full, file):
    seat, name = fleet.seat("docker"), f"app{secrets.token_hex(4)}"
    seat.image("", name)
    with small_disk(disk := tmp_path / "disk", "2m"):
        temporary, output = (disk, tmp_path) if full == "TMPDIR" else (tmp_path, disk)
        build = ("hpcbuild", "build", name, "--network=host", "-o", output / file)
        said = seat.command("env", f"TMPDIR={temporary}", *build, code=3).err.partition("error: ")[2]
        assert (str(disk) in said, "no space left" in said.lower(), [*disk.iterdir()]) == (True, True, []), said
    assert not fleet.site("images", "--quiet", f"hpcbuild-unproven/{name}")


@contextmanager
def mortal_engine(home, monkeypatch):
    """A daemon whose processes all end with it, as in a crash. Yields what ends it."""
    with private_engine(home, under=["unshare", "--pid", "--fork", "--mount-proc"]) as env:
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(env["DOCKER_HOST"].removeprefix("unix://"))
            daemon = os.pidfd_open(struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
        with monkeypatch.context() as patch:
            patch.setenv("DOCKER_HOST", env["DOCKER_HOST"])
            try:
                yield lambda: signal.pidfd_send_signal(daemon, signal.SIGKILL)
            finally:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(daemon, signal.SIGKILL)
                os.close(daemon)


@needs_root
def test_an_engine_that_dies_and_one_whose_disk_is_full(scene, monkeypatch, tmp_path):
    with small_disk(home := tmp_path / "engine", "1500m") as remount:
        for phase in ("build", "check"):
            with mortal_engine(home, monkeypatch) as crash:
                scene.finish()
                scene.is_open.clear()
                getattr(scene, f"slow_{phase}")()
                good = scene.state()
                with scene.running() as build:
                    crash()
                    said = build.communicate(timeout=120)[1]
                assert (build.returncode, "has stopped responding" in said, "Traceback" in said) == (3, True, False), (
                    said
                )
            with mortal_engine(home, monkeypatch):
                assert scene.state() == good
        with mortal_engine(home, monkeypatch):
            assert not scene.finish()
            scene.write(step="head -c 1500M /dev/zero >large; status=$$?; rm large; exit $$status")
            good = scene.state()
            assert "The engine's disk is full" in scene.project.run(*scene.argv, code=3).err
            assert scene.state() == good
            remount("size=3g")
            assert "first" not in scene.finish()
