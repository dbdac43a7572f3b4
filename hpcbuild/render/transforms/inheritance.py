"""Removes the repetition between stages, by starting each one from the build environment of a dependency."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from hpcbuild.model.stages import TOOLCHAIN_STAGE, Copy, Env, Run, Stage, Step, Workdir
from hpcbuild.plan.pruning import scope_of
from hpcbuild.render.graph.components import setup_stage
from hpcbuild.render.graph.environment import combine
from hpcbuild.render.graph.layout import Layout
from hpcbuild.render.graph.packages import install

_RUNTIME_VARIABLES = ("NVIDIA_DRIVER_CAPABILITIES", "NVIDIA_VISIBLE_DEVICES")
_MIN_INHERITED_ITEMS = 4  # fewer take less space than the header of one more stage
_MAX_INHERITED_LAYERS = 12


def set_search_paths_once(stages: Sequence[Stage], layout: Layout) -> list[Stage]:
    """Put every component on the search paths of the toolchain stage. A stage contains only its own dependencies."""
    components = layout.plan.components.values()
    # An `env` or `build-env` table may name any directory, which other components must not see.
    from_tables = {name for c in components for name in (*c.env, *c.build_env)}
    combined = combine(layout.environments(components), without=from_tables)
    # Only the container runtime reads these, so they cannot affect a build.
    shared = Env({name: value for name, value in combined.values.items() if name in _RUNTIME_VARIABLES}, combined.paths)
    shared_entries = {name: set(entries) for name, entries in shared.paths.items()}
    setup_stages = {setup_stage(name) for name in (*layout.plan.components, "devel")}

    def remove_shared(env: Env) -> Env:
        paths = {
            name: [entry for entry in entries if entry not in shared_entries.get(name, ())]
            for name, entries in env.paths.items()
        }
        values = {name: value for name, value in env.values.items() if shared.values.get(name) != value}
        return Env(values, {name: entries for name, entries in paths.items() if entries})

    def rewrite(stage: Stage) -> Sequence[Step]:
        if stage.name == TOOLCHAIN_STAGE:
            return [*stage.steps, shared]
        if stage.name in setup_stages:
            return [remove_shared(step) if isinstance(step, Env) else step for step in stage.steps]
        return stage.steps

    return [replace(stage, steps=rewrite(stage)) for stage in stages]


@dataclass(frozen=True)
class _Environment:
    """What a setup stage contains before it unpacks its source. A dependent needs all of it too."""

    stage: str
    packages: frozenset[str]
    copies: Mapping[Copy, None]
    env: Env
    layers: int = 0

    @classmethod
    def of(cls, stage: str, steps: Sequence[Step]) -> "_Environment":
        packages = frozenset(name for step in steps if isinstance(step, Run) for name in step.os_packages)
        copies = dict.fromkeys(step for step in steps if isinstance(step, Copy))
        return cls(stage, packages, copies, next(step for step in steps if isinstance(step, Env)))

    @property
    def size(self) -> int:
        return len(self.packages) + len(self.copies) + len(self.env.values) + len(self.env.paths)

    def extends(self, other: "_Environment") -> bool:
        """Whether steps can turn `other` into this one, given that a search path can only grow at its front."""
        return all([*self.env.paths.get(n, ())][-len(entries) :] == entries for n, entries in other.env.paths.items())


_TOOLCHAIN = _Environment(TOOLCHAIN_STAGE, frozenset(), {}, Env())


def inherit_build_environments(stages: Sequence[Stage], layout: Layout) -> list[Stage]:
    """Merge each setup stage into its build stage, except for the part that a dependent starts from.

    A dependent never starts from the build stage, so it does not see what the build has left outside its prefix.
    """
    setups = {stage.name: stage for stage in stages if stage.name.endswith(setup_stage(""))}
    environments: dict[str, _Environment] = {}
    split: dict[str, tuple[Stage, Stage]] = {}  # the shared part and the rest, by the name of the build stage
    for stage in stages:
        if not (setup := setups.get(stage.parent or "")):
            continue
        component = layout.plan.components.get(stage.name)
        steps = [*setup.steps, *stage.steps]
        shared = [*takewhile(lambda step: not isinstance(step, Workdir), setup.steps)]
        if not component:  # devel has no source, and copies the components after its setup stage
            shared = [*shared, *(step for step in stage.steps if isinstance(step, Copy) and step.stage in environments)]
        environment = _Environment.of(setup.name, shared)
        candidates = [environments[n] for n in (component.needs if component else environments) if n in environments]
        if not component:
            # As the final stage, devel would keep the layers of a parent that has the unpruned files.
            pruned = {c.name for c in layout.built_components if stage is stages[-1] and scope_of(layout.plan, c)}
            candidates = [each for each in candidates if pruned.isdisjoint(copy.stage for copy in each.copies)]
            candidates = [each for each in candidates if each.layers <= _MAX_INHERITED_LAYERS]
        parent, own, layers = _derive(environment, _best_parent(environment, candidates), layout)
        environments[stage.name] = replace(environment, layers=layers)
        split[stage.name] = replace(setup, parent=parent, steps=own), replace(stage, steps=_without(steps, shared))

    inherited = {name for setup, _ in split.values() for name in setup.uses}
    result = []
    for stage in stages:
        if stage.name in split:
            setup, rest = split[stage.name]
            merged = replace(rest, parent=setup.parent, steps=[*setup.steps, *rest.steps])
            result += [setup, rest] if setup.name in inherited else [merged]
        elif stage.name not in setups:
            result.append(stage)
    return result


def _without(steps: Sequence[Step], shared: Sequence[Step]) -> list[Step]:
    moved = {id(step) for step in shared if not isinstance(step, Run) or step.os_packages}
    return [step for step in steps if id(step) not in moved]


def _best_parent(environment: _Environment, candidates: Iterable[_Environment]) -> _Environment:
    by_size = sorted(candidates, key=lambda each: each.size, reverse=True)
    return next((c for c in by_size if c.size >= _MIN_INHERITED_ITEMS and environment.extends(c)), _TOOLCHAIN)


def _derive(environment: _Environment, parent: _Environment, layout: Layout) -> tuple[str, list[Step], int]:
    """Return the stage to start from, the steps that add the rest of the environment, and its number of layers."""
    env, inherited = environment.env, parent.env
    steps: list[Step] = [
        *install(layout.plan.base.distro, environment.packages - parent.packages),
        *(copy for copy in environment.copies if copy not in parent.copies),
    ]
    if parent.layers > _MAX_INHERITED_LAYERS and layout.format == "docker":
        # A long chain of dependencies would exceed Docker's layer limit, so copy the parent as a single layer.
        return TOOLCHAIN_STAGE, [Copy(parent.stage, "/", "/", merge=True), env, *steps], len(steps) + 1
    added = {name: entries[: len(entries) - len(inherited.paths.get(name, ()))] for name, entries in env.paths.items()}
    values = {name: value for name, value in env.values.items() if inherited.values.get(name) != value}
    new_env = Env(values, {name: entries for name, entries in added.items() if entries})
    return parent.stage, [*steps, new_env], parent.layers + len(steps)
