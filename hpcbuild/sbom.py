"""Generates a CycloneDX SBOM from an image's manifest and lock file, and from the packages in a built image."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from subprocess import CompletedProcess

from cyclonedx.contrib.license.factories import LicenseFactory
from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.license import License
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL
from packaging.utils import canonicalize_name

from hpcbuild.config.documents import Document
from hpcbuild.lock.lockfile import Lock, LockedFile, LockedSource, parse_lock
from hpcbuild.model.manifest import EMBEDDED_LOCK, Manifest, ManifestComponent, parse_manifest
from hpcbuild.plan.model import Plan
from hpcbuild.plan.resolution import resolved_lock
from hpcbuild.render.graph.manifest import manifest
from hpcbuild.render.graph.packages import LIST_PACKAGES, parse_package_versions
from hpcbuild.util.errors import BuildError

_UNKNOWN_LICENSE = "NOASSERTION"
# Reads the package metadata directly, so it needs no Python in the image and covers every virtual environment.
# Rocky Linux has no find, so du lists the directories.
_LIST_PYTHON_PACKAGES = r"""du -x / | sed -n 's|^[0-9]*\t||; s|\.dist-info$|&/METADATA|p; s|\.egg-info$|&/PKG-INFO|p' |
while read -r file; do
  sed -n '1s/.*/=/p; 1,/^\r\?$/{/^\(Name\|Version\|License\|License-Expression\): /p}' "$file" || true
done"""
_OS_RELEASE = '. /etc/os-release && echo "$ID $VERSION_ID"'


@dataclass(frozen=True)
class Inventory:
    """The data that an SBOM is generated from. Only a built image provides the OS and Python packages."""

    manifest: Manifest
    lock: Lock | None
    os_release: tuple[str, ...] = ()  # ID and VERSION_ID from /etc/os-release
    os_packages: Mapping[str, str] = field(default_factory=dict)
    python_packages: Sequence[Mapping[str, str]] = ()

    @classmethod
    def from_plan(cls, plan: Plan) -> "Inventory":
        return cls(parse_manifest(manifest(plan, "runtime", ()), plan.name), resolved_lock(plan, {}))

    @classmethod
    def from_image(
        cls, name: str, embedded: Manifest, run: Callable[[str, float], CompletedProcess[str]]
    ) -> "Inventory":
        """Collect the contents of a built image. `run` executes a shell script in it, with a timeout in seconds."""

        def output(script: str) -> str:
            if (result := run(script, 600)).returncode:
                raise BuildError(f"cannot list the packages of {name}: {result.stderr.strip()}")
            return result.stdout

        text = output(f"cat {EMBEDDED_LOCK} 2>/dev/null; true")
        return cls(
            embedded,
            parse_lock(Document(f"the lock file in {name}", Path(), tomllib.loads(text))) if text else None,
            tuple(output(_OS_RELEASE).split()),
            parse_package_versions(output(LIST_PACKAGES)),
            [
                dict(re.findall(r"(?m)^([\w-]+): (.*\S)", part))
                for part in re.split(r"(?m)^=$", output(_LIST_PYTHON_PACKAGES))
            ],
        )


def cyclonedx(contents: Inventory) -> str:
    """Return the SBOM as CycloneDX 1.6 JSON."""
    image_manifest = contents.manifest
    properties = _properties(stage=image_manifest.stage, cuda=image_manifest.cuda, sm=",".join(image_manifest.sm))
    image = Component(name=image_manifest.name, type=ComponentType.CONTAINER, bom_ref="image", properties=properties)
    bom = Bom()
    bom.metadata.component = image
    bom.metadata.tools.components.add(
        Component(name="hpcbuild", version=version("hpcbuild"), type=ComponentType.APPLICATION, bom_ref="hpcbuild")
    )
    built = {component.name: _component(component, contents) for component in image_manifest.components}
    components = [*built.values(), *_base_images(contents), *_os_packages(contents), *_python_packages(contents)]
    bom.components.update(components)
    bom.register_dependency(image, components)
    for component in image_manifest.components:
        bom.register_dependency(built[component.name], [built[dependency] for dependency in component.needs])
    return json.dumps(json.loads(JsonV1Dot6(bom).output_as_string()), indent=2, sort_keys=True) + "\n"


def _properties(**values: str | None) -> list[Property]:
    return [Property(name=f"hpcbuild:{name}", value=value) for name, value in values.items() if value]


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
    origin = main.asks if main else "the base image" if component.in_base else "not pinned"
    return Component(
        name=component.name,
        version=component.version or None,
        bom_ref=f"component:{component.name}",
        licenses=_licenses(component.license),
        hashes=(_sha1(main.commit) if main.commit else _sha256(main.files[0].sha256))
        if main and has_single_hash
        else [],
        components=subcomponents,
        properties=_properties(
            prefix=component.prefix, source=origin, sm=",".join(contents.manifest.sm) if component.device_code else None
        ),
    )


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
            purl=_purl(source, file),
            properties=_properties(file=file.file),
        )


def _purl(source: LockedSource, file: LockedFile) -> PackageURL | None:
    if source.asks.startswith("conda-forge"):
        return PackageURL("conda", None, file.name, file.version, {"channel": "conda-forge"})
    return PackageURL("pypi", None, file.name, file.version) if source.asks.startswith(("PyPI", "wheels")) else None


def _base_images(contents: Inventory) -> Iterator[Component]:
    for name, digest in contents.lock.bases.items() if contents.lock else ():
        hashes = _sha256(digest.removeprefix("sha256:"))
        yield Component(name=name, type=ComponentType.CONTAINER, bom_ref=f"base:{name}", hashes=hashes)


def _os_packages(contents: Inventory) -> Iterator[Component]:
    if contents.os_release:
        distro, release = (*contents.os_release, "")[:2]
        yield Component(name=distro, version=release or None, type=ComponentType.OPERATING_SYSTEM, bom_ref="os")
        kind = "deb" if distro in ("debian", "ubuntu") else "rpm"
        for name, package_version in contents.os_packages.items():
            purl = PackageURL(kind, distro, name, package_version, {"distro": f"{distro}-{release}"})
            yield Component(name=name, version=package_version, bom_ref=str(purl), purl=purl)


def _python_packages(contents: Inventory) -> Iterator[Component]:
    distributions = (metadata for metadata in contents.python_packages if {"Name", "Version"} <= metadata.keys())
    for (name, package_version), metadata in {
        (canonicalize_name(k["Name"]), k["Version"]): k for k in distributions
    }.items():
        purl = PackageURL("pypi", None, name, package_version)
        licenses = _licenses(metadata.get("License-Expression") or metadata.get("License", "")[:200])
        yield Component(name=name, version=package_version, bom_ref=str(purl), purl=purl, licenses=licenses)
