"""Runs the commands of several pages in order, with the real mpi-cuda-prebuilt image and the tutorial's program."""

import re

import pytest

from tests.support.pages import commands, files

pytestmark = pytest.mark.full
# These commands either name an image or file that only the reader has, or repeat a full build from tests/images.
SKIPPED = re.compile(
    r"any/image|image\.tar|\.whl|--engine apptainer|--format singularity --context|trainer:|solver:v1|cosign\.key"
)


def test_documented_commands_work_in_order(fleet):
    seat, site = fleet.seat("docker"), fleet.site
    cluster = fleet.seat("apptainer")
    (cluster.root / "solver.sif").symlink_to(seat.root / "solver.sif")
    for path, text in (files("tutorial") | files("clusters")).items():
        seat.write(path, text)
    seat.write("recipe.py", f"Stage0 += baseimage(image='{fleet.registry.base}')")
    seat.write("Dockerfile", f"FROM {fleet.registry.base}\nENV GREETING=hello\n")
    seat.write("images/solver.toml", f"sm = [70, 80]\n{files('README')['images/solver.toml']}")
    seat.write("hpcbuild.toml", 'registry = "hpcbuild-test"')  # avoids overwriting the user's tags
    for page in ("README", "audit", "engines", "clusters", "locks", "any-image"):
        for argv in (argv for argv in commands(page) if not SKIPPED.search(" ".join(argv))):
            argv = [f"hpcbuild-test/{item}" if item.startswith("solver:") else item for item in argv]
            if argv[0] in ("build", "lock"):
                argv += site.network if "recipe.py" in argv else site.flags
            output = (cluster if argv == ["test", "solver.sif"] else seat).run(*argv).out
            site.images += [item for item in output.split() if argv[0] == "build" and ":" in item]
    assert {"app.toml", "solver.sif", "solver.sqsh", "job.sh"} <= {path.name for path in seat.root.iterdir()}
    assert "solver 1" in cluster.start("solver.sif", "solver", "--version")
