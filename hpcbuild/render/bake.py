"""Hands Dockerfiles to `docker buildx bake`."""

import json
import re
from collections.abc import Mapping

from hpcbuild.render.rendering import Rendering

FILE_NAME = "docker-bake.json"


def bake_file(images: Mapping[str, Rendering], platform: str) -> str:
    """A target for each tag. Local sources come from the folder that `--context` writes."""
    targets = {
        re.sub(r"[^\w-]", "_", tag.rpartition("/")[2], flags=re.ASCII): {
            "context": ".",
            # Bake would take these two for the start of a template.
            "dockerfile-inline": rendering.text.replace("${", "$${").replace("%{", "%%{"),
            "target": rendering.order[-1],
            "platforms": [platform],
            "tags": [tag],
        }
        for tag, rendering in images.items()
    }
    return json.dumps({"group": {"default": {"targets": [*targets]}}, "target": targets}, indent=2) + "\n"
