"""Passes each of an image's requirements to its reader, and adds the resulting components to the image."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from hpcbuild.config.extends import Image
from hpcbuild.config.image_file import ComponentTable
from hpcbuild.config.requirements.collector import Collector
from hpcbuild.config.requirements.components import with_components
from hpcbuild.config.requirements.entries import Location, parse_requirement
from hpcbuild.config.requirements.urls import strip_credentials
from hpcbuild.model.requirements import Requirements
from hpcbuild.util.errors import ConfigError

# The module for each file name. Any other file is in pip's format.
_READERS = {
    r"uv\.lock": "uv_lock",
    r"pylock(\..+)?\.toml": "pylock",
    r".*\.toml": "pyproject",
    r".*\.ya?ml": "environment_yml",
}
_UNSUPPORTED_FILES = {
    r"poetry\.lock": "Run `poetry export -o requirements.txt`, and use that file.",
    r"pipfile(\.lock)?": "Run `pipenv requirements > requirements.txt`, and use that file.",
    r"pdm\.lock": "Run `pdm export -o requirements.txt`, and use that file.",
    r"setup\.(py|cfg)": 'To install the project with its dependencies, add a component with build = "pip".',
    r"(.*\.)?conda-lock\.ya?ml|pixi\.(lock|toml)": "Use an environment.yml, which `hpcbuild lock` pins.",
}


def read_image(
    image: Image, environment: Mapping[str, str], environment_files: Sequence[tuple[str, Path]]
) -> tuple[Image, Requirements]:
    collector = Collector(environment)
    for url in image.table.pip_indexes:
        collector.add_extra_index(url, Location(image.location("pip-indexes")))
    for text in image.table.pip:
        with collector.at(location := _pip_location(image, text)):
            collector.add(parse_requirement(collector.without_credentials(text, location)), location)
    for path in image.table.requirements:
        with collector.errors.collect():
            with image.at("requirements"):
                reader = _reader_for(path)
            import_module(f"{__package__}.{reader}").read(path, collector)
    for name, path in environment_files:
        from hpcbuild.config.requirements.environment_yml import read_for_component

        with collector.errors.collect():
            with image.at("components", name, "source"):
                _reader_for(path)
            image = _with_variables(image, name, read_for_component(path, collector))
    collector.finish()
    image, extras = with_components(image, collector)
    try:
        collector.errors.raise_if_any()
    except ConfigError as error:
        raise ConfigError(strip_credentials(error.message), error.hint) from None
    return image, replace(collector.requirements(), extras=extras)


def _pip_location(image: Image, text: str) -> Location:
    """Return the location of an item of `pip`. A path in it is relative to the image file that has the item."""
    for document in reversed(image.documents):
        for key, value in document.data.items():
            if key.lower().endswith("pip") and isinstance(value, list) and text in value:
                return Location(document.location([key]), document.directory)
    return Location(image.location("pip"), image.files[-1].parent)


def _reader_for(path: Path) -> str:
    if path.is_dir():
        raise ConfigError(
            f"{path} is a directory",
            'Specify a file, such as its pyproject.toml. To install the project, add a component with build = "pip".',
        )
    if not path.exists():
        raise ConfigError(f"{path} does not exist", "Correct the path, which is relative to the image file.")
    name = path.name.lower()
    for pattern, hint in _UNSUPPORTED_FILES.items():
        if re.fullmatch(pattern, name):
            raise ConfigError(f"the format of {path.name} is not supported", hint)
    return next((module for pattern, module in _READERS.items() if re.fullmatch(pattern, name)), "requirements_txt")


def _with_variables(image: Image, name: str, variables: Mapping[str, str]) -> Image:
    """Add an environment file's variables to a component. The component's own `env` takes precedence."""
    component = image.table.components[name] or ComponentTable()
    components = {**image.table.components, name: component.model_copy(update={"env": {**variables, **component.env}})}
    return replace(image, table=image.table.model_copy(update={"components": components}))
