"""Loads an image file and the files that it extends, and merges them with the command-line overrides."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcbuild.config.documents import Document, SchemaError, normalize_key, read_document
from hpcbuild.config.image_file import BLOCK, BOOTSTRAP, SOURCE_SELECTORS, ImageTable
from hpcbuild.config.overrides import overrides_document
from hpcbuild.config.project import SHIPPED, Project
from hpcbuild.cuda.toolkits import TOOLKIT_COMPONENT
from hpcbuild.model.distros import parse_cuda_version, parse_distro
from hpcbuild.util.errors import ConfigError, HpcbuildError
from hpcbuild.util.files import display_path
from hpcbuild.util.limits import MAX_NESTED_FILES

Data = dict[str, Any]

# These keys describe a single file, so they do not apply to an image that extends it.
_NON_INHERITED_KEYS = ("extends", "description", "status")
# An error in one of these keys makes it impossible to validate the others. () is the document as a whole.
_FATAL_KEYS = {(), ("base",), ("extends",), ("platform",), ("schema",)}


@dataclass(frozen=True)
class Image:
    """An image file that has been merged with the files that it extends and with any overrides."""

    name: str
    table: ImageTable
    documents: tuple[Document, ...]  # in merge order: the root ancestor first, and any overrides last
    files: tuple[Path, ...]  # the paths of the image files, in the same order
    errors: tuple[SchemaError, ...]  # reported later by the planner; `table` omits the invalid keys

    @property
    def invalid_components(self) -> set[str | int]:
        """The names of the components whose tables have errors."""
        return {key[1] for error in self.errors for key in error.keys if key[1:] and key[0] == "components"}

    def count_definitions(self, *key: str) -> int:
        """Return the number of documents that set a key."""
        return sum(_matching_depth(document.data, key) == len(key) for document in self.documents)

    def location(self, *key: str) -> str:
        """Return the location where a key was last set. If it is never set, use its closest parent table."""
        return max(reversed(self.documents), key=lambda document: _matching_depth(document.data, key)).location(key)

    @contextmanager
    def at(self, *key: str) -> Iterator[None]:
        """Prefix the message of any error that is raised in the block with the key's location."""
        try:
            yield
        except HpcbuildError as error:
            raise type(error)(f"{self.location(*key)}: {error.message}", error.hint) from None


def load_image(project: Project, image: str, overrides: Sequence[str] = ()) -> Image:
    """Load an image by name or path, and apply the KEY=VALUE overrides."""
    path = project.image_path(image, Path())
    errors: list[SchemaError] = []
    layers, files = _load_with_ancestors(project, path, errors)
    merged: Data = {}
    for _, table in layers:
        merged = _merge(project, {key: merged[key] for key in merged if key not in _NON_INHERITED_KEYS}, table)
    documents = [document for document, _ in layers]
    if overrides:
        document = overrides_document(overrides)
        if "extends" in document.data:
            raise ConfigError("--set cannot change `extends`", "Create an image file that sets `extends` instead.")
        merged = _merge(project, merged, _parse_valid_keys(document, errors))
        documents.append(document)
    return Image(image_name(path), ImageTable.model_validate(merged), tuple(documents), tuple(files), tuple(errors))


def image_name(path: Path) -> str:
    """Convert a file's name to an image name that container engines accept."""
    return "-".join(re.findall(r"[a-z0-9]+(?:[._][a-z0-9]+)*", path.stem.lower())) or "image"


def _parse_valid_keys(document: Document, errors: list[SchemaError]) -> ImageTable:
    """Parse a document without its invalid keys and components, so that the rest can still be validated.

    The error that describes the invalid parts is appended to `errors`.
    """
    try:
        return document.validate(ImageTable)
    except SchemaError as error:
        invalid_keys = {tuple(key[: 2 if key[:1] == ("components",) else 1]) for key in error.keys}
        if invalid_keys & _FATAL_KEYS:
            raise
        errors.append(error)
    data = {
        normalize_key(key): value for key, value in document.data.items() if (normalize_key(key),) not in invalid_keys
    }
    tables = data.get("components", {})
    data["components"] = {name: tables[name] for name in tables if ("components", name.lower()) not in invalid_keys}
    return replace(document, data=data).validate(ImageTable)


