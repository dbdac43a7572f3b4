"""The table of engines and their capabilities. The CLI imports it at start-up, so it loads each class on demand."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcbuild.engines.protocol import Engine


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    format: str  # "docker" for a Dockerfile, or "singularity" for a definition file
    tags: bool = False  # has a store of named images (tag, push, export, config); otherwise an image is a SIF file
    layer_cache: bool = False  # reuses the stages of earlier builds
    registry_cache: bool = False  # imports and exports its layer cache through a registry
    remote_builders: bool = False  # can hand a build to another builder
    network_isolation: bool = False  # can build with --network none


@dataclass(frozen=True)
class EngineEntry:
    class_path: str  # MODULE:CLASS
    capabilities: Capabilities

    def load(self) -> "type[Engine]":
        module, _, name = self.class_path.partition(":")
        engine_class: type[Engine] = getattr(import_module(module), name)
        return engine_class


# In order of preference.
ENGINES = {
    "docker": EngineEntry(
        "hpcbuild.engines.docker:Docker",
        Capabilities(
            format="docker",
            tags=True,
            layer_cache=True,
            registry_cache=True,
            remote_builders=True,
            network_isolation=True,
        ),
    ),
    "podman": EngineEntry(
        "hpcbuild.engines.podman:Podman",
        Capabilities(format="docker", tags=True, layer_cache=True, registry_cache=True, network_isolation=True),
    ),
    "apptainer": EngineEntry("hpcbuild.engines.apptainer:Apptainer", Capabilities(format="singularity")),
}
