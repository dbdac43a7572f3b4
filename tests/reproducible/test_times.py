"""SOURCE_DATE_EPOCH, and the script that sets the times of a layer's files."""

import os
import py_compile
import subprocess
import sys

import pytest

from hpcbuild.render.graph.scripts import SCRIPTS_DIR
from hpcbuild.sources.cache import Cache

TIME = 1735689600


@pytest.mark.parametrize("value", ["now", "-1", "1.5", "1735689600000", "9999999999", "1; true", "١٢"])
def test_bad_epoch_is_rejected_before_the_build(project, fake, monkeypatch, value):
    project.image("")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", value)
    assert "SOURCE_DATE_EPOCH must be a number of seconds since 1970" in project.rejected("build", "app")
    assert not fake.requests


def test_epoch_reaches_the_engine_and_prevents_reuse(project, fake, monkeypatch):
    project.image("")
    for value in ("", "", "1700000000", "0"):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", value)
        project.build()
    assert [request.epoch for request in fake.requests] == [TIME, 1700000000, 315619200]


def test_a_pushed_image_is_reused_only_for_the_same_epoch(project, fake, monkeypatch):
    project.image("")
    for value in ("", str(TIME), "1700000000", "1700000000"):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", value)
        project.run("build", "app", "--push", "--tag=example.com/app:1")
    assert [request.epoch for request in fake.requests] == [TIME, 1700000000]


def set_times(directory):
    script = f'. "$0" && set_time {TIME} 0 && apply_time "$1"'
    subprocess.run(["sh", "-c", script, SCRIPTS_DIR / "layer.sh", directory], check=True)


def imported_value(directory):
    code = "import module; print(module.VALUE)"
    return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=directory, text=True).strip()


def compile_and_edit(directory, mode, times):
    """Compile a module with the value 1, and change it to 2. The value that is imported shows which file was used."""
    source = directory / "module.py"
    for value, time in enumerate(times, 1):
        source.write_text(f"VALUE = {value}")
        os.utime(source, (time, time))
        if value == 1:
            py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode[mode])


@pytest.mark.parametrize(
    ("mode", "times", "value"),
    [("TIMESTAMP", (5000, 5000), "1"), ("TIMESTAMP", (TIME, 5000), "2"), ("UNCHECKED_HASH", (5000, 6000), "1")],
    ids=["valid stays valid", "stale stays stale", "a hash is kept"],
)
def test_new_times_do_not_change_which_bytecode_is_used(tmp_path, mode, times, value):
    compile_and_edit(tmp_path, mode, times)
    assert imported_value(tmp_path) == value
    set_times(tmp_path)
    assert {path.lstat().st_mtime for path in (tmp_path, *tmp_path.rglob("*"))} == {TIME}
    assert imported_value(tmp_path) == value


def test_umask_does_not_reach_the_top_directory_of_a_source(tmp_path):
    umask = os.umask(0o077)
    try:
        tree = Cache(tmp_path).add(lambda directory: None)
    finally:
        os.umask(umask)
    assert (tree / "source").stat().st_mode & 0o777 == 0o755
