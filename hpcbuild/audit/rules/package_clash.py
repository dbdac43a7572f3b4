"""Reports Python packages that overwrite each other's libraries, or that were built for different dependencies."""

import re
from collections import defaultdict
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.software.python_packages import Distribution, package_facts

REASON = "pip installs packages that do not work together, if their requirements do not rule that out."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    """Every finding is a warning, because an image may never import the package."""
    yield from _overwritten_libraries(context)
    yield from _numpy_1_extensions(context)
    yield from _other_cuda_versions(context)


def _overwritten_libraries(context: AuditContext) -> Iterator[Violation]:
    first_owners: dict[str, Distribution] = {}
    for distribution in context.python.distributions:
        shared = {}
        for path, digest in distribution.libraries.items():
            if (owner := first_owners.setdefault(path, distribution)).libraries[path] != digest:
                shared[str(owner)] = path
        for other, path in shared.items():
            yield Violation(
                "warning",
                path,
                f"belongs to both {other} and {distribution}, so one has overwritten the other's files. "
                "Uninstall both, and then install only one.",
                may_be_inherited=False,
            )


def _numpy_1_extensions(context: AuditContext) -> Iterator[Violation]:
    python, extensions = context.python, defaultdict(list)
    for path, elf in context.artifact.binaries.items():
        if elf.requires_numpy_1 and (package := python.locate(path)):
            extensions[package].append(path)
    for (directory, name), (path, *_) in extensions.items():
        numpy = python.imported("numpy", directory)
        if (
            numpy
            and not numpy.version.startswith("1.")
            and python.importing_directory(name, directory) == directory
            and _is_same_python(context, path, numpy)
        ):
            yield Violation(
                "warning",
                path,
                f"was compiled for NumPy 1, so it cannot use {numpy} in {numpy.directory}. "
                'Install "numpy<2", or a version of this package that was built for NumPy 2.',
                may_be_inherited=False,
            )


def _is_same_python(context: AuditContext, extension: str, distribution: Distribution) -> bool:
    tag, package = re.search(r"\.cpython-\w+-", extension), f"{distribution.directory}/{distribution.name}/"
    return not tag or any(path.startswith(package) and tag[0] in path for path in context.artifact.binaries)


def _other_cuda_versions(context: AuditContext) -> Iterator[Violation]:
    python = context.python
    for entry in package_facts()["companions"]:
        for companion in python.distributions:
            if python.imported(entry["package"], companion.directory) is not companion:
                continue
            framework = python.imported(entry["framework"], companion.directory)
            own, other = _cuda_version(context, companion), framework and _cuda_version(context, framework)
            if own and other and own[: entry["parts"]] != other[: entry["parts"]]:
                yield Violation(
                    "warning",
                    f"{companion.directory}/{companion.name}",
                    f"was built for CUDA {'.'.join(own)}, and {framework} for CUDA {'.'.join(other)}, "
                    "so importing it fails. Install both from the same index.",
                )


def _cuda_version(context: AuditContext, distribution: Distribution) -> tuple[str, ...]:
    """Read version.py, because the version in a wheel's metadata often lacks the suffix, such as +cu128."""
    text = "\n".join(context.artifact.tree.lines(f"{distribution.directory}/{distribution.name}/version.py"))
    match = re.search(r"(?m)^cuda\b[^=\n]*= '(\d+)\.(\d+)", text) or re.search(r"\+cu(\d+)(\d)\b", text)
    return match.groups() if match else ()
