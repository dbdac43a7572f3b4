"""Writes a build context that an engine can build without hpcbuild."""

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
    rendering: Rendering,
    directory: Path,
    recipe_directory: Path | None,
    extra_files: Mapping[str, str],
    warn: local.Warn,
) -> None:
    """Write the build context atomically. `extra_files` maps file names to their contents.

    `recipe_directory` is the directory of a plain HPCCM recipe, whose steps may copy any file in it.
    """
    cache = Cache.locate()
    try:
        if directory.exists() and any(directory.iterdir()):
            raise ConfigError(f"{directory} is not empty", "Remove it, or specify a different directory.")
        with temporary_directory(directory.absolute().parent) as parent:
            context = parent / "context"
            context.mkdir()
            if recipe_directory:
                local.copy(Local(recipe_directory, whole=True), context, cache, warn)
            for file, text in {rendering.file_name: rendering.text, **rendering.context_files, **extra_files}.items():
                (context / file).parent.mkdir(exist_ok=True)
                (context / file).write_text(text, encoding="utf-8")
            for stage in rendering.required_stages:
                if files := handler_for(stage.source).local_files:
                    target = (context if rendering.format == "docker" else parent) / context_directory(stage.name)
                    target.mkdir(parents=True)
                    local.copy(files, target, cache, warn)
                    if rendering.format == "singularity":
                        create_tar(target, context / f"{context_directory(stage.name)}.tar")
            context.replace(directory)
    except OSError as error:
        raise ConfigError(
            f"cannot write {directory}: {error.strerror}", "Specify a directory in a writable location."
        ) from None
