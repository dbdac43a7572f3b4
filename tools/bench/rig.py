"""One stack, laid out for hpcbuild and for plain HPCCM, and the engine that builds both."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcbuild.cuda.parse import parse_sm_list
from hpcbuild.model.distros import DISTROS
from hpcbuild.model.sources import AptSource, Pypi
from hpcbuild.sources.kinds.apt_source import fetch_source_package, tarball_glob
from hpcbuild.sources.pypi import fetch_release
from hpcbuild.sources.transfer import Transfer
from tools.testbed import say
from tools.testbed.engine import private_engine
from tools.testbed.programs import debian_programs

STACK = Path(__file__).with_name("stack")
BASES = ("bench-cuda:devel", "bench-cuda:runtime")
_DEBIAN = DISTROS["debian12"]
_CONTAINERD_STORE = {"features": {"containerd-snapshotter": True}}  # a registry cache needs it


@dataclass(frozen=True)
class Timed:
    seconds: float
    output: str

    @property
    def image(self) -> Mapping[str, Any]:
        return dict(json.loads(self.output)["images"][0])


@dataclass(frozen=True)
class Rig:
    directory: Path
    env: Mapping[str, str]

    def run(self, *argv: str | Path) -> Timed:
        """A whole process. What it prints on stderr goes to bench.log."""
        with (self.directory / "bench.log").open("a") as log:
            print(f"\n{time.strftime('%T')} $", *argv, file=log, flush=True)
            started = time.perf_counter()
            env = {**os.environ, **self.env}
            done = subprocess.run(argv, cwd=self.directory / "stack", env=env, stdout=subprocess.PIPE, stderr=log)
        if done.returncode:
            sys.exit(f"{argv[0]} failed; see {log.name}")
        return Timed(time.perf_counter() - started, done.stdout.decode())

    def ours(self, *flags: str, sm: str = "70,80", threads: str = "true") -> Timed:
        choices = (f"--sm={sm}", f"--set=components.ucx.threads={threads}")
        return self.run("hpcbuild", "build", "stack.toml", *choices, "--tag=ours", "--network=host", "--json", *flags)

    def peer_text(self, sm: str = "70,80", threads: str = "true") -> Timed:
        return self.run("hpccm", "--recipe=peer.py", "--userarg", f"sm={parse_sm_list(sm).cmake}", f"threads={threads}")

    def theirs(self, flags: Sequence[str] = ("--tag=theirs",), **choices: str) -> Timed:
        text = self.peer_text(**choices)
        (self.directory / "Dockerfile").write_text(text.output)
        built = self.build("--file=../Dockerfile", *flags)
        return Timed(text.seconds + built.seconds, built.output)

    def build(self, *flags: str) -> Timed:
        return self.run("docker", "buildx", "build", "--network=host", "--provenance=false", *flags, ".")

    def inside(self, image: str, script: str) -> Timed:
        return self.run("docker", "run", "--rm", "--network=none", image, "sh", "-c", script)

    @contextmanager
    def new_machine(self, name: str, *, with_bases: bool = True) -> Iterator["Rig"]:
        """A daemon that has just the bases, and an empty cache for hpcbuild."""
        home = self.directory / name
        home.mkdir()
        try:
            with private_engine(home, _CONTAINERD_STORE) as env:
                rig = replace(self, env={**env, "HPCBUILD_CACHE": str(home / "cache")})
                if with_bases and not (self.directory / "bases.tar").exists():
                    rig._make_bases()
                if with_bases:
                    rig.run("docker", "load", "--input=../bases.tar")
                yield rig
        finally:
            shutil.rmtree(home, ignore_errors=True)

    def _make_bases(self) -> None:
        say("making the bases")
        (self.directory / "toolkit.toml").write_text('base = "debian:12"\ncomponents.cuda = "12.9"')
        self.run("hpcbuild", "build", "../toolkit.toml", "--target=cuda", "--base=bootstrap", "--network=host")
        plain = "--build-arg=PLAIN=hpcbuild-bootstrap:debian12-amd64"
        for base in BASES:
            self.build("--file=bases.Dockerfile", plain, f"--target={base.partition(':')[2]}", f"--tag={base}")
        self.run("docker", "save", "--output=../bases.tar", *BASES)
        self.run("docker", "system", "prune", "--all", "--force")
        self.run("docker", "buildx", "prune", "--all", "--force")
        shutil.rmtree(self.env["HPCBUILD_CACHE"])

    @contextmanager
    def registry(self) -> Iterator[str]:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            host = f"127.0.0.1:{probe.getsockname()[1]}"
        storage = {"filesystem": {"rootdirectory": str(self.directory / "registry")}}
        (self.directory / "registry.yml").write_text(
            json.dumps({"version": 0.1, "storage": storage, "http": {"addr": host}})
        )
        program = debian_programs("registry", "docker-registry") / "usr/bin/docker-registry"
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            [program, "serve", self.directory / "registry.yml"], stdout=quiet, stderr=quiet
        ) as server:
            try:
                yield host
            finally:
                server.terminate()


def lay_out(directory: Path, *, with_sources: bool) -> Rig:
    """The peer is handed its archives. hpcbuild fetches its own, on its own time."""
    shutil.rmtree(directory, ignore_errors=True)
    stack, rig = shutil.copytree(STACK, directory / "stack"), Rig(directory, {})
    (stack / "gpu_cache").mkdir()
    if not with_sources:
        return rig
    say("fetching the sources")
    for name, version in (("hwloc", "2.9.0"), ("ucx", "1.13.1"), ("openmpi", "4.1.4")):
        (download := directory / f"{name}.files").mkdir()
        source = AptSource(name, version)
        fetch_source_package(source, _DEBIAN, download)
        if name == "ucx":
            rig.run("dpkg-source", "--no-check", "-x", next(download.glob("*.dsc")), directory / name)
        else:
            _unpack(rig, next(download.glob(tarball_glob(source))), directory / name)
        rig.run("tar", "-czf", f"{name}.tar.gz", "-C", directory, name)
    for release in (Pypi("merlin-sok", "2.1.0"), Pypi("cmake", "3.31.10", wheel=True)):
        fetch_release(release, _DEBIAN, "x86_64", directory / f"{release.name}.archive", Transfer())
    _unpack(rig, directory / "merlin-sok.archive", directory / "sok")
    (directory / "sok/gpu_cache").replace(stack / "gpu_cache")
    shutil.copy(STACK / "CMakeLists.txt", stack / "gpu_cache")
    shutil.unpack_archive(directory / "cmake.archive", directory / "cmake", "zip")
    (directory / "cmake/cmake/data").rename(stack / "cmake")
    rig.run("chmod", "-R", "+x", "cmake/bin")
    return rig


def _unpack(rig: Rig, archive: Path, directory: Path) -> None:
    directory.mkdir()
    rig.run("tar", "-xf", archive, "--strip-components=1", "-C", directory)
