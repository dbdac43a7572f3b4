"""Stub builds of the rmm and cudf recipes."""

import re
import zipfile
from dataclasses import replace

import pytest

from hpcbuild.model import build
from hpcbuild.model.distros import DISTROS
from hpcbuild.model.sources import Pypi
from hpcbuild.sources.pypi import fetch_release
from tests.support.stub_builds.cudf import CUDF_LATEST
from tests.support.stub_builds.hugectr import HUGECTR_2_3
from tests.support.stub_builds.replacements import debian_tarball
from tests.support.stub_builds.results import checks_and_cubins

pytestmark = pytest.mark.full("stub-builds")
JIT_WHEELS = {
    "nvidia-cuda-nvrtc-cu12": "210cf05005a447e29214e9ce50851e83fc5f4358df8b453155d5e1918094dcb4",
    "nvidia-nvjitlink-cu12": "e3f1171dbdc83c5932a45f0f4c99180a70de9bd2718c1ab77d14104f6d7147f9",
}
# The recipes require the GCC of the image's own distribution, but the stand-ins compile with Debian 12's.
AS_UBUNTU = "--set=base.distro=ubuntu24.04"


@pytest.fixture(scope="module")
def base_with_jit(site, nvidia_base, tmp_path_factory):
    """Add the real NVRTC and nvJitLink to the devel image."""
    directory = tmp_path_factory.mktemp("jit")
    for name, sha256 in JIT_WHEELS.items():
        fetch_release(Pypi(name, "12.9.86", sha256, wheel=True), DISTROS["debian12"], "x86_64", directory / name)
        with zipfile.ZipFile(directory / name) as wheel:
            wheel.extractall(directory, [file for file in wheel.namelist() if ".alt." not in file])
    steps = """COPY nvidia/*/include/*.h /usr/local/cuda/include/
COPY nvidia/*/lib/*.so.* /usr/local/cuda/lib64/
RUN cd /usr/local/cuda/lib64 && ln -s libnvrtc.so.12 libnvrtc.so && ln -s libnvJitLink.so.12 libnvJitLink.so"""
    return replace(nvidia_base, devel=site.derive(nvidia_base.devel, steps, directory))


@pytest.mark.parametrize("stage", ["runtime", "devel"])
def test_cudf_latest_passes_a_stub_build(stub_build, base_with_jit, docker, stage):
    outcome = stub_build("cudf-latest", base_with_jit, CUDF_LATEST, AS_UBUNTU, "--stage", stage)
    passed, cubins = checks_and_cubins(outcome)
    assert passed >= {"rmm: a program links it", "cudf: a program links it"}
    assert cubins.keys() == {"/usr/local/cudf/lib/libcudf.so", "/usr/local/cudf/lib/libnvcomp.so.5"}
    assert cubins["/usr/local/cudf/lib/libcudf.so"] == "80,90"
    findings = outcome.json["images"][0]["audit"]["findings"]
    assert [finding for finding in findings if not finding["path"].startswith("/usr/local/cuda")] == []
    assert "libnvrtc-builtins.so.12.9" in docker.sh(outcome.tag, "ls /usr/local/cuda/lib64/")


@pytest.mark.full("hugectr-2.3")
def test_cudf_0_16_installs_its_library_and_usable_headers(stub_build, base_of_2020, docker):
    image = stub_build("hugectr-2.3", base_of_2020, HUGECTR_2_3, "--sm", "70,80", "--target", "cudf").out.strip()
    assert re.findall(r"sm_(\d+)", docker.sh(image, "cuobjdump -lelf /opt/conda/lib/libcudf.so")) == ["70", "80"]
    libraries = re.findall(r"NEEDED +lib(\w+)", docker.sh(image, "objdump -p /opt/conda/lib/libcudf.so"))
    assert {*libraries} >= {"arrow", "arrow_cuda", "boost_filesystem", "cuda", "cudart", "nvrtc", "z"}
    # A program that uses cuDF also needs the headers of Arrow, RMM, spdlog and libcu++, and the driver library.
    script = """cd "$(mktemp -d)" && cp /usr/local/cuda/lib64/stubs/libcuda.so libcuda.so.1
printf '#include <cudf/types.hpp>\\nint main() { spdlog::info("spdlog {}", SPDLOG_VER_MINOR); }' >main.cpp
export LD_LIBRARY_PATH=$PWD:/opt/conda/lib:$LD_LIBRARY_PATH
c++ -pthread -I/opt/conda/include/libcudf/libcudacxx main.cpp -L/opt/conda/lib -Wl,--no-as-needed -lcudf && ./a.out"""
    assert "spdlog 7" in docker.sh(image, script)


@pytest.mark.full("hugectr-2.3")
@pytest.mark.parametrize(
    ("argument", "message"),
    [("-DARROW_WITH_RE2=OFF", "upstream has no option ARROW_WITH_RE2"), ("-DARROW_JSON=ON", "RapidJSON")],
)
def test_arrow_stand_in_rejects_unknown_options_and_missing_libraries(stub_build, base_of_2020, argument, message):
    flags = [f'--set=components.arrow.args=["{argument}"]', "--target", "arrow"]
    assert message in stub_build("hugectr-2.3", base_of_2020, HUGECTR_2_3, *flags, code=4).err


@pytest.mark.full("hugectr-2.3")
def test_cudf_stand_in_rejects_a_newer_dlpack(stub_build, base_of_2020):
    sources = {**HUGECTR_2_3, "dlpack.source": debian_tarball("dlpack_1.0.orig.tar.gz")}
    assert "has no member named" in stub_build("hugectr-2.3", base_of_2020, sources, "--target", "cudf", code=4).err


@pytest.mark.full("hugectr-2.3")
def test_unquoted_sm_list_fails_the_build(stub_build, base_of_2020, monkeypatch):
    real_quote = build.quote
    monkeypatch.setattr(build, "quote", lambda text: text if text.startswith("-DGPU_ARCHS=") else real_quote(text))
    failure = stub_build("hugectr-2.3", base_of_2020, HUGECTR_2_3, "--sm", "70,80", "--target", "cudf", code=4).err
    assert "80: not found" in failure
