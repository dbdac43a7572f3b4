"""Real installations of PyTorch, TensorFlow, CuPy and cuDF give no error and no warning, unless they are broken."""

import io
import json
import re
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from hpcbuild.model.manifest import AUDIT_RULES
from tools.stock import SITE_PACKAGES, debian_with_python, installation, root_file_system

pytestmark = pytest.mark.full("stock")

ENV = [
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "NVIDIA_VISIBLE_DEVICES=all",
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility",
]
MACHINES = "ml.g4dn.xlarge,ml.g5.xlarge,ml.p4d.24xlarge,ml.p5.48xlarge"


@dataclass(frozen=True)
class Stock:
    name: str
    script: str  # prints 42 without a GPU
    gpu_library: str  # the package's own kernels
    dependency: str  # a library that the script cannot run without
    sms: str
    lacks_sm: str  # `gpu_library` has no code for it
    driver: str


STOCK = [
    Stock(
        "torch",
        "import torch; print(int(torch.tensor(6) * 7))",
        gpu_library="torch/lib/libtorch_cuda.so",
        dependency="nvidia/cu13/lib/libcusparse.so.12",
        sms="75,80,86,89,90,100,120",
        lacks_sm="70",
        driver="580",
    ),
    Stock(
        "tensorflow",
        "import tensorflow; print(int(tensorflow.constant(6) * 7))",
        gpu_library="tensorflow/libtensorflow_cc.so.2",
        dependency="tensorflow/libtensorflow_framework.so.2",
        sms="75,80,86,89,90,100,120",
        lacks_sm="50",
        driver="575",
    ),
    Stock(
        "cupy",
        "import cupy; print(cupy.cuda.cufft.CUFFT_R2C)",
        gpu_library="cupy/cuda/cub.cpython-311-x86_64-linux-gnu.so",
        dependency="nvidia/cufft/lib/libcufft.so.11",
        sms="60,70,75,80,86,89,90,100,120",
        lacks_sm="35",
        driver="575",
    ),
    Stock(
        "cudf",
        "import cudf; print(cudf.Decimal128Dtype(21).precision * 2)",
        gpu_library="libcudf/lib64/libcudf.so",
        dependency="librmm/lib64/librmm.so",
        sms="70,75,80,86,89,90,100,120",
        lacks_sm="60",
        driver="575",
    ),
]


@pytest.fixture(scope="module", params=STOCK, ids=lambda stock: stock.name)
def stock(request, site):  # with `site`, a single worker runs this file, and so installs each package once
    return request.param


@pytest.fixture(scope="module")
def root(stock):
    with root_file_system(stock.name) as directory:
        yield directory


@pytest.fixture(scope="module")
def run_script(site):
    """A function that runs an installation's script in the same Debian, with the packages of a root file system."""
    image = site.new_tag()
    site("import", debian_with_python(), image)

    def run(stock, root):
        mount = f"--volume={root / SITE_PACKAGES}:/{SITE_PACKAGES}:ro"
        return site.sh(image, 'python3 -c "$SCRIPT" 2>&1 || true', mount, f"--env=SCRIPT={stock.script}")

    return run


@contextmanager
def removed(root, stock, name):
    """Remove a file of the installation, and yield its path. Afterwards, link the original there again."""
    path = root / SITE_PACKAGES / name
    path.unlink()
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)
        path.hardlink_to(installation(stock.name) / name)


def audit_as_image(root, *flags):
    """Audit a Docker archive with `root` as its layer. The archive goes through a pipe, which saves disk space."""
    tar = ["tar", "-cC", root, "."]
    # GNU tar does not read the files when it writes to /dev/null.
    size = int(re.findall(rb"\d+", subprocess.run([*tar, "--totals", "-f/dev/null"], capture_output=True).stderr)[0])
    documents = {
        "manifest.json": [{"Config": "config.json", "Layers": ["0/layer.tar"]}],
        "config.json": {"os": "linux", "architecture": "amd64", "config": {"Env": ENV, "Cmd": ["python3"]}},
    }
    argv = [sys.executable, "-m", "hpcbuild", "audit", "/dev/stdin", "--json", *flags]
    with (
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as audit,
        subprocess.Popen(tar, stdout=subprocess.PIPE) as layer,
        tarfile.open(fileobj=audit.stdin, mode="w|", bufsize=1 << 20, copybufsize=1 << 20) as archive,
    ):
        for name, document in documents.items():
            content = json.dumps(document).encode()
            archive.addfile(member(name, len(content)), io.BytesIO(content))
        archive.addfile(member("0/layer.tar", size), layer.stdout)
        archive.close()
        return json.loads(audit.communicate()[0])


def member(name, size):
    info = tarfile.TarInfo(name)
    info.size = size
    return info


def assert_clean(report, stock):
    assert report["findings"] == []
    (verdicts,) = (file["runs"] for file in report["files"] if file["path"].endswith(f"/{stock.gpu_library}"))
    assert set(verdicts) >= set(stock.sms.split(",")) and set(verdicts.values()) <= {"native", "jit"}


def errors(report, rule):
    return [finding for finding in report["findings"] if (finding["rule"], finding["level"]) == (rule, "error")]


@pytest.mark.parametrize("flag", ["--strict", "--deep"])
def test_directory_is_clean(project, stock, flag):
    outcome = project.run("audit", installation(stock.name), "--sm", stock.sms, flag, "--json", code=(0, 1))
    assert_clean(outcome.json, stock)


def test_root_file_system_is_clean_and_works(project, stock, root, run_script):
    report = project.run("audit", root, "--sm", stock.sms, "--json", code=(0, 1)).json
    assert_clean(report, stock)
    assert "missing-library" in report["rules"]
    assert run_script(stock, root).splitlines()[-1] == "42"


def test_image_passes_every_rule(stock, root):
    report = audit_as_image(root, "--sm", f"{stock.sms},{MACHINES}", "--driver", stock.driver, "--strict")
    assert_clean(report, stock)
    assert report["rules"] == list(AUDIT_RULES)


def test_sm_that_the_package_lacks_is_an_error(project, stock, root):
    report = project.run("audit", root, "--sm", stock.lacks_sm, "--json", code=1).json
    assert f"/{SITE_PACKAGES}/{stock.gpu_library}" in [error["path"] for error in errors(report, "missing-sm")]


def test_removed_library_is_an_error_and_fails(project, stock, root, run_script):
    with removed(root, stock, stock.dependency) as library:
        report = project.run("audit", root, "--json", code=1).json
        output = run_script(stock, root)
    assert any(f"requires {library.name}" in error["message"] for error in errors(report, "missing-library"))
    assert "Traceback" in output and library.name in output


def test_truncated_library_is_an_error(project, stock, root):
    original = installation(stock.name) / stock.gpu_library
    with original.open("rb") as file, removed(root, stock, stock.gpu_library) as library:
        library.write_bytes(file.read(1 << 20))
        report = project.run("audit", root, "--json", code=1).json
    assert [error["path"] for error in errors(report, "damaged-file")] == [f"/{SITE_PACKAGES}/{stock.gpu_library}"]
