"""Public reports of GPU images that built and then failed, each as a broken image and a healthy twin.

Python, pip, setuptools and NumPy are real. The other packages and NVIDIA's libraries are compiled stand-ins, with the
file names, RPATHs and version.py of the real ones. The quick tests at the end cover similar layouts, in memory.
"""

import io
import subprocess

import pytest

from hpcbuild.audit.artifact import Artifact, ImageConfig
from hpcbuild.audit.formats.bounded_reader import BoundedReader
from hpcbuild.audit.formats.elf import Elf
from hpcbuild.audit.formats.python_files import requires_numpy_1
from hpcbuild.audit.reading.scan import scan_file, symlink
from hpcbuild.audit.report import audit
from hpcbuild.audit.tree import File, Tree
from tests.support.archives import findings
from tests.support.trees import NVIDIA_VARIABLES, gpu_code, library

SITE = "/usr/local/lib/python3.11/dist-packages"
LIB = "/usr/lib/x86_64-linux-gnu"
FUNCTIONS = r"""
export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_INDEX=1
write() { mkdir -p "$(dirname "$1")" && printf '%s\n' "$2" >"$1"; }
# compile FILE SOURCE [FLAG...]
compile() { write "$1" "" && f=$1 s=$2 && shift 2 && echo "$s" | gcc -xc - -xnone -shared -fPIC -o "$f" "$@"; }
# install_wheel NAME VERSION: pack the working directory, install it with pip, and empty it
install_wheel() {
  write "$1-$2.dist-info/METADATA" "$(printf 'Metadata-Version: 2.1\nName: %s\nVersion: %s' "$1" "$2")"
  write "$1-$2.dist-info/WHEEL" "$(printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64')"
  python3 -m wheel pack . && pip install ./*.whl && rm -r ./*
}
# dispatcher FILE [FLAG...]: like libcudnn.so.9, it opens each sub-library by name
dispatcher() {
  f=$1 && shift && compile "$f" '#include <dlfcn.h>
    int version(char *name) { return *(int *) dlsym(dlopen(name, RTLD_NOW), "version"); }' -Wl,-soname,"${f##*/}" "$@"
}
# cudnn DIRECTORY VERSION SUFFIX
cudnn() {
  for part in graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled; do
    compile "$1/libcudnn_$part.so.9$3" "int version = $2;" -Wl,-soname,libcudnn_$part.so.9
  done
}
cudnn_wheel() {
  cudnn nvidia/cudnn/lib 907 "" && dispatcher nvidia/cudnn/lib/libcudnn.so.9 -Wl,-rpath,'$ORIGIN'
  install_wheel nvidia_cudnn_cu12 9.7.1.26
}
"""


@pytest.fixture(scope="module")
def context(site, toolkit, tmp_path_factory):
    """The build context, with a library that has GPU code, and a stand-in for the driver."""
    directory = tmp_path_factory.mktemp("reports")
    script = """echo '__global__ void k(int *p) { *p = 1; }' >k.cu
        nvcc -arch=sm_80 -Xcompiler -fPIC -shared k.cu -o gpu.so
        echo 'int cuInit;' | gcc -xc - -shared -o libcuda.so.1"""
    site.run_and_collect(toolkit, script, directory)
    return directory


@pytest.fixture(scope="module")
def python_image(site, context):
    """An image for GPUs in which NumPy 2 shadows Debian's NumPy 1, whose headers remain."""
    path = context / "reports.toml"
    packages = ["gcc", "python3-dev", "python3-numpy", "python3-pip", "python3-setuptools", "python3-wheel"]
    path.write_text(f'base = "debian:12"\npackages = {packages}\npip = ["numpy==2.2.6"]')
    variables = " ".join(f"{name}={value}" for name, value in NVIDIA_VARIABLES.items())
    return site.derive(site.hpcbuild_image(path), f"ENV {variables}", context)


