"""What all stages of one image know in common: where each component's files are, and its environment."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from hpcbuild.lock.lockfile import Lock
from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.sources import Source
from hpcbuild.model.stages import SOURCE_DIR, Copy, Env, Mount, Run, Stage, Step, component_of
from hpcbuild.plan.model import Component, Plan
from hpcbuild.render.graph.environment import from_table
from hpcbuild.render.graph.packages import install
from hpcbuild.render.graph.scripts import script
from hpcbuild.render.graph.sources import SourceStages
from hpcbuild.util.quoting import Shell, command

_SYSTEM_PREFIXES = ("/opt", "/usr", "/usr/local")


class Layout:
    def __init__(self, plan: Plan, format: str, *, resolved: Lock | None = None) -> None:
        self.plan = plan
        self.resolved = resolved
        self.has_cache = format == "docker"
        self.sources = SourceStages(plan, can_download=format == "docker")
        self.built = [component for component in plan.components.values() if component.is_built]
        self.sharing = _sharing_a_prefix(self.built)
        self.exported: dict[str, list[Env]] = {}  # what each recipe's own blocks put in the environment
        self.stages: list[Stage] = []

    def mount(self, stage: str, source: Source, install_at: str = "") -> Mount:
        """Add a source's stage, for one step to read."""
        self.stages.append(self.sources.stage(stage, source, install_at))
        # Each of a component's sources has its own mount point, since their steps may be combined.
        return Mount(
            stage, SOURCE_DIR, f"{WORK_DIR}/in{stage.removeprefix(component_of(stage)).removeprefix('.source')}"
        )

    def output(self, component: Component) -> str:
        """The folder that holds just this component's files."""
        return f"{WORK_DIR}/out/{component.name}" if component.name in self.sharing else component.prefix

    def copies(self, components: Iterable[Component], stage: str | None = None) -> list[Copy]:
        return [
            Copy(stage or component.name, self.output(component), component.prefix, component.name in self.sharing)
            for component in components
            if component.is_built
        ]

    def refusing_clashes(self) -> list[Step]:
        """For a stage that has all the components that share a prefix."""
        lists = [f"{c.prefix}/share/hpcbuild/{c.name}.files" for c in self.built if c.name in self.sharing]
        compare = Run([command(Shell(f"sh {WORK_DIR}/share.sh compare"), *lists)])
        return [script("share.sh"), compare] if len(lists) > 1 else []

    def environments(self, components: Iterable[Component]) -> list[Env]:
        return [
            env for c in components for env in (Env(paths=c.paths), *self.exported.get(c.name, []), from_table(c.env))
        ]

    def install(self, components: Iterable[Component]) -> list[Run]:
        return install(
            self.plan.base.distro, [name for c in components for name in (*c.packages.build, *c.packages.run)]
        )


def _sharing_a_prefix(components: list[Component]) -> set[str]:
    """Those whose prefix is, holds or lies in another's, or is the system's. Only what they write is theirs."""
    owners: dict[str, list[str]] = {}
    for component in components:
        owners.setdefault(component.prefix, []).append(component.name)
    sharing: set[str] = set()
    for prefix, names in owners.items():
        parents = [str(parent) for parent in PurePosixPath(prefix).parents if str(parent) not in _SYSTEM_PREFIXES]
        outer = [name for parent in parents for name in owners.get(parent, [])]
        if len(names) > 1 or outer or prefix in _SYSTEM_PREFIXES:
            sharing.update(names, outer)
    return sharing
