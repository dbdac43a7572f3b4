"""Lists what to ask upstream for an image, and what cannot be asked. Nothing here uses the network."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from packaging.requirements import Requirement

from hpcbuild.model.distros import find_distro
from hpcbuild.model.sources import (
    AptSource,
    Conda,
    FromBase,
    Git,
    Inline,
    Local,
    Pypi,
    PythonPackages,
    Source,
    Url,
    Wheels,
)
from hpcbuild.plan.model import Component, Plan
from hpcbuild.sources.contexts import System, official_image
from hpcbuild.sources.kinds import handler_for
from tools.verify_upstream.upstream import Upstream


@dataclass(frozen=True)
class Check:
    """One input. Equal checks run once, however many images have them."""

    subject: str
    recorded: str | None  # the hash or commit that the image expects
    run: Callable[[], str] = field(compare=False)


@dataclass(frozen=True)
class Skip:
    subject: str
    reason: str


def checks_of(plan: Plan, upstream: Upstream) -> Iterator[tuple[str, Check | Skip]]:
    """Yield each check with the part of the image that it is for."""
    base = plan.base
    for name in base.pullable_images:
        for reference in dict.fromkeys([name, base.pinned_reference(name)]):
            yield "base", Check(f"the image {reference}", base.digests.get(name), partial(upstream.image, reference))
    yield "packages", Skip("OS packages", "the base image's package manager resolves them during a build")
    for component in plan.components.values():
        sources = {component.name: component.source}
        sources |= {f"{component.name}.{key}": source for key, source in component.extra_sources.items()}
        for name, source in sources.items():
            yield from ((name, check) for check in _source_checks(source, plan, component, upstream))
        if component.network:
            yield component.name, Skip("downloads of build steps", "the component's own build files choose them")


def _source_checks(
    source: Source | None, plan: Plan, component: Component, upstream: Upstream
) -> Iterator[Check | Skip]:
    system = plan.system
    match source:
        case None | Inline() | Local():
            pass  # these files are in the repository
        case FromBase():
            yield Skip("components of base images", "only a build looks inside a base image")
        case Url():
            yield Check(str(source), source.sha256, partial(upstream.file, source))
            if source.debian:
                yield Skip("Debian's fallback copies", "a build needs them only if the upstream file is missing")
        case Git():
            yield Check(str(source), source.commit, partial(upstream.commit, source))
        case Pypi():
            yield _release_check(source, system, upstream)
        case Wheels() | PythonPackages() if source.pins:
            for pin in source.pins:
                release = Pypi(pin.name, pin.version, pin.sha256, wheel=pin.file.endswith(".whl"))
                yield _release_check(release, system, upstream)
        case Wheels():
            yield from _requirement_checks(source.requirements, system, upstream)
        case PythonPackages() if source.pins is None:
            yield from _requirement_checks(component.pip or source.requirements.packages, system, upstream)
        case PythonPackages():
            pass  # the base image or other components have every package
        case Conda() if source.pins:
            for pin in source.pins:
                yield Check(f"conda-forge's {pin.file}", pin.sha256, partial(upstream.conda_package, pin))
        case Conda():
            solve = partial(upstream.conda_solution, source, system, component.prefix)
            yield Check(f"{handler_for(source).lock_key}", None, solve)
        case AptSource():
            distro = find_distro(source.distro) if source.distro else system.distro
            image = plan.base.image if distro == system.distro else official_image(distro)
            recorded = " ".join(pin.sha256 for pin in source.pins) or source.sha256
            yield Check(f"{source} of {distro.name}", recorded, partial(upstream.source_package, source, system, image))
        case _:
            yield Skip(str(source), "tools/verify_upstream has no check for this kind of source")


def _release_check(source: Pypi, system: System, upstream: Upstream) -> Check:
    subject = f"{source} ({'wheel' if source.wheel else 'source'}) for Python {system.distro.python}"
    return Check(subject, source.sha256, partial(upstream.release, source, system))


def _requirement_checks(requirements: Sequence[str], system: System, upstream: Upstream) -> Iterator[Check | Skip]:
    yield from (_requirement_check(text, system, upstream) for text in requirements)
    yield Skip("dependencies of pip requirements without a lock file", "a build resolves them")


def _requirement_check(text: str, system: System, upstream: Upstream) -> Check | Skip:
    subject, requirement = f"the requirement {text} for Python {system.distro.python}", Requirement(text)
    if requirement.url or requirement.marker:
        return Skip(subject, "a build evaluates a URL or an environment marker")
    return Check(subject, None, partial(upstream.requirement, text, system))
