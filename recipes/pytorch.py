import shlex
from typing import NamedTuple

from hpcbuild.recipe import PYTHON_DIR, Build, Check, ConfigError, Inline, Option, Packages, Recipe, Spec


class Wheels(NamedTuple):
    """What the wheels of one release on PyPI contain and require."""

    cuda: str
    nccl: str
    cudnn: str
    python: range  # the minor versions
    glibc: int  # the minor version
    sms: dict[str, list[int]]  # for each CPU architecture that has a GPU wheel, its `torch.cuda.get_arch_list()`


FROM_MAXWELL = {"x86_64": [50, 60, 70, 75, 80, 86, 90]}
FROM_VOLTA = {"x86_64": [70, 75, 80, 86, 90, 100, 120]}
FROM_TURING = {"x86_64": [75, 80, 86, 90, 100, 120], "aarch64": [80, 90, 100, 110, 120]}
RELEASES = {
    "2.4.0": Wheels("12.1", "2.20.5", "9.1.0.70", range(8, 13), 17, FROM_MAXWELL),
    "2.4.1": Wheels("12.1", "2.20.5", "9.1.0.70", range(8, 13), 17, FROM_MAXWELL),
    "2.5.0": Wheels("12.4", "2.21.5", "9.1.0.70", range(9, 14), 17, FROM_MAXWELL),
    "2.5.1": Wheels("12.4", "2.21.5", "9.1.0.70", range(9, 14), 17, FROM_MAXWELL),
    "2.6.0": Wheels("12.4", "2.21.5", "9.1.0.70", range(9, 14), 17, FROM_MAXWELL),
    "2.7.0": Wheels("12.6", "2.26.2", "9.5.1.17", range(9, 14), 28, FROM_MAXWELL),
    "2.7.1": Wheels("12.6", "2.26.2", "9.5.1.17", range(9, 14), 28, FROM_MAXWELL),
    "2.8.0": Wheels("12.8", "2.27.3", "9.10.2.21", range(9, 14), 28, FROM_VOLTA),
    "2.9.0": Wheels("12.8", "2.27.5", "9.10.2.21", range(10, 15), 28, FROM_VOLTA),
    "2.9.1": Wheels("12.8", "2.27.5", "9.10.2.21", range(10, 15), 28, FROM_VOLTA),
    "2.10.0": Wheels("12.8", "2.27.5", "9.10.2.21", range(10, 15), 28, FROM_VOLTA),
    "2.11.0": Wheels("13.0", "2.28.9", "9.19.0.56", range(10, 15), 28, FROM_TURING),
    "2.12.0": Wheels("13.0", "2.29.7", "9.20.0.48", range(10, 15), 28, FROM_TURING),
    "2.12.1": Wheels("13.0", "2.29.7", "9.20.0.48", range(10, 15), 28, FROM_TURING),
    "2.13.0": Wheels("13.0", "2.29.7", "9.20.0.48", range(10, 15), 28, FROM_TURING),
    "2.14.0": Wheels("13.0", "2.30.7", "9.24.0.43", range(10, 15), 28, FROM_TURING),
    "2.14.1": Wheels("13.0", "2.30.7", "9.24.0.43", range(10, 15), 28, FROM_TURING),
    "2.15.0": Wheels("13.2", "2.30.7", "9.26.0.51", range(11, 16), 28, FROM_TURING),
    "2.16.0": Wheels("13.2", "2.32.3", "9.28.1.4", range(11, 16), 28, FROM_TURING),
}
# The wheels for CUDA 13 have no suffix such as -cu12.
CUDA_LIBS = [
    f"nvidia-{name}*" for name in ("cublas", "cuda-nvrtc", "cufft", "curand", "cusolver", "cusparse", "nvjitlink")
]
PROGRAMS = Inline.from_files(__file__, "pytorch/two_ranks.py", "pytorch/gpu_product.py").files
FIND_HEADERS = """headers=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')"""
# Triton compiles a small Python module for each kernel, and Inductor generates C++ and hashes it with openssl.
COMPILER_TEST = (
    f'{FIND_HEADERS} && g++ -E -x c++ -I"$headers" -include Python.h -o /dev/null /dev/null && openssl version'
)


def major(version: str) -> int:
    return int(version.partition(".")[0])


def obstacle(wheels: Wheels, c: Spec) -> tuple[str, str] | None:
    """Return why the image cannot use the wheels, and the change to the image that would remove that reason."""
    if c.machine not in wheels.sms:
        return f"has no GPU wheel for {c.machine}", 'set platform = "linux/amd64"'
    if major(wheels.cuda) != major(c.cuda):
        problem = f"is built for CUDA {major(wheels.cuda)}, but the image has CUDA {c.cuda}"
        return problem, f'set components.cuda = "{wheels.cuda}"'
    if c.distro.glibc < wheels.glibc:
        problem = f"requires glibc 2.{wheels.glibc}, but {c.distro.name} has glibc 2.{c.distro.glibc}"
        return problem, "use a newer distribution"
    if int(c.distro.python.split(".")[1]) not in wheels.python:
        supported = f"3.{wheels.python[0]} to 3.{wheels.python[-1]}"
        owner = c.distro.name if c.distro.python_is_packaged else "the image"
        return f"requires Python {supported}, but {owner} has Python {c.distro.python}", 'set python = "3.12"'
    return None


def release(c: Spec) -> Wheels:
    if c.version not in RELEASES:
        raise ConfigError(
            f"the recipe does not know PyTorch {c.version}",
            f"Choose from: {', '.join(RELEASES)}. For another build, add torch to `pip` instead of this component.",
        )
    return RELEASES[c.version]


