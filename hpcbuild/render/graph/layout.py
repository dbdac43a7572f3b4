"""The state that all stages of an image share: the location of each component's files, and its environment."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from hpcbuild.lock.lockfile import Lock
from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.sources import Source
from hpcbuild.model.stages import SOURCE_DIR, Copy, Env, Mount, Run, Stage, Step, component_of
from hpcbuild.plan.model import Component, Plan
from hpcbuild.render.graph.environment import env_from_table
from hpcbuild.render.graph.packages import install
from hpcbuild.render.graph.scripts import script
from hpcbuild.render.graph.sources import SourceStages
from hpcbuild.util.quoting import Shell, command

_SYSTEM_PREFIXES = ("/opt", "/usr", "/usr/local")


class Layout:
    def __init__(self, plan: Plan, format: str, *, resolved: Lock | None = None) -> None:
        self.plan = plan
        self.resolved = resolved
        self.has_layer_cache = format == "docker"
        self.sources = SourceStages(plan, can_download=format == "docker")
        self.built_components = [component for component in plan.components.values() if component.is_built]
        self.with_shared_prefix = _components_with_shared_prefix(self.built_components)
        self.exported_env: dict[str, list[Env]] = {}  # the variables that each recipe's blocks set
        self.stages: list[Stage] = []

    def mount(self, stage: str, source: Source, install_at: str = "") -> Mount:
        """Add the fetch stage of a source, and return the mount through which a step reads it."""
        self.stages.append(self.sources.stage(stage, source, install_at))
        # Each of a component's sources has its own mount point, because their steps may be combined.
        return Mount(
            stage, SOURCE_DIR, f"{WORK_DIR}/in{stage.removeprefix(component_of(stage)).removeprefix('.source')}"
        )

    def output_directory(self, component: Component) -> str:
        """Return the directory that contains only this component's files."""
        return f"{WORK_DIR}/out/{component.name}" if component.name in self.with_shared_prefix else component.prefix

    def copies(self, components: Iterable[Component], stage: str | None = None) -> list[Copy]:
        """Return steps that copy each built component to its prefix, from `stage` or else from its own stage."""
        return [
            Copy(
                stage or component.name,
                self.output_directory(component),
                component.prefix,
                component.name in self.with_shared_prefix,
            )
            for component in components
            if component.is_built
        ]

    def file_conflict_check(self) -> list[Step]:
        """Return steps that fail if two components with a shared prefix install the same file.

        They must run in a stage that contains all of those components.
        """
        file_lists = [
            f"{c.prefix}/share/hpcbuild/{c.name}.files"
            for c in self.built_components
            if c.name in self.with_shared_prefix
        ]
        compare = Run([command(Shell(f"sh {WORK_DIR}/share.sh compare"), *file_lists)])
        return [script("share.sh"), compare] if len(file_lists) > 1 else []

    def environments(self, components: Iterable[Component]) -> list[Env]:
        return [
            env
            for c in components
            for env in (Env(paths=c.paths), *self.exported_env.get(c.name, []), env_from_table(c.env))
        ]

    def install(self, components: Iterable[Component]) -> list[Run]:
        """Return the step that installs the components' OS packages, if they have any."""
        return install(
            self.plan.base.distro, [name for c in components for name in (*c.packages.build, *c.packages.run)]
        )


def _components_with_shared_prefix(components: list[Component]) -> set[str]:
    """Return the components whose prefix equals, contains or is inside another's, or is a system directory.

    Such a prefix cannot be copied as a whole, because only the files that the component's build writes belong to it.
    """
    owners: dict[str, list[str]] = {}
    for component in components:
        owners.setdefault(component.prefix, []).append(component.name)
    with_shared_prefix: set[str] = set()
    for prefix, names in owners.items():
        parents = [str(parent) for parent in PurePosixPath(prefix).parents if str(parent) not in _SYSTEM_PREFIXES]
        enclosing = [name for parent in parents for name in owners.get(parent, [])]
        if len(names) > 1 or enclosing or prefix in _SYSTEM_PREFIXES:
            with_shared_prefix.update(names, enclosing)
    return with_shared_prefix
