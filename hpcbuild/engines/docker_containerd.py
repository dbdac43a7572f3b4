"""Exports single layers from Docker's containerd image store, whose blobs the built-in builder serves by digest."""

import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from hpcbuild.engines.layers import LayeredImage, is_small_part
from hpcbuild.util import process
from hpcbuild.util.errors import BuildError

_PARALLEL_DOWNLOADS = 4  # most of the time for a small layer is the start of buildx
_CLIENT_ERRORS = (1, 125)  # any other status means that a signal stopped the client


def save_layers(builder: str, image: LayeredImage, wanted: Collection[str], directory: Path) -> list[Path]:
    with suppress(LookupError, ValueError):
        # In this store, an image's ID is the digest of its manifest or index.
        manifest = json.loads(_download(builder, directory, image.id).read_bytes())
        while "manifests" in manifest:
            matching = [entry for entry in manifest["manifests"] if _platform(entry) in (None, image.platform)]
            manifest = json.loads(_download(builder, directory, matching[0]["digest"]).read_bytes())
        blobs = dict(zip(image.diff_ids, manifest["layers"], strict=True))
        if is_small_part(sum(blobs[layer]["size"] for layer in wanted), sum(blob["size"] for blob in blobs.values())):
            with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool, process.terminate_all_on_signal():
                digests = [blobs[layer]["digest"] for layer in wanted]
                return [*pool.map(partial(_download, builder, directory), digests)]
    return []


def _platform(descriptor: Any) -> str | None:
    platform = descriptor.get("platform")
    return f"{platform['os']}/{platform['architecture']}" if platform else None


def _download(builder: str, directory: Path, digest: str) -> Path:
    """Raise LookupError if buildx is too old, has no record of any build, or cannot find the blob."""
    file = directory / digest.encode().hex()
    # The empty name selects the latest build record. The blob does not have to belong to it.
    command = ["docker", "buildx", "history", "inspect", "attachment", f"--builder={builder}", "--", "", digest]
    status = process.run_unchecked(["sh", "-c", 'exec "$@" >"$0"', file, *command]).returncode
    if status in _CLIENT_ERRORS:
        raise LookupError(digest)
    if status:
        raise BuildError(f"the export of the blob {digest} was interrupted")
    return file
