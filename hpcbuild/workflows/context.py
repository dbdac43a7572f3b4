"""Writes a build context that an engine can build without hpcbuild."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hpcbuild.model.sources import Local
from hpcbuild.model.stages import context_directory
from hpcbuild.render.rendering import Rendering
from hpcbuild.sources import local
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.kinds import path_sources
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import create_tar
from hpcbuild.util.temporary import temporary_directory

# The build context of a plain HPCCM recipe, and the paths in it to copy.
RecipeFiles = tuple[Path, Sequence[Path]]


def write_context(
    rendering: Rendering,
    directory: Path,
    recipe_files: RecipeFiles | None,
    extra_files: Mapping[str, str],
    warn: local.Warn,
) -> None:
    """Write the build context atomically. `extra_files` maps file names to their contents."""
    cache = Cache.locate()
    try:
        if directory.exists() and any(directory.iterdir()):
            raise ConfigError(f"{directory} is not empty", "Remove it, or specify a different directory.")
        with temporary_directory(directory.absolute().parent) as parent:
            context = parent / "context"
            context.mkdir()
            if recipe_files:
                _copy_paths(*recipe_files, context, cache, warn)
            for file, text in {rendering.file_name: rendering.text, **rendering.context_files, **extra_files}.items():
                (context / file).parent.mkdir(exist_ok=True)
                (context / file).write_text(text, encoding="utf-8")
            for stage, files in path_sources(rendering.required_stages).items():
                target = (context if rendering.format == "docker" else parent) / context_directory(stage)
                target.mkdir(parents=True)
                local.copy(files, target, cache, warn)
                if rendering.format == "singularity":
                    create_tar(target, context / f"{context_directory(stage)}.tar")
            context.replace(directory)
    except OSError as error:
        raise ConfigError(
            f"cannot write {directory}: {error.strerror}", "Specify a directory in a writable location."
        ) from None


def _copy_paths(root: Path, paths: Sequence[Path], context: Path, cache: Cache, warn: local.Warn) -> None:
    for path in paths:
        target = context / (path if (root / path).is_dir() else path.parent)
        target.mkdir(parents=True, exist_ok=True)
        local.copy(Local(root / path, whole=True), target, cache, warn)
    context.chmod(0o755)
