from hpcbuild.recipe import (
    AptSource,
    BadInput,
    Build,
    Check,
    Choice,
    Conda,
    Inline,
    Option,
    Packages,
    Recipe,
    Source,
    Url,
    command,
    quote,
)

SHA256 = {
    "4.0.3": "1402feced8c3847b3ab8252165b90f7d1fa28c23b6b2ca4632b6e4971267fd03",
    "4.0.5": "c58f3863b61d944231077f344fe6b4b8fbb83f3d1bc93ab74640bf3e5acac009",
    "4.1.6": "f740994485516deb63b5311af122c265179f5328a0d857a567b85db00b11e415",
    "4.1.7": "54a33cb7ad81ff0976f15a6cc8003c3922f0f3d8ceed14e1813ef3603f22cd34",
    "4.1.8": "466f68e3132a1dc02710cc2011fafced8336d98359fa2dae4dddcfd5719f12a9",
    "5.0.7": "119f2009936a403334d0df3c0d74d5595a32d99497f9b1d41e90019fee2fc2dd",
    "5.0.8": "53131e1a57e7270f645707f8b0b65ba56048f5b5ac3f68faabed3eb0d710e449",
}
DEBIAN_12 = "ddaee7dbdb01eb4fab1fda5b5e03e8bbff026711806c095c1f39bb410f99f263"
WRAPPERS = ("mpicc", "mpiCC", "mpic++", "mpicxx", "mpif77", "mpif90", "mpifort", "ortecc", "opal_wrapper")


def sources(c: Choice) -> dict[str, Source]:
    url = f"https://download.open-mpi.org/release/open-mpi/v{c.series}/openmpi-{c.version}.tar.bz2"
    offered: dict[str, Source] = {"release": Url(url, SHA256.get(c.version))}
    if c.version == "4.1.4":
        offered["debian"] = AptSource("openmpi", c.version, DEBIAN_12, distro="debian12", patched=False)
    if c.matches(">=5"):
        offered["conda"] = Conda((f"openmpi={c.version}", "libpmix"), group="mpi")
    return offered


def needs(c: Choice) -> dict[str, str]:
    if c.options["verbs"] and c.matches(">=5"):
        raise BadInput("Open MPI 5 reaches InfiniBand through UCX alone", "Remove its option verbs.")
    if c.source == "conda" and (off := [name for name in ("cuda", "hwloc") if not c.options[name]]):
        raise BadInput(f"conda-forge's Open MPI is prebuilt, so {off[0]} cannot be changed", 'Set source = "release".')
    takes_older_ucx = c.matches("<4.0.6") or c.matches("==4.1.0")
    optional = {name: "" for name in ("cuda", "hwloc") if c.options[name]}
    return {"ucx": "" if takes_older_ucx else ">=1.9", **optional}


def packages(c: Choice) -> Packages:
    wanted = c.distro.pick(apt=Packages(run=["openssh-client"]), dnf=Packages(run=["openssh-clients"]))
    if c.source != "conda":
        wanted += Packages(build=[c.distro.pick(apt="zlib1g-dev", dnf="zlib-devel")])
    if c.source == "debian":  # Debian's tarball leaves these to the system
        wanted += Packages(build=["libevent-dev", "libpmix-dev"], run=["libpmix2"])
    if c.options["verbs"]:
        wanted += c.distro.pick(
            apt=Packages(build=["libibverbs-dev"], run=["libibverbs1"]),
            dnf=Packages(build=["rdma-core-devel"], run=["libibverbs"]),
        )
    if c.matches(">=5") and c.source != "conda":
        wanted += Packages(build=["python3"])
    if c.options["fortran"]:
        runtime = "libgfortran4" if c.distro.gcc < 8 else "libgfortran5"
        wanted += c.distro.pick(
            apt=Packages(build=["gfortran"], run=[runtime]),
            dnf=Packages(build=["gcc-gfortran"], run=["libgfortran"]),
        )
    return wanted


