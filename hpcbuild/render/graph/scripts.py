"""The helper scripts that rendered stages embed."""

from pathlib import Path

from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.stages import Write

SCRIPTS_DIR = Path(__file__).parents[1] / "scripts"


def script(name: str) -> Write:
    """Return the step that writes a script from render/scripts to the work directory."""
    text = (SCRIPTS_DIR / name).read_text(encoding="utf-8")
    return Write(f"{WORK_DIR}/{name}", text, executable=name.endswith(".pl"))
