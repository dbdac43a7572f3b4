"""A newcomer's way through the docs, with the real mpi-cuda-prebuilt and the tutorial's program."""

import re

import pytest

from tests.support.pages import commands, files

pytestmark = pytest.mark.full
# The first names another's image. The second builds all of the image again, as tests/images does.
LEFT_OUT = re.compile(r"any/image|image\.tar|\.whl|--engine apptainer|--format singularity --context|sbom mpi-cuda:")


def test_the_commands_in_order(fleet):
    seat, site = fleet.seat("docker"), fleet.site
    on_the_cluster = fleet.seat("apptainer")
    (on_the_cluster.root / "solver.sif").symlink_to(seat.root / "solver.sif")
    for path, text in (files("tutorial") | files("clusters")).items():
        seat.write(path, text)
    seat.write("recipe.py", f"Stage0 += baseimage(image='{fleet.registry.base}')")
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
