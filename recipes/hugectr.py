from hpcbuild.recipe import (
    BUILD_DIR,
    Build,
    Check,
    ConfigError,
    Git,
    Inline,
    Option,
    Packages,
    Recipe,
    Source,
    Spec,
    command,
)

PREFIX = "/usr/local/hugectr"
STUBS = "/hpcbuild/stubs"
TRAINING = Inline.from_files(__file__, "hugectr/hugectr-train-check")


def is_legacy(c: Spec) -> bool:
    return c.matches("==2.3")


def sources(c: Spec) -> dict[str, Source]:
    tag = "v2.3" if is_legacy(c) else "v25.03.00"
    # Use git, because GitHub's tarball does not contain the submodules.
    return {"release": Git("https://github.com/NVIDIA-Merlin/HugeCTR.git", tag)}


def extra_sources(c: Spec) -> dict[str, Source]:
    """Its CMake would clone a branch of pybind11 while it configures: v2.2 for 2.3, and master for 25.03."""
    pybind11 = Git("https://github.com/pybind/pybind11.git", "v2.2" if is_legacy(c) else "v2.13.6")
    return {"pybind11": pybind11, **({"checks": TRAINING} if is_legacy(c) else {})}


def takes_sm(c: Spec, sm: str) -> bool:
    # 25.03 drops 60 and 61 with only a warning, so the image would have no code for them.
    return sm in (("60", "61", "70", "75", "80") if is_legacy(c) else ("70", "75", "80", "90", "100"))


def needs(c: Spec) -> dict[str, str]:
    if not is_legacy(c):
        if not c.matches("==25.3"):
            raise ConfigError(f"the recipe builds hugectr 2.3 and 25.03, not {c.version}")
        if c.options["multinodes"] or c.options["val-mode"] or not c.options["nccl-a2a"]:
            raise ConfigError(
                "HugeCTR 25.03 has no val-mode or nccl-a2a, and its multinodes needs NVIDIA's SHARP",
                "Remove those options.",
            )
        return {"cmake": ">=3.20,<4", "cuda": ">=12,<13", "cuda-libs": "", "cudnn": "", "nccl": ""}
    multinodes = {"hwloc": ">=2.2", "openmpi": ">=4", "ucx": ">=1.8"} if c.options["multinodes"] else {}
    return {"cmake": ">=3.17,<4", "cuda-libs": "", "cudf": "==0.16.*", "cudnn": ">=7.5", "nccl": "", **multinodes}


def packages(c: Spec) -> Packages:
    libpython = f"libpython{c.distro.stock.python}"  # on Ubuntu 24.04, libpython3.12t64 provides this name
    # The Python module links libpython. With dnf, the python3 package already depends on that library.
    needs_libpython = c.distro.uses_apt and c.distro.python_is_packaged
    required = Packages.python(c.distro) + Packages(run=[libpython] if needs_libpython else [])
    if is_legacy(c):
        return required
    aio = "libaio1t64" if c.distro.name in ("ubuntu24.04", "debian13") else "libaio1"
    tbb = "libtbb2" if c.distro.name in ("ubuntu18.04", "ubuntu20.04") else "libtbb12"
    return required + c.distro.pick(
        apt=Packages(
            build=["libaio-dev", "libboost-serialization-dev", "libnuma-dev", "libtbb-dev"],
            run=[aio, "libnuma1", tbb],
        ),
        dnf=Packages(
            build=["boost-devel", "libaio-devel", "numactl-devel", "tbb-devel"], run=["libaio", "numactl-libs", "tbb"]
        ),
    )


def prepare(b: Build) -> list[str]:
    """Return the commands that leave out or correct parts of the source. They tolerate the absence of those parts."""
    if not is_legacy(b):
        # Several tests and benchmarks ignore the SM list. They are the only programs, but the install rules need bin.
        return [remove_subdirectories("CMakeLists.txt", "benchmarks", "test/utest"), f"mkdir -p {BUILD_DIR}/bin"]
    # The TensorFlow plugin cannot even be configured without TensorFlow.
    commands = [remove_subdirectories("tools/CMakeLists.txt", "embedding_plugin")]
    if b.options["val-mode"]:  # in one revision of 2020, this mode calls a number as a function
        commands.append("sed -i 's/(lr(i))/(lr)/' HugeCTR/src/main.cpp")
    return commands


