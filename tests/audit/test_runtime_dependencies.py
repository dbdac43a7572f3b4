"""The rule runtime-dependency, on descriptions of files. test_runtime_software.py runs the real software."""

from io import BytesIO

import pytest

from hpcbuild.audit.artifact import Artifact, ImageConfig
from hpcbuild.audit.formats.bounded_reader import BoundedReader
from hpcbuild.audit.formats.elf import Elf
from hpcbuild.audit.formats.named_libraries import read_named_libraries
from hpcbuild.audit.reading.scan import scan_file, symlink
from hpcbuild.audit.report import audit
from hpcbuild.audit.software.runtime_dependencies import runtime_dependencies
from hpcbuild.audit.tree import File, Tree
from tests.support.trees import library, program

SITE = "/usr/lib/python3/dist-packages"
NVRTC = library("libnvrtc.so.12", runpath="$ORIGIN", named_libraries=("libnvrtc-builtins.so.12.9",))
BUILTINS = "libnvrtc-builtins.so.12.9"


def libraries(names, directory="/usr/lib"):
    return {f"{directory}/{name}": library(name) for name in names.split()}


def package(name, version, site=SITE):
    return {f"{site}/{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n".encode()}


def as_file(path, entry):
    if isinstance(entry, Elf):
        return File(elf=entry)
    return symlink(entry) if isinstance(entry, str) else scan_file(path, BytesIO(entry), len(entry))


def findings(files, rule="runtime-dependency", **env):
    """Audit an image. Each file is an `Elf`, the target of a symlink, or bytes."""
    tree = Tree()
    for path, entry in {"/lib/ld.so": library("ld.so"), **files}.items():
        tree.add(path, as_file(path, entry))
    report = audit(Artifact("image", tree, ImageConfig(env)))
    return [finding for finding in (*report.findings, *report.waived) if finding.rule == rule]


def messages(files, **env):
    return "\n".join(finding.message for finding in findings(files, **env))


CUDA_12 = "libcudart.so.12 libcublas.so.12 libcufft.so.11 libcusparse.so.12"
FOR_TENSORFLOW = libraries("libcublas.so.12 libcublasLt.so.12 libcufft.so.11 libcusolver.so.11 libcusparse.so.12")
LIBDEVICE = {"/opt/cuda/nvvm/libdevice/libdevice.10.bc": b""}


def cudnn_9(soname, parts):
    """Return a library of cuDNN 9, which names the parts that it opens without their version."""
    return {f"/usr/lib/{soname}": library(soname, named_libraries=tuple(f"libcudnn_{p}.so" for p in parts.split()))}


