"""However the real NVRTC gets into the runtime stage, it compiles a kernel there."""

import pytest

from tests.support.nvrtc import COMPILE_C
from tests.support.samples import custom_component
from tests.support.workspace import CHECKOUT

pytestmark = pytest.mark.full("audit")
# The shipped recipe, without the gigabytes of math libraries.
ONLY_NVRTC = """
from dataclasses import replace
LIBRARIES = ("cuda-nvrtc",)
recipe = replace(recipe, checks=[])
"""
CUDA_LIBS = '[components]\ncuda = "12.9"\ncuda-libs = {}\n'
CONDA = "[components]\nlibs = {{ source = {{ conda = {} }} }}\n"
COPY = "install -D $$(gcc -print-file-name=libnvrtc.so.12) $(PREFIX)/own/libnvrtc.so.12"


@pytest.mark.parametrize(
    ("components", "needs", "prepare", "flags"),
    [
        pytest.param(CUDA_LIBS, "cuda-libs", "true", "-l:libnvrtc.so.12", id="linked"),
        pytest.param(CUDA_LIBS, "cuda-libs", "true", "-l:libnvrtc.alt.so.12", id="alt"),
        pytest.param(
            CUDA_LIBS, "cuda-libs", COPY, "-l:libnvrtc.so.12 -Wl,--disable-new-dtags,-rpath,$(PREFIX)/own", id="copied"
        ),
        pytest.param(CONDA.format(["cuda-nvrtc=12.9"]), "libs", "true", "-l:libnvrtc.so.12", id="conda-12"),
        pytest.param(CONDA.format(["cuda-nvrtc=13.0"]), "libs", "true", "-l:libnvrtc.so.13", id="conda-13"),
    ],
)
def test_nvrtc_compiles_in_the_runtime_stage(project, docker, components, needs, prepare, flags):
    project.write("recipes/cuda-libs.py", (CHECKOUT / "recipes/cuda-libs.py").read_text() + ONLY_NVRTC)
    makefile = f"all:\ninstall:\n\t{prepare}\n\tmkdir -p $(PREFIX)/bin && gcc jit.c {flags} -o $(PREFIX)/bin/jit\n"
    files = {"jit.c": COMPILE_C, "Makefile": makefile}
    project.image(components + custom_component(project, "jit", files, needs=[needs]))
    outcome = project.build("--json")
    assert docker.sh(outcome.tag, "jit") == "compiled\n"
    assert outcome.json["images"][0]["audit"]["findings"] == []
