"""Creates the two stages of a component: NAME.setup installs its dependencies and source, and NAME builds it."""

from collections.abc import Iterator, Mapping

from hpcbuild.cuda.toolkits import TOOLKIT_COMPONENT
from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.manifest import cuda_source_marker
from hpcbuild.model.stages import TOOLCHAIN_STAGE, Env, Run, Stage, Step, Workdir
from hpcbuild.plan.components import is_shipped
from hpcbuild.plan.model import Component, Plan
from hpcbuild.render.graph import from_base, python, toolchain
from hpcbuild.render.graph.environment import combine, env_from_table
from hpcbuild.render.graph.hpccm_blocks import recipe_steps
from hpcbuild.render.graph.layout import Layout
from hpcbuild.render.graph.packages import compiler_packages, install
from hpcbuild.render.graph.scripts import LOCAL_SOURCE_SCRIPTS, script
from hpcbuild.sources.kinds import handler_for
from hpcbuild.util.quoting import quote

_SCRIPTS = ("verify", "unpack", "isolate", "track-files", "check-conflicts", *LOCAL_SOURCE_SCRIPTS)
_MAKE_WRAPPER_PATH = Env(paths={"PATH": [f"{WORK_DIR}/launch"]})  # local-source.sh links make.pl there


def setup_stage(component: str) -> str:
    return f"{component}.setup"


def toolchain_stage(layout: Layout) -> Stage:
    plan, base = layout.plan, layout.plan.base
    steps: list[Step] = [*install(base.distro, compiler_packages(base.distro)), *map(script, _SCRIPTS)]
    steps += python.install_script(layout, TOOLCHAIN_STAGE)
    if base.cuda:
        # The SM list was validated against the declared CUDA version, so check that the base image really has it.
        nvcc = f"{plan.components[TOOLKIT_COMPONENT].prefix}/bin/nvcc"
        message = f"the base image does not have nvcc {base.cuda}. Correct base.cuda"
        steps.append(_assertion_step(f"{nvcc} --version | grep 'release {base.cuda},'", message))
    steps += from_base.build_steps(plan)
    return Stage(TOOLCHAIN_STAGE, "The compilers that every component is built with", steps, image=base.image)


def add_component(layout: Layout, component: Component) -> None:
    """Add a component's fetch, setup and build stages to the layout."""
    plan, name = layout.plan, component.name
    directory = f"{WORK_DIR}/src/{name}"
    mounted = python.installed_source(plan, component)
    extra_directories = {key: f"{directory}.{key}" for key in component.extra_sources if key != mounted}
    recipe = recipe_steps(plan, component, extra_directories, layout.format)
    layout.exported_env[name] = recipe.exported_env

    dependencies = plan.dependencies(component)
    # The steps before the Workdir are those that the component's dependents need too.
    setup: list[Step] = [
        *toolchain.install_os_packages(layout, [*dependencies, component]),
        *layout.copies(dependencies),
        combine([*layout.environments(dependencies), env_from_table(component.env)]),
        Workdir(directory),
        *toolchain.build_steps(layout, [*dependencies, component]),
        *([env_from_table(component.build_env)] if component.build_env else []),
        *python.install_script(layout, name),
        *([_MAKE_WRAPPER_PATH] if component.has_local_directory else []),
        *_source_steps(layout, component, directory, extra_directories),
    ]
    steps: list[Step] = [*(python.install_steps(layout, component, mounted) if mounted else ()), *recipe.steps]
    if name in layout.with_shared_prefix:
        steps.append(Run([_track_files("collect", component)], skips_bind_mounts=True))
    if component.device_code and _may_skip_cuda_files(plan, component):
        steps.append(_mark_cuda_source(layout.output_directory(component), name, directory))

    sm_suffix = f", for SM {plan.sm}" if component.device_code else ""
    layout.stages += [
        Stage(setup_stage(name), f"The build environment of {name}", setup, parent=TOOLCHAIN_STAGE),
        Stage(name, f"{component}{sm_suffix}: {component.recipe.summary}", steps, setup_stage(name)),
    ]


def _source_steps(
    layout: Layout, component: Component, directory: str, extra_directories: Mapping[str, str]
) -> Iterator[Step]:
    """Yield the steps that create a component's prefix, and unpack and patch its sources."""
    name, prefix, handler = component.name, component.prefix, handler_for(component.source)
    unpack = [
        layout.unpack(f"{name}.source.{key}", component.extra_sources[key], target)
        for key, target in extra_directories.items()
    ]
    is_shared = name in layout.with_shared_prefix
    create_prefix = Run([_track_files("start", component) if is_shared else f"mkdir -p {prefix}"])
    if component.source and handler.private_directory:
        isolate = Run([f"{WORK_DIR}/isolate {prefix} {handler.private_directory}"])
        unpack += [layout.unpack(f"{name}.source", component.source, directory, prefix)]
        unpack += [*[create_prefix] * is_shared, isolate]
    elif component.source and handler.installs_at_prefix:
        yield from [create_prefix] * is_shared
        unpack.append(layout.unpack(f"{name}.source", component.source, prefix))
    elif component.source:
        unpack = [layout.unpack(f"{name}.source", component.source, directory), *unpack, create_prefix]
    else:
        unpack.append(create_prefix)
    yield from sorted(unpack, key=lambda step: isinstance(step, Run))  # so that the commands are adjacent
    yield from layout.patch_steps(component)
    if component.subdir:
        message = f"the source has no directory {component.subdir}. Correct subdir"
        yield _assertion_step(f"test -d {quote(f'./{component.subdir}')}", message)
        yield Workdir(f"{directory}/{component.subdir}")


def _may_skip_cuda_files(plan: Plan, component: Component) -> bool:
    """A shipped recipe turns CUDA on explicitly for the sources that it names, so their stages need no marker."""
    table = plan.table.components.get(component.name)
    has_own_source = table and table.source and not table.source.name
    return bool(has_own_source) or not (component.recipe_file and is_shipped(component.recipe_file))


def _mark_cuda_source(output: str, name: str, source: str) -> Run:
    """Return the step that tells the audit to expect GPU code. Only a build sees the files of every kind of source.

    Code in a static archive must count here, because the runtime stage has no archives. CMake adds a .cu file itself.
    """
    in_archive = f"grep -rqs --include='*.a' nvFatBinSegment {output}"
    mark = f"install -Dm644 /dev/null {cuda_source_marker(output, name)}"
    find = rf"find {source} -name '*.cu' ! -path '*/CMakeFiles/*' -exec {mark} \; -quit"
    return Run([f"{in_archive} || {find}"], skips_bind_mounts=True)


def _track_files(action: str, component: Component) -> str:
    return f"{WORK_DIR}/track-files {action} {component.prefix} {component.name}"


def _assertion_step(condition: str, message: str) -> Run:
    """Return a step that fails with the message unless the shell command `condition` succeeds."""
    return Run([f"if ! {condition}; then \\\n echo {quote(f'hpcbuild: error: {message}')} && exit 1; fi"])
