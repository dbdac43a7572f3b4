"""Layers that use every feature of the format, and helpers that compare two readings of an image."""

import json
import os
import random
import tarfile
from pathlib import Path

from hpcbuild.audit.tree import OTHER_FILE
from tests.support.archives import Link, Owned, tar
from tests.support.servers import sha256

PROGRAM = Path("/bin/sh").resolve()
CONFIG = {"Env": ["PATH=/bin", "EMPTY="], "Labels": {"a": "b"}, "WorkingDir": "/opt"}


def large_layer(seed):
    entries = {"opt": None, "opt/data": random.Random(seed).randbytes(8 << 20), "opt/program": PROGRAM}
    entries |= {"opt/removed.so": PROGRAM, "opt/hidden/old.so": PROGRAM, "opt/becomes-file/inner": b"1"}
    return tar(entries | {"opt/becomes-directory": b"1", "etc/ld.so.conf": b"/opt\n"})


def small_layer(text):
    return tar(
        {
            "opt/.wh.removed.so": b"",
            "opt/hidden/.wh..wh..opq": b"",
            "opt/hidden/z.so": PROGRAM,
            "opt/hidden/a.so": Link("opt/hidden/z.so", tarfile.LNKTYPE),
            "opt/becomes-file": b"2",
            "opt/becomes-directory/": None,
            "opt/becomes-directory/link": Link("../program"),
            "opt/corrupt.so": PROGRAM.read_bytes()[:100],
            "opt/private": Owned(None, 0o750, 1000, 100),
            "opt/private/script": Owned(b"#!/bin/sh\n", 0o700, 1000, 100),
            "opt/private/data": Owned(b"1", 0o640, 1000, 100),
            "opt/static.a": b"!<arch>\n",
            os.fsdecode(b"etc/caf\xe9.conf"): b"\xff\0",
            f"etc/{'long' * 50}.conf": b"long",
            "./etc/ld.so.conf": text.encode(),
        }
    )


def diff_id(layer):
    return f"sha256:{sha256(layer)}"


def image_archive(layers):
    """Return an archive that every engine can load."""
    rootfs = {"type": "layers", "diff_ids": [*map(diff_id, layers)]}
    history = [{"created": "2020-01-01T00:00:00Z"} for _ in layers]
    image = {"os": "linux", "architecture": "amd64", "config": CONFIG, "rootfs": rootfs, "history": history}
    config, named = json.dumps(image).encode(), [(f"{sha256(layer)}.tar", layer) for layer in layers]
    manifest = [{"Config": f"{sha256(config)}.json", "Layers": [name for name, _ in named]}]
    return tar({**dict(named), f"{sha256(config)}.json": config, "manifest.json": json.dumps(manifest).encode()})


def contents(artifact):
    """Return everything that a rule can see."""

    def walk(directory):
        for name in artifact.tree.names(directory):
            path, node = artifact.tree.resolve(f"{directory}/{name}", follow=False)
            yield from (
                [(path, node.permissions), *walk(path)]
                if isinstance(node, dict)
                else [(path, (node, node is OTHER_FILE))]
            )

    return artifact.name, dict(walk("")), artifact.config, artifact.corruption
