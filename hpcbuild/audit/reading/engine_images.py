"""Reads an image in an engine. If the layer cache has most of its layers, only the others are exported."""

from contextlib import suppress

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.formats.bounded_reader import CorruptError
from hpcbuild.audit.reading.archives import open_decompressed, read_layer, translate_read_errors
from hpcbuild.audit.reading.images import parse_config
from hpcbuild.audit.reading.layer_cache import LayerCache
from hpcbuild.audit.tree import Tree
from hpcbuild.engines.layers import LayeredImage
from hpcbuild.engines.protocol import Engine
from hpcbuild.util.temporary import temporary_directory


def read_changed_layers(engine: Engine, name: str, image: LayeredImage, layers: LayerCache) -> Artifact | None:
    """Return the image, or None if the whole image must be exported."""
    missing = {diff_id for diff_id in image.diff_ids if not layers.get(diff_id)}
    if missing == {*image.diff_ids}:
        return None
    if missing:
        with temporary_directory() as directory, suppress(OSError):  # the full export needs less disk space
            for file in engine.save_layers(image, missing, directory):
                with suppress(CorruptError), translate_read_errors(), file.open("rb") as stream:
                    layer = Tree()
                    layers.add(read_layer(open_decompressed(stream), layer), layer)
    tree = Tree()
    for diff_id in image.diff_ids:
        # A layer is stored under the digest of what was read, so one that was exported wrongly is still missing.
        if not (cached := layers.get(diff_id)):
            return None
        tree.apply(cached)
    return Artifact(name, tree, parse_config(image.config), platform=image.platform)
