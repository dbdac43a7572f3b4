"""Reports Python packages that are installed without their GPU support, or without their source directory."""

import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.formats.python_files import editable_sources
from hpcbuild.audit.software.python_packages import package_facts

REASON = "pip lists these packages as installed, although a part of them is missing."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    """Every finding is a warning, because the CPU may be intended, and a source directory may be mounted."""
    yield from _cpu_builds(context)
    yield from _missing_sources(context)


def _cpu_builds(context: AuditContext) -> Iterator[Violation]:
    artifact, frameworks = context.artifact, package_facts()["frameworks"]
    devices = artifact.config.env.get("NVIDIA_VISIBLE_DEVICES", "") if artifact.config else ""
    if not artifact.gpu_code and devices in ("", "none", "void"):
        return
    # Beside a framework that uses the GPU, another often only loads data or converts models.
    if any(fnmatchcase(path, files) for path in artifact.gpu_code for each in frameworks for files in each["files"]):
        return
    for framework in frameworks:
        for distribution in context.python.distributions:
            package = f"{distribution.directory}/{framework['packages'][0]}/"
            if distribution.name in framework["packages"] and any(p.startswith(package) for p in artifact.binaries):
                yield Violation(
                    "warning",
                    posixpath.dirname(distribution.metadata),
                    f"is a build of {distribution} without CUDA, in an image for GPUs. {framework['remedy']}.",
                )


def _missing_sources(context: AuditContext) -> Iterator[Violation]:
    tree = context.artifact.tree
    for directory in context.python.directories:
        for path in (f"{directory}/{name}" for name in tree.names(directory) if name.endswith((".pth", "_finder.py"))):
            sources = editable_sources(tree.lines(path))
            if missing := [each for each in sources if not (tree.resolve(each) or tree.resolve(f"{each}.py"))]:
                yield Violation(
                    "warning",
                    path,
                    f"makes Python import from {missing[0]}, which is not in the image. "
                    "Install the package without --editable, or copy its source to that path.",
                )
