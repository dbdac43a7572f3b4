"""Writes a folder that an engine can build with no hpcbuild."""

from collections.abc import Mapping
from pathlib import Path

from hpcbuild.model.sources import Local
from hpcbuild.model.stages import context_directory
from hpcbuild.render.rendering import Rendering
from hpcbuild.sources import local
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.kinds import handler_for
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import create_tar
from hpcbuild.util.temporary import temporary_directory


def write_context(
    rendering: Rendering, directory: Path, beside: Path | None, more: Mapping[str, str], warn: local.Warn
) -> None:
    """`beside` is the folder of a plain recipe, whose steps may copy any file in it. `more` is files by name."""
    cache = Cache.locate()
    try:
        if directory.exists() and any(directory.iterdir()):
            raise ConfigError(f"{directory} is not empty", "Remove it, or name a new folder.")
        with temporary_directory(directory.absolute().parent) as parent:
            draft = parent / "context"
            draft.mkdir()
            if beside:
                local.copy(Local(beside, whole=True), draft, cache, warn)
            for file, text in {rendering.file_name: rendering.text, **more}.items():
                (draft / file).write_text(text, encoding="utf-8")
            for stage in rendering.needed:
                if files := handler_for(stage.source).local_files:
                    copy = (draft if rendering.format == "docker" else parent) / context_directory(stage.name)
                    copy.mkdir(parents=True)
                    local.copy(files, copy, cache, warn)
                    if rendering.format == "singularity":
                        create_tar(copy, draft / f"{context_directory(stage.name)}.tar")
            draft.replace(directory)
    except OSError as error:
        raise ConfigError(f"cannot write {directory}: {error.strerror}", "Name a folder in a writable place.") from None
