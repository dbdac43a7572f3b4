"""NVIDIA's real NVRTC and cuDNN, and a program that compiles a kernel. NVRTC does that without a GPU."""

import tempfile
import zipfile
from pathlib import Path

from hpcbuild.model.distros import DISTROS
from hpcbuild.model.sources import Pypi
from hpcbuild.sources.pypi import fetch_release
from tools.testbed import TOOLS

NVRTC_12 = Pypi(
    "nvidia-cuda-nvrtc-cu12", "12.9.86", "210cf05005a447e29214e9ce50851e83fc5f4358df8b453155d5e1918094dcb4", wheel=True
)
NVRTC_13 = Pypi(
    "nvidia-cuda-nvrtc", "13.0.88", "ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575", wheel=True
)
CUDNN_9 = Pypi(
    "nvidia-cudnn-cu13", "9.19.0.56", "d20e1734305e9d68889a96e3f35094d733ff1f83932ebe462753973e53a572bf", wheel=True
)

COMPILE_C = """#include <stdio.h>
int nvrtcCreateProgram(), nvrtcCompileProgram(), nvrtcGetProgramLog();
int main(void) {
  void *program;
  char log[4096];
  nvrtcCreateProgram(&program, "__global__ void f() {}", "f.cu", 0, NULL, NULL);
  int status = nvrtcCompileProgram(program, 0, NULL);
  nvrtcGetProgramLog(program, log);
  puts(status ? log : "compiled");
  return status;
}
"""


def wheel_libraries(wheel):
    """Return a directory with the shared libraries of a wheel, downloading it on first use."""
    directory = TOOLS / "references" / f"{wheel.name}-{wheel.version}"
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary:
            fetch_release(wheel, DISTROS["debian12"], "x86_64", Path(temporary, "wheel"))
            with zipfile.ZipFile(Path(temporary, "wheel")) as archive:
                paths = [archive.extract(name, temporary) for name in archive.namelist() if ".so." in name]
            Path(paths[0]).parent.rename(directory)
    return directory