@pytest.fixture
def twins(project, docker, python_image, context):
    """Return a function that builds an image and its twin, and checks that only the first has a warning."""

    def build(script, env):
        (context / "build.sh").write_text(f"{FUNCTIONS}\n{script}")
        steps = f"RUN --mount=target=/context cd $(mktemp -d) && sh -e /context/build.sh\n{env and f'ENV {env}'}"
        return docker.derive(python_image, steps, context)

    def check(rule, path, *, script="", broken="", healthy="", broken_env="", healthy_env=""):
        images = build(f"{script}\n{broken}", broken_env), build(f"{script}\n{healthy}", healthy_env)
        found = [findings(project.run("audit", image, "--json")) for image in images]
        assert found == [{(rule, "warning", path)} if rule else set(), set()]
        return images

    return check


def python(image, code, *flags):
    """Return the last line that Python prints in a container."""
    argv = ["docker", "run", "--rm", "--network=none", *flags, image, "python3", "-c", f"from ctypes import *\n{code}"]
    return subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout.splitlines()[-1]


# https://github.com/TaterTotterson/microWakeWord-Trainer-Nvidia-Docker/issues/1
@pytest.mark.full
def test_cpu_wheel_overwrites_the_gpu_wheel(twins):
    module = "onnxruntime/capi/onnxruntime_pybind11_state.so"
    images = twins(
        "package-clash",
        f"{SITE}/{module}",
        script=f"compile {module} 'int has_cuda() {{ return 1; }}' && install_wheel onnxruntime_gpu 1.23.0",
        broken=f"compile {module} 'int has_cuda() {{ return 0; }}' && install_wheel onnxruntime 1.23.0",
    )
    assert [python(image, f"print(CDLL('{SITE}/{module}').has_cuda())") for image in images] == ["0", "1"]


# https://github.com/RVC-Project/Retrieval-based-Voice-Conversion-WebUI/issues/2136
@pytest.mark.full
def test_extension_for_numpy_1_gets_numpy_2(twins):
    source = """#include <numpy/arrayobject.h>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ops"};
        PyObject *PyInit_ops(void) { import_array(); return PyModule_Create(&definition); }"""
    module = "ops.cpython-311-x86_64-linux-gnu.so"
    # Debian's headers for NumPy 1 are among those of Python.
    command = f"compile {module} '{source}' $headers -I/usr/include/python3.11 && install_wheel ops 1"
    numpy_2 = "headers=-I$(python3 -c 'import numpy; print(numpy.get_include())')"
    images = twins("package-clash", f"{SITE}/{module}", broken=command, healthy=f"{numpy_2}\n{command}")
    broken, healthy = (python(image, "import ops; print('imported')") for image in images)
    assert ("multiarray failed to import" in broken, healthy) == (True, "imported")


# https://github.com/deepset-ai/haystack/issues/4089
@pytest.mark.full
def test_torchaudio_is_for_another_cuda_version(twins):
    torch = """write torch/version.py "cuda = '11.6'" && install -D /context/gpu.so torch/lib/libtorch_cuda.so
        install_wheel torch 1.13.1"""
    audio = """write torchaudio/version.py "__version__ = '0.13.1+{}'" && install_wheel torchaudio 0.13.1""".format
    twins("package-clash", f"{SITE}/torchaudio", script=torch, broken=audio("cu117"), healthy=audio("cu116"))


# https://github.com/neonbjb/tortoise-tts/pull/760
@pytest.mark.full
def test_torch_is_a_cpu_build(twins):
    twins(
        "incomplete-package",
        f"{SITE}/torch-2.2.2.dist-info",
        script="compile torch/lib/libtorch_cpu.so 'int add;'",
        broken="install_wheel torch 2.2.2",
        healthy="cp /context/gpu.so torch/lib/libtorch_cuda.so && install_wheel torch 2.2.2",
    )


