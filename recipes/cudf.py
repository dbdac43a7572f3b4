"""Builds cuDF 0.16 from source for HugeCTR 2.3. Current versions come from NVIDIA's wheels, or from source."""

from hpcbuild.recipe import (
    PYTHON_DIR,
    Build,
    Check,
    ConfigError,
    Git,
    Inline,
    Option,
    Packages,
    Pypi,
    Recipe,
    Source,
    Spec,
    Waiver,
    Wheels,
)

URL = "https://github.com/NVIDIA/cudf.git"
PROGRAM = Inline.from_files(__file__, "cudf/CMakeLists.txt", "cudf/check.cpp")

# The checksums of the wheels for CUDA 12 on x86-64.
WHEEL_SHA256 = {
    ("libcudf", "25.12.0"): "5cf9f7f13c37a2dc2c1fa57c1aa50e5ceda6813cb47803719b16dddb5fb3e622",
    ("libcudf", "26.10.2"): "b4a23fb5bd25071b81984c7e4b1b1ecd48497919556384168db2ccb6cf1da251",
    ("libkvikio", "25.12.0"): "06555daf9fec5f5ef7051524e107a50a8c3b527cdff9bb2e02debc1451238b05",
    ("libkvikio", "26.10.0"): "71a09abc50ac31f2a5184f061aa9a3937bc6a532f847469d9d6d45c027e88783",
    ("nvidia-libnvcomp", "5.3.0.16"): "535944be2e37ead56ad1ef80e9dd58a3126fc2ccf238ddffc9d1cb7a48f5300a",
}
NVCOMP = ("nvidia-libnvcomp", "5.3.0.16", "nvidia/libnvcomp")
# The dependencies of each series' wheel other than RMM: name, version and installed directory.
COMPANIONS = {
    "25.12": [("libkvikio", "25.12.0", "libkvikio")],
    "26.10": [("libkvikio", "26.10.0", "libkvikio"), NVCOMP],
}

# The commit that each release's wheel records.
COMMITS = {"26.10.2": "2cd6c6c087c6f4ec566e20269bc8e7d87c522ed9"}
KVIKIO = "5530d767aeb55f63db59a7bb64f2745e8061eee5"
# The dependencies that 26.10 would clone from a branch. It pins the others to a tag or a commit.
BRANCHES: dict[str, Source] = {
    "rapids-cmake": Git("https://github.com/rapidsai/rapids-cmake.git", "v26.10.00"),
    "kvikio": Git("https://github.com/rapidsai/kvikio.git", KVIKIO, KVIKIO),
}

# The dependencies that 0.16 would clone while it configures, by their FetchContent names.
# The last two are branches, for which cuDF records no commit.
FETCHED: dict[str, Source] = {
    "thrust": Git("https://github.com/NVIDIA/thrust.git", "1.10.0"),
    "jitify": Git("https://github.com/rapidsai/jitify.git", "cudf_0.16"),
    "libcudacxx": Git("https://github.com/rapidsai/thirdparty-freestanding.git", "cudf"),
}
BOOST = {"ubuntu18.04": "1.65.1", "ubuntu20.04": "1.71.0", "debian12": "1.74.0"}


def is_legacy(c: Spec) -> bool:
    return c.series == "0.16"


def is_compiled(c: Spec) -> bool:
    return c.source != "wheel"


def wheel(c: Spec, name: str, version: str) -> Source:
    is_known = (c.cuda_tag, c.machine) == ("cu12", "x86_64")
    return Pypi(f"{name}-{c.cuda_tag}", version, WHEEL_SHA256.get((name, version)) if is_known else None, wheel=True)


def sources(c: Spec) -> dict[str, Source]:
    if is_legacy(c):
        return {"release": Git(URL, f"v{c.version}")}
    if c.series not in COMPANIONS:
        raise ConfigError(f"the recipe builds cudf 0.16, {' and '.join(COMPANIONS)}, not {c.version}")
    commit = COMMITS.get(c.version)
    return {"wheel": wheel(c, "libcudf", c.version), **({"release": Git(URL, commit, commit)} if commit else {})}


def python_requirements(c: Spec) -> tuple[str, ...]:
    # TensorFlow 2.15 requires NumPy 1. Later PyArrow releases require NumPy 2, but do not declare it.
    return (f"cudf-{c.cuda_tag}=={c.version}", *(["numpy<2", "pyarrow<23"] if c.series == "25.12" else []))


