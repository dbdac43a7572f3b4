"""One module for each source kind in config.image_file.SOURCE_KINDS. Each defines a class named `Handler`.

Only this package tests the class of a source. Rendering imports these modules, so they import HTTP clients and other
slow libraries inside the methods that fetch.
"""

from collections.abc import Iterable
from importlib import import_module

from hpcbuild.config.image_file import SOURCE_KINDS
from hpcbuild.model.sources import Local, Source
from hpcbuild.model.stages import Stage
from hpcbuild.sources.handler import SourceHandler

_handler_classes: dict[type[Source], type[SourceHandler[Source]]] = {}


def handler_for(source: Source | None) -> SourceHandler[Source]:
    """Return a source's handler. A stage or component without a source gets the default behaviour."""
    source = source or Source()
    if type(source) not in _handler_classes:
        _handler_classes[type(source)] = _find_handler_class(source)
    return _handler_classes[type(source)](source)


def path_sources(stages: Iterable[Stage]) -> dict[str, Local]:
    """Return the sources that are files on this machine, by stage name."""
    return {stage.name: files for stage in stages if (files := handler_for(stage.source).local_files)}


def load_handler_class(kind: str) -> type[SourceHandler[Source]]:
    handler_class: type[SourceHandler[Source]] = import_module(f"{__name__}.{kind}").Handler
    return handler_class


def is_same_kind(source: Source, other: Source) -> bool:
    return type(handler_for(source)) is type(handler_for(other))


def _find_handler_class(source: Source) -> type[SourceHandler[Source]]:
    for handler_class in map(load_handler_class, SOURCE_KINDS):
        if isinstance(source, handler_class.source_class):
            return handler_class
    return SourceHandler
