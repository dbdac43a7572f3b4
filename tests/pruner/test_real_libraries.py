"""Prunes NVIDIA's and PyTorch's libraries to SM 90."""

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tools.nvidia_files import cuobjdump
from tools.stock import installation
from tools.testbed.programs import debian_programs

pytestmark = pytest.mark.full("prune")

# A child's peak memory starts at that of its parent, so a small process starts the command.
WITH_PEAK_MEMORY = """import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "hpcbuild", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def prune(source, output):
    argv = [sys.executable, "-c", WITH_PEAK_MEMORY, "prune-sm", source, "--sm=90", "-o", output, "--json"]
    result, _, kibibytes = subprocess.check_output(argv, text=True).strip().rpartition("\n")
    assert int(kibibytes) < 150 << 10
    return {file["path"]: file for file in json.loads(result)["files"]}


def ratio(file):
    return file["size"] / file["original_size"]


def cubin_hashes(library):
    with tempfile.TemporaryDirectory() as directory:
        argv = [cuobjdump(), "-xelf", "sm_90", library.absolute()]
        subprocess.run(argv, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        return sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in Path(directory).iterdir())


def assert_tools_agree(original, pruned):
    assert cubin_hashes(pruned) == cubin_hashes(original) != []
    listing = subprocess.run(["readelf", "-W", "-l", "-S", "-d", "-r", "--dyn-syms", pruned], capture_output=True)
    assert (listing.returncode, listing.stderr) == (0, b"")


def in_new_process(script):
    return subprocess.check_output([sys.executable, "-c", f"import ctypes\n{script}"], text=True)


def load_with_qemu(library):
    """Preload an AArch64 library into libc, which is also a program. Return the loader's log."""
    qemu = debian_programs("qemu", "qemu-user-static") / "usr/bin/qemu-aarch64-static"
    root = debian_programs("arm64-libraries", "libc6-arm64-cross", "libgcc-s1-arm64-cross", "libstdc++6-arm64-cross")
    lib = root / "usr/aarch64-linux-gnu/lib"
    loader = [lib / "ld-linux-aarch64.so.1", "--library-path", lib, "--preload", library, lib / "libc.so.6"]
    return subprocess.run([qemu, "-E", "LD_DEBUG=files", *loader], capture_output=True, text=True, check=True).stderr


def verdicts(project, path):
    report = project.run("audit", path, "--sm=90", "--json").json
    return {Path(file["path"]).name: file["runs"] for file in report["files"]}, report


@pytest.mark.parametrize(("version", "architecture"), [("2.25.1", "x86_64"), ("2.27.7", "aarch64")])
def test_nccl_wheel(project, version, architecture):
    platforms = [f"--platform=manylinux{level}_{architecture}" for level in ("2014", "_2_27")]
    download = ["pip", "download", "--quiet", "--no-deps", *platforms, f"nvidia-nccl-cu12=={version}"]
    subprocess.run([sys.executable, "-m", *download], check=True)
    [wheel] = project.root.glob("*.whl")
    name = "nvidia/nccl/lib/libnccl.so.2"
    assert ratio(prune(wheel, "out")[name]) <= 0.25
    assert verdicts(project, wheel)[0] == verdicts(project, f"out/{wheel.name}")[0]
    for directory in (".", "out"):
        subprocess.run([sys.executable, "-m", "wheel", "unpack", wheel.name], cwd=directory, check=True)
    original = Path(f"nvidia_nccl_cu12-{version}", name)
    assert_tools_agree(original, "out" / original)
    if architecture == "x86_64":
        script = f"ctypes.CDLL('out/{original}').ncclGetVersion(ctypes.byref(n := ctypes.c_int())); print(n.value)"
        assert in_new_process(script) == "22501\n"
    else:
        assert "calling init: out/" in load_with_qemu("out" / original)


def test_pytorch_with_nvidia_libraries(project):
    original, pruned = installation("torch"), project.root / "pruned"
    files = prune(original, pruned)
    before, after = (
        sum(file.stat().st_size for name in ("torch", "nvidia") for file in (root / name).rglob("*") if file.is_file())
        for root in (original, pruned)
    )
    assert after <= 0.72 * before and ratio(files["torch/lib/libtorch_cuda.so"]) <= 0.47

    (old_verdicts, old_report), (new_verdicts, new_report) = verdicts(project, original), verdicts(project, pruned)
    assert new_verdicts == old_verdicts and {"90": "partial"} in new_verdicts.values()
    assert new_report["findings"] == []
    assert old_report["prunable_bytes"] == pytest.approx(before - after, rel=0.05)

    for name in ("torch/lib/libtorch_cuda.so", "nvidia/cu13/lib/libcurand.so.10"):
        assert_tools_agree(original / name, pruned / name)
    changed = [name for name, file in files.items() if not file["reason"]]
    script = f"for name in {[str(pruned / name) for name in changed]}: ctypes.CDLL(name)\nprint('loaded')"
    assert in_new_process(script) == "loaded\n"
