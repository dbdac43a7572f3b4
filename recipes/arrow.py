from hpcbuild.recipe import BadInput, Build, Check, Choice, Conda, Inline, Option, Recipe, Source, Url

SHA256 = {
    "1.0.1": "149ca6aa969ac5742f3b30d1f69a6931a533fd1db8b96712e60bf386a26dc75c",
    "22.0.0": "131250cd24dec0cddde04e2ad8c9e2bc43edc5e84203a81cf71cf1a33a6e7e0f",
    "25.0.0": "12afc2dc8137bdd4a68876cec939f664c9d55cfc7b75f55b45163ebb4e344d81",
}
PROGRAMS = Inline.beside(__file__, "arrow/CMakeLists.txt", "arrow/ipc.cpp", "arrow/gpu.cpp")


def sources(c: Choice) -> dict[str, Source]:
    # Apache's release. GitHub's archive has the same file name, and other bytes.
    url = f"https://archive.apache.org/dist/arrow/arrow-{c.version}/apache-arrow-{c.version}.tar.gz"
    copy = f"pool/main/a/apache-arrow/apache-arrow_{c.version}.orig.tar.gz"
    offered: dict[str, Source] = {"release": Url(url, SHA256.get(c.version), debian=copy)}
    if c.matches(">=14"):
        variant = ("*cuda*", f"cuda-version={c.cuda}") if c.options["cuda"] else ("*cpu*",)
        offered["conda"] = Conda((f"libarrow =={c.version} {variant[0]}", *variant[1:], "patchelf"))
    return offered


def needs_xsimd(c: Choice) -> bool:
    """Before 24 it is only for SIMD kernels, which can be turned off."""
    return c.source != "conda" and c.matches(">=24")


def needs(c: Choice) -> dict[str, str]:
    if c.matches(">=23") and c.distro.gcc < 12:
        raise BadInput(
            f"Arrow {c.version} is C++20 and takes GCC 12 or later, and {c.distro.name} has GCC {c.distro.gcc}",
            "Take Arrow 22.0.0, or a newer distro.",
        )
    return {"cmake": ">=3.25" if c.matches(">=20") else "<4"} | ({"cuda": ""} if c.options["cuda"] else {})


def from_source(b: Build) -> object:
    # Each of these would download a library, some from hosts that have closed.
    unwanted = ["JEMALLOC", "MIMALLOC", "WITH_UTF8PROC", *(["WITH_RE2"] if b.matches(">=3") else [])]
    flags = [
        "-DARROW_DEPENDENCY_SOURCE=SYSTEM",  # the default turns to CONDA wherever CONDA_PREFIX is set
        "-DARROW_BUILD_STATIC=OFF",
        "-DARROW_IPC=ON",
        *(f"-DARROW_{feature}=OFF" for feature in unwanted),
    ]
    if needs_xsimd(b):
        flags += [f"-Dxsimd_DIR={b.folder_of('xsimd')}/share/cmake/xsimd", "-DCMAKE_UNITY_BUILD=ON"]
    elif b.matches(">=4"):
        flags += ["-DARROW_SIMD_LEVEL=NONE", "-DARROW_RUNTIME_SIMD_LEVEL=NONE"]
    if b.options["cuda"]:
        # Against the driver's stub, so that no driver library comes into the image.
        flags += ["-DARROW_CUDA=ON", f"-DCMAKE_LIBRARY_PATH={b.prefix_of('cuda')}/lib64/stubs"]
    return b.cmake(*flags, source="cpp")


def from_conda(b: Build) -> object:
    """conda's OpenSSL and curl must not hide the distro's, so only Arrow sees them. Its libstdc++ is for all."""
    public = "libarrow*.so* libstdc++.so* libgcc_s.so*"
    return b.shell(
        f"cd {b.prefix}",
        "mv lib private && mv include headers",
        "mkdir -p lib/cmake lib/pkgconfig include",
        f"(cd private && mv {public} ../lib && mv cmake/Arrow* ../lib/cmake && mv pkgconfig/arrow* ../lib/pkgconfig)",
        "mv headers/arrow include",
        # GCC would link its own libstdc++, which may lack what this Arrow uses.
        f"echo 'target_link_libraries(Arrow::arrow_shared INTERFACE {b.prefix}/lib/libstdc++.so.6)' "
        ">>lib/cmake/Arrow/ArrowConfig.cmake",
        "find lib -name 'libarrow*' -type f -exec bin/patchelf --set-rpath '$ORIGIN:$ORIGIN/../private' {} ';'",
        "find . -mindepth 1 -maxdepth 1 ! -name include ! -name lib ! -name private ! -name ssl -exec rm -rf {} +",
        "find private -mindepth 1 -maxdepth 1 -type d ! -name ossl-modules -exec rm -rf {} +",
    )


def build(b: Build) -> list[object]:
    flags = [f"-DWITH_CUDA={'ON' if b.options['cuda'] else 'OFF'}", f"-DCMAKE_CXX_STANDARD={standard(b)}"]
    programs = [b.check_programs(PROGRAMS, *flags)] if b.matches(">=10") else []
    return [from_conda(b) if b.source == "conda" else from_source(b), *programs]


def standard(c: Choice) -> int:
    return 20 if c.matches(">=23") else 17


def checks(c: Choice) -> list[Check]:
    cuda = [Check.loads("libarrow_cuda.so", driver_stub=True)] if c.options["cuda"] else []
    if c.matches("<10"):  # its CMake targets came with 10
        return cuda or [Check.loads("libarrow.so")]
    on_gpu = [Check("CUDA buffer", "arrow-gpu-check", expect="CUDA buffer ok", gpu=True)] if cuda else []
    return [Check("IPC round trip", "arrow-ipc-check", expect=f"Arrow {c.version}: round trip ok"), *cuda, *on_gpu]


recipe = Recipe(
    summary="Apache Arrow for C++",
    license="Apache-2.0",
    version="25.0.0",
    versions=">=1",
    options={"cuda": Option(True, "Buffers and IPC in GPU memory")},
    sources=sources,
    extra_sources=lambda c: {"xsimd": Conda(("xsimd=14.2",))} if needs_xsimd(c) else {},
    needs=needs,
    job_memory=2048,
    build=build,
    checks=checks,
)
