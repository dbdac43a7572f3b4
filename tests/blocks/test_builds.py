"""Real builds of block components, from stand-in sources and from Debian 12's source packages."""

import pytest

from tests.support.samples import AWKWARD, HELLO_C, custom_component, toml
from tests.support.servers import sha256, tarball

# A stand-in for a release tarball, which installs a program and the arguments of its configure script.
STAND_IN = {
    "configure": '#!/bin/sh\nprintf "%s\\n" "$@" >arguments\necho "PREFIX = ${1#--prefix=}" >config.mk\n',
    "Makefile": "include config.mk\nhello: hello.c\ninstall:\n"
    "\tinstall -D hello $(PREFIX)/bin/hello\n\tcp arguments $(PREFIX)\n",
    "hello.c": HELLO_C,
}


@pytest.mark.full("blocks")
def test_block_is_locked_verified_and_built_offline_from_a_bundle(project, docker, web, monkeypatch, tmp_path):
    release = tarball(STAND_IN | {"origin": web.url}, "fftw-3.3.10")
    web.serve("/fftw-3.3.10.tar.gz", release)
    project.image(
        f"""[components.fftw]
block = "fftw"
options = {{ baseurl = "{web.url}", configure_opts = ["--z", {toml(AWKWARD)}, "--a"] }}
checks = [{{ run = "hello", expect = "hello 1" }}]"""
    )
    project.run("lock", "app", *docker.flags)
    assert sha256(release) in (project.root / "images/app.lock").read_text()
    project.run("fetch", "app", "--bundle", "app.bundle", *docker.flags)

    monkeypatch.setenv("HPCBUILD_CACHE", str(tmp_path / "empty"))
    web.serve("/fftw-3.3.10.tar.gz", tarball(STAND_IN, "changed"))
    assert "checksum mismatch" in project.run("fetch", "app", *docker.flags, code=4).err
    web.requests.clear()
    tag = project.build("--offline", "--bundle", "app.bundle").tag
    arguments = docker.sh(tag, "cat /usr/local/fftw/arguments").splitlines()
    assert (arguments, web.requests) == (["--prefix=/usr/local/fftw", "--z", AWKWARD, "--a"], [])


@pytest.mark.full("blocks")
def test_blocks_build_stand_ins_from_each_kind_of_source(project, docker, web, git):
    autotools = {
        "configure.ac": "AC_INIT([a], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_FC\n"
        "AC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
        "Makefile.am": "bin_PROGRAMS = fortran\nfortran_SOURCES = a.f90\n",
        "a.f90": "print *, 'original'\nend\n",
    }
    git.commit("repo", autotools)
    project.write(
        "fix.patch", "--- a/a.f90\n+++ b/a.f90\n@@ -1,2 +1,2 @@\n-print *, 'original'\n+print *, 'patched'\n end\n"
    )
    project.write("src/sub/hello.c", HELLO_C)
    project.write("src/sub/CMakeLists.txt", "project(a C)\nadd_executable(hello hello.c)\ninstall(TARGETS hello)\n")
    binaries = web.serve("/julia.tar.bz2", tarball({"bin/julia": "#!/bin/sh\necho copied"}))
    project.image(
        f"""[components]
hdf5 = {{ block = "hdf5", source = {{ git = "{git.url("repo")}", ref = "main" }}, patches = ["../fix.patch"] }}
local = {{ block = "generic_cmake", source.path = "../src", subdir = "sub", prefix = "/opt/local" }}
julia = {{ block = "julia", source.url = "{binaries}" }}"""
    )
    output = docker.sh(project.build().tag, "fortran && /opt/local/bin/hello && julia && echo $HDF5_DIR")
    assert output.split() == ["patched", "hello", "1", "copied", "/usr/local/hdf5"]


def program(project, needs, code, compiler="cc", libraries=""):
    """Return a component that links a C program against its dependency."""
    makefile = f"user: user.c\n\t{compiler} $< -o $@ {libraries}\ninstall:\n\tinstall -D user $(PREFIX)/bin/user\n"
    files = {"user.c": f"#include <stdio.h>\n{code}", "Makefile": makefile}
    return custom_component(project, "user", files, needs=toml([needs]))


