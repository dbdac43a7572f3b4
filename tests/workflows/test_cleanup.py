"""Removal of the images and files that failed, interrupted and killed runs leave behind."""

import errno
import secrets
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

from hpcbuild.util.errors import BuildError, PrerequisiteError
from hpcbuild.util.temporary import temporary_directory
from tests.support.samples import MAKE, custom_component


def temporary_tags(fake):
    return [tag for tag in fake.tags if tag.startswith("hpcbuild-")]


@pytest.mark.parametrize(
    ("error", "code"), [(SystemExit(143), 143), (PrerequisiteError("full"), 3), (BuildError("no"), 4)]
)
def test_error_while_writing_an_image_file_removes_the_temporary_tag(project, fake, monkeypatch, error, code):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("hpcbuild.workflows.builder.pipeline.write_image_file", fail)
    project.program("mksquashfs", "")
    project.image("")
    project.build("-o", "image.sqsh", code=code)
    assert temporary_tags(fake) == []


def test_prune_removes_the_images_of_failed_builds_and_of_shell(project, fake):
    project.image(custom_component(project, "app", MAKE))
    good = project.build().tag
    project.build("--set", 'checks=[{ run = "false" }]', code=1)
    project.run("shell", "app", "--at=app")
    leftovers = sorted(temporary_tags(fake))
    assert (len(leftovers), project.run("cache", "prune", "--json").json["removed_images"]) == (2, leftovers)
    assert (temporary_tags(fake), fake.has(good)) == ([], True)


@pytest.mark.full("bundles")
def test_prune_removes_temporary_images_of_other_caches_only_when_old(project, docker, second, monkeypatch):
    for name, value in second.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HPCBUILD_CACHE", str(project.root / "cache"))
    names = [f"hpcbuild-stage/app:{secrets.token_hex(4)}", f"hpcbuild-unproven/app:{secrets.token_hex(4)}"]
    subprocess.run(["tar", "-cf", "empty.tar", "--files-from=/dev/null"], check=True)
    for name in (*names, "unrelated:latest"):
        docker("import", "empty.tar", name)
    assert project.run("cache", "prune", "--older-than=0", "--json").json["removed_images"] == []
    monkeypatch.setattr("hpcbuild.workflows.prune._LONGEST_BUILD", timedelta())
    assert project.run("cache", "prune", "--older-than=0", "--json").json["removed_images"] == names
    assert docker("images", "--format={{.Repository}}").split() == ["unrelated"]


KILLED_RUN = """import os, pathlib, sys
from hpcbuild.util.files import atomic_write
from hpcbuild.util.temporary import temporary_directory
with atomic_write(pathlib.Path("out/app.bundle")) as temporary_file, temporary_directory():
    temporary_file.write_text("half")
    os.kill(os.getpid(), 9)
"""


def test_next_run_removes_only_the_temporary_files_of_a_killed_run(project, monkeypatch):
    (temporary := project.root / "tmp").mkdir()
    unrelated = project.write("tmp/hpcbuild-tmp-unrelated/file", "").parent
    (output := project.root / "out").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    project.image(custom_component(project, "app", MAKE))
    with temporary_directory() as in_use:
        assert subprocess.run([sys.executable, "-c", KILLED_RUN]).returncode == -signal.SIGKILL
        assert (len([*temporary.iterdir()]), len([*output.iterdir()])) == (3, 1)
        project.run("render", "app", "--context", "out/context")
        assert ({*temporary.iterdir()}, [*output.iterdir()]) == ({unrelated, in_use.parent}, [output / "context"])


def test_full_disk_error_names_the_cache_directory(project, fake, monkeypatch, tmp_path):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shutil.copyfile", fail)
    project.image(custom_component(project, "app", MAKE))
    stderr = project.build(code=3).err
    assert (f"cannot write to {tmp_path}/cache/" in stderr, "set HPCBUILD_CACHE to" in stderr) == (True, True)
