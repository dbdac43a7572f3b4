from hpcbuild.recipe import (
    AptSource,
    Build,
    Check,
    Conda,
    ConfigError,
    FromBase,
    Inline,
    Option,
    Packages,
    Recipe,
    Source,
    Spec,
    Url,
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
COMPILER_WRAPPERS = ("mpi[cCf]*", "osh[cCf]*", "shmem[cCf]*", "ortecc", "opal_wrapper")
BASE_PREFIX = "/usr/local/base/openmpi"
# The compiler wrappers know where the headers are.
PATHS = {"PATH": ["bin"], "LD_LIBRARY_PATH": ["lib"], "PKG_CONFIG_PATH": ["lib/pkgconfig"]}
# Older releases take the macro container_of from libfabric's headers, and libfabric 2 no longer defines it.
EXPAND_CONTAINER_OF = (
    r"sed -i 's/container_of(\((_ptr_ctx)\), \(.*\), ctx)/((\2 *) ((char *) \1 - offsetof(\2, ctx)))/' "
    "ompi/mca/mtl/ofi/mtl_ofi_request.h"
)
# Automake visits one directory at a time, and libtool links each of some 100 plug-ins twice. These rules build and
# install the plug-ins in parallel, after the libraries that they link against.
PLUGIN_RULES = (
    "DSO = $(filter-out mca/common/%,$(MCA_$(subdir)_FRAMEWORK_COMPONENT_DSO_SUBDIRS))",
    "SUBDIRS := $(filter-out $(DSO),$(SUBDIRS))",
    "install: $(DSO:=.dso)",
    "%.dso: install-recursive; $(MAKE) -C $* && $(MAKE) -C $* install",
)
PARALLEL_PLUGINS = (
    f"printf '%s\\n' {' '.join(map(quote, PLUGIN_RULES))} | tee -a opal/Makefile.in orte/Makefile.in ompi/Makefile.in"
)
# configure needs bash, but libtool does not. It starts for each of some 1,850 files, and dash starts it faster.
LIBTOOL_IN_SH = "sed -i '/^LIBTOOL=/s/$(SHELL)/sh/' configure"
# configure runs these even if it has selected the distribution's libraries, but only so that `make distclean` works.
SKIP_BUNDLED = "truncate -s 0 opal/mca/event/*/libevent/configure opal/mca/pmix/*/pmix/configure"


def in_base(c: Spec) -> FromBase:
    hpc_sdk = [f"/opt/nvidia/hpc_sdk/*/*/comm_libs/{version}hpcx/*/ompi" for version in (f"{c.cuda}/", "")]
    vendors = ["/usr/local/mpi", "/opt/hpcx/ompi", *hpc_sdk, "/opt/amazon/openmpi*", "/usr/mpi/gcc/openmpi-*"]
    return FromBase(
        BASE_PREFIX,
        library="libmpi.so.40",  # MPICH's is libmpi.so.12
        header="mpi.h",
        program="ompi_info",
        search=[*vendors, "/usr/local/openmpi", "/usr/local", "/usr/lib64/openmpi", "/usr"],
        files=["libmpi.so*", "libmpi_*.so*", "mpi*", "ompi*", "openmpi"],
        read_version='macros mpi.h OMPI_MAJOR_VERSION OMPI_MINOR_VERSION OMPI_RELEASE_VERSION || "$bin/ompi_info" -V',
        in_ngc=["nvhpc", "pytorch", "tensorflow"],
    )


def sources(c: Spec) -> dict[str, Source]:
    url = f"https://download.open-mpi.org/release/open-mpi/v{c.series}/openmpi-{c.version}.tar.bz2"
    available: dict[str, Source] = {"release": Url(url, SHA256.get(c.version))}
    if c.version == "4.1.4":
        available["debian"] = AptSource("openmpi", c.version, DEBIAN_12, distro="debian12", patched=False)
    if c.matches(">=5"):
        available["conda"] = Conda((f"openmpi={c.version}", "libpmix"), group="mpi")
    return available | {"base": in_base(c)}


def needs(c: Spec) -> dict[str, str]:
    if c.source == "base":
        return {"mpi-checks": ""}
    if c.options["verbs"] and c.matches(">=5"):
        raise ConfigError("Open MPI 5 supports InfiniBand only through UCX", "Remove the verbs option.")
    if c.source == "conda" and (off := [name for name in ("cuda", "hwloc") if not c.options[name]]):
        raise ConfigError(
            f"conda-forge's Open MPI is prebuilt, so {off[0]} cannot be changed", 'Set source = "release".'
        )
    accepts_older_ucx = c.matches("<4.0.6") or c.matches("==4.1.0")
    optional = {name: "" for name in ("cuda", "hwloc") if c.options[name]}
    optional |= {"libfabric": ""} if c.options["ofi"] and c.source != "conda" else {}  # conda-forge's has its own
    return {"ucx": "" if accepts_older_ucx else ">=1.9", **optional}


def packages(c: Spec) -> Packages:
    required = c.distro.pick(apt=Packages(run=["openssh-client"]), dnf=Packages(run=["openssh-clients"]))
    is_compiled = c.source not in ("base", "conda")
    if is_compiled:
        required += Packages(build=[c.distro.pick(apt="zlib1g-dev", dnf="zlib-devel")])
    if c.source == "debian":  # Debian's tarball does not include these libraries
        required += Packages(build=["libevent-dev", "libpmix-dev"], run=["libpmix2"])
    if c.options["verbs"] and is_compiled:
        required += c.distro.pick(
            apt=Packages(build=["libibverbs-dev"], run=["libibverbs1"]),
            dnf=Packages(build=["rdma-core-devel"], run=["libibverbs"]),
        )
    if c.matches(">=5") and is_compiled:
        required += Packages(build=["python3"])
    if c.options["fortran"]:
        runtime = "libgfortran4" if c.distro.gcc < 8 else "libgfortran5"
        required += c.distro.pick(
            apt=Packages(build=["gfortran"], run=[runtime]),
            dnf=Packages(build=["gcc-gfortran"], run=["libgfortran"]),
        )
    return required


def from_source(b: Build, postinstall: list[str]) -> object:
    cuda = b.prefix_of("cuda") if b.options["cuda"] else False
    if b.matches("<5"):  # it supports Slurm by default
        flags = ["--enable-orterun-prefix-by-default", "--with-verbs" if b.options["verbs"] else "--without-verbs"]
    else:
        flags = ["--enable-prte-prefix-by-default", "--with-prrte=internal", "--with-slurm"]
    if b.matches(">=5") and cuda:
        flags += [
            f"--with-cuda-libdir={cuda}/lib64/stubs",  # otherwise it silently builds without CUDA support
            "--enable-mca-dso=accelerator-cuda,btl-smcuda,rcache-gpusm,rcache-rgpusm",  # so it starts without a driver
        ]
    is_debian = b.source == "debian"
    preconfigure = [EXPAND_CONTAINER_OF] if b.options["ofi"] else []
    if b.matches("<5"):  # version 5 builds its components into its libraries
        preconfigure += [PARALLEL_PLUGINS, LIBTOOL_IN_SH]
    preconfigure += [SKIP_BUNDLED] if is_debian and not b.args else []
    return b.autotools(
        *flags,
        disable_dependency_tracking=True,
        disable_getpwuid=True,
        enable_mpi_fortran=bool(b.options["fortran"]),
        enable_oshmem=bool(b.options["openshmem"]),
        with_cuda=cuda,
        with_hwloc=b.prefix_of("hwloc") if b.options["hwloc"] else "internal",
        with_libevent="external" if is_debian else "internal",
        with_ofi=b.prefix_of("libfabric") if b.options["ofi"] else None,
        with_pmix=f"/usr/lib/{b.machine}-linux-gnu/pmix2" if is_debian else "internal",
        with_ucx=b.prefix_of("ucx"),
        # The default contains the builder's host name. Every file includes it, which would defeat the compiler cache.
        with_package_string=f"Open MPI {b.version}",
        preconfigure=preconfigure,
        postinstall=postinstall,
    )


def from_conda(b: Build, postinstall: list[str]) -> object:
    compilers = "s/^compiler=.*-cc$/compiler=gcc/; s/^compiler=.*-c++$/compiler=g++/; s/^compiler=.*-/compiler=/"
    return b.shell(
        f"cd {b.prefix}",
        # The wrappers call conda's compilers, and the parameter file turns CUDA support off.
        f"sed -i --follow-symlinks {quote(compilers)} share/openmpi/*-wrapper-data.txt",
        "sed -i '/^opal_cuda_support *=/d' etc/openmpi-mca-params.conf",
        # UCC is disabled by default. Its GPU plug-ins need libnccl, and one has no code for GPUs before the H100.
        "rm -f private/openmpi/lib/ucc/*_cuda.so* private/openmpi/lib/ucc/*_nccl.so*",
        *postinstall,
    )


def build(b: Build) -> list[object]:
    checks = b.directory_of("checks")
    postinstall = [f"bin/mpicc {checks}/allreduce.c -o bin/mpi-allreduce-check", f"install {checks}/mpirun-pair bin"]
    return [from_conda(b, postinstall) if b.source == "conda" else from_source(b, postinstall)]


def env(c: Spec) -> dict[str, str]:
    if c.source == "base":
        # HPC-X is not where it was built, and a base image with two copies may have set this for the other one.
        return {"OPAL_PREFIX": f"{BASE_PREFIX}/origin"}
    # On EFA, the ofi MTL (priority 25) is preferred to ob1 (20) and UCX (19). Before version 5, it takes a device
    # buffer for host memory and crashes, so a job must ask for it with OMPI_MCA_pml=cm.
    is_unsafe = c.options["ofi"] and c.options["cuda"] and c.matches("<5")
    return {"OMPI_MCA_mtl_ofi_priority": "10"} if is_unsafe else {}


def checks(c: Spec) -> list[Check]:
    ranks = [f"rank {rank} of 2: allreduce ok" for rank in (0, 1)]
    allreduce = "mpirun-pair mpi-allreduce-check 2"
    if c.source == "base":  # its transports and CUDA support are the vendor's choice
        return [Check("two ranks", allreduce, expect=ranks)]
    result = [Check("two ranks over UCX", allreduce, expect=ranks)]
    if c.options["ofi"]:
        result.append(Check("libfabric support", "ompi_info --parsable", expect="mca:mtl:ofi:version"))
    if c.options["cuda"]:
        keys = ["mpi_built_with_cuda_support:value"]
        keys += ["mpi_cuda_support:value"] if c.source == "conda" else []  # its package disables this parameter
        greps = " && ".join(f'echo "$output" | grep {key}' for key in keys)
        run = f"output=$(ompi_info --parsable --all) && {greps}"
        result.insert(0, Check("CUDA support", run, expect=[f"{key}:true" for key in keys]))
    return result


recipe = Recipe(
    summary="CUDA-aware MPI over UCX",
    license="BSD-3-Clause-Open-MPI",
    version="5.0.8",
    versions=">=4,<6",
    options={
        "cuda": Option(True, "Accept device buffers in MPI calls"),
        "hwloc": Option(True, "Use the hwloc component instead of Open MPI's bundled copy"),
        "fortran": Option(False, "Fortran bindings"),
        "ofi": Option(False, "libfabric's transports, such as EFA", for_component="libfabric"),
        "openshmem": Option(False, "OpenSHMEM"),
        "verbs": Option(False, "4.x only: the old openib transport, in addition to UCX's verbs support"),
    },
    sources=sources,
    extra_sources={"checks": Inline.from_files(__file__, "openmpi/allreduce.c", "openmpi/mpirun-pair")},
    needs=needs,
    # Not hwloc, because configure runs its lstopo.
    link_only=lambda c: [] if c.source in ("base", "conda") else ["ucx"],
    packages=packages,
    build=build,
    paths=lambda c: None if c.source == "base" else PATHS,
    env=env,
    compilers=lambda c: {"CC": "mpicc", "CXX": "mpicxx"} | ({"FC": "mpifort"} if c.options["fortran"] else {}),
    pmi="pmix",  # Open MPI 3 and later always include it, and the base image's copy is found only if it is one of those
    checks=checks,
    strip=lambda c: c.source != "conda",
    devel_only=[*(f"bin/{name}" for name in COMPILER_WRAPPERS), "lib/*.mod"],
)