# These turn off optimization and optional parts, to keep the builds short.
FFTW = """[components.fftw]
block = "fftw"
source = { apt-source = "fftw3" }
options = { toolchain.CFLAGS = "-O0", disable_static = true, disable_doc = true }
"""
OPENBLAS = """[components.openblas]
block = "openblas"
source = { apt-source = "openblas" }
packages.build = ["liblapack-dev"]  # Debian's source takes LAPACK from this package
options.make_opts = ["TARGET=PRESCOTT", "USE_THREAD=0", "COMMON_OPT=-O1", "NO_LAPACKE=1"]
"""
MPICH = """[components.mpich]
block = "mpich"
version = "4.0.2"
source = { apt-source = "mpich" }
packages = { build = ["libhwloc-dev"], run = ["libhwloc15"] }
options.configure_opts = [
    "--with-device=ch3",
    "--enable-fast=O0",
    "--disable-dependency-tracking",
    "--disable-fortran",
    "--disable-maintainer-mode",
    "--disable-static",
]
"""
HDF5 = """[components.hdf5]
block = "hdf5"
version = "1.10.8"
source = { apt-source = "hdf5" }
needs = ["mpich"]
options.configure_opts = ["--enable-cxx", "--enable-parallel"]
args = ["--enable-optimization=none", "--disable-hl", "--disable-static", "--disable-tests", "--disable-tools"]
"""


@pytest.mark.full("blocks")
def test_program_links_fftw(project, docker):
    code = """#include <fftw3.h>
int main(void) {
  double in[4] = {1, 2, 3, 4};
  fftw_complex out[3];
  fftw_execute(fftw_plan_dft_r2c_1d(4, in, out, FFTW_ESTIMATE));
  printf("%s: %g %g", fftw_version, out[0][0], out[2][0]);
}"""
    project.image(FFTW + program(project, "fftw", code, libraries="-lfftw3"))
    assert docker.sh(project.build().tag, "user") == "fftw-3.3.10-sse2: 10 -2"


@pytest.mark.full("blocks")
def test_program_links_openblas_and_its_fortran_library(project, docker):
    code = """#include <cblas.h>
void dgesv_(int *, int *, double *, int *, int *, double *, int *, int *);
int main(void) {
  double a[4] = {2, 0, 0, 4}, b[2] = {6, 8};
  int n = 2, one = 1, pivots[2], info;
  dgesv_(&n, &one, a, &n, pivots, b, &n, &info);
  printf("%g", cblas_ddot(2, b, 1, b, 1));
}"""
    project.image(OPENBLAS + program(project, "openblas", code, libraries="-lopenblas"))
    output = docker.sh(project.build().tag, "user && ldd /usr/local/user/bin/user")
    assert output.startswith("13\t") and "/usr/local/openblas/lib/" in output and "libgfortran.so.5 => /" in output


@pytest.mark.full("blocks")
def test_two_ranks_run_on_mpich(project, docker):
    code = """#include <mpi.h>
int main(void) {
  int one = 1, sum;
  MPI_Init(NULL, NULL);
  MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("%d\\n", sum);
  return MPI_Finalize();
}"""
    project.image(MPICH + program(project, "mpich", code, "mpicc"))
    assert docker.sh(project.build().tag, "mpiexec -n 2 user", "--hostname=localhost") == "2\n2\n"


@pytest.mark.full("blocks")
def test_two_ranks_write_one_file_with_parallel_hdf5(project, docker):
    code = """#include <hdf5.h>
int main(void) {
  MPI_Init(NULL, NULL);
  hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  if (H5Fclose(H5Fcreate("/tmp/a.h5", H5F_ACC_EXCL, H5P_DEFAULT, access)) < 0) return 1;
  return MPI_Finalize();
}"""
    project.image(MPICH + HDF5 + program(project, "hdf5", code, "mpicc", "-lhdf5"))
    script = "mpiexec -n 2 user && head -c 4 /tmp/a.h5 | tail -c 3"
    assert docker.sh(project.build().tag, script, "--hostname=localhost") == "HDF"
