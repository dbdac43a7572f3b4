"""Pushes a verified image, or reuses the one that the registry has for the same plan hash."""

from collections.abc import Callable, Sequence

from hpcbuild.engines.oci import OciEngine
from hpcbuild.engines.registry import Registry
from hpcbuild.model.references import repository_of
from hpcbuild.util.activity import activity


def _hash_tag(tags: Sequence[str], hashed: str) -> str:
    return f"{repository_of(tags[0])}:plan-{hashed}"


def reuse_pushed_image(registry: Registry, tags: Sequence[str], hashed: str) -> str | None:
    """If the registry has this plan's image, give it the tags, and return its digest."""
    digest = registry.digest(_hash_tag(tags, hashed))
    for tag in tags:
        if digest and registry.digest(tag) != digest:
            registry.copy(repository_of(tags[0]), digest, tag)
    return digest


def push_image(
    engine: OciEngine, image: str, tags: Sequence[str], hashed: str, info: Callable[[str], None]
) -> dict[str, str]:
    digests = {}
    for tag in tags:
        info(f"pushing {tag}")
        with activity(f"pushing {tag}"):
            digests[tag] = engine.push(tag)
    engine.tag(image, _hash_tag(tags, hashed))
    try:
        engine.push(_hash_tag(tags, hashed))
    finally:
        engine.untag(_hash_tag(tags, hashed))
    return digests
