"""Tests `hpcbuild prune-sm` with wheels, directories and bad arguments."""

import os
import shutil
import stat
import subprocess
import sys
import zipfile
from importlib.metadata import distributions

import pytest

from hpcbuild.pruner.directory import prune_directory
from hpcbuild.pruner.record import hash_and_size
from tests.support.interface import assert_matches_interface, key_paths

WHEEL = "gpu_ops-1.0-py3-none-linux_x86_64.whl"


def wheel_command(*arguments):
    """Run the `wheel` program, which writes and verifies RECORD files."""
    subprocess.run([sys.executable, "-m", "wheel", *arguments], check=True, capture_output=True)


@pytest.fixture
def wheel(project, samples):
    project.write("tree/gpu_ops-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: gpu-ops\nVersion: 1.0\n")
    project.write("tree/gpu_ops-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n")
    project.write("tree/gpu_ops/__init__.py", "")
    for name, sample in {"a, b é.so": "plain.so", "unknown.so": "unknown.so", "load": "load"}.items():
        project.write(f"tree/gpu_ops/{name}", (samples / sample).read_bytes(), executable=True)
    wheel_command("pack", "tree")
    return project.root / WHEEL


def snapshot(root):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in root.rglob("*") if path.is_file()}


def test_wheel_has_a_valid_record_and_keeps_its_other_members(project, wheel):
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("gpu_ops-1.0.dist-info/RECORD.jws", "{}")
    content = wheel.read_bytes()
    outcome = project.run("prune-sm", WHEEL, "--sm", "H100", "-o", "out", "--json")
    assert "modified copy" in outcome.err and "NVIDIA's license terms" in outcome.err
    assert_matches_interface("prune-json", key_paths("prune-sm", outcome.json))
    assert [(file["path"], bool(file["reason"])) for file in outcome.json["files"]] == [
        ("gpu_ops/a, b é.so", False),
        ("gpu_ops/unknown.so", True),
    ]
    assert outcome.json["saved"] == len(content) - (project.root / "out" / WHEEL).stat().st_size > 0
    assert wheel.read_bytes() == content and os.listdir("out") == [WHEEL]  # noqa: PTH208
    wheel_command("unpack", f"out/{WHEEL}")
    assert project.run("audit", "gpu_ops-1.0/gpu_ops/a, b é.so", "--json").json["files"][0]["cubins"] == ["90"]
    with zipfile.ZipFile(wheel) as before, zipfile.ZipFile(f"out/{WHEEL}") as after:
        described = [[(m.filename, m.external_attr, m.date_time) for m in z.infolist()] for z in (before, after)]
    assert described[1] == described[0][:-1]  # the signature of the old RECORD is gone


def test_wheel_with_nothing_to_prune_is_copied(project, wheel):
    project.run("prune-sm", WHEEL, "--sm", "60", "-o", "copy.whl")
    assert (project.root / "copy.whl").read_bytes() == wheel.read_bytes()


@pytest.fixture
def installed(project, wheel):
    argv = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-compile", "--target=site", wheel]
    subprocess.run(argv, check=True, capture_output=True)
    return project.root / "site"


def test_directory_keeps_links_modes_and_valid_records(project, installed):
    library = installed / "gpu_ops/a, b é.so"
    (installed / "hard.so").hardlink_to(library)
    (installed / "soft.so").symlink_to("hard.so")
    (installed / "dangling.so").symlink_to("gone")
    os.mkfifo(installed / "pipe")
    library.chmod(0o550)
    before = snapshot(installed)
    outcome = project.run("prune-sm", "site", "--sm", "90", "-o", "out")
    out = project.root / "out"
    assert snapshot(installed) == before
    assert (out / "hard.so").samefile(out / "gpu_ops/a, b é.so") and str((out / "soft.so").readlink()) == "hard.so"
    old, new = library.stat(), (out / "hard.so").stat()
    assert (stat.S_IMODE(new.st_mode), new.st_mtime) == (0o550, old.st_mtime)
    assert f"{old.st_size - new.st_size:,} bytes saved" in outcome.out
    [distribution] = distributions(path=[str(out)])
    for file in (file for file in distribution.files if file.hash):
        assert hash_and_size(file.locate()) == (f"{file.hash.mode}={file.hash.value}", str(file.size))
    assert {path.relative_to(out) for path in out.rglob("*")} == {
        p.relative_to(installed) for p in installed.rglob("*")
    }


def test_package_pattern_selects_only_the_files_of_that_package(installed, samples):
    shutil.copy(samples / "plain.so", installed / "other.so")
    assert list(prune_directory(installed, "90", ["gpu"])) == []
    assert [result.path for result in prune_directory(installed, "90", ["GPU.o*"])] == [
        "gpu_ops/a, b é.so",
        "gpu_ops/unknown.so",
    ]


def test_audit_says_what_pruning_would_save_and_which_files_were_pruned(project, samples, monkeypatch):
    monkeypatch.setattr("hpcbuild.audit.gpu.pruning._MIN_BYTES", 100_000)  # the samples are small
    for name in ("plain.so", "relocatable.so"):
        report = project.run("audit", samples / name, "--sm", "90", "--json").json
        saved = project.run("prune-sm", samples / name, "--sm", "90", "-o", name, "--json").json["saved"]
        assert report["prunable_bytes"] == pytest.approx(saved, rel=0.02)
        assert any(note.startswith("Pruning to SM 90 would save about") for note in report["notes"])
        report = project.run("audit", name, "--sm", "90", "--json").json
        assert report["prunable_bytes"] == 0 and any("modified copies: 1." in note for note in report["notes"])
    assert project.run("audit", samples / "relocatable.so", "--sm", "120", "--json").json["prunable_bytes"] == 0


def test_file_without_gpu_code_is_copied(project):
    outcome = project.run("prune-sm", sys.executable, "--sm", "90", "-o", "python")
    assert "No GPU code was found." in outcome.out and outcome.err == ""
    assert os.access("python", os.X_OK)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lib.so -o new", "no GPUs were specified"),
        ("lib.so --sm 8O -o new", "Did you mean 80?"),
        ("gone.so --sm 90 -o new", "there is no file or directory 'gone.so'"),
        ("lib.so --sm 90 -o lib.so", "would change the input"),
        ("lib.so --sm 90 -o .", "would change the input"),
        ("lib.so --sm 90 -o link.so", "would change the input"),
        ("lib.so --sm 90 -o text.whl/new", "text.whl already exists"),
        ("lib.so --sm 90 -o /dev/null", "/dev/null already exists"),
        ("directory --sm 90 -o directory/new", "would change the input"),
        ("directory --sm 90 -o .", ". already exists"),
        ("directory --sm 90 -o lib.so", "lib.so already exists"),
        ("directory/lib.a --sm 90 -o new", "use NVIDIA's nvprune"),
        ("text.whl --sm 90 -o new.whl", "text.whl is not a valid wheel"),
        ("plain.whl --sm 90 -o new/wheels", "it has 0 RECORD files"),
    ],
)
def test_bad_arguments_are_rejected_and_nothing_is_written(project, arguments, message):
    shutil.copyfile(sys.executable, "lib.so")
    (project.root / "link.so").symlink_to("lib.so")
    project.write("directory/lib.a", "!<arch>\n")
    project.write("text.whl", "404")
    zipfile.ZipFile("plain.whl", "w").close()
    before = snapshot(project.root), sorted(project.root.rglob("*"))
    assert message in project.rejected("prune-sm", *arguments.split())
    assert (snapshot(project.root), sorted(project.root.rglob("*"))) == before
