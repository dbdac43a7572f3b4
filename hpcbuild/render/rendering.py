"""Renders a plan in one of the formats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hpcbuild.lock.lockfile import Lock
from hpcbuild.model.stages import SOURCE_DIR, Copy, Env, ImageConfig, Run, Stage, Workdir, component_of, required_stages
from hpcbuild.plan.model import Plan
from hpcbuild.render.dockerfile import dockerfile
from hpcbuild.render.graph.components import add_component, toolchain_stage
from hpcbuild.render.graph.final_stages import final_stages
from hpcbuild.render.graph.flatten import flatten
from hpcbuild.render.graph.layout import Layout
from hpcbuild.render.graph.packages import installing_offline, repository_stages
from hpcbuild.render.graph.squash import within_layer_limit
from hpcbuild.render.singularity import definition, shell_script
from hpcbuild.sources.kinds import handler_for

FILE_NAMES = {"docker": "Dockerfile", "singularity": "Singularity.def"}


@dataclass(frozen=True)
class Rendering:
    format: str
    text: str
    order: Sequence[str]  # the stages that the engine goes through, with the image's last
    stages: Sequence[Stage] = ()

    @property
    def file_name(self) -> str:
        return FILE_NAMES[self.format]

    @cached_property
    def needed(self) -> list[Stage]:
        return required_stages(self.order[-1], self.stages)

    @cached_property
    def built(self) -> list[Stage]:
        """Those that `hpcbuild build` needs, which brings the sources along and so runs no client."""
        return required_stages(self.order[-1], [replace(s, parent=None) if s.source else s for s in self.stages])

    @cached_property
    def uses(self) -> dict[str, list[str]]:
        """For each component, and base, devel and runtime, the others that it is made from."""
        found: dict[str, set[str]] = {}
        for stage in self.built:
            found.setdefault(component_of(stage.name), set()).update(map(component_of, stage.uses))
        return {owner: sorted(used - {owner}) for owner, used in found.items()}

    @property
    def needs_context(self) -> bool:
        return any(handler_for(stage.source).local_files for stage in self.needed)

    @property
    def config(self) -> ImageConfig | None:
        return next((step for stage in self.stages for step in stage.steps if isinstance(step, ImageConfig)), None)

    @property
    def networked_components(self) -> list[str]:
        """The components whose own steps reach the network."""
        own = [stage for stage in self.needed if stage.name == component_of(stage.name)]
        return [s.name for s in own if any(isinstance(r, Run) and r.network and not r.installs for r in s.steps)]

    def shell_script_of(self, component: str) -> tuple[str, str]:
        """The folder that a component is built in, and its steps as a script."""
        own = [stage for stage in self.stages if component_of(stage.name) == component and not stage.source]
        directory = next(step.path for stage in own for step in stage.steps if isinstance(step, Workdir))
        return directory, shell_script(next(stage.steps for stage in own if stage.name == component))

    def fetching(self, source: Stage, salt: str = "") -> "Rendering":
        """Text that only fetches one source, for an engine to hand over its files. A salt defeats its cache."""
        clients = required_stages(source.name, self.stages)[:-1]
        own = replace(source, source=None, steps=[Env({"HPCBUILD_FETCH": salt} if salt else {}), *source.steps])
        last = Stage("source.export", "Its files alone.", [Copy(source.name, SOURCE_DIR, "/", merge=True)])
        return _written(self.format, [*clients, own, *([last] if self.format == "docker" else [])], source.comment, ())


def render(
    plan: Plan,
    format: str = "docker",
    stage: str = "runtime",
    stop_at: str | None = None,
    *,
    fetched: bool = False,
    offline: bool = False,
    resolved: Lock | None = None,
) -> Rendering:
    """`stop_at` names a component's stage to end with.

    A build that brings every source along is `fetched`, and `offline` if it brings the OS packages too.
    `resolved` is what those sources turned out to be, for the image to carry.
    """
    facts = [
        plan.base.distro.name,
        plan.table.platform,
        plan.cuda and f"CUDA {plan.cuda}",
        plan.sm and f"SM {plan.sm}",
    ]
    header = f"{plan.name}: {', '.join(str(fact) for fact in facts if fact)}.\n"
    header += "Written by hpcbuild. Change the image file and render it again."
    layout = Layout(plan, format, resolved=resolved)
    for component in layout.built:
        add_component(layout, component)
    finals = final_stages(layout, stage)
    stages = [toolchain_stage(plan), *layout.sources.clients.values(), *layout.stages, *finals]
    if offline:
        stages = [*repository_stages(plan), *(installing_offline(each, plan.base.distro) for each in stages)]
    stages = [replace(each, image=plan.base.pinned_reference(each.image)) for each in stages]
    if stop_at:
        own = next(other for other in stages if other.name == component_of(stop_at))
        stages.append(Stage(f"{own.name}.whole", f"{stop_at}, with all it needs.", own.bind_mounts_as_copies, stop_at))
    if format == "docker":
        stages = within_layer_limit(stages)
    handlers = {each.name: handler_for(each.source) for each in stages if each.source}
    from_host = [
        name for name, handler in handlers.items() if handler.local_files or (fetched and not handler.is_inline)
    ]
    written = _written(format, stages, header, from_host)
    if fetched and format == "docker":
        # BuildKit looks up a client's base image even where a folder stands in for all that the client would fetch.
        emptied = [replace(each, parent=None, steps=[]) if each.name in from_host else each for each in stages]
        return replace(written, text=dockerfile(required_stages(stages[-1].name, emptied), header))
    return written


def _written(format: str, stages: Sequence[Stage], header: str, from_host: Sequence[str]) -> Rendering:
    last = stages[-1].name
    if format == "docker":
        return Rendering(format, dockerfile(stages, header), [s.name for s in required_stages(last, stages)], stages)
    flat = required_stages(last, flatten(stages, from_host))
    return Rendering(format, definition(flat, header), [stage.name for stage in flat], stages)