CUDNN_MAIN = cudnn_9("libcudnn.so.9", "adv cnn graph ops")
CUDNN_JIT = cudnn_9("libcudnn_graph.so.9", "engines_precompiled engines_runtime_compiled heuristic")
CUDNN_JIT |= libraries("libcudnn_engines_runtime_compiled.so.9")
CUDNN_FULL = libraries(
    "libcudnn_ops.so.9 libcudnn_cnn.so.9 libcudnn_adv.so.9 libcudnn_engines_precompiled.so.9 libcudnn_heuristic.so.9"
)
CUDNN_9 = CUDNN_MAIN | CUDNN_JIT | CUDNN_FULL
CUDNN_8_PARTS = ("libcudnn_ops_infer.so.8", "libcudnn_cnn_infer.so.8")
TENSORFLOW = package("tensorflow", "2.20.0") | libraries("libcudart.so.12")
ORTERUN = {"/usr/bin/orterun": program()}
# The software, and the files that it needs.
CASES = {
    "nvrtc": ({"/opt/lib/libnvrtc.so.12": NVRTC}, libraries(BUILTINS, "/opt/lib")),
    "nvrtc with a hash": (libraries("libnvrtc-672ee683.so.11.2"), libraries("libnvrtc-builtins.so.11.8")),
    "cudnn 8": (
        {"/usr/lib/libcudnn.so.8": library("libcudnn.so.8", named_libraries=CUDNN_8_PARTS)},
        libraries(" ".join(CUDNN_8_PARTS)),
    ),
    "cudnn 9": (CUDNN_MAIN, CUDNN_JIT | CUDNN_FULL),
    "cudnn and cublas": (
        {"/usr/lib/ops.so": library("libcudnn_ops_infer.so.8", named_libraries=("libcublasLt.so.12",))},
        libraries("libcublasLt.so.12"),
    ),
    "tensorflow 2.15": (
        package("tensorflow", "2.15.1") | libraries("libcudart.so.12") | FOR_TENSORFLOW | LIBDEVICE,
        libraries("libcudnn.so.8"),
    ),
    "tensorflow 2.20": (TENSORFLOW | CUDNN_JIT | CUDNN_FULL, FOR_TENSORFLOW | LIBDEVICE | libraries("libcudnn.so.9")),
    "jax": (
        package("jax_cuda12_pjrt", "0.12.1") | CUDNN_9,
        libraries(f"{CUDA_12} libcupti.so.12", f"{SITE}/nvidia/lib") | LIBDEVICE,
    ),
    "cupy": (package("cupy_cuda12x", "14.3.0") | libraries(BUILTINS), {"/opt/lib/libnvrtc.so.12": b""}),
    "numba": (package("numba_cuda", "0.30.4"), libraries("libnvvm.so.4", "/opt/cuda/nvvm/lib64") | LIBDEVICE),
    "triton": (package("triton", "3.6.0"), {"/usr/bin/gcc": program(), "/usr/include/python3.11/Python.h": b""}),
    "deepspeed": (package("deepspeed", "0.16.7") | libraries("libtorch_cuda.so"), {"/opt/cuda/bin/nvcc": program()}),
    "opencl": ({"/usr/bin/render": program("libOpenCL.so.1")}, {"/etc/OpenCL/vendors/nvidia.icd": b""}),
    "verbs": (libraries("libibverbs.so.1 libnccl.so.2"), libraries("libmlx5-rdmav34.so", "/usr/lib/libibverbs")),
    "ucx": (libraries("libuct.so.0"), libraries("libuct_cuda.so.0", "/usr/lib/ucx")),
    "open mpi 4": (ORTERUN, {"/usr/bin/orted": program(), "/usr/bin/ssh": program()}),
    "open mpi 5": (
        {"/opt/mpi/bin/mpirun": program()} | libraries("libopen-pal.so.80"),
        {"/opt/mpi/bin/prterun": program(), "/opt/mpi/bin/prted": program()},
    ),
}


@pytest.mark.parametrize(("software", "needs"), CASES.values(), ids=CASES)
def test_each_needed_file_is_reported_only_when_it_is_missing(software, needs):
    assert findings(software | needs) == []
    for missing in needs:
        [finding] = findings(software | {path: needs[path] for path in needs if path != missing})
        assert finding.level == "warning"
        assert bool(finding.waiver) == ("triton" in finding.path)


def test_every_entry_of_the_table_has_a_case():
    text = "\n".join(
        messages(software | {path: needs[path] for path in needs if path != missing})
        for software, needs in CASES.values()
        for missing in needs
    )
    for entry in runtime_dependencies():
        assert [*map(bool, (entry.binary, entry.links, entry.package))].count(True) == 1
        assert entry.remedy or not (entry.programs or entry.files)
        assert f". {entry.effect}. {entry.remedy}" in text


@pytest.mark.parametrize(
    ("files", "env"),
    [
        pytest.param(package("tensorflow", "2.20.0"), {}, id="tensorflow for the CPU"),
        pytest.param(package("tensorflow", "2.17.0+nv25.2") | libraries("libcudart.so.12"), {}, id="NVIDIA's build"),
        pytest.param(
            package("numba-cuda", "0.30.4", "/env/lib/python3.12/site-packages")
            | {"/env/conda-meta/numba-cuda-0.30.4-py312_0.json": b""},
            {},
            id="conda's build",
        ),
        pytest.param(libraries("libibverbs.so.1"), {}, id="verbs that nothing uses"),
        pytest.param({"/usr/lib/libavutil.so": library(None, "libOpenCL.so.1")}, {}, id="opencl in a library"),
        pytest.param(libraries("libnvrtc.so.12", "/usr/local/cuda/lib64/stubs"), {}, id="stub"),
        pytest.param(
            libraries("libnvrtc.so.12", "/conda/pkgs/a-1-0/lib") | {"/conda/pkgs/a-1-0/info/index.json": b""},
            {},
            id="conda's cache",
        ),
        pytest.param(CUDNN_MAIN | CUDNN_JIT, {"CUDNN_LIB_CONFIG": "GRAPH_JIT_ONLY"}, id="small cudnn"),
        pytest.param(ORTERUN | {"/usr/bin/orted": program()}, {"OMPI_MCA_plm": "isolated"}, id="mpirun without ssh"),
        pytest.param(
            {f"{SITE}/nvidia/cu13/lib/libnvrtc.so.13": library("libnvrtc.so.13")}
            | libraries("libnvrtc-builtins.so.13.0", f"{SITE}/nvidia/cu13/lib"),
            {},
            id="preloaded by a Python package",
        ),
    ],
)
def test_software_that_does_not_need_the_files_is_not_reported(files, env):
    assert findings(files, **env) == []


