"""The built-in waivers accept the optional parts of stock packages, and nothing else.

The files are stand-ins. Their paths and dependencies follow the wheels of CuPy 13.6.0 and 14.3.0, Numba 0.68.1, torch
2.9.1 and 2.14.1 with their NVIDIA dependencies, and conda-forge's tk 8.6.
"""

from dataclasses import replace

import pytest

from hpcbuild.audit.waivers import built_in_waivers
from hpcbuild.model.manifest import AUDIT_RULES, MANIFEST_PATH
from hpcbuild.render.graph.manifest import manifest
from tests.support.samples import CUDA_MAKE, custom_component
from tests.support.trees import audit_files, gpu_code, library, program

PIP = "/usr/local/pip/lib/python"
NVSHMEM = "nvidia/nvshmem/lib/nvshmem"
OPTIONAL = {
    "cupy_backends/cuda/libs/cudnn.cpython-311-x86_64-linux-gnu.so": ["libcudnn.so.8"],
    "cupy_backends/cuda/libs/_cutensor.cpython-311-x86_64-linux-gnu.so": ["libcutensor.so.2", "libcutensorMg.so.2"],
    "cupy_backends/cuda/libs/nccl.cpython-311-x86_64-linux-gnu.so": ["libnccl.so.2"],
    "numba/np/ufunc/omppool.cpython-311-x86_64-linux-gnu.so": ["libgomp.so.1.0.0"],
    "numba/np/ufunc/tbbpool.cpython-311-x86_64-linux-gnu.so": ["libtbb.so.12"],
    "nvidia/cu13/lib/libcufile_rdma.so.1": ["libmlx5.so.1", "librdmacm.so.1", "libibverbs.so.1"],
    f"{NVSHMEM}_bootstrap_mpi.so.3": ["libmpi.so.40"],
    f"{NVSHMEM}_bootstrap_pmix.so.3": ["libpmix.so.2"],
    f"{NVSHMEM}_bootstrap_shmem.so.3": ["liboshmem.so.40"],
    f"{NVSHMEM}_transport_gpunetio.so.7": ["libmlx5.so.1"],
    f"{NVSHMEM}_transport_libfabric.so.3": ["libfabric.so.1"],
    f"{NVSHMEM}_transport_ucx.so.3": ["libucs.so.0", "libucp.so.0"],
}
TK = {
    "/opt/py/lib/libtk8.6.so": library("libtk8.6.so", "libX11.so.6"),
    "/opt/py/bin/wish8.6": program("libtk8.6.so", rpath="$ORIGIN/../lib"),
    "/opt/py/lib/python3.12/lib-dynload/_tkinter.cpython-312-x86_64-linux-gnu.so": library(
        None, "libtk8.6.so", rpath="$ORIGIN/../.."
    ),
}


def found(report):
    return [(finding.rule, finding.level, finding.path) for finding in report.findings]


def test_every_waiver_has_known_rules_and_missing_libraries_are_named():
    for waiver in built_in_waivers():
        assert set(waiver.rules) <= set(AUDIT_RULES) and waiver.paths and waiver.reason
        assert bool(waiver.libraries) == ("missing-library" in waiver.rules or "/usr/bin/infocmp" in waiver.paths)


@pytest.mark.parametrize("site", [PIP, "/usr/lib/python3/dist-packages", "/opt/conda/lib/python3.12/site-packages"])
def test_optional_modules_are_waived_wherever_they_are_installed(site):
    report = audit_files({f"{site}/{path}": library(None, *needed) for path, needed in OPTIONAL.items()}, strict=True)
    assert found(report) == []
    assert len(report.waived) == sum(map(len, OPTIONAL.values()))


@pytest.mark.parametrize(
    ("path", "needed"),
    [
        ("cupy_backends/cuda/libs/cublas.cpython-311-x86_64-linux-gnu.so", "libcublas.so.12"),
        ("torch/lib/libtorch_cuda.so", "libnccl.so.2"),
        ("nvidia/cufile/lib/libcufile_rdma.so.1", "libcufile.so.0"),
        ("numba/np/ufunc/tbbpool.cpython-311-x86_64-linux-gnu.so", "libstdc++.so.6"),
    ],
)
def test_required_library_of_the_same_package_is_an_error(path, needed):
    report = audit_files({f"{PIP}/{path}": library(None, needed)})
    assert found(report) == [("missing-library", "error", f"{PIP}/{path}")]


