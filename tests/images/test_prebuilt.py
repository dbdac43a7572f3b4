"""Builds mpi-cuda-prebuilt and hugectr-cache from their real packages and sources."""

import pytest

from tests.support.site import SUPPORT

pytestmark = pytest.mark.full("prebuilt")
SM = ("--sm", "70,80")
LIBRARIES = "libhwloc libibverbs libmpi libpmix libucp"
PROGRAMS = {
    "mpicc": ("c", "#include <mpi.h>\nint main(void) { return MPI_Init(0, 0) || MPI_Finalize(); }"),
    "mpicxx": (
        "cc",
        "#include <mpi.h>\n#include <iostream>\nint main() { MPI_Init(0, 0); std::cout << 1; return MPI_Finalize(); }",
    ),
    "mpifort": ("f90", "use mpi_f08\ncall MPI_Init()\ncall MPI_Finalize()\nend"),
}


@pytest.fixture(scope="module")
def prebuilt(site):
    return site.hpcbuild_image("mpi-cuda-prebuilt", *SM)


def test_cuda_support_is_built_and_enabled(docker, prebuilt):
    parameters = docker.sh(prebuilt, "ompi_info --parsable --all")
    assert "opal_built_with_cuda_support:value:true" in parameters
    assert "opal_cuda_support:value:true" in parameters
    assert '":cuda:ib:rdmacm:cma"' in docker.sh(prebuilt, "ucx_info -b | grep 'uct_MODULES'")


def test_cuda_support_check_fails_with_the_conda_default_parameters(project, docker, prebuilt):
    step = "RUN echo 'opal_cuda_support = 0' >>/usr/local/openmpi/etc/openmpi-mca-params.conf"
    checks = project.run("test", docker.derive(prebuilt, step, project.root), "--json", code=1).json["checks"]
    assert [check["name"] for check in checks if check["status"] == "failed"] == ["openmpi: CUDA support"]


def test_each_library_has_one_copy_and_shadows_no_distro_library(docker, prebuilt):
    paths = docker.sh(prebuilt, f"for name in {LIBRARIES}; do find / -xdev -type f -name $name.so*; done").split()
    assert [path.split("/")[3] for path in paths] == ["hwloc", "ucx", "openmpi", "openmpi", "ucx"]
    assert "/usr/local" not in docker.sh(prebuilt, "ldd /usr/bin/ssh /usr/bin/apt /usr/bin/python3")


def test_checks_pass_for_any_user(docker, prebuilt):
    output = docker.sh(prebuilt, "hpcbuild test --here", "--read-only", "--user=4321", "--shm-size=1g")
    assert "10 passed, 0 failed" in output


def test_mpi_wrappers_call_the_compilers_of_the_image(project, docker):
    flags = ("--stage=devel", "--set=components.openmpi.fortran=true")
    devel = project.build(*SM, *flags, image="mpi-cuda-prebuilt").tag
    commands = docker.sh(devel, f"for wrapper in {' '.join(PROGRAMS)}; do $wrapper --showme:command; done")
    assert commands.split() == ["gcc", "g++", "gfortran"]
    for wrapper, (suffix, text) in PROGRAMS.items():
        docker.sh(devel, f"cat >a.{suffix} <<'END'\n{text}\nEND\n{wrapper} a.{suffix} && mpirun-pair ./a.out")


def test_conda_packages_resolve_without_a_lock_file_and_can_share_a_prefix(project, docker, prebuilt):
    """The engine has just received the same packages for other prefixes, and must not reuse those files."""
    project.image(
        """[components]
hwloc = { version = "2.13.0", source = "conda", prefix = "/opt/mpi" }
ucx = { version = "1.22.0", source = "conda", prefix = "/opt/mpi" }
openmpi = { version = "5.0.11", source = "conda", prefix = "/opt/mpi" }"""
    )
    assert "passed  openmpi: two ranks over UCX" in project.build().err


def test_hugectr_cache_has_code_only_for_the_sm_list(project, docker):
    outcome = project.build("--json", image="hugectr-cache")
    [image] = outcome.json["images"]
    cubins = {file["path"]: file["cubins"] for file in image["audit"]["files"]}
    assert (cubins["/usr/local/gpu-cache/lib/libgpu_cache.so"], image["audit"]["findings"]) == (["70", "80"], [])
    assert "passed  openmpi: two ranks over UCX" in outcome.err
    assert docker.sh(outcome.tag, "! gpu-cache-check 2>&1").startswith("error: no NVIDIA driver here")


def test_gpu_cache_check_detects_wrong_keys_and_values_from_a_stand_in(project, docker):
    """Test only the check program, because HugeCTR's kernels require a GPU."""
    script = """gcc -w -shared -fPIC /gpu/runtime.c -o /runtime.so
nvcc -w -std=c++17 -shared -Xcompiler -fPIC -cudart shared /gpu/gpu_cache.cu -o /cache.so -lgpu_cache
for FAULT in none value key; do FAULT=$FAULT LD_PRELOAD='/runtime.so /cache.so' gpu-cache-check 2>&1; echo $?; done"""
    devel = project.build("--stage=devel", image="hugectr-cache").tag
    assert docker.sh(devel, script, f"--volume={SUPPORT}/stand_ins/gpu:/gpu:ro").splitlines() == [
        *("1024 keys read back, and 1024 others missed", "0"),
        *(f"error: wrong value for key {1023 * 1000003 + 17}", "1"),
        *("error: 1025 keys missed, expected 1024", "1"),
    ]


def test_rendered_dockerfile_builds_without_hpcbuild(project, docker):
    project.run("render", "mpi-cuda-prebuilt", *SM, "--context", "out", *docker.base_flags)
    image = docker.plain_build(project.root / "out")
    assert "10 passed, 0 failed" in docker.sh(image, "hpcbuild test --here", "--shm-size=1g")
