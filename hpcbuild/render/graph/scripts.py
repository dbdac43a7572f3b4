"""The helper scripts that rendered stages embed."""

from pathlib import Path

from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.stages import Write

SCRIPTS = Path(__file__).parents[1] / "scripts"


def script(name: str) -> Write:
    """The step that puts one of render/scripts in the work folder."""
    return Write(f"{WORK_DIR}/{name}", (SCRIPTS / name).read_text(encoding="utf-8"), executable=name.endswith(".pl"))
