"""`make gpu-check`, with real nvcc and a stand-in for the GPU and its driver."""

import subprocess

import pytest

from tests.support.site import SUPPORT
from tests.support.workspace import CHECKOUT


@pytest.mark.full("smoke")
def test_it_passes_fails_and_skips(project, docker, toolkit):
    mounts = [f"--volume={CHECKOUT / name}:/checkout/{name}:ro" for name in ("Makefile", "tools", "recipes")]
    script = """run() { make -sC /checkout gpu-check 2>&1; }
run
printf '#!/bin/sh\\necho Stand-in A100, 8.0' >/usr/bin/nvidia-smi && chmod +x /usr/bin/nvidia-smi
run
gcc -w -shared -fPIC /runtime.c -o /stand-in.so && echo /stand-in.so >/etc/ld.so.preload
run && echo all is well"""
    out = docker.sh(toolkit, script, *mounts, f"--volume={SUPPORT}/stand_ins/gpu/runtime.c:/runtime.c:ro")
    no_gpu, no_driver, stand_in = out.split("Stand-in A100, 8.0")
    assert "shows no GPU" in no_gpu
    assert "failed  kernel on every GPU\n        error: no NVIDIA driver here" in no_driver
    assert "passed  kernel on every GPU\nskipped device buffers" in stand_in
    assert stand_in.endswith("all is well\n")


def test_shellcheck_passes_it():
    subprocess.run(["shellcheck", CHECKOUT / "tools/gpu-check.sh"], check=True)