def requirements(c: Spec) -> list[str]:
    if c.cuda_in_base:
        raise ConfigError(
            "PyTorch's wheels include the CUDA libraries, so the image would have a second set in its base image",
            'Use a base image without CUDA, such as base = "ubuntu:24.04". '
            "If the base image already has PyTorch, remove this component instead.",
        )
    if found := obstacle(release(c), c):
        problem, change = found
        usable = [version for version, wheels in RELEASES.items() if not obstacle(wheels, c)]
        if not usable and c.machine != "x86_64" and major(c.cuda) < 13:
            change = f"use CUDA 13 and PyTorch 2.11.0 or later, or {change}"
        hint = f'set components.pytorch = "{usable[-1]}", or {change}' if usable else change
        raise ConfigError(f"PyTorch {c.version} {problem}", f"{hint[0].upper()}{hint[1:]}.")
    # These complete the contents of `cuda-libs`.
    cuda = "nvidia-cuda-profiler-api-cu12" if c.cuda_tag == "cu12" else "cuda-toolkit[curand,profiler]"
    return [f"torch=={c.version}", "numpy", "setuptools", cuda]


def packages(c: Spec) -> Packages:
    runtimes = c.distro.pick(apt=["libgfortran5", "libgomp1"], dnf=["libgfortran", "libgomp"])
    compiler = [c.distro.pick(apt="g++", dnf="gcc-c++"), "openssl", *Packages.python(c.distro).build]
    return Packages(run=[*runtimes, *(compiler if c.options["compile"] else [])])


def keeps_python_headers(c: Spec) -> bool:
    """The runtime stage does not have the headers of a Python that a component installs."""
    return bool(c.options["compile"]) and not c.distro.python_is_packaged


def env(c: Spec) -> dict[str, str]:
    variables = ("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH") if keeps_python_headers(c) else ()
    return dict.fromkeys(variables, "{prefix}/python-headers")


def build(b: Build) -> list[object]:
    """Link the wheels' headers and libraries into include and lib, where other components find them."""
    # The toolkit's own headers must match its nvcc, and GCC's run-time libraries must match the distribution's GCC.
    toolkit_headers = f"{b.prefix_of('cuda')}/include"
    copy_headers = f'{FIND_HEADERS} && if [ -d "$headers" ]; then cp -RL "$headers" {b.prefix}/python-headers; fi'
    return [
        b.shell(
            *([copy_headers] if keeps_python_headers(b) else []),
            f"mkdir -p {b.prefix}/include",
            f"cd {b.prefix}/include",
            f"for path in ../{PYTHON_DIR}/nvidia/*/include/* ../{PYTHON_DIR}/cusparselt/include/*; do \\\n"
            f'[ ! -e "$path" ] || [ -e "{toolkit_headers}/${{path##*/}}" ] || ln -sf "$path" . || exit; done',
            f"cd {b.prefix}/lib",
            "for path in python/nvidia/*/lib/*.so* python/cusparselt/lib/*.so* python/torch/lib/*.so*; do \\\n"
            '[ ! -e "$path" ] || ln -s "$path" . || exit; done',
            "rm -f ../include/__*__* libgfortran.so.5 libgomp.so.1",
            'for name in lib*.so.*; do ln -sf "$name" "${name%.so.*}.so" || exit; done',
        )
    ]


def checks(c: Spec) -> list[Check]:
    run = {name: f"cd / && python3 -c {shlex.quote(text)}" for name, text in PROGRAMS.items()}
    ranks = [f"rank {rank} of 2 trained with torch {c.version}" for rank in (0, 1)]
    return [
        Check("two ranks train on the CPU", run["two_ranks.py"], expect=ranks, timeout=300),
        Check("a product on the GPU matches the CPU's", run["gpu_product.py"], expect="product ok on", gpu=True),
        *([Check("torch.compile has a compiler", COMPILER_TEST)] if c.options["compile"] else []),
    ]


recipe = Recipe(
    summary="PyTorch with NCCL, cuDNN and the CUDA libraries, installed from their wheels",
    license="BSD-3-Clause AND LicenseRef-NVIDIA-CUDA-EULA AND LicenseRef-NVIDIA-cuDNN-SLA",
    version="2.9.1",
    version_for_cuda={"13": "2.16.0"},
    options={"compile": Option(True, "Keep g++, openssl and Python's headers in the runtime stage, for torch.compile")},
    sources={},
    replaceable=True,
    pip=requirements,
    needs=lambda c: {"cuda": f"=={major(release(c).cuda)}.*"},
    provides=lambda c: {"cuda-libs": "", "cudnn": release(c).cudnn, "nccl": release(c).nccl},
    provided_packages={"cuda-libs": CUDA_LIBS, "cudnn": ["nvidia-cudnn-*"], "nccl": ["nvidia-nccl-*"]},
    prebuilt_sms=lambda c: {version: wheels.sms.get(c.machine, []) for version, wheels in RELEASES.items()},
    packages=packages,
    build=build,
    paths={
        "CMAKE_PREFIX_PATH": ["", f"{PYTHON_DIR}/torch"],
        "CPATH": ["include"],
        "LD_LIBRARY_PATH": ["lib"],
        "LIBRARY_PATH": ["lib"],
        "PATH": ["bin"],
        "PYTHONPATH": [PYTHON_DIR],
    },
    env=env,
    checks=checks,
    trim=False,  # torch.compile uses the wheels' headers
)
