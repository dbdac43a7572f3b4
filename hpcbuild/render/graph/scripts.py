"""The helper scripts that rendered stages use."""

from pathlib import Path

from hpcbuild.model.stages import Write

SCRIPTS_DIR = Path(__file__).parents[1] / "scripts"
# The scripts that rebuild whatever a local source directory contains from a build on the host.
LOCAL_SOURCE_SCRIPTS = ("local-source.sh", "make.pl")


def script(name: str) -> Write:
    return Write.script(SCRIPTS_DIR / name)
