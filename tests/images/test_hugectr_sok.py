"""Builds the hugectr-sok image from its real sources."""

import pytest

from tests.support.workspace import CHECKOUT

pytestmark = pytest.mark.full("hugectr-sok")
SM = ("--sm", "70,80")
FIND_BUILD_FILES = (
    "command -v cc gcc g++ nvcc ptxas cmake make; find /usr/local /root /var/cache/apt /hpcbuild -type f 2>/dev/null | "
    r"grep -E '\.(a|h|hpp|cuh|c|cpp|cu|deb|whl)$|/\.cache/|^/hpcbuild'; true"
)
LIST_CUDA_LIBS = r"find /usr -type f -regex '.*/lib\(cu\|nv\|nccl\)[^/]*\.so[^/]*' -printf '%f\n' | cut -d . -f 1"


def passed_checks(outcome):
    return {check["name"] for check in outcome.json["images"][0]["checks"] if check["status"] == "passed"}


def test_image_passes_its_audit_and_checks_and_has_no_build_files(project, docker):
    outcome = project.build(*SM, "--json", image="hugectr-sok")
    assert passed_checks(outcome) >= {
        "arrow: IPC round trip",
        "rmm: a program links it",
        "cudf: a program links it",
        "tensorflow: computes",
        "horovod: two ranks",
        "sok: imports",
    }
    audit = outcome.json["images"][0]["audit"]
    sok_cubins = {
        f["path"].rpartition("/")[2]: f["cubins"] for f in audit["files"] if f["path"].startswith("/usr/local/sok/")
    }
    assert sok_cubins == {
        f"lib{name}.so": ["70", "80"] for name in ("embedding", "hugectr_core23", "sparse_operation_kit")
    }
    assert docker.sh(outcome.tag, FIND_BUILD_FILES) == ""
    libraries = docker.sh(outcome.tag, LIST_CUDA_LIBS).split()
    assert len(libraries) == len(set(libraries))
    sizes = {c["name"]: c["bytes"] for c in project.run("show", outcome.tag, "--json").json["components"]}
    assert (sizes["cudf"] > 900e6, sizes["cmake"]) == (True, 0)

    for removed, failing in [
        (
            "arrow/lib/libarrow.so* rmm/lib/python/librmm/lib64 horovod/lib/python/horovod/tensorflow/*.so",
            {"arrow: IPC round trip", "rmm: a program links it", "cudf: a program links it", "horovod: two ranks"},
        ),
        (
            "cudnn/lib/libcudnn.so.8 tensorflow/lib/python/numpy",
            {"cudnn: libcudnn.so.8 loads", "tensorflow: computes", "sok: imports"},
        ),
    ]:
        broken = docker.derive(outcome.tag, f"RUN cd /usr/local && rm -r {removed}", project.root)
        checks = project.run("test", broken, "--json", code=1).json["checks"]
        assert {check["name"] for check in checks if check["status"] == "failed"} >= failing


def test_tally_example_links_cudf_arrow_and_mpi(project, docker):
    outcome = project.build(*SM, "--json", image=CHECKOUT / "examples/tally/tally.toml")
    assert "tally: mpirun-pair tally" in passed_checks(outcome)
    assert all(
        f"lib{name}.so" in docker.sh(outcome.tag, "ldd $(command -v tally)") for name in ("arrow", "cudf", "mpi")
    )


@pytest.mark.parametrize(
    ("components", "check"),
    [
        ('arrow = { version = "23.0.1", source = "conda" }', "arrow: IPC round trip"),
        ("rmm.python = true\ncudf.python = true", "cudf: imports"),
        ('cmake = "4.2.3"\nrmm = "26.10.0"\ncudf = "26.10.2"', "cudf: a program links it"),
    ],
    ids=["Arrow from conda", "Python", "26.10"],
)
@pytest.mark.full("rapids")
def test_alternative_prebuilt_packages_pass_their_checks(project, docker, components, check):
    project.image(f"sm = [70, 80]\n[components]\n{components}")
    assert check in passed_checks(project.build("--json"))
