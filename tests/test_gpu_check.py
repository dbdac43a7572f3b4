"""Tests `make gpu-check` with a real nvcc and a stand-in for the GPU and its driver."""

import subprocess

import pytest

from tests.support.site import SUPPORT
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


def test_gpu_check_script_passes_shellcheck():
    subprocess.run(["shellcheck", CHECKOUT / "tools/gpu-check.sh"], check=True)