def extra_sources(c: Spec) -> dict[str, Source]:
    if is_legacy(c):
        return FETCHED
    if is_compiled(c):  # it would download nvCOMP without a checksum
        return {**BRANCHES, "nvcomp": wheel(c, *NVCOMP[:2])}
    companions = {name: wheel(c, name, version) for name, version, _ in COMPANIONS[c.series]}
    return {**companions, **({"wheels": Wheels(python_requirements(c))} if c.options["python"] else {})}


def needs(c: Spec) -> dict[str, str]:
    if c.options["python"] and is_compiled(c):
        raise ConfigError("cuDF's Python package requires the wheel source", 'Set source = "wheel", or remove python.')
    if is_legacy(c):
        return {
            "arrow": "==1.0.1",  # its CMake accepts any version, and then fails to compile
            "cmake": ">=3.17,<4",
            "cuda": ">=10.1,<11.1",
            "cuda-libs": "",
            "dlpack": "<=0.3",  # 0.4 renamed symbols that cuDF uses
            "rmm": "==0.16.*",
        }
    if is_compiled(c) and c.distro.gcc < 13:  # librtcx includes <format>
        raise ConfigError(
            f"building cuDF {c.series} from source requires GCC 13 or later, "
            f"but {c.distro.name} has GCC {c.distro.gcc}",
            'Set source = "wheel", or use a base image with a newer distribution.',
        )
    jit = {"cuda": ">=12.9", "cuda-libs": ""} if c.matches(">=26.10") else {}  # it links NVRTC and nvJitLink 12.9
    return {"rmm": f"=={c.series}.*", **jit, **({"cuda-libs": ""} if c.options["python"] else {})}


def packages(c: Spec) -> Packages:
    required = c.distro.pick(apt=Packages(run=["zlib1g"]), dnf=Packages(run=["zlib"]))
    if is_compiled(c):
        required += Packages(build=["git", "ca-certificates", c.distro.pick(apt="zlib1g-dev", dnf="zlib-devel")])
    if is_legacy(c):
        boost = f"libboost-filesystem{BOOST.get(c.distro.name, '-dev')}"
        required += c.distro.pick(
            apt=Packages(build=["libboost-filesystem-dev"], run=[boost]),
            dnf=Packages(build=["boost-devel"], run=["boost-filesystem"]),
        )
    return required + Packages.python(c.distro) if c.options["python"] else required


def build_legacy(b: Build) -> list[object]:
    patch = "cpp/thirdparty/thrust.patch"
    return [
        b.cmake(
            f"-DGPU_ARCHS={b.sm.semicolons}",
            f"-DARROW_INCLUDE_DIR={b.prefix_of('arrow')}/include",
            f"-DDLPACK_INCLUDE={b.prefix_of('dlpack')}/include",
            "-DBUILD_TESTS=OFF",
            "-DBUILD_BENCHMARKS=OFF",
            "-DDISABLE_DEPRECATION_WARNING=ON",
            "-DFETCHCONTENT_FULLY_DISCONNECTED=ON",
            *(f"-DFETCHCONTENT_SOURCE_DIR_{name.upper()}={b.directory_of(name)}" for name in FETCHED),
            source="cpp",
            env={"ARROW_ROOT": b.prefix_of("arrow"), "RMM_ROOT": b.prefix_of("rmm")},
            # Some revisions have this patch. CMake applies it only to a copy of Thrust that it has cloned itself.
            preconfigure=[f"if [ -f {patch} ]; then patch -p1 -d {b.directory_of('thrust')} <{patch}; fi"],
        ),
    ]


def build_current(b: Build) -> object:
    disabled = ("BUILD_TESTS", "CUDF_BUILD_TESTUTIL", "CUDF_BUILD_STREAMS_TEST_UTIL", "CUDF_KVIKIO_REMOTE_IO")
    nvcomp = f"{b.directory_of('nvcomp')}/{NVCOMP[2]}"
    return b.cmake(
        f"-DCMAKE_CUDA_ARCHITECTURES={b.sm.cmake}",
        *(f"-D{option}=OFF" for option in disabled),
        # NVIDIA builds it with one GCC only. This option covers nvcc's warnings, and -w covers GCC's.
        "-DCUDA_WARNINGS_AS_ERRORS=OFF",
        *(f"-DCMAKE_{language}_FLAGS=-w" for language in ("CXX", "CUDA")),
        f"-DFETCHCONTENT_SOURCE_DIR_RAPIDS-CMAKE={b.directory_of('rapids-cmake')}",
        f"-DCPM_kvikio_SOURCE={b.directory_of('kvikio')}",
        f"-Dnvcomp_DIR={nvcomp}/lib64/cmake/nvcomp",
        source="cpp",
        postinstall=[
            f"cp {nvcomp}/lib64/libnvcomp.so.* lib",
            f"install -D -m 644 -t share/licenses/nvcomp {nvcomp}/LICENSE {nvcomp}/NOTICE",
        ],
    )


