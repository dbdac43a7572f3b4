"""The images whose sources and bases cannot be reached, built with stand-ins on a look-alike of NVIDIA's base."""

import pytest

from hpcbuild.model import build
from tests.support import rehearsal as r

pytestmark = pytest.mark.full("stub-builds")
STAGES = pytest.mark.parametrize("stage", ["runtime", "devel"])


@pytest.fixture
def rehearse(project, docker, nvidia_base, monkeypatch, tmp_path):
    def run(image, trees, *flags, cuda=None, code=0):
        r.rehearse(monkeypatch, tmp_path, trees)
        base = nvidia_base.posing_as(docker, cuda) if cuda else nvidia_base
        if "--target" not in flags:
            return project.build(*base.flags(), *flags, "--json", image=image, code=code)
        outcome = project.run("build", image, *base.flags(), *docker.network, *flags, code=code)
        docker.adopt(outcome.out)
        return outcome

    return run


def proven(outcome):
    """The checks that passed, and each file's cubins."""
    [image] = outcome.json["images"]
    passed = {check["name"] for check in image["checks"] if check["status"] == "passed"}
    return passed, {file["path"]: ",".join(file["cubins"]) for file in image["audit"]["files"]}


@STAGES
@pytest.mark.full("hugectr-2.3")
def test_hugectr_2_3(rehearse, docker, stage):
    near = [*r.DEBIANS_HWLOC, *r.DEBIANS_UCX, *r.DEBIANS_OPEN_MPI, "--set=components.mpi4py=3.1.6"]
    near += [f"--set=components.{name}.args=['CFLAGS=-O0']" for name in ("hwloc", "openmpi")]  # sooner done
    outcome = rehearse("hugectr-2.3", r.HUGECTR_2_3, *near, "--stage", stage, cuda="11.0")
    passed, cubins = proven(outcome)
    assert passed >= {"hugectr: version", "hugectr: imports", "cudf: libcudf.so loads", "mpi4py: two ranks over UCX"}
    assert (
        cubins["/opt/conda/lib/libcudf.so"]
        == cubins["/usr/local/hugectr/lib/libhuge_ctr_shared.so"]
        == "60,61,70,75,80"
    )
    # The GPU check's script, against programs that only pose as HugeCTR's.
    stubs = "export LD_LIBRARY_PATH=/usr/local/share/hpcbuild/stubs:$LD_LIBRARY_PATH"
    assert "Iter: 30" in docker.sh(outcome.tag, f"{stubs}; hugectr-train-check", "--user=1234")
    assert ("layers_test" in docker.sh(outcome.tag, "ls /usr/local/hugectr/bin")) == (stage == "devel")


@STAGES
def test_hugectr_25_03(rehearse, stage):
    # The look-alike has cuDNN 8, and an NCCL with no functions.
    near = ["--set=components.cudnn=8", "--set=components.probe.nccl=false"]
    passed, cubins = proven(rehearse("hugectr-25.03", r.HUGECTR_25_03, *near, "--stage", stage))
    assert "hugectr: imports" in passed
    assert cubins["/usr/local/hugectr/lib/libhuge_ctr_shared.so"] == "75,80,90,100"


@STAGES
@pytest.mark.full("mpi-cuda-latest")
def test_mpi_cuda_latest(rehearse, stage):
    near = [*r.DEBIANS_HWLOC, *r.DEBIANS_UCX, "--set=components.openmpi=5.0.7"]
    outcome = rehearse("mpi-cuda-latest", r.MPI_CUDA_LATEST, *near, "--stage", stage)
    passed, cubins = proven(outcome)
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
def test_cudf_latest(rehearse, stage):
    passed, cubins = proven(rehearse("cudf-latest", r.CUDF_LATEST, "--stage", stage))
    assert passed >= {"rmm: a program links it", "cudf: a program links it"}
    assert cubins == {"/usr/local/cudf/lib/libcudf.so": "80,90"}


@pytest.mark.full("hugectr-2.3")
def test_the_stand_in_rejects_too_new_a_dlpack(rehearse):
    trees = {**r.HUGECTR_2_3, "dlpack.source": r.debians("dlpack_1.0.orig.tar.gz")}
    assert "has no member named" in rehearse("hugectr-2.3", trees, "--target", "cudf", cuda="11.0", code=4).err


@pytest.mark.full("hugectr-2.3")
def test_an_unquoted_sm_list_fails(rehearse, monkeypatch):
    quoted = build.command
    monkeypatch.setattr(
        build, "command", lambda *argv: quoted(*argv).replace("'-DGPU_ARCHS=70;80'", "-DGPU_ARCHS=70;80")
    )
    failure = rehearse("hugectr-2.3", r.HUGECTR_2_3, "--sm", "70,80", "--target", "cudf", cuda="11.0", code=4).err
    assert "80: not found" in failure


@pytest.mark.parametrize(
    ("argument", "complaint"),
    [
        ("-DNCCL_A2A=ON", "upstream has no option NCCL_A2A"),
        ("-DSM=80-real", "invalid or unsupported architecture"),
        ("-DFETCHCONTENT_SOURCE_DIR_PYBIND11_SOURCES=/usr", "pybind11_sources was not supplied"),
    ],
)
def test_the_stand_in_rejects_wrong_options(rehearse, argument, complaint):
    flags = [f'--set=components.hugectr.args=["{argument}"]', "--target", "hugectr"]
    assert complaint in rehearse("hugectr-25.03", r.HUGECTR_25_03, *flags, code=4).err
