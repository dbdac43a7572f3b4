"""Measures the size of each component in a built image."""

from dataclasses import dataclass

from hpcbuild.checks.runners import CheckRunner
from hpcbuild.model.manifest import Manifest, ManifestComponent
from hpcbuild.util.errors import BuildError
from hpcbuild.util.quoting import quote

_TOTAL = "2>/dev/null | tail -n 1 | cut -f 1"


@dataclass(frozen=True)
class Sizes:
    components: dict[str, int | None]  # None for a component that the base image provides
    total: int

    @property
    def rest(self) -> int:
        """The size of the base image and the OS packages."""
        return self.total - sum(size or 0 for size in self.components.values())


def measure_sizes(runner: CheckRunner, manifest: Manifest) -> Sizes:
    installed = [component for component in manifest.components if not component.in_base]
    commands = [*map(_size_command, installed), f"du -bs --exclude=/dev --exclude=/proc --exclude=/sys / {_TOTAL}"]
    result = runner.run("\n".join(f"size=$({command}); echo ${{size:-0}}" for command in commands), 600)
    if result.returncode:
        raise BuildError(f"cannot measure {runner.name}: {result.stderr.strip()}")
    *sizes, total = map(int, result.stdout.split())
    measured = dict(zip([component.name for component in installed], sizes, strict=True))
    return Sizes({component.name: measured.get(component.name) for component in manifest.components}, total)


def _size_command(component: ManifestComponent) -> str:
    if component.shares_prefix:
        return f"cat {quote(component.file_list)} 2>/dev/null | tr '\\n' '\\0' | du -bc --files0-from=- {_TOTAL}"
    return f"du -bs {quote(component.prefix)} {_TOTAL}"
