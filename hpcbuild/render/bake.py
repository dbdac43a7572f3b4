"""Writes a bake file, so that `docker buildx bake` can build the rendered Dockerfiles."""

import json
import re
from collections.abc import Mapping

from hpcbuild.render.rendering import Rendering

FILE_NAME = "docker-bake.json"


def bake_file(images: Mapping[str, Rendering], platform: str) -> str:
    """Return a bake file with one target per tag. Local sources are read from the directory that `--context` writes."""
    targets = {
        re.sub(r"[^\w-]", "_", tag.rpartition("/")[2], flags=re.ASCII): {
            "context": ".",
            # Escape the two sequences that start an interpolation or a directive in a bake file.
            "dockerfile-inline": rendering.text.replace("${", "$${").replace("%{", "%%{"),
            "target": rendering.order[-1],
            "platforms": [platform],
            "tags": [tag],
        }
        for tag, rendering in images.items()
    }
    return json.dumps({"group": {"default": {"targets": [*targets]}}, "target": targets}, indent=2) + "\n"
