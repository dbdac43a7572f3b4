"""Creates the two stages of a component: NAME.setup installs its dependencies and source, and NAME builds it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from hpcbuild.cuda.toolkits import TOOLKIT_COMPONENT
from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.recipe import Recipe
from hpcbuild.model.sources import Local
from hpcbuild.model.stages import TOOLCHAIN_STAGE, Env, Mount, Run, Stage, Step, Workdir
from hpcbuild.plan.model import Component, Plan
from hpcbuild.render.graph.environment import combine, env_from_table
from hpcbuild.render.graph.hpccm_blocks import recipe_steps
from hpcbuild.render.graph.layout import Layout
from hpcbuild.render.graph.packages import install, toolchain_packages
from hpcbuild.render.graph.runtime import RUNTIME_SCRIPT
from hpcbuild.render.graph.scripts import script
from hpcbuild.sources.kinds import handler_for
from hpcbuild.util.quoting import command, quote


def setup_stage(component: str) -> str:
    return f"{component}.setup"


def toolchain_stage(plan: Plan) -> Stage:
    base = plan.base
    steps: list[Step] = [
        *install(base.distro, toolchain_packages(base.distro)),
        *map(script, ("step.sh", "launch.pl", "compiler-cache.pl", "unpack.sh")),
        replace(script("runtime.sh"), path=RUNTIME_SCRIPT),
    ]
    if base.cuda:
        # The SM list was validated against the declared CUDA version, so check that the base image really has it.
        version = f'"$({plan.components[TOOLKIT_COMPONENT].prefix}/bin/nvcc --version)"'
        version_matches = f"case {version} in *'release {base.cuda},'*) true ;; *) false ;; esac"
        steps.append(_assertion_step(version_matches, f"the base has no nvcc {base.cuda}. Correct base.cuda"))
    return Stage(TOOLCHAIN_STAGE, "Compilers, which every component starts from.", steps, image=base.image)


def add_component(layout: Layout, component: Component) -> None:
    """Add a component's fetch, setup and build stages to the layout."""
    plan, name = layout.plan, component.name
    directory = f"{WORK_DIR}/src/{name}"
    extra_directories = {key: f"{directory}.{key}" for key in component.extra_sources}
    recipe = recipe_steps(plan, component, extra_directories)
    layout.exported_env[name] = recipe.exported_env

    dependencies = plan.dependencies(component)
    memory = component.recipe.job_memory
    job_memory_env = Env({"HPCBUILD_JOB_MIB": str(memory)} if memory != Recipe.job_memory else {})
    # Mount dependencies where possible, because Docker's default image store would keep a copy of them for each stage.
    copies = layout.copies(dependencies)
    bind_mounts = [Mount(copy.stage, copy.source, copy.target) for copy in copies if not copy.merge]
    setup: list[Step] = [
        *layout.install([*dependencies, component]),
        *(copy for copy in copies if copy.merge),
        combine([*layout.environments(dependencies), env_from_table(component.env), job_memory_env]),
    ]
    steps: list[Step] = [
        replace(step, commands=[f". {WORK_DIR}/step.sh", *step.commands], secrets=["jobs"], cache_mount=True)
        if isinstance(step, Run)
        else step
        for step in recipe.steps
    ]
    if name in layout.with_shared_prefix:
        setup += [script("share.sh"), Run([f"sh {WORK_DIR}/share.sh before {component.prefix}"])]
        steps.append(Run([f"sh {WORK_DIR}/share.sh collect {component.prefix} {name}"]))
    setup += _unpack_steps(layout, component, directory, extra_directories)

    sm_suffix = f", for SM {plan.sm}" if component.device_code else ""
    layout.stages += [
        Stage(setup_stage(name), f"What {name} is built with.", setup, parent=TOOLCHAIN_STAGE),
        Stage(
            name,
            f"{component}{sm_suffix}: {component.recipe.summary}",
            steps,
            setup_stage(name),
            bind_mounts=bind_mounts,
        ),
    ]


def _unpack_steps(
    layout: Layout, component: Component, directory: str, extra_directories: Mapping[str, str]
) -> Iterator[Step]:
    """Yield the steps that unpack and patch a component's sources, and change to its source directory."""
    name = component.name
    if component.has_local_directory:
        yield from map(script, ("local-source.sh", "make.pl"))
    handler = handler_for(component.source)
    if component.source and handler.private_directory:
        mount = layout.mount(f"{name}.source", component.source, component.prefix)
        isolate = f"sh {WORK_DIR}/isolate.sh {directory} {component.prefix} {handler.private_directory}"
        yield script("isolate.sh")
        yield Run([*handler.unpack_commands(mount.target, directory), isolate], [mount])
    elif component.source:
        target = component.prefix if handler.installs_at_prefix else directory
        mount = layout.mount(f"{name}.source", component.source, target)
        commands = [f"mkdir -p {component.prefix}", *handler.unpack_commands(mount.target, target)]
        yield Run([*dict.fromkeys(commands)], [mount])
    else:
        yield Run([f"mkdir -p {component.prefix}"])
    for key, source in component.extra_sources.items():
        mount = layout.mount(f"{name}.source.{key}", source, extra_directories[key])
        yield Run(handler_for(source).unpack_commands(mount.target, extra_directories[key]), [mount])
    for number, patch in enumerate(component.patches, 1):
        mount = layout.mount(f"{name}.patch.{number}", Local(patch))
        flags = ("-p1", "--batch", "--forward", f"--directory={directory}", f"--input={mount.target}/{patch.name}")
        yield Run([command("patch", *flags)], [mount])
    if component.subdir:
        directory = f"{directory}/{component.subdir}"
        yield _assertion_step(
            f"test -d {quote(directory)}", f"the source has no folder {component.subdir}. Correct subdir"
        )
    yield Workdir(directory)


def _assertion_step(condition: str, message: str) -> Run:
    """Return a step that fails with the message unless the shell command `condition` succeeds."""
    return Run([f"{condition} || {{ echo {quote(f'hpcbuild: error: {message}')}; false; }}"])
