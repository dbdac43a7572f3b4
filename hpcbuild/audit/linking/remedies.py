"""Says how to add a library that an image lacks."""

from hpcbuild.audit.artifact import Artifact
from hpcbuild.cuda.libraries import Provider, known_libraries, split_soname
from hpcbuild.cuda.toolkits import TOOLKIT_COMPONENT
from hpcbuild.model.manifest import ManifestComponent

_ONLY_FOR_COMPONENTS = (
    "The runtime stage gets only the CUDA libraries that components and pip packages link, "
    "so install this file with a component, or build with --stage devel"
)


def remedy(artifact: Artifact, requester: str, soname: str) -> str:
    """Return the sentences that tell how to give `requester` the library, without the last period."""
    provider, version = known_libraries().provider_of(soname), split_soname(soname)[1]
    if soname.startswith("/") and "/ld-" in soname:
        libc = "musl, as on Alpine" if "/ld-musl" in soname else "a glibc with this loader"
        return f"The program was built for {libc}. Use a build for the image's C library, or another base image"
    if not provider:
        return "Add the package that provides it to the image's `run` packages"
    cuda = artifact.manifest.cuda if artifact.manifest else None
    major, majors = (cuda or "").partition(".")[0], provider.cuda_majors(version)
    if provider.wheels:
        return _add_wheel(provider, [major] if major in majors else majors)
    if cuda and majors and major not in majors:
        return (
            f"It is part of CUDA {' and '.join(majors)}, but the image has CUDA {cuda}. "
            f"Use a build of this file for CUDA {major}, or {_change_toolkit(artifact, majors[-1])}"
        )
    if majors:
        return _add_toolkit_library(artifact, requester, provider, majors)
    return _add_component(artifact, provider, soname)


def _add_component(artifact: Artifact, provider: Provider, soname: str) -> str:
    line = f"`{provider.component} = {provider.values[split_soname(soname)[1]]}`"
    component, other = _component(artifact, provider.component), _other_major_version(artifact, soname)
    if not component:
        add = f"The component {provider.component} provides it: add {line} to [components]"
        return f"{add}. Or use a build of this file for {other}, which the image has" if other else add
    has = f"The image has {component.name} {component.version}".rstrip()
    if other:
        return f"{has}, whose library is {other}. Use a build of this file for that version, or set {line}"
    if component.in_base:
        return f"{has} from its base, but the base of this stage lacks the library. Use one that has it, or set {line}"
    return f"{has}, which was built without this library. Set {line}"


def _add_wheel(provider: Provider, majors: list[str]) -> str:
    wheels = (f'"{provider.wheels[major]}" for CUDA {major}' for major in majors)
    return (
        f"No component provides it. Add its wheel to `pip` ({', or '.join(wheels)}), "
        "and the wheel's lib directory to LD_LIBRARY_PATH in `env`"
    )


def _change_toolkit(artifact: Artifact, major: str) -> str:
    toolkit, version = _component(artifact, TOOLKIT_COMPONENT), known_libraries().toolkits.get(major)
    if not version or (toolkit and toolkit.in_base):
        return f"a base image that has CUDA {major}"
    return f'set `{TOOLKIT_COMPONENT} = "{version}"` in [components]'


def _add_toolkit_library(artifact: Artifact, requester: str, provider: Provider, majors: list[str]) -> str:
    """Return the remedy for a library of the toolkit, in an image that has a matching toolkit or none."""
    toolkit = _component(artifact, TOOLKIT_COMPONENT)
    versions = [version for major, version in known_libraries().toolkits.items() if major in majors]
    if not (toolkit or versions):
        return f"It is part of CUDA {majors[-1]}. Use a base image that has that version"
    lines = {} if provider.component == TOOLKIT_COMPONENT else {provider.component: "{}"}
    if len(versions) == 1:  # otherwise, the default toolkit has it
        lines = {TOOLKIT_COMPONENT: f'"{versions[0]}"', **lines}
    missing = " and ".join(f"`{name} = {value}`" for name, value in lines.items() if not _component(artifact, name))
    if not missing:
        is_collected = _is_collected_for(artifact, requester)
        has = f"The image has the component {provider.component}"
        return f"{has}, but its source lacks the library" if is_collected else f"{has}. {_ONLY_FOR_COMPONENTS}"
    add = f"The component {provider.component} provides it: add {missing} to [components]"
    return add if _is_collected_for(artifact, requester) else f"{add}. {_ONLY_FOR_COMPONENTS}"


def _component(artifact: Artifact, name: str) -> ManifestComponent | None:
    return next((c for c in artifact.manifest.components if c.name == name), None) if artifact.manifest else None


def _is_collected_for(artifact: Artifact, path: str) -> bool:
    """Return False for a file of the base image or the `files` key, whose libraries a runtime stage does not get."""
    manifest = artifact.manifest
    if not manifest or manifest.stage != "runtime":
        return True
    prefixes = tuple(f"{component.prefix}/" for component in manifest.components if not component.in_base)
    return path.startswith(prefixes) and not artifact.is_inherited(path)


def _other_major_version(artifact: Artifact, soname: str) -> str | None:
    prefix = f"{split_soname(soname)[0]}.so."
    sonames = (elf.soname or "" for elf in artifact.binaries.values())
    return next((other for other in sonames if other.startswith(prefix) and other != soname), None)
