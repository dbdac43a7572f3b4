"""Every kind of input yields the same permissions, shebang lines and command."""

import os
import subprocess

import pytest

from hpcbuild.audit.permissions import Permissions
from hpcbuild.audit.reading.inputs import read_path
from hpcbuild.audit.report import audit
from hpcbuild.audit.startup.programs import find_program
from tests.support.archives import Link, Owned, docker_archive, tar
from tests.support.stand_ins.pyxis.seat import squashfs_tools

START = b"""#!/bin/sh\ncd /private || exit\n[ "$#" -gt 0 ] || set -- 'a b'\nexec tool -x "$@"\n"""
FILES = {
    "private": Owned(None, 0o750, 12, 34),
    "private/a tool": Owned(b"#!/bin/sh -e\r\necho", 0o710, 56, 78),
    "usr/local/bin/tool": Owned(b"#!/bin/sh\n", 0o644),
    "usr/bin/tool": Link("/private/a tool"),
}


def read(path):
    return read_path(path, "linux/amd64")


def check_files(artifact):
    assert artifact.tree.resolve("/private")[1].permissions == Permissions(0o750, 12, 34)
    script = artifact.tree.file("/private/a tool")[1]
    assert (script.permissions, script.shebang) == (Permissions(0o710, 56, 78), b"#!/bin/sh -e\r")
    assert (find_program(artifact, "tool"), find_program(artifact, "other")) == ("/usr/bin/tool", None)


def test_layers_and_the_image_configuration(project):
    lower, upper = tar({"private": None, "private/old": b""}), tar({"private/implied-parent": b""})
    config = {"Entrypoint": "tool", "Cmd": ["a b"], "User": "12:34", "Volumes": {"/data": {}}}
    artifact = read(project.write("image.tar", docker_archive(lower, tar(FILES), upper, **config)))
    check_files(artifact)
    found = artifact.config
    assert (found.entrypoint, found.cmd, found.user, found.volumes) == (("tool",), ("a b",), "12:34", ("/data",))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_directory(tmp_path):
    subprocess.run(["tar", "-x", "--numeric-owner", "-C", tmp_path], input=tar(FILES), check=True)
    check_files(read(tmp_path))


@pytest.mark.parametrize("script", ["etc/rc", ".singularity.d/runscript"])
def test_squashfs_file(tmp_path, monkeypatch, script):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{squashfs_tools()}/bin")
    files = FILES | {script: START} | ({} if script == "etc/rc" else {".singularity.d/env/90-environment.sh": b""})
    subprocess.run(["mksquashfs", "-", tmp_path / "image.sqsh", "-tar", "-quiet"], input=tar(files), check=True)
    artifact = read(tmp_path / "image.sqsh")
    check_files(artifact)
    config = artifact.config
    assert (config.entrypoint, config.cmd, config.workdir) == (("tool", "-x"), ("a b",), "/private")


@pytest.mark.full
def test_hpcbuilds_own_enroot_file(project, docker, enroot_file, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{squashfs_tools()}/bin")
    image = project.image('user = "trainer"\nentrypoint = ["env"]\ncmd = ["true"]\nworkdir = "/work"')
    artifact = read(enroot_file(image))
    config = artifact.config
    assert (config.entrypoint, config.cmd, config.workdir, audit(artifact).findings) == (
        ("env",),
        ("true",),
        "/work",
        [],
    )
