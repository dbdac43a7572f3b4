"""Reading the entrypoint, command, working directory and labels from each kind of image."""

import json
import os
import subprocess
import time
from dataclasses import replace

import pytest

from hpcbuild.model.image_config import ImageConfig
from hpcbuild.workflows.image_config import read_image_config
from tools.testbed.programs import install_program

ENTRYPOINT = ("/usr/bin/printf", "[%s]", "it's", 'a "b"', "$HOME `id` \\", "", "{{ x }}")
CMD = ("two  words", "é;*")
CONFIG = ImageConfig(entrypoint=ENTRYPOINT, cmd=CMD, workdir="/my work", labels={"team": "a b"})
OCI_CONFIG = {"Entrypoint": ENTRYPOINT, "Cmd": CMD, "WorkingDir": "/my work", "Labels": {"team": "a b"}}
IMAGE_FILE = f"""
    entrypoint = {json.dumps(ENTRYPOINT)}
    cmd = {json.dumps(CMD)}
    workdir = "/my work"
    labels.team = "a b"
    env.MODE = "a=b"
    """
# As docker::configure in enroot's src/docker.sh lays it out.
IMPORTED_RC = """\
# team a b

mkdir -p "/my work" 2> /dev/null
cd "/my work" && unset OLDPWD || exit 1

if [ -s /etc/rc.local ]; then
    . /etc/rc.local
fi

if [ $# -gt 0 ]; then
    exec {0} "$@"
else
    exec {0} {1}
fi
"""


def read(reference):
    """Return the configuration with only the label that these tests set, and no variables."""
    config = read_image_config(str(reference))
    return replace(config, labels={name: value for name, value in config.labels.items() if name == "team"}, env={})


def bash_quoted(arguments):
    script = 'words=("$@"); printf %s "${words[*]@Q}"'
    return subprocess.check_output(["bash", "-c", script, "-", *arguments], text=True, env={"LANG": "C.UTF-8"})


@pytest.fixture
def squashfs(project):
    install_program("mksquashfs", "squashfs-tools")

    def write(files, *flags):
        for name, text in files.items():
            project.write(f"root/{name}", text.encode())
        subprocess.run(["mksquashfs", "root", "image.sqsh", "-quiet", "-no-progress", *flags], check=True)
        return project.root / "image.sqsh"

    return write


@pytest.mark.parametrize("entrypoint", [ENTRYPOINT, ()])
def test_file_from_enroot_import(squashfs, entrypoint):
    file = squashfs({"etc/rc": IMPORTED_RC.format(bash_quoted(entrypoint), bash_quoted(CMD))})
    assert read(file) == replace(CONFIG, entrypoint=entrypoint)


def test_squashfs_file_of_an_earlier_release(squashfs):
    file = squashfs({"etc/rc": """cd '/my work' || exit\n[ "$#" -gt 0 ] || set -- \nexec solver 'a b' "$@"\n"""})
    assert read(file) == ImageConfig(entrypoint=("solver", "a b"), workdir="/my work")


def test_configuration_file_is_preferred_and_a_large_image_is_not_read(squashfs):
    file = squashfs({"usr/local/share/hpcbuild/config.json": json.dumps(OCI_CONFIG), "etc/rc": 'exec other "$@"'})
    os.truncate(file, 20 << 30)
    started = time.monotonic()
    assert read(file) == CONFIG
    assert time.monotonic() - started < 5


@pytest.mark.parametrize(
    "files",
    [
        {"etc/os-release": ""},
        {"etc/rc": 'exec "$SOLVER" "$@"\n'},
        *({"usr/local/share/hpcbuild/config.json": text} for text in ("{", "[]", '{"Cmd": "a"}', '{"Cmd": [1]}')),
    ],
)
def test_squashfs_file_without_a_usable_configuration(squashfs, files):
    assert read_image_config(str(squashfs(files))) is None


def test_runscript_that_was_written_by_hand_is_the_entrypoint(project):
    project.write("box/.singularity.d/runscript", '#!/bin/sh\n\nexec "$SOLVER" "$@"\n')
    project.write("box/.singularity.d/labels.json", "null")
    assert read("box") == ImageConfig(entrypoint=("/.singularity.d/runscript",))


@pytest.mark.parametrize(
    "reference",
    ["/cluster/a.sif", "a.sqsh", "solver:1", "host#a/b:1", "", "\0", "a" * 5000, ".", "pipe", "cut.sif", "cut.sqsh"],
    ids=lambda reference: repr(reference[:20]),
)
def test_image_that_cannot_be_read(project, monkeypatch, reference):
    monkeypatch.setenv("PATH", "")
    os.mkfifo("pipe")
    project.write("cut.sif", bytes(32) + b"SIF_MAGIC" + b"\xff" * 200)
    project.write("cut.sqsh", b"hsqs")
    assert read_image_config(reference) is None


def test_docker_image_and_its_squashfs_file(project, docker):
    install_program("mksquashfs", "squashfs-tools")
    project.image(IMAGE_FILE)
    tag = project.build("-o", "app.sqsh").tag
    assert read(tag) == read(f"docker://{tag}") == CONFIG
    assert read_image_config(tag).env["MODE"] == "a=b"
    assert replace(read("app.sqsh"), labels=CONFIG.labels) == CONFIG


def test_image_is_not_pulled(project, docker, registry):
    name = f"{registry.host}/only/there:1"
    docker("tag", docker.base, name)
    docker("push", name)
    assert read_image_config(name.replace("/", "#", 1))
    docker("image", "rm", name)
    assert read_image_config(name) is None
    assert not docker.has(name)


@pytest.mark.full("engines")
@pytest.mark.parametrize("engine", ["rootless podman", "apptainer"])
def test_sif_files_that_hpcbuild_writes(fleet, monkeypatch, engine):
    seat = fleet.seat(engine)
    seat.image(IMAGE_FILE)
    seat.build("-o", "app.sif")
    seat.command("apptainer", "--quiet", "build", "--sandbox", "box", "app.sif")
    started = seat.command("apptainer", "run", "box").out
    assert seat.command("apptainer", "exec", "box", *ENTRYPOINT, *CMD).out == started
    monkeypatch.setenv("PATH", "")
    assert read(seat.root / "app.sif") == read(seat.root / "box") == CONFIG
    assert read_image_config(str(seat.root / "app.sif")).labels["hpcbuild.stage"] == "runtime"


@pytest.mark.full("engines")
def test_files_from_apptainer_pull(fleet, site, tmp_path):
    seat, name, cmd = fleet.seat("apptainer"), f"{fleet.registry.host}/pulled:1", (*CMD, "two\n\nlines")
    steps = f'ENTRYPOINT {json.dumps(ENTRYPOINT)}\nCMD {json.dumps(cmd)}\nWORKDIR "/my work"\nLABEL team="a b"'
    site("tag", site.derive(site.base, steps, tmp_path), name)
    site.images.append(name)
    site("push", name)
    seat.command("apptainer", "--quiet", "pull", "--disable-cache", "pulled.sif", f"docker://{name}")
    seat.command("apptainer", "--quiet", "build", "--sandbox", "box", "pulled.sif")
    assert read(seat.root / "pulled.sif") == replace(CONFIG, cmd=cmd)
    assert read(seat.root / "box") == replace(CONFIG, cmd=cmd, workdir=None)  # a sandbox does not record it
