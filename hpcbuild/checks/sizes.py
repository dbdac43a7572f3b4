"""How much of a finished image each component takes."""

from dataclasses import dataclass

from hpcbuild.checks.runners import CheckRunner
from hpcbuild.model.manifest import Manifest, ManifestComponent
from hpcbuild.util.errors import BuildError
from hpcbuild.util.quoting import quote

_TOTAL = "2>/dev/null | tail -n 1 | cut -f 1"


@dataclass(frozen=True)
class Sizes:
    components: dict[str, int | None]  # None for one that the base brings
    total: int

    @property
    def rest(self) -> int:
        """The base and its OS packages."""
        return self.total - sum(size or 0 for size in self.components.values())


def measure(place: CheckRunner, manifest: Manifest) -> Sizes:
    own = [component for component in manifest.components if not component.in_base]
    commands = [*map(_measuring, own), f"du -bs --exclude=/dev --exclude=/proc --exclude=/sys / {_TOTAL}"]
    done = place.run("\n".join(f"size=$({command}); echo ${{size:-0}}" for command in commands), 600)
    if done.returncode:
        raise BuildError(f"cannot measure {place.name}: {done.stderr.strip()}")
    *sizes, total = map(int, done.stdout.split())
    measured = dict(zip([component.name for component in own], sizes, strict=True))
    return Sizes({component.name: measured.get(component.name) for component in manifest.components}, total)


def _measuring(component: ManifestComponent) -> str:
    if component.shares_prefix:
        return f"cat {quote(component.file_list)} 2>/dev/null | tr '\\n' '\\0' | du -bc --files0-from=- {_TOTAL}"
    return f"du -bs {quote(component.prefix)} {_TOTAL}"