def build(b: Build) -> list[object]:
    if is_legacy(b):
        return build_legacy(b)
    if is_compiled(b):
        return [build_current(b), b.check_programs(PROGRAM)]
    # The rmm component provides these packages.
    rmms = " ".join(f"{b.prefix}/{PYTHON_DIR}/{name}*" for name in ("librmm", "rapids_logger"))
    python = [b.pip(*python_requirements(b)), b.shell(f"rm -r {rmms}")] if b.options["python"] else []
    return [*python, b.unpacked_wheels(*(name for name, _, _ in COMPANIONS[b.series])), b.check_programs(PROGRAM)]


def paths(c: Spec) -> dict[str, list[str]] | None:
    if is_compiled(c):
        return None
    directories = [
        f"{PYTHON_DIR}/{directory}/lib64" for directory in ("libcudf", *(row[2] for row in COMPANIONS[c.series]))
    ]
    return {
        "PATH": ["bin"],
        "PYTHONPATH": [PYTHON_DIR],
        "LD_LIBRARY_PATH": directories,
        "CMAKE_PREFIX_PATH": [f"{directories[0]}/cmake"],
    }


def loads(c: Spec) -> list[str]:
    for_numba = ["libnvJitLink.so.*"] if c.options["python"] else []
    return for_numba if c.series == "25.12" else [*for_numba, "libnvrtc-builtins.so.*"]


def checks(c: Spec) -> list[Check]:
    if is_legacy(c):
        return [Check.loads("libcudf.so", driver_stub=True)]
    imports = "cd / && RAPIDS_NO_INITIALIZE=1 python3 -c 'import cudf; print(cudf.__version__)'"
    return [
        Check("a program links it", "cudf-check", expect=f"cuDF {c.series}: an INT64 has 8 bytes"),
        Check("group-by", "cudf-check gpu", expect=["group 1 sums to 40", "group 2 sums to 60"], gpu=True),
        *([Check("imports", imports, expect=c.series)] if c.options["python"] else []),
    ]


def left_out(c: Spec) -> dict[str, str]:
    """Return the requirements of the C++ libraries' wheels that other components replace, each with the reason."""
    if is_compiled(c):
        return {}
    reasons = dict.fromkeys(["librmm-*", "rapids-logger"], "the rmm component provides it, even if not as a wheel")
    if c.matches(">=26.10") and not c.options["python"]:
        names = ["cuda-pathfinder", "cuda-toolkit", "nvidia-cufile*", "nvidia-nvjitlink*"]
        reasons |= dict.fromkeys(names, "the library uses the image's CUDA toolkit instead of NVIDIA's wheels")
    return reasons


def waivers(c: Spec) -> list[Waiver]:
    return [
        *(Waiver("python-dependency", f"{PYTHON_DIR}/lib*.dist-info:{name}", why) for name, why in left_out(c).items()),
        *(Waiver(rule, "*/libnvcomp*", "nvCOMP is prebuilt") for rule in ("partial-sm", "stray-sm")),
    ]


recipe = Recipe(
    summary="GPU data frames",
    license="Apache-2.0",
    version="25.12.0",
    options={"python": Option(False, "Also install the Python package, with CuPy, Numba and their CUDA wheels")},
    sources=sources,
    extra_sources=extra_sources,
    needs=needs,
    packages=packages,
    device_code=is_compiled,
    takes_sm=lambda c, sm: is_legacy(c) or int(sm.rstrip("af")) >= 70,
    job_memory=4096,
    build=build,
    network=lambda c: is_compiled(c) and not is_legacy(c),
    paths=paths,
    env=lambda c: {"CONDA_PREFIX": "{prefix}"} if is_legacy(c) else {},  # projects of that period use it to find cuDF
    loads=loads,
    checks=checks,
    waivers=waivers,
    trim=lambda c: not c.options["python"],  # CuPy and Numba compile their own headers at run time
    devel_only=["lib/rapids", *(f"{PYTHON_DIR}/*/{part}" for part in ("include", "lib64/cmake", "lib64/rapids"))],
)
