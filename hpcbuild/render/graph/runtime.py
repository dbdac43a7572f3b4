"""Trims components to the files that are needed at run time, and collects the CUDA libraries that they load."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from hpcbuild.cuda.libraries import known_libraries
from hpcbuild.cuda.toolkits import TOOLKIT_COMPONENT
from hpcbuild.model.build import PYTHON_DIR, WORK_DIR
from hpcbuild.model.manifest import STUBS_DIR
from hpcbuild.model.stages import Copy, Mount, Run, Stage, Step
from hpcbuild.plan.model import Component, Plan
from hpcbuild.render.graph.layout import Layout
from hpcbuild.render.graph.manifest import stage_checks
from hpcbuild.render.graph.scripts import script
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.quoting import Shell, command, quote, quote_glob

FILES_STAGE = "runtime.files"
_LIBRARIES_DIR = f"{WORK_DIR}/libraries"
_HEADERS_DIR = f"{WORK_DIR}/libraries/.include"
_BUILD_DIRECTORIES = "include lib*/cmake lib*/pkgconfig share/aclocal share/doc share/man"
_BUILD_FILES = r"'.*\.(a|la|h|hh|hpp|cuh|inl|c|cc|cpp|cu|pxd|pyx)'"


def files_stage(layout: Layout) -> Stage:
    """Return the stage from which the runtime stage copies its files."""
    components = layout.runtime_components
    steps: list[Step] = [
        Copy(c.name, layout.output_directory(c), layout.output_directory(c))
        for c in components
        if c.name in layout.with_shared_prefix
    ]
    steps += library_steps(layout, trims=True)
    return Stage(FILES_STAGE, "Remove the files that only a build needs", steps, "devel")


def trim_commands(layout: Layout, components: Sequence[Component]) -> list[str]:
    """Remove the components' headers, static libraries and debug information. Several prefixes are kept in "$@"."""
    commands = []
    trimmed = [layout.output_directory(c) for c in components if c.trim]
    remove_files = f"! -type d -regextype posix-extended -regex {_BUILD_FILES} -delete"
    if len(trimmed) == 1:
        commands += [f"cd {trimmed[0]} && rm -rf {_BUILD_DIRECTORIES}", f"find . {remove_files}"]
    elif trimmed:
        commands += [
            command(Shell("set --"), *trimmed),
            f'for prefix; do cd "$prefix" && rm -rf {_BUILD_DIRECTORIES} || exit; done',
            f'find "$@" {remove_files}',
        ]
    for component in components:
        if component.trim and (globs := " ".join(component.devel_only).split()):
            remove = command(Shell("rm -rf"), *map(quote_glob, globs))
            commands.append(f"cd {layout.output_directory(component)} && {remove}")
    if stripped := [layout.output_directory(c) for c in components if c.strip]:
        # Keep the symbols, which backtraces use. strip fails on the executables that are scripts.
        strip = r"-type f \( -perm /111 -o -name '*.so*' \) -exec strip --strip-debug {} + 2>/dev/null"
        commands.append(f"{{ {command('find', *stripped)} \\\n {strip} || true; }}")
    return commands


def library_steps(layout: Layout, *, trims: bool) -> list[Step]:
    """Return the steps that collect the driver stubs, and the libraries that are used from build-only components.

    Of the CUDA toolkit and similar components, only these libraries are copied into the runtime stage. With `trims`,
    the steps first trim all components.
    """
    all_components, components = layout.plan.components, layout.runtime_components
    trim, stubs = trim_commands(layout, components) if trims else [], driver_stub_commands(layout.plan, "runtime")
    if TOOLKIT_COMPONENT not in all_components:
        return [Run(trim)] if trim else []
    providers = [c for c in all_components.values() if not c.runtime and "LD_LIBRARY_PATH" in c.paths]
    directories = dict.fromkeys(directory for c in providers for directory in c.paths["LD_LIBRARY_PATH"])
    globs = dict.fromkeys(glob for c in all_components.values() for glob in c.loads)
    is_listed = trims and sum(c.trim for c in components) > 1
    prefixes = [Shell('"$@"') if is_listed and c.trim else layout.output_directory(c) for c in components]
    collect = script("collect-libraries")
    arguments = (" ".join(directories), " ".join(globs), *dict.fromkeys(prefixes))
    for_python = _python_package_commands(layout.plan, collect.path, [*directories])
    # A component that includes the CUDA libraries has the only copy, even of those that another one lists in `loads`.
    remove_copies = [
        f'for link in {layout.output_directory(c)}/lib/*.so; do rm -f "{_LIBRARIES_DIR}/${{link##*/}}"*; done'
        for c in components
        if c.provides
    ]
    return [collect, Run([*trim, command(collect.path, *arguments), *for_python, *remove_copies, *stubs])]


