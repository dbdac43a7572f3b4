"""Loads an image file with all that it extends, and merges them into one."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcbuild.config.documents import Document, SchemaError, normalize_key, read_document
from hpcbuild.config.image_file import BOOTSTRAP, SOURCE_SELECTORS, ImageTable
from hpcbuild.config.overrides import overrides_document
from hpcbuild.config.project import SHIPPED, Project
from hpcbuild.cuda.toolkits import TOOLKIT
from hpcbuild.model.distros import parse_cuda_version, parse_distro
from hpcbuild.util.errors import ConfigError, HpcbuildError
from hpcbuild.util.files import display_path
from hpcbuild.util.limits import MAX_NESTED_FILES

Data = dict[str, Any]

# These describe one file, and say nothing true of an image that extends it.
_NOT_INHERITED = ("extends", "description", "status")
# With a fault in one of these, nothing can be said of the other keys.
_FOUNDATIONS = {(), ("base",), ("extends",), ("platform",), ("schema",)}


@dataclass(frozen=True)
class Image:
    name: str
    table: ImageTable
    documents: tuple[Document, ...]  # the most basic first
    files: tuple[Path, ...]  # likewise
    errors: tuple[SchemaError, ...]  # the table lacks what they are in, and the planner reports them with its own

    @property
    def invalid_components(self) -> set[str | int]:
        """The components that have a fault."""
        return {key[1] for fault in self.errors for key in fault.keys if key[1:] and key[0] == "components"}

    def mentions(self, *key: str) -> int:
        return sum(_depth(document.data, key) == len(key) for document in self.documents)

    def location(self, *key: str) -> str:
        """Where a key was last set."""
        return max(reversed(self.documents), key=lambda document: _depth(document.data, key)).location(key)

    @contextmanager
    def at(self, *key: str) -> Iterator[None]:
        """Put the key's place before the message of any error."""
        try:
            yield
        except HpcbuildError as error:
            raise type(error)(f"{self.location(*key)}: {error.message}", error.hint) from None


def load_image(project: Project, image: str, overrides: Sequence[str] = ()) -> Image:
    path = project.image_path(image, Path())
    errors: list[SchemaError] = []
    layers, files = _with_ancestors(project, path, errors)
    merged: Data = {}
    for _, table in layers:
        merged = _merge({key: merged[key] for key in merged if key not in _NOT_INHERITED}, table)
    documents = [document for document, _ in layers]
    if overrides:
        document = overrides_document(overrides)
        if "extends" in document.data:
            raise ConfigError("--set cannot change `extends`", "Write an image file that extends the other.")
        merged = _merge(merged, _sound_part(document, errors))
        documents.append(document)
    return Image(image_name(path), ImageTable.model_validate(merged), tuple(documents), tuple(files), tuple(errors))


def image_name(path: Path) -> str:
    """As an engine takes it."""
    return "-".join(re.findall(r"[a-z0-9]+(?:[._][a-z0-9]+)*", path.stem.lower())) or "image"


def _sound_part(document: Document, errors: list[SchemaError]) -> ImageTable:
    """Less each key or component that has a fault, so that the rest can be judged too."""
    try:
        return document.validate(ImageTable)
    except SchemaError as error:
        faulty = {tuple(key[: 2 if key[:1] == ("components",) else 1]) for key in error.keys}
        if faulty & _FOUNDATIONS:
            raise
        errors.append(error)
    data = {normalize_key(key): value for key, value in document.data.items() if (normalize_key(key),) not in faulty}
    tables = data.get("components", {})
    data["components"] = {name: tables[name] for name in tables if ("components", name.lower()) not in faulty}
    return replace(document, data=data).validate(ImageTable)


def _with_ancestors(
    project: Project, path: Path, errors: list[SchemaError]
) -> tuple[list[tuple[Document, ImageTable]], list[Path]]:
    layers: list[tuple[Document, ImageTable]] = []
    seen: list[Path] = []
    while True:
        if path.resolve() in seen:
            circle = " -> ".join(map(display_path, [*seen, path.resolve()]))
            raise ConfigError(f"`extends` goes round in a circle: {circle}", "Remove one of them.")
        if len(seen) == MAX_NESTED_FILES:
            raise ConfigError(
                f"{display_path(seen[0])}: `extends` goes more than {MAX_NESTED_FILES} deep", "Join some of the files."
            )
        seen.append(path.resolve())
        document = read_document(path)
        table = _sound_part(document, errors)
        layers.insert(0, (document, table))
        if table.extends is None:
            return layers, seen[::-1]
        try:
            parent = project.image_path(table.extends, path.parent)
        except ConfigError as error:
            raise ConfigError(f"{document.location(['extends'])}: {error.message}", error.hint) from None
        # A project's own mpi-cuda.toml may extend the shipped one that it hides.
        shipped = SHIPPED / "images" / parent.name
        path = shipped if parent.resolve() == path.resolve() and shipped.exists() else parent


def _merge(old: Data, layer: ImageTable) -> Data:
    new = layer.model_dump(by_alias=True, exclude_unset=True)
    base = old.get("base", {})
    components = dict(old.get("components", {}))
    if layer.base.image == BOOTSTRAP != base.get("image"):
        # The same distro, plain; a toolkit that the old base brought is installed instead.
        distro = parse_distro(base.get("image", ""))
        if cuda := base.get("cuda") or parse_cuda_version(base.get("image", "")):
            components[TOOLKIT] = {"version": cuda}
        base = {"distro": base.get("distro") or (distro and distro.name)}
    elif layer.base.image not in (None, base.get("image")):
        base = {}
    if layer.base.cuda or parse_cuda_version(layer.base.image or ""):
        components.pop(TOOLKIT, None)
    for name, component in new.get("components", {}).items():
        if component and components.get(name):
            components[name] = _less_stale_source(components[name], component)
    if layer.on:  # machines bring their own SM list
        old = {**old, "sm": None}
    return _overlay({**old, "base": base, "components": components}, new)


def _less_stale_source(old: Data, new: Data) -> Data:
    """Drop the part of an inherited source that a new version, kind or ref makes untrue."""
    given = new.get("source") or {}
    source = dict(old.get("source") or {})
    if new.get("version") not in (None, old.get("version")) or given.keys() & SOURCE_SELECTORS:
        source = {}
    if "ref" in given:
        source.pop("commit", None)
    return {**old, "source": source or None}


def _overlay(old: Data, new: Data) -> Data:
    merged = dict(old)
    for key, value in new.items():
        both_tables = isinstance(value, dict) and isinstance(old.get(key), dict)
        merged[key] = _overlay(old[key], value) if both_tables else value
    return merged


def _depth(data: Any, key: Sequence[str]) -> int:
    """How many parts of the key the data has."""
    names = (
        [name for name in data if normalize_key(name) == normalize_key(key[0])]
        if key and isinstance(data, dict)
        else []
    )
    return 1 + _depth(data[names[0]], key[1:]) if names else 0
