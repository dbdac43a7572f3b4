"""Reads an image's Python requirements on the host, with no engine and no network. Each format has a module."""

from collections.abc import Mapping
from pathlib import Path

from hpcbuild.config.extends import Image
from hpcbuild.config.requirements.metadata import declared_metadata
from hpcbuild.config.values import conda_files
from hpcbuild.model.requirements import Requirements

__all__ = ["declared_metadata", "read_requirements"]


def read_requirements(image: Image, environment: Mapping[str, str]) -> tuple[Image, Requirements]:
    """Merge the keys `pip`, `requirements` and `pip-indexes`, and the environment files of conda sources.

    The returned image has a component for each requirement that does not come from an index or a wheel's URL.
    `environment` has the values of PEP 508 markers, which decide whether such a requirement applies.
    """
    table = image.table
    environment_files: list[tuple[str, Path]] = [
        (name, path)
        for name, component in table.components.items()
        if component and component.source
        for path in conda_files(component.source.conda or ())
    ]
    if not (table.pip or table.requirements or table.pip_indexes or environment_files):
        return image, Requirements()
    from hpcbuild.config.requirements.image import read_image  # imports the slow parts of `packaging`

    return read_image(image, environment, environment_files)
