"""Creates a starter project."""

import os
from pathlib import Path

from hpcbuild.config.project import Project, Settings
from hpcbuild.config.schemas import json_schema
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import read_text, write_text

_STARTER = Path(__file__).parents[1] / "starter"


def create_project(directory: Path) -> list[Path]:
    """Return the new files. Nothing is written if any of them already exists."""
    templates = [path for path in sorted(_STARTER.rglob("*")) if path.is_file()]
    files = {directory / path.relative_to(_STARTER): read_text(path) for path in templates}
    files[directory / "images/schema.json"] = json_schema(Project(directory, Settings()), "image")
    for file in files:
        conflicts = [parent for parent in file.parents if parent.exists() and not parent.is_dir()]
        if conflict := next(iter(conflicts), os.path.lexists(file) and file):
            raise ConfigError(f"{conflict} already exists", "Pass a new directory: hpcbuild init DIRECTORY")
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        write_text(file, text)
    return [*files]
