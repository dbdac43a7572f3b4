"""Stub builds of the images whose sources and base images cannot be reached. Stand-ins replace both."""

import pytest

from hpcbuild.model import build
from tests.support import stub_builds as stubs

pytestmark = pytest.mark.full("stub-builds")
STAGES = pytest.mark.parametrize("stage", ["runtime", "devel"])


@pytest.fixture
def stub_build(project, docker, nvidia_base, monkeypatch, tmp_path):
    def run(image, sources, *flags, cuda=None, code=0):
        stubs.replace_sources(monkeypatch, tmp_path, sources)
        base = nvidia_base.with_cuda_version(docker, cuda) if cuda else nvidia_base
        if "--target" not in flags:
            return project.build(*base.flags(), *flags, "--json", image=image, code=code)
        outcome = project.run("build", image, *base.flags(), *docker.network, *flags, code=code)
        docker.adopt(outcome.out)
        return outcome

    return run


def checks_and_cubins(outcome):
    """Return the names of the checks that passed, and the cubins of each file."""
    [image] = outcome.json["images"]
    passed = {check["name"] for check in image["checks"] if check["status"] == "passed"}
    return passed, {file["path"]: ",".join(file["cubins"]) for file in image["audit"]["files"]}


@STAGES
@pytest.mark.full("hugectr-2.3")
def test_hugectr_2_3_passes_a_stub_build(stub_build, docker, stage):
    overrides = [*stubs.DEBIAN_HWLOC, *stubs.DEBIAN_UCX, *stubs.DEBIAN_OPEN_MPI, "--set=components.mpi4py=3.1.6"]
    overrides += [f"--set=components.{name}.args=['CFLAGS=-O0']" for name in ("hwloc", "openmpi")]  # builds faster
    outcome = stub_build("hugectr-2.3", stubs.HUGECTR_2_3, *overrides, "--stage", stage, cuda="11.0")
    passed, cubins = checks_and_cubins(outcome)
    assert passed >= {"hugectr: version", "hugectr: imports", "cudf: libcudf.so loads", "mpi4py: two ranks over UCX"}
    assert (
        cubins["/opt/conda/lib/libcudf.so"]
        == cubins["/usr/local/hugectr/lib/libhuge_ctr_shared.so"]
        == "60,61,70,75,80"
    )
    # Run the script of the GPU check against the stand-ins for HugeCTR's programs.
    use_stubs = "export LD_LIBRARY_PATH=/usr/local/share/hpcbuild/stubs:$LD_LIBRARY_PATH"
    assert "Iter: 30" in docker.sh(outcome.tag, f"{use_stubs}; hugectr-train-check", "--user=1234")
    assert ("layers_test" in docker.sh(outcome.tag, "ls /usr/local/hugectr/bin")) == (stage == "devel")


@STAGES
def test_hugectr_25_03_passes_a_stub_build(stub_build, stage):
    # The stand-in base image has cuDNN 8, and an NCCL library with no functions.
    overrides = ["--set=components.cudnn=8", "--set=components.probe.nccl=false"]
    passed, cubins = checks_and_cubins(stub_build("hugectr-25.03", stubs.HUGECTR_25_03, *overrides, "--stage", stage))
    assert "hugectr: imports" in passed
    assert cubins["/usr/local/hugectr/lib/libhuge_ctr_shared.so"] == "75,80,90,100"


@STAGES
@pytest.mark.full("mpi-cuda-latest")
def test_mpi_cuda_latest_passes_a_stub_build(stub_build, stage):
    overrides = [*stubs.DEBIAN_HWLOC, *stubs.DEBIAN_UCX, "--set=components.openmpi=5.0.7"]
    outcome = stub_build("mpi-cuda-latest", stubs.MPI_CUDA_LATEST, *overrides, "--stage", stage)
    passed, cubins = checks_and_cubins(outcome)
    assert passed >= {
        "openmpi: CUDA support",
        "openmpi: two ranks over UCX",
        "ucx: gdrcopy module",
        "nccl-tests: starts",
    }
    assert cubins["/usr/local/nccl/lib/libnccl.so.2"] == "80,90,100f"
    assert cubins["/usr/local/nccl-tests/bin/all_reduce_perf"] == "80,90"
    assert outcome.json["images"][0]["audit"]["findings"] == []


@STAGES
def test_cudf_latest_passes_a_stub_build(stub_build, stage):
    passed, cubins = checks_and_cubins(stub_build("cudf-latest", stubs.CUDF_LATEST, "--stage", stage))
    assert passed >= {"rmm: a program links it", "cudf: a program links it"}
    assert cubins == {"/usr/local/cudf/lib/libcudf.so": "80,90"}


@pytest.mark.full("hugectr-2.3")
def test_cudf_stand_in_rejects_a_newer_dlpack(stub_build):
    sources = {**stubs.HUGECTR_2_3, "dlpack.source": stubs.debian_tarball("dlpack_1.0.orig.tar.gz")}
    assert "has no member named" in stub_build("hugectr-2.3", sources, "--target", "cudf", cuda="11.0", code=4).err


@pytest.mark.full("hugectr-2.3")
def test_unquoted_sm_list_fails_the_build(stub_build, monkeypatch):
    real_quote = build.quote
    monkeypatch.setattr(build, "quote", lambda text: text if text.startswith("-DGPU_ARCHS=") else real_quote(text))
    failure = stub_build("hugectr-2.3", stubs.HUGECTR_2_3, "--sm", "70,80", "--target", "cudf", cuda="11.0", code=4).err
    assert "80: not found" in failure


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("-DNCCL_A2A=ON", "upstream has no option NCCL_A2A"),
        ("-DSM=80-real", "invalid or unsupported architecture"),
        ("-DFETCHCONTENT_SOURCE_DIR_PYBIND11_SOURCES=/usr", "pybind11_sources was not supplied"),
    ],
)
def test_hugectr_stand_in_rejects_invalid_options(stub_build, argument, message):
    flags = [f'--set=components.hugectr.args=["{argument}"]', "--target", "hugectr"]
    assert message in stub_build("hugectr-25.03", stubs.HUGECTR_25_03, *flags, code=4).err
