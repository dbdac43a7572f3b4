"""Generates a CycloneDX SBOM from an image's manifest and lock file, and from the packages in a built image."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from cyclonedx.contrib.license.factories import LicenseFactory
from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.license import License
from cyclonedx.output.json import JsonV1Dot6

from hpcbuild.lock.lockfile import Lock, LockedSource
from hpcbuild.model.contents import OS_PACKAGE_TYPES, Package
from hpcbuild.model.manifest import Manifest, ManifestComponent, parse_manifest
from hpcbuild.plan.model import Plan
from hpcbuild.plan.resolution import resolved_lock
from hpcbuild.render.graph.manifest import manifest
from hpcbuild.sbom import identifiers
from hpcbuild.sbom.pruning import PrunedFile, file_component, mark_as_pruned

_UNKNOWN_LICENSE = "NOASSERTION"


@dataclass(frozen=True)
class Inventory:
    """The data that an SBOM is generated from. Only a built image provides packages."""

    name: str
    cuda: str | None
    sm: Sequence[str]
    manifest: Manifest | None  # None if hpcbuild did not build the image
    lock: Lock | None
    os_release: tuple[str, ...] = ()  # ID and VERSION_ID from /etc/os-release
    packages: Sequence[Package] = ()
    gaps: Sequence[str] = ()  # why the list of packages may be incomplete
    pruned_files: Sequence[PrunedFile] = ()

    @classmethod
    def from_plan(cls, plan: Plan) -> "Inventory":
        planned = parse_manifest(manifest(plan, "runtime", ()), plan.name)
        return cls(plan.name, plan.cuda, planned.sm, planned, resolved_lock(plan, {}))


def cyclonedx(contents: Inventory) -> str:
    """Return the SBOM as CycloneDX 1.6 JSON."""
    stage, recorded = (contents.manifest.stage, contents.manifest.components) if contents.manifest else (None, ())
    properties = _properties(stage=stage, cuda=contents.cuda, sm=",".join(contents.sm))
    properties += [Property(name="hpcbuild:incomplete", value=gap) for gap in contents.gaps]
    image = Component(name=contents.name, type=ComponentType.CONTAINER, bom_ref="image", properties=properties)
    bom = Bom()
    bom.metadata.component = image
    bom.metadata.tools.components.add(
        Component(name="hpcbuild", version=version("hpcbuild"), type=ComponentType.APPLICATION, bom_ref="hpcbuild")
    )
    built = {component.name: _component(component, contents) for component in recorded}
    packages = [(package.type, _package(package, contents)) for package in contents.packages]
    system = [_operating_system(contents.os_release)] if contents.os_release else []
    components = [*built.values(), *_base_images(contents), *system, *(package for _, package in packages)]
    components += map(file_component, contents.pruned_files)
    bom.components.update(components)
    bom.register_dependency(image, components)
    if system:  # otherwise Trivy rejects an image that has the packages of two package managers
        bom.register_dependency(system[0], [package for kind, package in packages if kind in OS_PACKAGE_TYPES])
    for component in recorded:
        bom.register_dependency(built[component.name], [built[dependency] for dependency in component.needs])
    return json.dumps(json.loads(JsonV1Dot6(bom).output_as_string()), indent=2, sort_keys=True) + "\n"


def _properties(**values: str | None) -> list[Property]:
    return _as_properties({f"hpcbuild:{name}": value for name, value in values.items() if value})


def _as_properties(values: Mapping[str, str]) -> list[Property]:
    return [Property(name=name, value=value) for name, value in values.items()]


def _licenses(text: str | None) -> list[License]:
    return [LicenseFactory().make_from_string(text or _UNKNOWN_LICENSE)]


def _sha256(content: str) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_256, content=content)]


def _component(component: ManifestComponent, contents: Inventory) -> Component:
    """Convert a component of the image to a CycloneDX component.

    If its main source is a single file or commit, the component has that hash. All other sources are subcomponents.
    """
    sources = contents.lock.sources if contents.lock else {}
    main = sources.get(component.name)
    has_single_hash = bool(main and (main.commit or len(main.files) == 1))
    subcomponents = [
        part
        for name, source in sources.items()
        if name.partition(".")[0] == component.name
        for part in _source_components(name, source, include_root=not (has_single_hash and source is main))
    ]
    for part in (part for part in subcomponents if _is_pruned_part(component, part, contents)):
        mark_as_pruned(part, ",".join(contents.sm))
    origin = main.asks if main else "the base image" if component.in_base else "not pinned"
    result = Component(
        name=component.name,
        version=component.version or None,
        bom_ref=f"component:{component.name}",
        purl=identifiers.component_purl(component, main),
        cpe=identifiers.component_cpe(component),
        licenses=_licenses(component.license),
        hashes=(_sha1(main.commit) if main.commit else _sha256(main.files[0].sha256))
        if main and has_single_hash
        else [],
        components=subcomponents,
        properties=_properties(
            prefix=component.prefix, source=origin, sm=",".join(contents.sm) if component.device_code else None
        ),
    )
    if component.pruned or component.pruned_packages:
        mark_as_pruned(result, ",".join(contents.sm))
    return result


def _is_pruned_part(component: ManifestComponent, part: Component, contents: Inventory) -> bool:
    """Of a component's sources, only binary packages have files that reach the image as they are."""
    if not (part.purl and component.prunes(part.name)):
        return False
    is_known = contents.packages and part.purl.type == "pypi"  # a built image shows which wheels had anything to prune
    return not is_known or any(file.package and file.package.name == part.name for file in contents.pruned_files)


def _sha1(commit: str) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_1, content=commit)]


def _source_components(name: str, source: LockedSource, *, include_root: bool) -> Iterator[Component]:
    """Yield the submodules of a source, and also its own commit and files if `include_root` is true."""
    commits = {f"{name}/{path}": commit for path, commit in source.submodules.items()}
    for path, commit in (commits | ({name: source.commit} if include_root and source.commit else {})).items():
        yield Component(name=path, bom_ref=f"source:{path}", hashes=_sha1(commit))
    for file in source.files if include_root else ():
        is_named = file.name != "file"
        yield Component(
            name=file.name if is_named else file.file,
            version=file.version or None,
            bom_ref="/".join(filter(None, [f"source:{name}", file.builds, file.file])),
            hashes=_sha256(file.sha256),
            purl=identifiers.file_purl(source, file),
            properties=_properties(file=file.file),
        )


def _base_images(contents: Inventory) -> Iterator[Component]:
    for name, digest in contents.lock.bases.items() if contents.lock else ():
        hashes = _sha256(digest.removeprefix("sha256:"))
        yield Component(name=name, type=ComponentType.CONTAINER, bom_ref=f"base:{name}", hashes=hashes)


def _operating_system(os_release: Sequence[str]) -> Component:
    return Component(
        name=identifiers.os_name(os_release),
        version=os_release[1] if os_release[1:] else None,
        type=ComponentType.OPERATING_SYSTEM,
        bom_ref="os",
        properties=_as_properties(identifiers.os_properties(os_release)),
    )


def _package(package: Package, contents: Inventory) -> Component:
    purl = identifiers.package_purl(package, contents.os_release)
    result = Component(
        name=package.name,
        version=package.version,
        bom_ref=str(purl),
        purl=purl,
        licenses=[] if package.type == "deb" else _licenses(package.license),  # dpkg records none
        properties=_as_properties(identifiers.trivy_properties(package)),
    )
    if file := next((file for file in contents.pruned_files if file.package == package), None):
        mark_as_pruned(result, file.sm)
    return result