# https://github.com/mudler/LocalAI/issues/11972
@pytest.mark.full
def test_source_of_an_editable_install_has_moved(twins):
    script = """write /src/omni/__init__.py ""
        write /src/pyproject.toml "$(printf '[project]\nname="omni"\nversion="1"')"
        pip install --no-build-isolation --editable /src"""
    images = twins("incomplete-package", f"{SITE}/__editable___omni_1_finder.py", script=script, broken="mv /src /opt")
    outputs = [python(image, "import omni; print('imported')") for image in images]
    assert outputs == ["ModuleNotFoundError: No module named 'omni'", "imported"]


# https://github.com/warmshao/FasterLivePortrait/issues/171
@pytest.mark.full
def test_empty_driver_file_hides_the_driver(twins, context):
    leftovers = f"touch {LIB}/libcuda.so.535.54.03 && ln -s libcuda.so.535.54.03 {LIB}/libcuda.so.1"
    images = twins("driver-library", f"{LIB}/libcuda.so.1", broken=leftovers)
    driver = f"--volume={context}/libcuda.so.1:/usr/lib/libcuda.so.1:ro"
    broken, healthy = (python(image, "CDLL('libcuda.so.1'); print('loaded')", driver) for image in images)
    assert (broken.endswith("libcuda.so.1: file too short"), healthy) == (True, "loaded")


# https://github.com/replicate/cog/issues/815
@pytest.mark.full
def test_older_cudnn_on_the_library_path_replaces_the_wheel(twins):
    images = twins(
        "library-clash",
        f"{LIB}/libcudnn_adv.so.9.1.1",
        script=f"cudnn_wheel && cudnn {LIB} 901 .1.1 && ldconfig",
        broken_env=f"LD_LIBRARY_PATH={LIB}",
    )
    code = f"print(CDLL('{SITE}/nvidia/cudnn/lib/libcudnn.so.9').version(b'libcudnn_ops.so.9'))"
    assert [python(image, code) for image in images] == ["901", "907"]


# https://github.com/livepeer/comfystream/issues/497
@pytest.mark.full
def test_process_gets_cudnn_sub_libraries_of_two_versions(twins):
    bundled = "ctranslate2.libs/libcudnn-74a4c495.so.9.1.0"
    script = f"""cudnn_wheel && cudnn {LIB} 908 .8.0 && ldconfig
        dispatcher {bundled} -Wl,--disable-new-dtags,-rpath,'$ORIGIN' && install_wheel ctranslate2 4.6.0"""
    wheel = f"{SITE}/nvidia/cudnn/lib"
    images = twins(
        "library-clash", f"{LIB}/libcudnn_adv.so.9.8.0", script=script, healthy_env=f"LD_LIBRARY_PATH={wheel}"
    )
    code = f"""print(CDLL('{wheel}/libcudnn.so.9').version(b'libcudnn_graph.so.9'),
        CDLL('{SITE}/{bundled}').version(b'libcudnn_ops.so.9'))"""
    assert [python(image, code) for image in images] == ["907 908", "907 907"]


# https://github.com/NVIDIA/VideoProcessingFramework/issues/29
@pytest.mark.full
def test_video_library_is_linked_without_the_video_capability(twins):
    script = f"""compile libnvcuvid.so.1 'int decode;' -Wl,-soname,libnvcuvid.so.1
        compile {SITE}/PyNvCodec.so 'extern int decode; int *used = &decode;' libnvcuvid.so.1 && rm libnvcuvid.so.1"""
    variable = "NVIDIA_DRIVER_CAPABILITIES"
    broken, healthy = f"{variable}=compute,utility", f"{variable}=compute,utility,video"
    twins("container-variables", f"${variable}", script=script, broken_env=broken, healthy_env=healthy)


