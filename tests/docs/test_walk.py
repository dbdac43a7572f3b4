"""A newcomer's way through the docs, with the real mpi-cuda and a CUDA and MPI program of their own."""

import re

import pytest

from tests.support.pages import commands, files

pytestmark = pytest.mark.full
SOLVER = {
    "src/CMakeLists.txt": """cmake_minimum_required(VERSION 3.20)
project(solver CXX CUDA)
find_package(MPI REQUIRED)
add_executable(solver solver.cu)
target_link_libraries(solver MPI::MPI_CXX)
install(TARGETS solver)
""",
    "src/solver.cu": """#include <cstdio>
#include <mpi.h>
__global__ void step() {}
int main(int argc, char **argv) {
  if (argc == 2) return puts("solver 1") < 0;
  MPI_Init(&argc, &argv);
  step<<<1, 1>>>();
  return MPI_Finalize();
}
""",
    "recipe.py": "Stage0 += baseimage(image='{base}')",
}
# The first names another's image. The second builds all of mpi-cuda again, as tests/images does.
LEFT_OUT = re.compile(r"any/image|image\.tar|\.whl|--engine apptainer|--format singularity --context|sbom mpi-cuda:")


def test_the_commands_in_order(fleet):
    seat, site = fleet.seat("docker"), fleet.site
    on_the_cluster = fleet.seat("apptainer")
    (on_the_cluster.root / "solver.sif").symlink_to(seat.root / "solver.sif")
    for path, text in (SOLVER | files("clusters")).items():
        seat.write(path, text.replace("{base}", fleet.registry.base))
    seat.write("images/solver.toml", f"sm = [70, 80]\n{files('README')['images/solver.toml']}")
    seat.write("hpcbuild.toml", 'registry = "hpcbuild-test"')  # so that no tag of the user's own is taken
    for page in ("README", "audit", "engines", "clusters", "locks"):
        for argv in (argv for argv in commands(page) if not LEFT_OUT.search(" ".join(argv))):
            argv = [f"hpcbuild-test/{word}" if word.startswith("solver:") else word for word in argv]
            if argv[0] in ("build", "lock"):
                argv += site.network if "recipe.py" in argv else site.flags
            printed = (on_the_cluster if argv == ["test", "solver.sif"] else seat).run(*argv).out
            site.images += [word for word in printed.split() if argv[0] == "build" and ":" in word]
    assert {"solver.sif", "solver.sqsh", "job.sh"} <= {path.name for path in seat.root.iterdir()}
    assert "solver 1" in on_the_cluster.start("solver.sif", "solver", "--version")