def _python_directories(plan: Plan) -> list[str]:
    paths = (path for c in plan.runtime_components for path in c.paths.get("PYTHONPATH", ()))
    return [*dict.fromkeys(path for path in paths if path.endswith(PYTHON_DIR))]


def _python_package_commands(plan: Plan, collect: str, directories: Sequence[str]) -> Iterator[str]:
    """Collect the libraries that Python packages open at run time, and the headers that they compile against.

    The step looks for each package, because the plan does not know those that are installed as dependencies.
    """
    if not (python_directories := _python_directories(plan)):
        return
    headers = dict.fromkeys(f"{PurePosixPath(directory).parent}/include" for directory in directories)
    copy_headers = [f"{{ [ ! -d {path} ] || cp -RLT {path} {_HEADERS_DIR}; }}" for path in headers]
    for package, globs in known_libraries().python_packages.items():
        is_installed = " || ".join(f"[ -d {directory}/{package} ]" for directory in python_directories)
        collect_files = f"{collect} {quote(' '.join(directories))} \\\n {quote(' '.join(globs))}"
        yield f"if {is_installed}; then \\\n" + " && \\\n".join([collect_files, *copy_headers]) + "; fi"


def driver_stub_commands(plan: Plan, final: str) -> list[str]:
    """Copy the driver stubs to a directory that the dynamic loader does not search, if a check requires them."""
    if not any(check.driver_stub for check in stage_checks(plan, final)):
        return []
    if TOOLKIT_COMPONENT not in plan.components:
        raise ConfigError(
            "a check requires the driver stub, but the image has no CUDA toolkit",
            "Remove `driver-stub` from the check, or add the cuda component.",
        )
    stubs = f"{plan.components[TOOLKIT_COMPONENT].prefix}/lib64/stubs"
    return [f"install -D {stubs}/{name} {STUBS_DIR}/{name}.1" for name in ("libcuda.so", "libnvidia-ml.so")]


def install_cuda_libraries(plan: Plan) -> list[Run]:
    """Return the step that installs the collected libraries and headers that the runtime base image does not have."""
    if TOOLKIT_COMPONENT not in plan.components:
        return []
    prefix = plan.components[TOOLKIT_COMPONENT].prefix
    target = f"{prefix}/lib64"
    commands = [
        f"mkdir -p {target}",
        # The soname of NVRTC's builtins also has the minor version.
        r"""soname() { sed -E 's|.*/||; s/(builtins.*\.so\.[0-9]+\.[0-9]+|\.so\.[0-9]*).*/\1/'; }""",
        f"present=$({{ ldconfig -p && ls {target}/; }} | soname)",
        f"for file in {_LIBRARIES_DIR}/*; do \\\n"
        f'readlink -f "$file" | soname | grep -qxF "$present" || [ ! -e "$file" ] || cp -P "$file" {target} || exit; '
        "done",
    ]
    if _python_directories(plan):
        is_needed = f"[ -d {_HEADERS_DIR} ] && [ ! -e {prefix}/include/cuda_runtime.h ]"
        commands.append(f'if {is_needed}; then cp -R {_HEADERS_DIR}/. "$(readlink -m {prefix}/include)"; fi')
    return [Run(commands, [Mount(FILES_STAGE, _LIBRARIES_DIR, _LIBRARIES_DIR)])]