def test_message_names_the_other_version_and_the_component_that_has_the_right_one():
    files = package("tensorflow", "2.15.1") | libraries("libcudart.so.12") | FOR_TENSORFLOW | LIBDEVICE | CUDNN_9
    [finding] = findings(files)
    assert finding.path == f"{SITE}/tensorflow-2.15.1.dist-info"
    assert finding.message.startswith(
        "needs libcudnn.so.8 at run time, but the image has only libcudnn.so.9. TensorFlow finds no GPU, and runs on "
        'the CPU. The component cudnn provides it: add `cudnn = "8.9.7.29"` to [components].'
    )


def test_library_outside_the_search_path_is_reported_with_its_directory():
    files = {"/opt/a/libnvrtc.so.12": NVRTC} | libraries(BUILTINS, "/opt/b")
    assert "dlopen does not search /opt/b. Every compilation with NVRTC fails. Add that" in messages(files)
    assert findings(files, LD_LIBRARY_PATH="/opt/b") == []


def test_builtins_in_a_wheel_do_not_serve_the_toolkits_nvrtc():
    files = {"/usr/lib/libnvrtc.so.12": NVRTC} | libraries(BUILTINS, f"{SITE}/nvidia/cuda_nvrtc/lib")
    assert [finding.path for finding in findings(files)] == ["/usr/lib/libnvrtc.so.12"]


def test_symlink_on_the_search_path_changes_origin():
    files = {"/opt/a/libnvrtc.so.12": NVRTC, "/usr/lib/libnvrtc.so.12": "/opt/a/libnvrtc.so.12"}
    assert "dlopen does not search /opt/a" in messages(files | libraries(BUILTINS, "/opt/a"))


def test_dangling_link_and_program_outside_path_do_not_count():
    files = ORTERUN | {"/usr/bin/orted": "gone", "/opt/bin/ssh": program()}
    assert "needs orted at" in messages(files) and "needs ssh or rsh on PATH at" in messages(files)


@pytest.mark.parametrize("offset", [0, (1 << 20) - 20, (1 << 20) - 1, 3 << 20])
def test_name_is_read_wherever_it_is(offset):
    data = bytes(offset) + b"libnvrtc-builtins.so.12.9\0Make sure that libnvrtc-builtins.so.1 is installed\0"
    assert read_named_libraries(BoundedReader(BytesIO(data), len(data))) == (BUILTINS,)


def test_number_of_names_is_limited():
    data = b"".join(b"libcudnn_%d.so\0" % number for number in range(200_000))
    assert len(read_named_libraries(BoundedReader(BytesIO(data), len(data)))) == 32


@pytest.mark.parametrize(
    ("needed", "capabilities", "missing"),
    [
        ("libnvcuvid.so.1", "compute,utility", "video"),
        ("libnvcuvid.so.1", "", "video"),
        ("libnvcuvid.so.1", "compute, video", None),
        ("libnvcuvid.so.1", "all", None),
        ("libnvidia-ml.so.1", "compute", "utility"),
        ("libnvidia-ml.so.1", "", None),
        ("libnvoptix.so.1", "compute", "graphics"),
        ("libnvoptix.so.1", "display", None),
    ],
)
def test_linked_driver_library_needs_its_capability(needed, capabilities, missing):
    files = {"/srv/a": program(needed), "/srv/b": program(needed)}
    found = findings(files, "container-variables", NVIDIA_DRIVER_CAPABILITIES=capabilities)
    expected = [f"does not mount {needed}, which /srv/a requires. Add '{missing}' to it."] if missing else []
    assert [finding.message for finding in found] == expected