# https://github.com/vllm-project/vllm/issues/2236
@pytest.mark.full
def test_volume_that_hides_the_application_cannot_be_seen(twins):
    image, _ = twins(None, None, script="write /workspace/vllm/__init__.py ''")
    outputs = [
        python(image, "import vllm; print('imported')", "-w/workspace", *f) for f in (["--tmpfs=/workspace"], [])
    ]
    assert outputs == ["ModuleNotFoundError: No module named 'vllm'", "imported"]


def warnings(files, **env):
    """Audit an image in memory. Each file is an `Elf`, a `File` or text."""
    tree = Tree()
    for path, file in {"/lib/ld.so": library("ld.so"), **files}.items():
        if isinstance(file, str):
            file = scan_file(path, io.BytesIO(file.encode()), len(file))
        tree.add(path, File(elf=file) if isinstance(file, Elf) else file)
    report = audit(Artifact("image", tree, ImageConfig({**NVIDIA_VARIABLES, **env})))
    assert report.ok
    return [(finding.rule, finding.path) for finding in report.findings]


def package(name, version, files=(), site=SITE):
    """Return the files of an installed distribution. Each file's hash in RECORD follows from its description."""
    info, files = f"{site}/{name}-{version}.dist-info", dict(files)
    return {
        f"{info}/METADATA": f"Name: {name}\nVersion: {version}\n",
        f"{info}/RECORD": "".join(f"{path},sha256={hash(repr(file))},1\n" for path, file in files.items()),
        **{f"{site}/{path}": file for path, file in files.items()},
    }


def test_only_different_libraries_at_one_path_are_a_clash():
    first = package("cv", "1", {"cv2/a.so": library("a"), "cv2/b.so": library("b"), "cv2/c.py": "1"})
    changed = {"cv2/a.so": library("x"), "cv2/b.so": library("y")}
    assert warnings(first | package("headless", "1", changed)) == [("package-clash", f"{SITE}/cv2/b.so")]
    assert warnings(first | package("cv", "2", changed)) == [("package-clash", f"{SITE}/cv2/b.so")]
    assert warnings(first | package("same", "1", {"cv2/a.so": library("a"), "cv2/c.py": "2"})) == []
    assert warnings(first | package("headless", "1", changed, "/venv/lib/python3.11/site-packages")) == []


def test_numpy_1_extension_is_compared_with_the_numpy_that_it_imports():
    def numpy(version, site, python="311"):
        return package("numpy", version, {f"numpy/core.cpython-{python}-x.so": library(None)}, site)

    debian, venv = "/usr/lib/python3/dist-packages", "/venv/lib/python3.11/site-packages"
    path = f"{debian}/scipy/a.cpython-311-x.so"
    old = {path: library(None, requires_numpy_1=True), **numpy("1.24.2", debian)}
    assert warnings(old | numpy("2.2.6", SITE)) == [("package-clash", path)]
    assert warnings(old | numpy("2.2.6", venv)) == []
    assert warnings(old | numpy("2.2.6", venv), PYTHONPATH=venv) == [("package-clash", path)]
    assert warnings(old | numpy("2.2.6", SITE, python="312")) == []
    assert warnings(old | numpy("2.2.6", SITE) | package("scipy", "1.15", {"scipy/__init__.py": ""})) == []


@pytest.mark.parametrize("padding", [0, (1 << 20) - 20])
def test_numpy_headers_are_recognized_across_chunks(padding):
    def requires(strings):
        data = bytes(padding) + strings
        return requires_numpy_1(BoundedReader(io.BytesIO(data), len(data)))

    assert requires(b"numpy.core._multiarray_umath\0_ARRAY_API\0")
    assert not requires(b"numpy._core._multiarray_umath\0numpy.core._multiarray_umath\0_ARRAY_API\0")
    assert not requires(b"numpy.core.multiarray\0_ARRAY_API\0")  # pybind11, which NumPy 2 still serves


def cuda_torch():
    files = {"torch/lib/libtorch_cuda.so": library(None, gpu_code=gpu_code([80]))}
    return package("torch", "2.9.0", {**files, "torch/version.py": "cuda: Optional[str] = '12.8'\n"})


