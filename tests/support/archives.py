"""Builds layers and image archives without a container engine."""

import gzip
import io
import json
import tarfile
from dataclasses import dataclass

from tests.support.servers import sha256


@dataclass
class Link:
    target: str
    kind: bytes = tarfile.SYMTYPE


@dataclass
class Owned:
    entry: object
    mode: int
    uid: int = 0
    gid: int = 0


def tar(entries):
    """Return a tar archive. Each entry is bytes, the path of a file, a `Link`, or None for a directory.

    It belongs to root and has mode 755, unless it is wrapped in `Owned`.
    """
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, given in entries.items():
            member, data = tarfile.TarInfo(name), b""
            owned = given if isinstance(given, Owned) else Owned(given, 0o755)
            entry, member.mode, member.uid, member.gid = owned.entry, owned.mode, owned.uid, owned.gid
            if entry is None:
                member.type = tarfile.DIRTYPE
            elif isinstance(entry, Link):
                member.type, member.linkname = entry.kind, entry.target
            else:
                data = entry if isinstance(entry, bytes) else entry.read_bytes()
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def _config(architecture="amd64", **config):
    return json.dumps({"os": "linux", "architecture": architecture, "config": config}).encode()


def docker_archive(*layers, **config):
    """Return an archive in the format of Docker before 25. Layers are stored in reverse, as order must not matter."""
    named = {f"{number}/layer.tar": layer for number, layer in enumerate(layers)}
    manifest = json.dumps([{"Config": "config.json", "Layers": list(named)}]).encode()
    return tar({**dict(reversed(named.items())), "config.json": _config(**config), "manifest.json": manifest})


def _gzip(data):
    # The header holds the current time by default, which would change a layer's digest every second.
    return gzip.compress(data, mtime=0)


def oci_files(layers_by_architecture, compress=_gzip):
    """Return the files of an OCI image layout that has one image for each architecture."""
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        files[f"blobs/sha256/{sha256(data)}"] = data
        return {"digest": f"sha256:{sha256(data)}"}

    manifests = [
        blob({"config": blob(_config(architecture)), "layers": [blob(compress(layer)) for layer in layers]})
        for architecture, layers in layers_by_architecture.items()
    ]
    files["index.json"] = json.dumps({"manifests": [blob({"manifests": manifests})]}).encode()
    return files


def findings(outcome):
    """Return the rule, level and path of each finding in the output of `audit --json`."""
    return {(finding["rule"], finding["level"], finding["path"]) for finding in outcome.json["findings"]}
