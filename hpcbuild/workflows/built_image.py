"""Finds a built image in an engine, and reads from it."""

from hpcbuild.checks.runners import ContainerRunner
from hpcbuild.checks.sizes import Sizes, measure_sizes
from hpcbuild.checks.suite import read_manifest
from hpcbuild.engines.detect import find_engine_with_image
from hpcbuild.engines.protocol import Engine
from hpcbuild.model.manifest import Manifest
from hpcbuild.sources.cache import Cache


def engine_with_image(reference: str, engine: str | None) -> Engine:
    return find_engine_with_image(reference, engine, Cache.locate().root)


def container_of(reference: str, engine: str | None) -> ContainerRunner:
    """Return a runner for reading files from the image. It has no GPUs."""
    return ContainerRunner(engine_with_image(reference, engine), reference)


def measure_image(reference: str, engine: str | None) -> tuple[Manifest, Sizes]:
    container = container_of(reference, engine)
    manifest = read_manifest(container)
    return manifest, measure_sizes(container, manifest)
