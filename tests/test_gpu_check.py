"""Tests `make gpu-check` with a real nvcc and a stand-in for the GPU and its driver."""

import re
import subprocess

import pytest

from tests.support.site import SUPPORT
from tests.support.stand_ins.gpu.nvidia_smi import BROKEN, OLD_DRIVER, VERSION_MISMATCH, nvidia_smi
from tests.support.workspace import CHECKOUT


@pytest.mark.full("checks")
def test_gpu_check_reports_passed_failed_and_skipped_checks(project, docker, toolkit):
    mounts = [f"--volume={CHECKOUT / name}:/checkout/{name}:ro" for name in ("Makefile", "tools", "recipes")]
    script = """run() { make -sC /checkout gpu-check 2>&1; }
run
printf '#!/bin/sh\\necho Stand-in A100, 8.0' >/usr/bin/nvidia-smi && chmod +x /usr/bin/nvidia-smi
run
gcc -w -shared -fPIC /runtime.c -o /stand-in.so && echo /stand-in.so >/etc/ld.so.preload
run && echo exit status 0"""
    output = docker.sh(toolkit, script, *mounts, f"--volume={SUPPORT}/stand_ins/gpu/runtime.c:/runtime.c:ro")
    no_gpu, no_driver, stand_in = output.split("Stand-in A100, 8.0")
    assert "nvidia-smi found no GPU" in no_gpu
    assert "failed  kernel on every GPU\n        error: no NVIDIA driver here" in no_driver
    assert "passed  kernel on every GPU\nskipped device buffers" in stand_in
    assert stand_in.endswith("exit status 0\n")


@pytest.mark.full("checks")
def test_gpu_check_asks_the_cuda_runtime_for_the_sm_with_an_old_driver(project, docker, toolkit):
    files = {
        CHECKOUT: "/checkout",
        SUPPORT / "stand_ins/gpu/runtime.c": "/runtime.c",
        project.write(
            "smi", f"#!/bin/sh\n{nvidia_smi('A100, 8.0', driver=OLD_DRIVER)}", executable=True
        ): "/bin/nvidia-smi",
    }
    script = """gcc -w -shared -fPIC /runtime.c -o /stand-in.so && echo /stand-in.so >/etc/ld.so.preload
sh /checkout/tools/gpu-check.sh 2>&1; echo exit status $?"""
    output = docker.sh(toolkit, script, *(f"--volume={source}:{target}:ro" for source, target in files.items()))
    assert "compute capability 8.0\n" in output
    assert "passed  kernel on every GPU" in output


def test_gpu_check_reports_a_failed_query(project):
    project.program("nvidia-smi", BROKEN)
    result = subprocess.run(["sh", CHECKOUT / "tools/gpu-check.sh"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (3, f"error: nvidia-smi failed: {VERSION_MISMATCH}\n")


def test_gpu_check_script_passes_shellcheck():
    subprocess.run(["shellcheck", CHECKOUT / "tools/gpu-check.sh"], check=True)


@pytest.mark.full("prune")
def test_gpu_check_runs_pruned_files(project, docker):
    """The stand-in computes the samples' results itself. It has no kernels for cuRAND or NCCL, so those checks fail."""
    project.image(
        'packages = ["python3"]\nsm = "80"\ncomponents = { cuda = "12.9", cuda-libs = {}, nccl.source = "wheel" }'
    )
    script = """printf '#!/bin/sh\\necho Stand-in A100, 8.0' >/usr/bin/nvidia-smi && chmod +x /usr/bin/nvidia-smi
gcc -w -shared -fPIC /runtime.c -o /stand-in.so && echo /stand-in.so >/etc/ld.so.preload
sh /checkout/tools/gpu-check.sh 2>&1 || true"""
    mounts = [f"--volume={CHECKOUT}:/checkout:ro", f"--volume={SUPPORT}/stand_ins/gpu/runtime.c:/runtime.c:ro"]
    output = docker.sh(project.build("--stage", "devel").tag, script, *mounts)
    for sample in ("plain.so", "relocatable.so", "fixed-address.so", "program"):
        assert f"passed  pruned {sample}\n" in output
    for check, library in (("cuRAND", "libcurand.so.10"), ("NCCL", "libnccl.so.2")):
        assert re.search(rf"failed  pruned {check}\n(?: .*\n)* +pruned pruned/{library}: ", output)
