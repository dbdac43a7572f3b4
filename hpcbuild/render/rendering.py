"""Renders a plan as a Dockerfile or a Singularity definition file."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from hpcbuild.lock.lockfile import Lock
from hpcbuild.model.epoch import DEFAULT_EPOCH
from hpcbuild.model.stages import (
    SOURCE_DIR,
    Copy,
    Env,
    ImageConfig,
    Run,
    Stage,
    Workdir,
    Write,
    component_of,
    required_stages,
)
from hpcbuild.plan.model import Plan
from hpcbuild.render.dockerfile import dockerfile
from hpcbuild.render.graph.components import add_component, toolchain_stage
from hpcbuild.render.graph.external_images import mount_images_directly
from hpcbuild.render.graph.final_stages import final_stages
from hpcbuild.render.graph.layout import Layout
from hpcbuild.render.graph.python import add_python_stages
from hpcbuild.render.singularity import definition, shell_script
from hpcbuild.render.transforms import inheritance, job_pool, layer_cache, outside_prefix, sources, tidy
from hpcbuild.render.transforms.flatten import flatten
from hpcbuild.render.transforms.interfaces import link_against_interfaces
from hpcbuild.render.transforms.offline import install_packages_offline
from hpcbuild.render.transforms.pruning import prune_final_stage
from hpcbuild.render.transforms.repositories import add_repositories
from hpcbuild.render.transforms.reproducible.bytecode import compile_in_prefix
from hpcbuild.render.transforms.reproducible.copies import replace_copies
from hpcbuild.render.transforms.reproducible.runs import set_times_in_definition, set_times_in_runs
from hpcbuild.render.transforms.reproducible.variables import set_build_variables
from hpcbuild.render.transforms.squash import squash_to_layer_limit
from hpcbuild.sources.kinds import handler_for, path_sources

FILE_NAMES = {"docker": "Dockerfile", "singularity": "Singularity.def"}
_MAX_MERGED_SOURCES = 16  # in a Dockerfile, each source or file adds a layer to the stage that it is merged into


@dataclass(frozen=True)
class Rendering:
    """A rendered Dockerfile or definition file, and the stage graph that it was written from."""

    format: str
    text: str
    order: Sequence[str]  # the names of the stages that the engine builds, ending with the target
    stages: Sequence[Stage] = ()
    context_files: Mapping[str, str] = field(default_factory=dict)  # helper scripts, by their path in the build context

    @property
    def file_name(self) -> str:
        return FILE_NAMES[self.format]

    @cached_property
    def required_stages(self) -> list[Stage]:
        """The target and every stage that it depends on."""
        return required_stages(self.order[-1], self.stages)

    @cached_property
    def stages_to_build(self) -> list[Stage]:
        """The stages that `hpcbuild build` needs. It fetches the sources beforehand, so needs nothing that they use."""
        return [stage for last in self.required_stages[-1:] for stage in self._stages_to_build(last)]

    def _stages_to_build(self, target: Stage) -> list[Stage]:
        stages = {stage.name: stage for stage in self.stages} | {target.name: target}
        emptied = sources.omit_fetch_steps(stages.values(), _fetched(stages.values()) - {target.name}, target.name)
        return [stages[stage.name] for stage in emptied]

    def inputs_of(self, source: Stage) -> list[Stage]:
        """Return the other fetch stages whose trees a fetch stage reads, itself or through the components it uses."""
        stages = self._stages_to_build(source)[:-1]
        fetched = _fetched(stages)
        return [stage for stage in stages if stage.name in fetched]

    @cached_property
    def dependencies(self) -> dict[str, list[str]]:
        """The direct dependencies of each component. `base`, `devel` and `runtime` count as components here."""
        dependencies: dict[str, set[str]] = {}
        for stage in self.stages_to_build:
            dependencies.setdefault(component_of(stage.name), set()).update(map(component_of, stage.uses))
        return {owner: sorted(used - {owner}) for owner, used in dependencies.items()}

    @property
    def needs_context(self) -> bool:
        return bool(path_sources(self.required_stages))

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
        directory = [step.path for stage in stages for step in stage.steps if isinstance(step, Workdir)][-1]
        return directory, shell_script(next(stage.steps for stage in stages if stage.name == component))

    def for_fetch(self, source: Stage, salt: str = "") -> "Rendering":
        """Return a rendering that only fetches one source, so that an engine can export its files.

        The engine needs the trees of `inputs_of(source)` as named contexts. A new `salt` invalidates its cache for the
        fetch.
        """
        inputs = {stage.name for stage in self.inputs_of(source)}
        *earlier, _ = sources.omit_fetch_steps(self._stages_to_build(source), inputs)
        fetch = replace(source, source=None, steps=[Env({"HPCBUILD_FETCH": salt} if salt else {}), *source.steps])
        export = Stage("source.export", "Only the fetched files", [Copy(source.name, SOURCE_DIR, "/", merge=True)])
        if self.format == "docker":
            stages = [*earlier, fetch, export]
        else:
            stages = flatten(sources.write_inline_sources([*earlier, fetch]), inputs)
        return _write(self.format, stages, source.comment, stages)


def render(plan: Plan, format: str = "docker", stage: str = "runtime") -> Rendering:
    """Render a standalone file, which people can read and an engine can build without hpcbuild."""
    layout = Layout(plan, format, is_standalone=True)
    graph = _with_pinned_images(add_repositories(_stage_graph(layout, stage), layout), plan)
    local_stages = set(path_sources(graph))
    limit = _MAX_MERGED_SOURCES if format == "docker" else math.inf

    stages = (
        sources.copy_local_sources(graph) if format == "docker" else sources.mount_context_sources(graph, local_stages)
    )
    stages = sources.write_inline_sources(stages, limit)
    stages = sources.merge_fetch_stages(stages, limit)
    stages = job_pool.limit_jobs_by_memory(stages, plan)
    stages = tidy.drop_unused_variables(stages, plan)
    stages = tidy.join_unpack_steps(stages, plan)
    stages = inheritance.set_search_paths_once(stages, layout)
    stages = inheritance.inherit_build_environments(stages, layout)
    stages = prune_final_stage(stages, layout)
    stages = tidy.omit_unneeded_network_flags(stages, plan)
    stages = tidy.select_scripts(stages, plan)
    stages = tidy.order_by_first_use(stages, plan)
    stages = squash_to_layer_limit(stages) if format == "docker" else flatten(stages, local_stages)
    return _write(format, stages, _header(plan), graph)


def render_as_built(
    plan: Plan,
    format: str = "docker",
    stage: str = "runtime",
    stop_at: str | None = None,
    *,
    offline: bool = False,
    resolved: Lock | None = None,
    epoch: int = DEFAULT_EPOCH,
) -> Rendering:
    """Render the file that `hpcbuild build` passes to the engine, together with sources that it has already fetched.

    `stop_at` names a stage of a component, which becomes the target instead of the final stage.
    `offline` means that the OS packages have been fetched too.
    `resolved` is the lock file for the fetched sources, which is embedded in the image.
    `epoch` is the time that the image's files get.
    """
    layout = Layout(replace(plan, resolved=resolved), format, is_standalone=False)
    stages = job_pool.use_job_pool(_stage_graph(layout, stage), plan, format)
    stages = outside_prefix.track_changes(stages, plan)
    stages = compile_in_prefix(set_build_variables(stages, plan, epoch), plan)
    if resolved:
        stages = sources.embed_lock(stages, resolved)
    if format == "docker":
        stages = layer_cache.mount_dependencies(stages)
        stages = layer_cache.trim_in_separate_stages(stages, layout)
        stages = layer_cache.copy_python_layers(stages, layout)
        stages = layer_cache.link_copies(stages)
    stages = prune_final_stage(stages, layout)
    stages = outside_prefix.embed_record(stages, plan)
    if offline:
        stages = install_packages_offline(stages, plan)
    stages = add_repositories(stages, layout, offline=offline)
    fetched = _fetched(stages)
    stages = _with_pinned_images(sources.mount_context_sources(stages, fetched), plan)
    if stop_at:
        owner = next(other for other in stages if other.name == component_of(stop_at))
        stages.append(
            Stage(f"{owner.name}.whole", f"{stop_at}, with its dependencies", owner.bind_mounts_as_copies, stop_at)
        )
    if format == "docker":
        # This comes late, so that the image of `stop_at` has the real dependencies.
        stages = link_against_interfaces(stages, layout)
        stages = squash_to_layer_limit(replace_copies(stages, epoch))
        stages = set_times_in_runs(stages, epoch)
        return _write(format, sources.omit_fetch_steps(stages, fetched), _header(plan), stages)
    flat = flatten(sources.write_inline_sources(stages), fetched)
    return _write(format, flat if stop_at else set_times_in_definition(flat, epoch), _header(plan), stages)


def _fetched(stages: Iterable[Stage]) -> set[str]:
    """Return the names of the stages that `hpcbuild build` replaces with cached trees."""
    return {stage.name for stage in stages if stage.source and not handler_for(stage.source).is_inline}


def _stage_graph(layout: Layout, final: str) -> list[Stage]:
    # The interpreters come first, because fetch stages use the environment that their recipes export.
    plan = layout.plan
    for component in (c for c in layout.built_components if c.name in plan.interpreter_names):
        add_component(layout, component)
    add_python_stages(layout)
    for component in (c for c in layout.built_components if c.name not in plan.interpreter_names):
        add_component(layout, component)
    finals = final_stages(layout, final)
    return _in_build_order([toolchain_stage(layout), *layout.clients.values(), *layout.stages, *finals])


def _in_build_order(stages: Sequence[Stage]) -> list[Stage]:
    """Keep the order, but move a stage ahead if an earlier one uses it, as a client does a component."""
    position = {stage.name: index for index, stage in enumerate(stages)}
    ordered: dict[str, Stage] = {}

    def add(stage: Stage) -> None:
        for name in sorted((name for name in stage.uses if name not in ordered), key=position.__getitem__):
            add(stages[position[name]])
        ordered.setdefault(stage.name, stage)

    for stage in stages:
        add(stage)
    return [*ordered.values()]


def _with_pinned_images(stages: Sequence[Stage], plan: Plan) -> list[Stage]:
    return [replace(stage, image=plan.base.pinned_reference(stage.image)) for stage in stages]


def _header(plan: Plan) -> str:
    details = [
        plan.base.distro.name,
        plan.table.platform,
        plan.cuda and f"CUDA {plan.cuda}",
        plan.sm and f"SM {plan.sm}",
    ]
    return (
        f"{plan.name}: {', '.join(str(detail) for detail in details if detail)}\n"
        "Generated by hpcbuild. To change this file, edit the image file and render it again."
    )


def _write(format: str, stages: Sequence[Stage], header: str, graph: Sequence[Stage]) -> Rendering:
    text = dockerfile(mount_images_directly(stages), header) if format == "docker" else definition(stages, header)
    writes = [step for stage in stages for step in stage.steps if isinstance(step, Write)]
    context_files = {write.context_path: write.text for write in writes if write.in_context}
    return Rendering(
        format, text, [stage.name for stage in required_stages(stages[-1].name, stages)], graph, context_files
    )
