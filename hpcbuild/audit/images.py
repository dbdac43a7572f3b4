"""Puts an image together from a Docker or OCI archive, whose parts come in any order."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from hpcbuild.audit.archives import NotAnArchive, add_member, as_damage, decompressed, members
from hpcbuild.audit.bounded_reader import CorruptError
from hpcbuild.audit.subject import Config, Subject
from hpcbuild.audit.tree import Tree, absolute
from hpcbuild.util.errors import ConfigError

_PART = re.compile(
    r"/(blobs/sha\d+/[0-9a-f]+|[^/]+/layer\.tar|(sha256:)?[0-9a-f]{64}(\.tar(\.\w+)?)?|[^/]+\.(json|tar(\.\w+)?))"
)
_LARGEST_DOCUMENT = 16 << 20


@dataclass
class Parts:
    documents: dict[str, Any] = field(default_factory=dict)
    layers: dict[str, Tree] = field(default_factory=dict)
    damage: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)  # a layer that is there twice is stored once

    def add(self, path: str, stream: IO[bytes]) -> None:
        try:
            with as_damage():
                content = decompressed(stream)
                head = content.peek(262)
                if head.lstrip()[:1] in (b"{", b"[") and not head.endswith(b"ustar"):
                    self.documents[path] = json.loads(content.read(_LARGEST_DOCUMENT))
                    return
                tree = self.layers[path] = Tree()
                for member, file in members(content):
                    add_member(tree, member, file)
        except (CorruptError, RecursionError) as damage:
            self.damage[path] = str(damage)

    @property
    def is_image(self) -> bool:
        return any(path.startswith("/blobs/") or path.endswith("/layer.tar") for path in self.layers) or any(
            key in json.dumps(self.documents.get(name))
            for name, key in (("/manifest.json", '"Layers"'), ("/index.json", '"manifests"'))
        )

    def assemble(self, name: str, platform: str) -> Subject:
        try:
            config_path, layer_paths = self._choose(name, platform)
            config = _config(self._document(config_path).get("config") or {})
        except (CorruptError, AttributeError, KeyError, TypeError, ValueError, RecursionError) as fault:
            cause = str(fault) if isinstance(fault, CorruptError) else "its manifest is not one of Docker's or OCI's"
            return Subject(name, Tree(), damage={name: cause})
        tree, damage = Tree(), {}
        for path in (self.links.get(path, path) for path in layer_paths):
            tree.apply(self.layers.get(path, Tree()))
            if path in self.damage or path not in self.layers:
                damage[f"layer {path[1:]}"] = self.damage.get(path, "the archive lacks it")
        return Subject(name, tree, config, damage)

    def _choose(self, name: str, platform: str) -> tuple[str, list[str]]:
        if "/manifest.json" in self.documents:
            found = [(entry["Config"], entry["Layers"] or []) for entry in self.documents["/manifest.json"]]
            images = [(absolute(config), [*map(absolute, layers)]) for config, layers in found]
        else:
            images = list(self._listed_in(self._document("/index.json")))
        by_config = dict(images)
        platforms = {path: _platform(self._document(path)) for path in by_config}
        real = [path for path in by_config if platforms[path] != "unknown/unknown"]  # those are attestations
        fitting = real if len(real) == 1 else [path for path in real if platforms[path] == platform]
        if not real:
            raise CorruptError("it holds no image")
        if len(fitting) != 1:
            held = ", ".join(platforms[path] for path in real)
            raise ConfigError(
                f"{name} holds {len(real)} images ({held})", "Pick one with --platform, or save one alone."
            )
        return fitting[0], by_config[fitting[0]]

    def _listed_in(self, index: Any) -> Iterator[tuple[str, list[str]]]:
        # An index may list platforms that were never pulled.
        for document in filter(None, (self.documents.get(_blob(entry)) for entry in index["manifests"])):
            if "manifests" in document:
                yield from self._listed_in(document)
            else:
                yield _blob(document["config"]), [*map(_blob, document["layers"])]

    def _document(self, path: str) -> Any:
        if path not in self.documents:
            raise CorruptError(f"{path[1:]}: {self.damage.get(path, 'the archive lacks it')}")
        return self.documents[path]


def read_archive(name: str, stream: IO[bytes], platform: str) -> Subject:
    """An image's archive, or a plain one of files. Only its end tells which."""
    parts, tree, damage = Parts(), Tree(), {}
    try:
        with as_damage():
            for member, content in members(decompressed(stream)):
                path = absolute(member.name)
                if not _PART.fullmatch(path) or member.isdir():
                    add_member(tree, member, content)
                elif content:
                    parts.add(path, content)
                else:
                    directory = posixpath.dirname(path) if member.issym() else "/"
                    parts.links[path] = absolute(posixpath.join(directory, member.linkname))
    except NotAnArchive:
        raise
    except CorruptError as fault:
        damage = {name: str(fault)}
    if not parts.is_image:
        return Subject(name, tree, damage=damage)
    return Subject(name, Tree(), damage=damage) if damage else parts.assemble(name, platform)


def _blob(descriptor: Any) -> str:
    return "/blobs/" + str(descriptor["digest"]).replace(":", "/")


def _platform(config: Any) -> str:
    return f"{config.get('os')}/{config.get('architecture')}"


def _config(data: Any) -> Config:
    return Config(
        env={name: value for name, _, value in (entry.partition("=") for entry in data.get("Env") or ())},
        labels={name: str(value) for name, value in (data.get("Labels") or {}).items()},
        workdir=str(data.get("WorkingDir") or "/"),
    )
