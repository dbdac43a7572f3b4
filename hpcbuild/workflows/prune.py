"""Prunes the cache, and the images that failed builds, `shell` and `--target` leave in an engine."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from hpcbuild.engines.detect import available_engines
from hpcbuild.engines.protocol import Engine
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.prune import prune
from hpcbuild.util.errors import PrerequisiteError
from hpcbuild.workflows.builder.tags import STAGE_REPOSITORY, UNVERIFIED_REPOSITORY

_LONGEST_BUILD = timedelta(days=1)


def run_prune(cache: Cache, days: float) -> tuple[list[str], int]:
    """Return the names of the removed images, and the bytes freed in the cache."""
    with cache.in_use(exclusive=True):
        return _prune_images(cache, days), prune(cache, days)


def _prune_images(cache: Cache, days: float) -> list[str]:
    removed = []
    with suppress(PrerequisiteError):  # a machine with no engine has no images
        for engine in available_engines(cache.root):
            for name in sorted({*cache.temporary_tags(engine.identity), *_old_temporary_tags(engine, days)}):
                if engine.image_id(name):
                    engine.untag(name)
                    removed.append(name)
                cache.forget_temporary_tag(engine.identity, name)
    return removed


def _old_temporary_tags(engine: Engine, days: float) -> list[str]:
    """Find the tags that other caches and earlier releases left. A recent one may belong to a running build."""
    cutoff = datetime.now(UTC) - max(timedelta(days=min(days, 36500)), _LONGEST_BUILD)
    times = engine.tag_times([f"{UNVERIFIED_REPOSITORY}/*", f"{STAGE_REPOSITORY}/*"])
    return [name for name, time in times.items() if time < cutoff]