def from_source(b: Build) -> object:
    flags = [
        "--disable-dependency-tracking",
        "--disable-getpwuid",
        "--enable-mpi-fortran" if b.options["fortran"] else "--disable-mpi-fortran",
        "--enable-oshmem" if b.options["openshmem"] else "--disable-oshmem",
        f"--with-cuda={b.prefix_of('cuda')}" if b.options["cuda"] else "--without-cuda",
        f"--with-hwloc={b.prefix_of('hwloc') if b.options['hwloc'] else 'internal'}",
        f"--with-ucx={b.prefix_of('ucx')}",
        "--with-slurm",
        # The default names the builder's host, in a header that every file includes, which defeats any compiler cache.
        f"--with-package-string=Open MPI {b.version}",
    ]
    if b.source == "debian":
        flags += ["--with-libevent=external", f"--with-pmix=/usr/lib/{b.machine}-linux-gnu/pmix2"]
    else:
        flags += ["--with-libevent=internal", "--with-pmix=internal"]
    if b.matches("<5"):
        flags += [
            "--enable-orterun-prefix-by-default",
            "--with-verbs" if b.options["verbs"] else "--without-verbs",
        ]
    else:
        flags += ["--enable-prte-prefix-by-default", "--with-prrte=internal"]
        if b.options["cuda"]:
            flags += [
                # Without the first, 5.x builds with no CUDA support; without the second, it needs a driver to start.
                f"--with-cuda-libdir={b.prefix_of('cuda')}/lib64/stubs",
                "--enable-mca-dso=accelerator-cuda,btl-smcuda,rcache-gpusm,rcache-rgpusm",
            ]
    return b.autotools(*flags)


def from_conda(b: Build) -> object:
    compilers = "s/^compiler=.*-cc$/compiler=gcc/; s/^compiler=.*-c++$/compiler=g++/; s/^compiler=.*-/compiler=/"
    return b.shell(
        f"cd {b.prefix}",
        # The wrappers call conda's compilers, and the parameter file turns CUDA support off.
        f"sed -i --follow-symlinks {quote(compilers)} share/openmpi/*-wrapper-data.txt",
        "sed -i '/^opal_cuda_support *=/d' etc/openmpi-mca-params.conf",
        # UCC is off unless asked for. Its GPU plug-ins need libnccl, and one has no code for GPUs before the H100.
        "rm -f private/openmpi/lib/ucc/*_cuda.so* private/openmpi/lib/ucc/*_nccl.so*",
    )


def build(b: Build) -> list[object]:
    checks, programs = b.folder_of("checks"), f"{b.prefix}/bin"
    return [
        from_conda(b) if b.source == "conda" else from_source(b),
        b.shell(
            command(f"{programs}/mpicc", f"{checks}/allreduce.c", "-o", f"{programs}/mpi-allreduce-check"),
            command("install", f"{checks}/mpirun-pair", programs),
        ),
    ]


def checks(c: Choice) -> list[Check]:
    ranks = [f"rank {rank} of 2: allreduce ok" for rank in (0, 1)]
    found = [Check("two ranks over UCX", "mpirun-pair mpi-allreduce-check 2", expect=ranks)]
    if c.options["cuda"]:
        keys = ["mpi_built_with_cuda_support:value"]
        keys += ["mpi_cuda_support:value"] if c.source == "conda" else []  # its package turns that off
        greps = " && ".join(f'echo "$said" | grep {key}' for key in keys)
        run = f"said=$(ompi_info --parsable --all) && {greps}"
        found.insert(0, Check("CUDA support", run, expect=[f"{key}:true" for key in keys]))
    return found


recipe = Recipe(
    summary="CUDA-aware MPI over UCX",
    license="BSD-3-Clause-Open-MPI",
    version="5.0.8",
    versions=">=4,<6",
    options={
        "cuda": Option(True, "Take device buffers in MPI calls"),
        "hwloc": Option(True, "Use the hwloc component, and not Open MPI's own copy"),
        "fortran": Option(False, "Fortran bindings"),
        "openshmem": Option(False, "OpenSHMEM"),
        "verbs": Option(False, "4.x only: the old openib transport, beside UCX's own verbs"),
    },
    sources=sources,
    extra_sources={"checks": Inline.beside(__file__, "openmpi/allreduce.c", "openmpi/mpirun-pair")},
    needs=needs,
    packages=packages,
    build=build,
    # The compiler wrappers know where the headers are.
    paths={"PATH": ["bin"], "LD_LIBRARY_PATH": ["lib"], "PKG_CONFIG_PATH": ["lib/pkgconfig"]},
    compilers=lambda c: {"CC": "mpicc", "CXX": "mpicxx"} | ({"FC": "mpifort"} if c.options["fortran"] else {}),
    checks=checks,
    strip=lambda c: c.source != "conda",
    devel_only=[*(f"bin/{name}" for name in WRAPPERS), "bin/osh[cCf]*", "bin/shmem[cCf]*", "lib/*.mod"],
)
