"""Opens a shell in a component's build environment."""

import shlex
from dataclasses import replace

from hpcbuild.config.project import Project
from hpcbuild.lock.bundle import Bundle
from hpcbuild.plan.model import Plan
from hpcbuild.render.graph.components import setup_stage
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.pipeline import Pipeline
from hpcbuild.workflows.builder.prepare import find_built_component, prepare, render_plan
from hpcbuild.workflows.builder.python import with_python_pins
from hpcbuild.workflows.options import BuildOptions
from hpcbuild.workflows.reporter import Reporter


def run_shell(project: Project, plan: Plan, component: str, options: BuildOptions, reporter: Reporter) -> int:
    """Build everything up to the component's own steps, and return the exit status of the shell."""
    component = find_built_component(plan, component)
    stage = setup_stage(component)

    def render(format: str, bundle: Bundle | None) -> list[ImageBuild]:
        return [render_plan(plan, format, bundle, offline=options.inputs.is_offline, stop_at=stage)]

    inputs, [build] = prepare(project, options.inputs, reporter, render)
    with inputs.cache.in_use(), reporter.progress() as progress:
        own_inputs = replace(inputs, reporter=progress)
        build = with_python_pins(build, own_inputs)
        result = Pipeline(build, own_inputs, options.builder).build_stage(stage)
    reporter.info(f"to run the build steps of {component}: sh /hpcbuild/steps")
    directory, steps = map(shlex.quote, build.rendering.component_script(component))
    script = f"printf %s {steps} >/hpcbuild/steps && cd {directory} && exec bash"
    return inputs.engine.shell(str(result.id), script, "none" if inputs.offline else inputs.network)
