"""Adds the components that requirements stand for to an image."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from hpcbuild.config.documents import Document, normalize_key
from hpcbuild.config.extends import Image
from hpcbuild.config.image_file import ComponentTable
from hpcbuild.config.requirements.collector import Collector
from hpcbuild.config.requirements.entries import Location
from hpcbuild.config.requirements.projects import PythonProject
from hpcbuild.util.errors import ConfigError


def with_components(image: Image, collector: Collector) -> tuple[Image, dict[str, tuple[str, ...]]]:
    """Return the image with the collected components, and the extras that are requested of each."""
    for table, location in collector.conda_components:
        taken = {name for name, own in image.table.components.items() if own and own.source}
        with collector.errors.collect():
            image = _with_component(image, _unused_name("conda", taken), table, location)
    names: dict[object, str] = {
        _identity({"path": own.source.path}, own.subdir): name
        for name, own in image.table.components.items()
        if own and own.source and own.source.path and own.build in ("pip", None)
    }
    first_locations: dict[str, Location] = {}
    extras: defaultdict[str, set[str]] = defaultdict(set)
    for project, requested_extras, location in sorted(collector.projects, key=lambda item: _order(item[0])):
        identity, name = _identity(project.source, project.subdir), f"pip-{project.name}"
        with collector.errors.collect():
            if identity not in names:
                if project.is_named and name in first_locations:
                    raise ConfigError(
                        f"{location}: {project.name} has another source at {first_locations[name]}",
                        "Remove one of these requirements.",
                    )
                name = _unused_name(name, first_locations)
                table = {"source": dict(project.source), "build": "pip", "subdir": project.subdir}
                image = _with_component(image, name, table, location)
                names[identity], first_locations[name] = name, location
            if image.table.components[names[identity]]:
                extras[names[identity]] |= {canonicalize_name(extra) for extra in requested_extras}
    return image, {name: tuple(sorted(extras[name])) for name in sorted(extras) if extras[name]}


def _order(project: PythonProject) -> tuple[bool, str]:
    """Declared names come before guessed ones, and the order of the lines has no effect on any name."""
    return not project.is_named, "" if project.is_named else str(_identity(project.source, project.subdir))


def _identity(source: Any, subdir: str | None) -> object:
    if "path" in source:
        return source["path"] / (subdir or "")
    return source.get("url") or source["git"].removesuffix(".git"), source.get("ref") or source.get("commit"), subdir


def _unused_name(name: str, taken: Collection[str]) -> str:
    return next(unused for n in count(1) if (unused := name if n == 1 else f"{name}-{n}") not in taken)


def _with_component(image: Image, name: str, table: dict[str, Any], location: Location) -> Image:
    """Add a component as if a parent image defined it, so that the image's files can change or remove it."""
    document = Document(str(location), Path(), {"components": {name: table}})
    component: ComponentTable | None = document.validate(ComponentTable, under=["components", name])
    if component and name in image.table.components:
        own = image.table.components[name]
        changes = {key: getattr(own, key) for key in own.model_fields_set} if own else {}
        if own and own.source:
            changes["subdir"] = own.subdir
        component = own and component.model_copy(update={**changes, "env": component.env | own.env})
    # The last document is the location of a component that no document has.
    *parents, last = image.documents
    if not any("components" in map(normalize_key, other.data) for other in image.documents):
        last = replace(last, data={**last.data, "components": {}})
    return replace(
        image,
        table=image.table.model_copy(update={"components": {**image.table.components, name: component}}),
        documents=(document, *parents, last),
    )
