"""What failed, interrupted and killed runs leave behind, and what removes it."""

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
    ("ending", "code"), [(SystemExit(143), 143), (PrerequisiteError("full"), 3), (BuildError("no"), 4)]
)
def test_an_error_while_a_file_is_written_leaves_no_temporary_tag(project, fake, monkeypatch, ending, code):
    def fail(*arguments):
        raise ending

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
    left = sorted(temporary_tags(fake))
    assert (len(left), project.run("cache", "prune", "--json").json["removed_images"]) == (2, left)
    assert (temporary_tags(fake), fake.has(good)) == ([], True)


@pytest.mark.full("bundles")
def test_prune_removes_images_that_another_cache_left_once_they_are_old(project, docker, second, monkeypatch):
    for name, value in second.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HPCBUILD_CACHE", str(project.root / "cache"))
    names = [f"hpcbuild-stage/app:{secrets.token_hex(4)}", f"hpcbuild-unproven/app:{secrets.token_hex(4)}"]
    subprocess.run(["tar", "-cf", "empty.tar", "--files-from=/dev/null"], check=True)
    for name in (*names, "mine:latest"):
        docker("import", "empty.tar", name)
    assert project.run("cache", "prune", "--older-than=0", "--json").json["removed_images"] == []
    monkeypatch.setattr("hpcbuild.workflows.prune._LONGEST_BUILD", timedelta())
    assert project.run("cache", "prune", "--older-than=0", "--json").json["removed_images"] == names
    assert docker("images", "--format={{.Repository}}").split() == ["mine"]


KILLED = """import os, pathlib, sys
from hpcbuild.util.files import atomic_write
from hpcbuild.util.temporary import temporary_directory
with atomic_write(pathlib.Path("out/app.bundle")) as draft, temporary_directory() as folder:
    draft.write_text("half")
    os.kill(os.getpid(), 9)
"""


def test_the_next_run_removes_the_files_of_a_killed_one_and_no_others(project, monkeypatch):
    (temporary := project.root / "tmp").mkdir()
    mine = project.write("tmp/hpcbuild-tmp-mine/file", "").parent
    (output := project.root / "out").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    project.image(custom_component(project, "app", MAKE))
    with temporary_directory() as in_use:
        assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -signal.SIGKILL
        assert (len([*temporary.iterdir()]), len([*output.iterdir()])) == (3, 1)
        project.run("render", "app", "--context", "out/context")
        assert ({*temporary.iterdir()}, [*output.iterdir()]) == ({mine, in_use.parent}, [output / "context"])


def test_a_full_disk_is_named(project, fake, monkeypatch, tmp_path):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shutil.copyfile", fail)
    project.image(custom_component(project, "app", MAKE))
    said = project.build(code=3).err
    assert (f"cannot write to {tmp_path}/cache/" in said, "set HPCBUILD_CACHE to" in said) == (True, True)
