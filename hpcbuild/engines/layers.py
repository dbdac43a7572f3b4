"""The layers of an image in an engine. No engine has a command that exports one layer, so each has its own method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class LayeredImage:
    id: str
    platform: str
    diff_ids: Sequence[str]  # the digest of each uncompressed layer, lowest first
    config: Mapping[str, Any]  # with keys such as Env and Labels

    @classmethod
    def from_inspection(cls, details: Mapping[str, Any]) -> Self | None:
        """Convert the output of `image inspect`, which has the same keys in Docker and Podman."""
        if not (diff_ids := (details.get("RootFS") or {}).get("Layers")):
            return None
        image, platform = details["Id"].removeprefix("sha256:"), f"{details['Os']}/{details['Architecture']}"
        return cls(f"sha256:{image}", platform, diff_ids, details.get("Config") or {})


def is_small_part(size: int, image_size: int) -> bool:
    """Return whether to export layers separately. That needs temporary files, and can be slower for each byte."""
    return size <= image_size / 4