def test_tk_may_lack_x11_unless_another_file_links_it():
    assert found(audit_files(TK)) == []
    for user in (program("libtk8.6.so", rpath="/opt/py/lib"), library(None, "libtk8.6.so", rpath="/opt/py/lib")):
        report = audit_files({**TK, "/srv/viewer": user})
        assert found(report) == [("missing-library", "error", "/opt/py/lib/libtk8.6.so")]


def test_optional_library_that_is_not_an_elf_file_is_an_error():
    report = audit_files({**TK, "/usr/lib/libX11.so.6": b"truncated"})
    assert found(report) == [("missing-library", "error", "/opt/py/lib/libtk8.6.so")]


def with_code(*units, **fields):
    return replace(library(None, **fields), gpu_code=gpu_code(*units))


def test_nvidia_libraries_may_have_units_for_other_gpus():
    partial = with_code([80, 90], [90])
    vendor = ["nvidia/cu13/lib/libcublasLt.so.13", "nvidia/cudnn/lib/libcudnn_cnn.so.9", "nvidia/nccl/lib/libnccl.so.2"]
    others = [f"{PIP}/torch/lib/libtorch_cuda.so", "/usr/local/nccl/lib/libnccl.so.2"]
    conda = ["/opt/conda/lib/libnccl.so.2.32.3", "/opt/miniforge3/envs/train/lib/libnccl.so.2.32.3"]
    report = audit_files(dict.fromkeys([*(f"{PIP}/{path}" for path in vendor), *conda, *others], partial), sm="80")
    assert sorted(found(report)) == [("partial-sm", "warning", path) for path in sorted(others)]


def test_device_code_component_is_not_blamed_for_the_nvidia_libraries_that_it_bundles(project):
    project.image(custom_component(project, "ops", CUDA_MAKE, device_code="true"))
    own = "/usr/local/ops/lib/libops.so"
    files = {
        MANIFEST_PATH: manifest(project.plan(sm="80"), "runtime", ()).encode(),
        "/usr/local/ops/lib/libcublasLt.so.12": with_code([80, 90], [90]),
        "/usr/local/ops/lib/libcudnn_ops.so.9": with_code([80, 90]),
        own: with_code([80], [90]),
    }
    assert found(audit_files(files)) == [("partial-sm", "error", own)]


def test_units_that_the_driver_cannot_load_are_not_waived():
    code = gpu_code([80], [80], zstd_from=1)
    files = {"/usr/lib/libcublasLt.so.12": replace(library(None), gpu_code=code)}
    assert found(audit_files(files, sm="80", driver="535")) == [("partial-sm", "warning", "/usr/lib/libcublasLt.so.12")]


def test_sm_that_torch_lacks_is_an_error_but_one_that_only_magma_lacks_is_not():
    files = {
        f"{PIP}/torch-2.14.1.dist-info/METADATA": b"",
        f"{PIP}/torch/lib/libtorch_cuda.so": with_code([75, 80]),
        f"{PIP}/torch/lib/libtorch_cuda_linalg.so": with_code([80]),
    }
    assert found(audit_files(files, sm="75")) == []
    report = audit_files(files, sm="70")
    assert found(report) == [("missing-sm", "error", f"{PIP}/torch/lib/libtorch_cuda.so")]
    assert "Install a version of its package that supports SM 70" in report.findings[0].message


def test_empty_rpath_entry_is_waived_only_in_stock_wheels():
    paths = (
        f"{PIP}/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
        f"{PIP}/ops/lib/libops.so",
        f"{PIP}/triton/plugins/libMLIRDialectPlugin.so",
        f"{PIP}/clang/native/libclang.so",
        f"{PIP}/numba_cuda_mlir/_mlir/_mlir_libs/libMLIRToLLVM70.so",
    )
    report = audit_files(dict.fromkeys(paths, library(None, runpath="$ORIGIN:")))
    assert found(report) == [("empty-path-entry", "warning", paths[1])]
