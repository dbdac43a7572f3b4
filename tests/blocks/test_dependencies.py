"""What a block receives from its dependencies and from the SM list."""

import pytest

from hpcbuild.util.errors import ConfigError


def block(name, needs, options="{}", component="x"):
    return f'components.{component} = {{ block = "{name}", needs = {needs.split()}, options = {options} }}\n'


MPICH = block("mpich", "", component="mpich")
PARALLEL = '{ configure_opts = ["--enable-cxx", "--enable-parallel"] }'


def test_block_gets_the_compilers_of_a_recipe(configure):
    assert configure(block("hdf5", "openmpi", PARALLEL)) == (
        "CC=mpicc CXX=mpicxx ./configure --prefix=/usr/local/x --enable-cxx --enable-parallel --enable-unsupported"
    )


def test_block_gets_the_compilers_of_an_indirect_dependency_that_is_a_block(configure):
    line = configure(MPICH + block("hdf5", "mpich", component="h5") + block("netcdf", "h5"))
    assert line.startswith("CC=mpicc CXX=mpicxx F77=mpif77 F90=mpif90 FC=mpifort ./configure")


def test_block_provides_only_the_compilers_that_it_builds(project, configure):
    mpich = block("mpich", "", '{ configure_opts = ["--disable-fortran", "--disable-cxx"] }', "mpich")
    assert configure(mpich + block("fftw", "mpich")).startswith("CC=mpicc ./configure")
    assert "gfortran" not in project.plan().components["mpich"].packages.build


def test_toolchain_overrides_single_compilers(configure):
    line = configure(block("fftw", "openmpi", '{ toolchain = { CC = "gcc", CFLAGS = "-O3" } }'))
    assert line.startswith("CC=gcc CFLAGS=-O3 CXX=mpicxx ./configure")


def test_block_without_a_configure_step_gets_the_compilers_in_its_environment(commands):
    lines = commands(block("llvm", "", component="clang") + block("openblas", "clang", '{ make_opts = ["A=1"] }'))
    assert lines[:3] == ["export CC=clang", "export CXX=clang++", "make A=1"]


def test_wrappers_hide_the_compilers_that_built_them(configure):
    mpich = block("llvm", "", component="clang") + block("mpich", "clang", component="mpich")
    assert "CC=clang " in configure(mpich, name="mpich")
    assert configure(mpich + block("gnu", "", component="gnu") + block("fftw", "clang gnu mpich")).startswith(
        "CC=mpicc"
    )


def test_two_providers_of_compilers_require_a_choice(configure):
    with pytest.raises(ConfigError, match="both mpich and openmpi provide compilers"):
        configure(MPICH + block("fftw", "mpich openmpi"))
    assert configure(MPICH + block("fftw", "mpich openmpi", '{ toolchain.CC = "cc" }')).startswith("CC=cc ./configure")


def test_fortran_follows_the_mpi_library(project, configure):
    assert configure(block("hdf5", "openmpi")).endswith("--enable-cxx")
    assert configure(block("pnetcdf", "openmpi")).endswith("--disable-fortran")
    with pytest.raises(ConfigError, match="its MPI library has no Fortran bindings"):
        configure(block("hdf5", "openmpi", "{ enable_fortran = true }"))
    line = configure(block("hdf5", "openmpi"), "components.openmpi.fortran=true")
    assert "FC=mpifort" in line and line.endswith("--enable-fortran")
    assert "libgfortran5" in project.plan("app", "components.openmpi.fortran=true").components["x"].packages.run


@pytest.mark.parametrize(("base", "has_flag"), [("debian:12", True), ("ubuntu:20.04", False)])
def test_old_fortran_code_gets_the_flag_that_new_gcc_requires(configure, base, has_flag):
    assert ("FFLAGS=-fallow-argument-mismatch" in configure(block("mpich", ""), f"base={base}")) == has_flag


def test_options_that_locate_a_dependency_point_at_its_prefix(configure):
    dependencies = (
        'components.cuda.prefix = "/opt/cuda"\ncomponents.ucx.prefix = "/opt/ucx"\n'
        'components.launcher = { block = "pmix", prefix = "/opt/pmix" }\n'
    )
    flags = configure(dependencies + block("openmpi", "ucx launcher", "{ with_launcher = true }")).split()
    assert {"--with-cuda=/opt/cuda", "--with-ucx=/opt/ucx", "--with-pmix=/opt/pmix"} < {*flags}
    assert flags[-1] == "--with-launcher=/opt/pmix"
    flags = configure(dependencies + block("openmpi", "ucx", '{ cuda = false, ucx = "/usr" }')).split()
    assert {"--without-cuda", "--with-ucx=/usr"} < {*flags}
    assert "--with-hdf5=/usr/local/h5" in configure(block("hdf5", "", component="h5") + block("cgns", "h5"))


def test_cuda_is_off_unless_it_is_a_dependency_or_requested(project, configure):
    assert "--without-cuda" in configure(block("ucx", ""))
    assert "--with-cuda=/usr/local/cuda" in configure(block("ucx", "", "{ cuda = true }"))
    assert "cuda" in project.plan().components["x"].needs


def test_open_mpi_5_is_told_where_the_driver_stub_is(configure):
    assert "cuda-libdir" not in configure(block("openmpi", "cuda"))
    assert "--with-cuda-libdir=/usr/local/cuda/lib64/stubs" in configure(
        block("openmpi", "cuda"), "components.x.version=5.0.8"
    )


@pytest.mark.parametrize(
    ("name", "sm", "expected"),
    [
        ("amgx", "70,80", "'-DCUDA_ARCH=70;80'"),
        ("magma", "70,80", '-DGPU_TARGET="sm_70 sm_80"'),
        ("nvshmem", "70,80", "'-DCMAKE_CUDA_ARCHITECTURES=70-real;80'"),
        ("nccl", "70,80", "NVCC_GENCODE='-gencode=arch=compute_70,code=sm_70 -gencode=arch=compute_80,code=sm_80 "),
        ("kokkos", "75", "-DKokkos_ARCH_TURING75=ON"),
        ("kokkos", "90", "-DKokkos_ARCH_HOPPER90=ON"),
    ],
)
def test_device_code_is_compiled_for_the_sm_list(project, commands, name, sm, expected):
    script = "\n".join(commands(block(name, "cuda"), sm=sm))
    assert expected in script and "VOLTA" not in script.upper()
    assert project.plan(sm=sm).components["x"].device_code


@pytest.mark.parametrize("name", ["amgx", "magma", "nvshmem"])
def test_block_that_links_the_cuda_libraries_depends_on_them(project, name):
    project.image(block(name, ""))
    assert "cuda-libs" in project.plan(sm="80").components["x"].needs


def test_kokkos_rejects_several_sms_only_with_cuda(project):
    project.image(block("kokkos", "cuda"))
    assert "exactly one SM" in project.rejected("render", "app", "--sm=70,80")
    without_cuda = project.run("render", "app", "--sm=70,80", "--set=components.x.options.cuda=false").out
    assert "Kokkos_ARCH" not in without_cuda and "Kokkos_ENABLE_CUDA" not in without_cuda


def test_any_block_can_declare_device_code(commands):
    assert "NVCC_GENCODE" not in " ".join(commands(block("mpich", "cuda"), sm="80"))
    assert "NVCC_GENCODE" in " ".join(commands(block("mpich", ""), "components.x.device-code=true", sm="80"))


def test_circular_dependency_between_blocks_is_rejected(project):
    project.image(block("fftw", "y") + block("hdf5", "x", component="y"))
    assert "circular dependency" in project.rejected("render", "app")
