# The baseline: the same stack as a carefully written plain HPCCM recipe. It installs packages in one step, uses the SM
# list only in the last step, and has a runtime stage. The generic blocks build the same archives as hpcbuild does.
# ruff: noqa: F821
cuda, sm = "/usr/local/cuda", USERARG["sm"]


def autotools(name, options, **kwargs):
    prefix = f"/usr/local/{name}"
    paths = {"PATH": f"{prefix}/bin:$PATH", "LD_LIBRARY_PATH": f"{prefix}/lib:$LD_LIBRARY_PATH"}
    environments = {"devel_environment": paths, "runtime_environment": paths}
    return generic_autotools(package=f"{name}.tar.gz", prefix=prefix, configure_opts=options, **environments, **kwargs)


Stage0 += baseimage(image="bench-cuda:devel", _as="devel", _distro="ubuntu22")
tools = ["autoconf", "automake", "file", "libtool", "pkg-config"]
headers = ["libevent-dev", "libibverbs-dev", "libnuma-dev", "libpmix-dev", "librdmacm-dev", "zlib1g-dev"]
libraries = ["ibverbs-providers", "libgomp1", "libibverbs1", "libnuma1", "libpmix2", "librdmacm1", "openssh-client"]
Stage0 += packages(apt=tools + headers + libraries)
Stage0 += copy(src="cmake", dest="/usr/local")

disabled = ("cairo", "cuda", "gl", "libudev", "libxml2", "nvml", "opencl", "pci")
Stage0 += autotools("hwloc", [f"--disable-{feature}" for feature in disabled])

ucx = [f"--disable-{part}" for part in ("assertions", "debug", "doxygen-doc", "logging", "params-check")]
ucx += ["--disable-optimizations", "--enable-mt" if USERARG["threads"] == "true" else "--disable-mt"]
ucx += [f"--with-cuda={cuda}", "--with-verbs", "--with-rdmacm", "--without-java", "--without-go"]
Stage0 += autotools("ucx", ucx, preconfigure=["./autogen.sh"])

mpi = ["--disable-getpwuid", "--disable-mpi-fortran", "--disable-oshmem", "--enable-orterun-prefix-by-default"]
mpi += [f"--with-cuda={cuda}", "--with-hwloc=/usr/local/hwloc", "--with-ucx=/usr/local/ucx", "--with-slurm"]
mpi += ["--with-libevent=external", "--with-pmix=/usr/lib/x86_64-linux-gnu/pmix2", "--without-verbs"]
Stage0 += autotools("openmpi", mpi)

prefix = "/usr/local/gpu-cache"
Stage0 += copy(src="gpu_cache", dest="/var/tmp/gpu_cache")
Stage0 += shell(
    commands=[
        f"cmake -S /var/tmp/gpu_cache -B /var/tmp/build -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX={prefix} "
        f"'-DCMAKE_CUDA_ARCHITECTURES={sm}'",
        "cmake --build /var/tmp/build -j$(nproc) --target install",
        "rm -rf /var/tmp/gpu_cache /var/tmp/build",
    ]
)

Stage1 += baseimage(image="bench-cuda:runtime", _distro="ubuntu22")
Stage1 += packages(apt=libraries)
Stage1 += Stage0.runtime(_from="devel")
Stage1 += copy(_from="devel", src=prefix, dest=prefix)
Stage1 += environment(variables={"LD_LIBRARY_PATH": f"{prefix}/lib:$LD_LIBRARY_PATH"})
