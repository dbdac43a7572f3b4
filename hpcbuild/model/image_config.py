"""The parts of an image's configuration that decide how a job starts it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class ImageConfig:
    entrypoint: Sequence[str] = ()
    cmd: Sequence[str] = ()
    workdir: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)  # known only for an image in Docker or Podman

    @classmethod
    def from_oci(cls, config: Any) -> Self:
        """Convert the JSON form that Docker and OCI use. Raise ValueError if it is malformed."""
        if not isinstance(config, Mapping):
            raise ValueError("the image configuration is not an object")
        entrypoint, cmd = config.get("Entrypoint") or [], config.get("Cmd") or []
        workdir, labels = config.get("WorkingDir") or "", config.get("Labels") or {}
        if not (
            isinstance(entrypoint, list)
            and isinstance(cmd, list)
            and isinstance(labels, Mapping)
            and all(isinstance(text, str) for text in (*entrypoint, *cmd, workdir))
        ):
            raise ValueError("the image configuration has a value of the wrong type")
        labels = {name: str(value) for name, value in labels.items()}
        return cls(entrypoint=tuple(entrypoint), cmd=tuple(cmd), workdir=workdir or None, labels=labels)