def _load_with_ancestors(
    project: Project, path: Path, errors: list[SchemaError]
) -> tuple[list[tuple[Document, ImageTable]], list[Path]]:
    """Load an image file and all the files that it extends. Return them and their paths, root ancestor first."""
    layers: list[tuple[Document, ImageTable]] = []
    seen: list[Path] = []
    while True:
        if path.resolve() in seen:
            cycle = " -> ".join(map(display_path, [*seen, path.resolve()]))
            raise ConfigError(
                f"circular dependency between image files: {cycle}", "Remove `extends` from one of these files."
            )
        if len(seen) == MAX_NESTED_FILES:
            raise ConfigError(
                f"{display_path(seen[0])}: `extends` is nested more than {MAX_NESTED_FILES} levels deep",
                "Merge some of the image files.",
            )
        seen.append(path.resolve())
        document = read_document(path)
        table = _parse_valid_keys(document, errors)
        layers.insert(0, (document, table))
        if table.extends is None:
            return layers, seen[::-1]
        try:
            parent = project.image_path(table.extends, path.parent)
        except ConfigError as error:
            raise ConfigError(f"{document.location(['extends'])}: {error.message}", error.hint) from None
        # A project's image file can extend the shipped image with the same name, which it otherwise shadows.
        shipped = SHIPPED / "images" / parent.name
        path = shipped if parent.resolve() == path.resolve() and shipped.exists() else parent


def _merge(project: Project, inherited: Data, layer: ImageTable) -> Data:
    """Merge a layer into the inherited data, and discard the inherited values that it invalidates."""
    new = layer.model_dump(by_alias=True, exclude_unset=True)
    base = inherited.get("base", {})
    components = dict(inherited.get("components", {}))
    if layer.base.image == BOOTSTRAP != base.get("image"):
        # Bootstrap the same distribution. If the inherited base image included CUDA, install it as a component.
        distro = parse_distro(base.get("image", ""))
        if cuda := base.get("cuda") or parse_cuda_version(base.get("image", "")):
            components[TOOLKIT_COMPONENT] = {"version": cuda}
        base = {"distro": base.get("distro") or (distro and distro.name)}
    elif layer.base.image not in (None, base.get("image")):
        base = {}
    if layer.base.cuda or parse_cuda_version(layer.base.image or ""):
        components.pop(TOOLKIT_COMPONENT, None)
    for name, component in new.get("components", {}).items():
        if component and (old := components.get(name)):
            is_new_block = component.get(BLOCK) not in (None, old.get(BLOCK)) and not project.has_option(name, BLOCK)
            components[name] = {} if is_new_block else _without_stale_source(old, component)
    if layer.on:  # the machines' SMs replace the inherited SM list
        inherited = {**inherited, "sm": None}
    return _deep_merge({**inherited, "base": base, "components": components}, new)


def _without_stale_source(inherited: Data, new: Data) -> Data:
    """Remove the parts of an inherited source that a new version, source kind or ref invalidates."""
    new_source = new.get("source") or {}
    source = dict(inherited.get("source") or {})
    if new.get("version") not in (None, inherited.get("version")) or new_source.keys() & SOURCE_SELECTORS:
        source = {}
    if "ref" in new_source:
        source.pop("commit", None)
    return {**inherited, "source": source or None}


def _deep_merge(inherited: Data, new: Data) -> Data:
    """Merge tables recursively. Any other value replaces the inherited one."""
    merged = dict(inherited)
    for key, value in new.items():
        both_tables = isinstance(value, dict) and isinstance(inherited.get(key), dict)
        merged[key] = _deep_merge(inherited[key], value) if both_tables else value
    return merged


def _matching_depth(data: Any, key: Sequence[str]) -> int:
    """Return how many leading parts of the key exist in the data."""
    names = (
        [name for name in data if normalize_key(name) == normalize_key(key[0])]
        if key and isinstance(data, dict)
        else []
    )
    return 1 + _matching_depth(data[names[0]], key[1:]) if names else 0