def remove_subdirectories(file: str, *names: str) -> str:
    return command("sed", "-i", "-E", rf"s,add_subdirectory\(({'|'.join(names)})\),,", file)


def build(b: Build) -> list[object]:
    if b.prefix != PREFIX:
        raise ConfigError(f"HugeCTR can be installed only into {PREFIX}", "Remove `prefix`.")
    flags = [
        f"-DCMAKE_BUILD_TYPE={b.options['build-type']}",
        f"-DSM={b.sm.semicolons}",
        f"-DENABLE_MULTINODES={switch(b, 'multinodes')}",
    ]
    if is_legacy(b):
        flags += [f"-DVAL_MODE={switch(b, 'val-mode')}", f"-DNCCL_A2A={switch(b, 'nccl-a2a')}"]
        env = {"HWLOC_DIR": b.prefix_of("hwloc")} if b.options["multinodes"] else {}
    else:
        flags += ["-DCMAKE_INSTALL_PREFIX=/usr/local", "-DDISABLE_CUDF=ON", "-DCLANGFORMAT=OFF"]
        env = {"PYTHON_VERSION": b.distro.python}
    flags.append(f"-DFETCHCONTENT_SOURCE_DIR_PYBIND11_SOURCES={b.directory_of('pybind11')}")
    # libcudf needs libcuda.so.1, and the linker must find it. This copy stays outside the prefix.
    stub = f"{b.prefix_of('cuda')}/lib64/stubs/libcuda.so"
    return [
        b.cmake(
            *flags,
            env={**env, "LDFLAGS": f"-Wl,-rpath-link,{STUBS}"},
            preconfigure=[*prepare(b), f"install -D {stub} {STUBS}/libcuda.so.1"],
            postinstall=[
                "chmod -R +x bin lib",  # the install rules drop the execute bits
                'mkdir -p share && cp -a "$OLDPWD/samples" share/',
                *([f"install {b.directory_of('checks')}/* bin"] if is_legacy(b) else []),
            ],
        )
    ]


def switch(c: Spec, option: str) -> str:
    return "ON" if c.options[option] else "OFF"


def checks(c: Spec) -> list[Check]:
    imports = Check(
        "imports",
        "cd / && python3 -c 'import hugectr; print(hugectr.__doc__)'",
        expect="hugectr python interface",
        driver_stub=True,
    )
    if not is_legacy(c):  # it has no huge_ctr program
        return [imports]
    # huge_ctr catches its errors, prints them, and exits 0.
    error = "Terminated with error"
    version = Check("version", "huge_ctr --version", expect="HugeCTR Version: ", reject=error, driver_stub=True)
    progress = ["training finished", *([] if c.options["val-mode"] else ["Iter: 30"])]
    diverged = ["Loss: nan", "Loss: -nan"]
    trains = Check("trains", "hugectr-train-check", expect=progress, reject=[error, *diverged], gpu=True, timeout=600)
    return [version, imports, trains]


recipe = Recipe(
    summary="Training for recommender models",
    license="Apache-2.0",
    version="2.3",
    options={
        "build-type": Option("Release", "CMAKE_BUILD_TYPE", choices=("Release", "Debug", "RelWithDebInfo")),
        "multinodes": Option(False, "ENABLE_MULTINODES: train across nodes, over MPI"),
        "nccl-a2a": Option(True, "NCCL_A2A: use NCCL for all-to-all instead of the gossip library"),
        "val-mode": Option(False, "VAL_MODE: a deterministic, slower data reader"),
    },
    sources=sources,
    extra_sources=extra_sources,
    needs=needs,
    packages=packages,
    device_code=True,
    takes_sm=takes_sm,
    ptx=False,
    job_memory=3072,
    build=build,
    paths={"PATH": ["bin"], "LD_LIBRARY_PATH": ["lib"], "PYTHONPATH": ["lib"]},
    checks=checks,
    devel_only=["bin/*_test"],
)
