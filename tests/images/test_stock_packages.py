"""Real builds of stock Python packages, which must pass the audit without a waiver in the image file."""

import re

import pytest

pytestmark = pytest.mark.full("python")

# NVRTC compiles without a GPU. It needs its builtins, and the kernel needs CuPy's headers and the toolkit's.
USE_CUPY = """
import ctypes, os
import cupy, cupy.fft, cupy.linalg, cupy.random
from cupy.cuda import compiler
from cupy_backends.cuda.libs import cublas, curand, cusolver, cusparse

for name in ("cublas.so.12", "cufft.so.11", "curand.so.10", "cusolver.so.11", "cusparse.so.12", "nvJitLink.so.12"):
    ctypes.CDLL(f"lib{name}")
core = cupy._core.core
if hasattr(core, "add_runtime_include_dirs"):
    options = core.add_runtime_include_dirs(core.add_cupy_include_dirs(("--std=c++17",)))
else:
    options = core.assemble_cupy_compiler_options(())
source = "#include <cupy/carray.cuh>\\n#include <cuda_fp16.h>\\n__global__ void f(__half *x) { *x = __hneg(*x); }"
options += ("-arch=sm_80", "--device-as-default-execution-space")  # CuPy adds these once it has a GPU
code, _ = compiler._NVRTCProgram(source, method="cubin").compile(options)
print(code[1:4].decode())
"""


def waived_libraries(outcome):
    waived = outcome.json["images"][0]["audit"]["waived"]
    return {re.search(r"requires (\w+)", f["message"])[1] for f in waived if f["rule"] == "missing-library"}


@pytest.mark.parametrize("requirement", ["cupy-cuda12x==13.6.0", "cupy-cuda12x"])
def test_cupy_works_with_the_lines_that_the_audit_suggests(project, docker, requirement):
    image = f'sm = "80"\npip = ["{requirement}"]\n[components]\n'
    project.image(image)
    findings = project.build("--json", code=1).json["images"][0]["audit"]["findings"]
    errors = [finding["message"] for finding in findings if finding["level"] == "error"]
    assert errors and all("The component cuda-libs provides it" in message for message in errors)

    project.image(image + "\n".join({line for message in errors for line in re.findall("`(.*?)`", message)}))
    outcome = project.build("--json")
    assert outcome.json["images"][0]["audit"]["findings"] == []
    assert {"libcutensor", "libnccl"} <= waived_libraries(outcome)
    assert docker("run", "--rm", "-i", "--network=none", outcome.tag, "python3", "-", input=USE_CUPY) == "ELF\n"


@pytest.mark.parametrize("packages", [[], ["numpy", "scipy"]], ids=["alone", "scipy"])
def test_conda_python_passes_and_works(project, docker, packages):
    project.image(f"components.py = {{ source = {{ conda = {['python=3.12', *packages]} }} }}")
    outcome = project.build("--json")
    assert outcome.json["images"][0]["audit"]["findings"] == []
    assert waived_libraries(outcome) <= {"libX11"}
    script = "import ctypes, lzma, readline, sqlite3, ssl, sys; print(sys.version_info[:2])"
    assert docker.sh(outcome.tag, f"python3 -c '{script}'") == "(3, 12)\n"
    if packages:
        assert (
            docker.sh(outcome.tag, "python3 -c 'import scipy.linalg as l; print(l.det([[6, 0], [0, 7]]))'") == "42.0\n"
        )
    # conda has its own libtinfo, liblzma, libuuid and libstdc++, which these programs link.
    assert docker.sh(outcome.tag, "bash -c 'apt-get --version && dpkg -l bash && lsblk -V' 2>&1 >/dev/null") == ""
    # The audit waives Debian's copies of these, so the ones on PATH must work.
    assert docker.sh(outcome.tag, "infocmp -V && tic -V && toe -V").count("ncurses") == 3
