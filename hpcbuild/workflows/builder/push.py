"""Pushes a verified image, or reuses the one that the registry has for the same plan hash."""

from collections.abc import Callable, Sequence

from hpcbuild.engines.protocol import Engine
from hpcbuild.engines.registry import Registry
from hpcbuild.model.references import repository_of
from hpcbuild.util.activity import activity


def _hash_tag(tags: Sequence[str], plan_hash: str) -> str:
    return f"{repository_of(tags[0])}:plan-{plan_hash}"


def reuse_pushed_image(registry: Registry, tags: Sequence[str], plan_hash: str) -> str | None:
    """If the registry has an image with this plan hash, point the tags at it, and return its digest."""
    digest = registry.digest(_hash_tag(tags, plan_hash))
    for tag in tags:
        if digest and registry.digest(tag) != digest:
            registry.copy(repository_of(tags[0]), digest, tag)
    return digest


def push_image(
    engine: Engine, image: str, tags: Sequence[str], plan_hash: str, info: Callable[[str], None]
) -> dict[str, str]:
    """Push each tag, and then the tag of the plan hash, by which later builds find the image."""
    digests = {}
    for tag in tags:
        info(f"pushing {tag}")
        with activity(f"pushing {tag}"):
            digests[tag] = engine.push(tag)
    engine.tag(image, _hash_tag(tags, plan_hash))
    try:
        engine.push(_hash_tag(tags, plan_hash))
    finally:
        engine.untag(_hash_tag(tags, plan_hash))
    return digests