@pytest.mark.parametrize(
    ("name", "suffix", "is_reported"),
    [
        ("torchvision", "+cu130", True),
        ("torchvision", "+cu126", False),
        ("torchaudio", "+cu126", True),
        ("torchaudio", "+cpu", False),
        ("torchmetrics", "+cu130", False),
    ],
)
def test_each_companion_of_torch_has_its_own_tolerance(name, suffix, is_reported):
    companion = package(name, "1", {f"{name}/version.py": f"__version__ = '1{suffix}'\n"})
    assert warnings(cuda_torch() | companion) == [("package-clash", f"{SITE}/{name}")] * is_reported


def test_cpu_build_is_reported_only_if_no_framework_uses_the_gpu_of_a_gpu_image():
    files = {"jaxlib/_jax.so": library(None)}
    jax = package("jaxlib", "0.10.2", files)
    assert warnings(jax) == [("incomplete-package", f"{SITE}/jaxlib-0.10.2.dist-info")]
    assert warnings(jax, NVIDIA_VISIBLE_DEVICES="") == []
    assert warnings(jax | cuda_torch()) == []
    assert warnings(jax | {f"{SITE}/jax_cuda12_plugin/_prng.so": library(None, gpu_code=gpu_code([80]))}) == []
    assert warnings(package("jaxlib", "0.10.2", files, "/root/.cache/uv/archive-v0/a")) == []
    assert warnings(package("jaxlib", "0.10.2")) == []  # only metadata, to satisfy another package's requirement


@pytest.mark.parametrize(
    ("name", "text", "is_reported"),
    [
        ("easy-install.pth", "/app\r\n/build/src\n", True),
        ("easy-install.pth", "/app\r\n# /build\n./a.egg\nimport os\n", False),
        ("__editable___a_1_finder.py", "MAPPING: dict[str, str] = {'a': '/app/a', 'b': '/app/b'}\n", True),
        ("__editable___a_1_finder.py", "MAPPING = {'a': '/app/a'}\n", False),
    ],
)
def test_paths_of_editable_installs_must_exist(name, text, is_reported):
    path = f"{SITE}/{name}"
    assert warnings({path: text, "/app/a.py": ""}) == [("incomplete-package", path)] * is_reported


def test_empty_driver_file_is_harmless_without_a_link_or_outside_the_search_path():
    leftovers = {f"{LIB}/libcuda.so.535.54.03": "", f"{LIB}/libnvidia-ml.so.535.54.03": "", "/opt/libcuda.so.1": ""}
    assert warnings(leftovers) == []
    links = {f"{LIB}/{name}.so.1": symlink(f"{name}.so.535.54.03") for name in ("libcuda", "libnvidia-ml")}
    assert warnings(leftovers | links) == [("driver-library", f"{LIB}/libcuda.so.1")]


@pytest.mark.parametrize(
    ("tag", "version", "is_reported"),
    [
        ("runpath", "12.1.3.1", True),
        ("runpath", "12.4.2.65", False),
        ("runpath", "12.9.1.4", False),
        ("rpath", "12.1.3.1", False),
    ],
)
def test_linked_library_of_a_wheel_may_be_replaced_by_a_newer_one(tag, version, is_reported):
    name = "libcublas.so.12"
    files = {
        **package("nvidia-cublas-cu12", "12.4.5.8", {f"nvidia/cublas/lib/{name}": library(name)}),
        f"{SITE}/ops/ops.so": library(None, name, **{tag: "$ORIGIN/../nvidia/cublas/lib"}),
        f"/cuda/libcublas.so.{version}": library(name),
        f"/cuda/{name}": symlink(f"libcublas.so.{version}"),
    }
    assert (
        warnings(files, LD_LIBRARY_PATH="/cuda") == [("library-clash", f"/cuda/libcublas.so.{version}")] * is_reported
    )
