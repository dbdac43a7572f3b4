"""The images that failed builds, `shell` and `--target` leave in an engine."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from hpcbuild.engines.detect import available_engines
from hpcbuild.engines.docker import Docker
from hpcbuild.engines.protocol import Engine
from hpcbuild.sources.cache import Cache
from hpcbuild.util.errors import PrerequisiteError
from hpcbuild.workflows.builder.tags import STAGE_REPOSITORY, UNVERIFIED_REPOSITORY

_LONGEST_BUILD = timedelta(days=1)


def prune_images(cache: Cache, days: float) -> list[str]:
    """Remove them, and return their names. The caller holds the cache's exclusive lock."""
    removed = []
    with suppress(PrerequisiteError):  # a machine with no engine has no images
        for engine in available_engines(cache.root):
            for name in sorted({*cache.temporary_tags(engine.identity), *_unrecorded(engine, days)}):
                if engine.image_id(name):
                    engine.untag(name)
                    removed.append(name)
                cache.forget_temporary_tag(engine.identity, name)
    return removed


def _unrecorded(engine: Engine, days: float) -> list[str]:
    """Those of other caches and earlier releases. A recent one may belong to a build that is still running."""
    if not isinstance(engine, Docker):
        return []
    limit = datetime.now(UTC) - max(timedelta(days=min(days, 36500)), _LONGEST_BUILD)
    tagged = engine.tag_times([f"{UNVERIFIED_REPOSITORY}/*", f"{STAGE_REPOSITORY}/*"])
    return [name for name, time in tagged.items() if time < limit]
