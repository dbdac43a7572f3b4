"""Finds an engine that works."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hpcbuild.engines.protocol import Engine
from hpcbuild.engines.table import ENGINES
from hpcbuild.util.errors import BuildError, ConfigError, PrerequisiteError

NAMES = tuple(ENGINES)


def _connect(name: str, cache: Path) -> Engine:
    return ENGINES[name].load().connect(cache)


def _working(names: Sequence[str], cache: Path, *, to_build: bool) -> Iterator[Engine]:
    lacks = []
    for name in names:
        try:
            engine = _connect(name, cache)
            if to_build:
                engine.require_builder()
                engine.require_access(cache)
        except PrerequisiteError as lack:
            lacks.append(lack)
        else:
            yield engine
    if len(lacks) == len(names) == 1:
        raise lacks[0]
    if len(lacks) == len(names):
        raise PrerequisiteError(
            "\n  ".join(["no engine works here:", *(f"{lack.message}. {lack.hint}" for lack in lacks)])
        )


def available_engines(cache: Path) -> Iterator[Engine]:
    return _working([*ENGINES], cache, to_build=False)


def find_build_engine(name: str | None, cache: Path) -> Engine:
    return next(_working([name] if name else [*ENGINES], cache, to_build=True))


def find_engine_with_image(reference: str, name: str | None, cache: Path) -> Engine:
    """The first that has this image. A file is Apptainer's."""
    with_tags = [key for key, entry in ENGINES.items() if entry.capabilities.tags]
    if reference.endswith(".sif") or Path(reference).is_file():
        if not Path(reference).is_file():
            raise ConfigError(f"there is no file '{reference}'", "Check the path.")
        if name in with_tags:
            raise ConfigError(f"{name} cannot run the file {reference}", "Leave out --engine.")
        with Path(reference).open("rb") as file:
            if b"SIF_MAGIC" not in (head := file.read(64)) and not head.startswith(b"hsqs"):
                raise ConfigError(
                    f"{reference} is not a SIF file", "Name a SIF file, or an image of Docker's or Podman's."
                )
        for_files = [key for key in ENGINES if key not in with_tags]
        return next(_working([name] if name else for_files, cache, to_build=False))
    asked = []
    for engine in _working([name] if name else with_tags, cache, to_build=False):
        if engine.image_id(reference):
            return engine
        asked.append(engine)
    if "@sha256:" in reference:  # a digest can mean only one image, so pulling it is no guess
        if reason := asked[0].pull(reference, None):
            raise BuildError(f"cannot pull {reference}: {reason}", "Check the name, and log in.")
        return asked[0]
    places = " or ".join(engine.name for engine in asked)
    raise ConfigError(f"there is no file '{reference}', and no such image in {places}", "Build it, or pull it.")
