"""The key under which the cache keeps each source.

`build --offline` must find what an earlier release's `fetch` stored, so every name in a key is spelled out here, and
renaming a class or a field changes no key.
"""

from collections.abc import Callable, Sequence

from hpcbuild.model.sources import AptSource, Conda, Git, OsPackages, Pin, Pypi, Url, Wheels
from hpcbuild.model.stages import Stage
from hpcbuild.plan.model import Plan
from hpcbuild.render.graph.sources import file_name


class _Record:
    def __init__(self, kind: str, **fields: object) -> None:
        self._text = f"{kind}({', '.join(f'{name}={value!r}' for name, value in fields.items())})"

    def __repr__(self) -> str:
        return self._text


def cache_key(stage: Stage, plan: Plan, base_id: Callable[[str], str]) -> object:
    """All that decides the content of a stage's source. The cache hashes its repr()."""
    source, system = stage.source, (plan.base.distro.name, plan.table.platform)
    match source:
        case Url() | Pypi() if source.sha256:
            return source.sha256, file_name(source)
        case Url():
            return _Record("Url", url=source.url, sha256=None, debian=source.debian), system
        case Pypi():
            return _Record("Pypi", name=source.name, version=source.version, sha256=None, wheel=source.wheel), system
        case Git():
            return source.commit
        case Conda():
            return stage.install_at, source.wanted, plan.table.platform
        case Wheels() if source.pins:
            return _pins(source.pins), system
        case Wheels():
            return _Record("Wheels", requirements=source.requirements, pins=()), system
        case AptSource():
            package = {"name": source.name, "version": source.version, "sha256": source.sha256, "distro": source.distro}
            return _Record("AptSource", **package, patched=source.patched, pins=_pins(source.pins)), system
        case OsPackages():
            return _Record("OsPackages", names=source.names), base_id(stage.image)
    raise AssertionError(f"{source} is not downloaded")


def _pins(pins: Sequence[Pin]) -> tuple[_Record, ...]:
    return tuple(_Record("Pin", name=pin.name, version=pin.version, file=pin.file, sha256=pin.sha256) for pin in pins)
