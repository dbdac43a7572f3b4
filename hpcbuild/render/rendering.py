"""Renders a plan as a Dockerfile or a Singularity definition file."""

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
from hpcbuild.render.graph.packages import repository_stages, with_offline_installs
from hpcbuild.render.graph.squash import squash_to_layer_limit
from hpcbuild.render.singularity import definition, shell_script
from hpcbuild.sources.kinds import handler_for

FILE_NAMES = {"docker": "Dockerfile", "singularity": "Singularity.def"}


@dataclass(frozen=True)
class Rendering:
    """A rendered Dockerfile or definition file, and the stages that it was written from."""

    format: str
    text: str
    order: Sequence[str]  # the names of the stages that the engine builds, ending with the target
    stages: Sequence[Stage] = ()

    @property
    def file_name(self) -> str:
        return FILE_NAMES[self.format]

    @cached_property
    def required_stages(self) -> list[Stage]:
        """The target and every stage that it depends on."""
        return required_stages(self.order[-1], self.stages)

    @cached_property
    def stages_to_build(self) -> list[Stage]:
        """The stages that `hpcbuild build` needs. It fetches the sources beforehand, so client stages are left out."""
        return required_stages(self.order[-1], [replace(s, parent=None) if s.source else s for s in self.stages])

    @cached_property
    def dependencies(self) -> dict[str, list[str]]:
        """The direct dependencies of each component. `base`, `devel` and `runtime` count as components here."""
        dependencies: dict[str, set[str]] = {}
        for stage in self.stages_to_build:
            dependencies.setdefault(component_of(stage.name), set()).update(map(component_of, stage.uses))
        return {owner: sorted(used - {owner}) for owner, used in dependencies.items()}

    @property
    def needs_context(self) -> bool:
        return any(handler_for(stage.source).local_files for stage in self.required_stages)

    @property
    def config(self) -> ImageConfig | None:
        return next((step for stage in self.stages for step in stage.steps if isinstance(step, ImageConfig)), None)

    @property
    def networked_components(self) -> list[str]:
        """The components whose build steps have network access."""
        stages = [stage for stage in self.required_stages if stage.name == component_of(stage.name)]
        return [
            stage.name
            for stage in stages
            if any(isinstance(step, Run) and step.network and not step.os_packages for step in stage.steps)
        ]

    def component_script(self, component: str) -> tuple[str, str]:
        """Return the directory in which a component is built, and its build steps as a shell script."""
        stages = [stage for stage in self.stages if component_of(stage.name) == component and not stage.source]
        directory = next(step.path for stage in stages for step in stage.steps if isinstance(step, Workdir))
        return directory, shell_script(next(stage.steps for stage in stages if stage.name == component))

    def for_fetch(self, source: Stage, salt: str = "") -> "Rendering":
        """Return a rendering that only fetches one source, so that an engine can export its files.

        A new `salt` invalidates the engine's cache for the fetch.
        """
        clients = required_stages(source.name, self.stages)[:-1]
        fetch = replace(source, source=None, steps=[Env({"HPCBUILD_FETCH": salt} if salt else {}), *source.steps])
        export = Stage("source.export", "Its files alone.", [Copy(source.name, SOURCE_DIR, "/", merge=True)])
        return _render_stages(
            self.format, [*clients, fetch, *([export] if self.format == "docker" else [])], source.comment, ()
        )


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
    """Render a plan in the given format.

    `stop_at` names a stage of a component, which becomes the target instead of the final stage.
    `fetched` means that the caller provides every source, and `offline` that it also provides the OS packages.
    `resolved` is the lock file for the fetched sources, which is embedded in the image.
    """
    details = [
        plan.base.distro.name,
        plan.table.platform,
        plan.cuda and f"CUDA {plan.cuda}",
        plan.sm and f"SM {plan.sm}",
    ]
    header = f"{plan.name}: {', '.join(str(detail) for detail in details if detail)}.\n"
    header += "Written by hpcbuild. Change the image file and render it again."
    layout = Layout(plan, format, resolved=resolved)
    for component in layout.built_components:
        add_component(layout, component)
    finals = final_stages(layout, stage)
    stages = [toolchain_stage(plan), *layout.sources.clients.values(), *layout.stages, *finals]
    if offline:
        stages = [*repository_stages(plan), *(with_offline_installs(each, plan.base.distro) for each in stages)]
    stages = [replace(each, image=plan.base.pinned_reference(each.image)) for each in stages]
    if stop_at:
        owner = next(other for other in stages if other.name == component_of(stop_at))
        stages.append(
            Stage(f"{owner.name}.whole", f"{stop_at}, with all it needs.", owner.bind_mounts_as_copies, stop_at)
        )
    if format == "docker":
        stages = squash_to_layer_limit(stages)
    handlers = {each.name: handler_for(each.source) for each in stages if each.source}
    context_stages = [
        name for name, handler in handlers.items() if handler.local_files or (fetched and not handler.is_inline)
    ]
    rendering = _render_stages(format, stages, header, context_stages)
    if fetched and format == "docker":
        # BuildKit resolves the base image of a client stage even if build contexts replace all of its fetch stages.
        emptied = [replace(each, parent=None, steps=[]) if each.name in context_stages else each for each in stages]
        return replace(rendering, text=dockerfile(required_stages(stages[-1].name, emptied), header))
    return rendering


def _render_stages(format: str, stages: Sequence[Stage], header: str, context_stages: Sequence[str]) -> Rendering:
    last = stages[-1].name
    if format == "docker":
        return Rendering(format, dockerfile(stages, header), [s.name for s in required_stages(last, stages)], stages)
    flat = required_stages(last, flatten(stages, context_stages))
    return Rendering(format, definition(flat, header), [stage.name for stage in flat], stages)
