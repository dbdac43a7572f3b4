"""Verdicts and reports for libraries that were compiled with real nvcc."""

import re
import shutil
import struct
import sys
import zipfile

import pytest

from tests.support.archives import findings
from tools.docs.pictures import run_in_terminal

GPUS = ("70", "75", "80", "86", "90", "100", "103", "120")


@pytest.mark.parametrize(
    ("name", "cubins", "ptx", "runs"),
    [
        ("both.so", "70 80", "80", "native native native native jit jit jit jit"),
        ("mixed.so", "70 80", "80", "partial partial native native partial partial partial partial"),
        ("ptx-only.so", "", "70", "jit jit jit jit jit jit jit jit"),
        ("only-90a.so", "90a", "", "none none none none native none none none"),
        ("family-100f.so", "100f", "", "none none none none none native native none"),
        ("lz4.so", "70 80", "", "native native native native none none none none"),
        ("zstd.so", "70 80", "", "native native native native none none none none"),
        ("empty-cubin.so", "80", "", "none none native native none none none none"),
        ("empty-packed.so", "80", "", "none none native native none none none none"),
        ("rdc.so", "70 80", "80", "native native native native jit jit jit jit"),
        ("rdc.o", "70 80", "80", "native native native native jit jit jit jit"),
        ("rdc-mixed.so", "70 80", "", "partial partial native native none none none none"),
    ],
)
def test_verdict_for_each_gpu_matches_the_compiled_code(project, binaries, name, cubins, ptx, runs):
    report = project.run("audit", binaries / "gpu" / name, "--sm", ",".join(GPUS), "--json", code="none" in runs).json
    [file] = report["files"]
    assert (file["cubins"], file["ptx"]) == (cubins.split(), ptx.split())
    assert file["runs"] == dict(zip(GPUS, runs.split(), strict=True))
    assert 0 < sum(file["bytes"].values()) < (binaries / "gpu" / name).stat().st_size
    assert report["ok"] == ("none" not in runs)


def test_partial_coverage_in_third_party_code_is_a_warning_unless_strict(project, binaries):
    mixed = binaries / "gpu/mixed.so"
    assert "SM 70 in 1 of 2 compilation units" in project.run("audit", mixed, "--sm", "V100").out
    strict = project.run("audit", mixed, "--sm", "V100", "--strict", "--json", code=1)
    assert findings(strict) == {("partial-sm", "error", str(mixed))}


@pytest.mark.parametrize(
    ("name", "sm", "driver", "message"),
    [
        ("both.so", "ml.p4d.24xlarge", "535", None),
        ("both.so", "H100", "575.57.08", None),
        ("both.so", "H100", "535", "requires driver 575"),
        ("both.so", "A100", "470", "CUDA 12 requires driver 525"),
        ("lz4.so", "80", "535", None),
        ("zstd.so", "80", "535", "requires driver 550"),
    ],
)
def test_code_that_the_driver_cannot_load_is_an_error(project, binaries, name, sm, driver, message):
    outcome = project.run("audit", binaries / "gpu" / name, "--sm", sm, "--driver", driver, code=bool(message))
    assert (message or "no findings") in outcome.out


def test_audit_without_sm_lists_gpu_code_and_skipped_files(project, binaries):
    report = project.run("audit", binaries / "gpu", "--json").json
    expected = {str(path): {} for path in (*binaries.glob("gpu/*.so"), binaries / "gpu/rdc.o")}
    assert len(expected) == 12
    assert {file["path"]: file["runs"] for file in report["files"]} == expected
    assert report["findings"] == []
    assert "missing-library" not in report["rules"]
    for fragment in ("for SMs, symbols and corrupt files ran", "static archives (1)", "LTO IR (1)", "Pass --sm"):
        assert fragment in " ".join(report["notes"])


def test_narrow_terminal_wraps_paths_at_slashes_without_truncating(project, binaries):
    project.write("tree/usr/local/solver/lib/libsolver.so.1", (binaries / "gpu/both.so").read_bytes())
    screen = run_in_terminal([sys.executable, "-m", "hpcbuild", "audit", "tree", "--sm=V100,A100,H100"], 0)
    assert any(re.match(r"(\S*/)?libsolver.so.1 ", line) for line in screen.display)
    screen = run_in_terminal([sys.executable, "-m", "hpcbuild", "audit", "tree", "--sm=70,75,80,86,90,100"], 0)
    assert "/usr/local/solver/lib/libsolver.so.1 " in "".join(screen.display)


def test_wheel_is_checked_for_sms_but_not_for_missing_libraries(project, binaries):
    with zipfile.ZipFile("a-1-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(binaries / "gpu/only-90a.so", "a/kernels.so")
        wheel.write(binaries / "named/libg.so", "a/needs-another.so")
    outcome = project.run("audit", wheel.filename, "--sm", "80", "--json", code=1)
    assert findings(outcome) == {("missing-sm", "error", "a/kernels.so")}


def test_file_names_are_escaped_in_terminal_and_html_output(project, binaries):
    (project.root / "libs").mkdir()
    shutil.copy(binaries / "gpu/only-90a.so", "libs/<img src=x>\x1b[2J\udcff[red].so")
    out = project.run("audit", "libs", "--sm", "80,90", "--html", "page.html", code=1).out
    assert re.search(r"<img src=x>\\x1b\[2J\\udcff\[red\].so +none +native +[\d.]+ kB", out)
    page = (project.root / "page.html").read_text()
    assert "&lt;img src=x&gt;" in page
    assert not re.search(r"<(img|script|link)|url\(|https?:", page)


@pytest.mark.parametrize(
    ("argv", "fragment"),
    [
        (["gone.so"], "there is no file"),
        (["no-such/image:1"], "no such image in docker"),
        (["notes.txt"], "Pass an image, a Docker or OCI archive"),
        (["static.a"], "linked into"),
        ([".", "--driver", "12.9"], "invalid driver version"),
        ([".", "--html", "gone/page.html"], "cannot write"),
    ],
)
def test_invalid_input_is_rejected(project, binaries, argv, fragment):
    project.write("notes.txt", "text")
    shutil.copy(binaries / "gpu/static.a", ".")
    assert fragment in project.rejected("audit", *argv)


@pytest.mark.parametrize(
    ("minor", "driver", "required"), [(3, "595", "driver 610 or later"), (5, "615", "a driver newer than 615")]
)
def test_newest_ptx_requires_a_newer_driver(project, binaries, minor, driver, required):
    """The toolkit of the tests generates PTX 8.8, so its version is changed in the header of each PTX entry."""
    fields = struct.pack("<HHI", 8, 8, 70), struct.pack("<HHI", minor, 9, 70)
    library = project.write("new.so", (binaries / "gpu/ptx-only.so").read_bytes().replace(*fields))
    [finding] = project.run("audit", library, "--sm", "90", "--driver", driver, "--json", code=1).json["findings"]
    assert f"requires {required}, but the driver is {driver}" in finding["message"]


@pytest.mark.parametrize("flags", [[], ["--driver=580"]])
def test_jit_verdict_states_the_oldest_driver(project, binaries, flags):
    project.write("libs/\x1b[2J.so", (binaries / "gpu/both.so").read_bytes())
    out = project.run("audit", "libs", "--sm", "80,90", "--html", "page.html", *flags).out
    for text in (" ".join(out.split()), (project.root / "page.html").read_text()):
        assert re.search(r"jit verdicts of these files require driver 575 or later: \S*\\x1b\[2J.so", text)
    assert "jit verdicts" not in project.run("audit", "libs", "--sm", "80", *flags).out
