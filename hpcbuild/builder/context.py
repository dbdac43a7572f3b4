"""Writes a folder that an engine can build with no hpcbuild."""

from collections.abc import Mapping
from pathlib import Path

from hpcbuild.errors import BadInput
from hpcbuild.files import pack
from hpcbuild.render.fetching import context_folder
from hpcbuild.render.text import Rendering
from hpcbuild.sources import local
from hpcbuild.sources.cache import Cache
from hpcbuild.spec.sources import Local
from hpcbuild.temporary import temporary_directory


def write_context(
    rendering: Rendering, folder: Path, beside: Path | None, more: Mapping[str, str], warn: local.Warn
) -> None:
    """`beside` is the folder of a plain recipe, whose steps may copy any file in it. `more` is files by name."""
    cache = Cache.locate()
    try:
        if folder.exists() and any(folder.iterdir()):
            raise BadInput(f"{folder} is not empty", "Remove it, or name a new folder.")
        with temporary_directory(folder.absolute().parent) as parent:
            draft = parent / "context"
            draft.mkdir()
            if beside:
                local.copy(Local(beside, whole=True), draft, cache, warn)
            for file, text in {rendering.file_name: rendering.text, **more}.items():
                (draft / file).write_text(text, encoding="utf-8")
            for stage in rendering.needed:
                if isinstance(stage.source, Local):
                    copy = (draft if rendering.format == "docker" else parent) / context_folder(stage.name)
                    copy.mkdir(parents=True)
                    local.copy(stage.source, copy, cache, warn)
                    if rendering.format == "singularity":
                        pack(copy, draft / f"{context_folder(stage.name)}.tar")
            draft.replace(folder)
    except OSError as error:
        raise BadInput(f"cannot write {folder}: {error.strerror}", "Name a folder in a writable place.") from None
