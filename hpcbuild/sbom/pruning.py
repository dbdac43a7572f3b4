"""Marks what has been pruned. CycloneDX describes a modified copy by its pedigree, whose ancestor is the original."""

import re
from dataclasses import dataclass

from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.component import Component, ComponentType, Pedigree
from packageurl import PackageURL

from hpcbuild.model.contents import Package


@dataclass(frozen=True)
class PrunedFile:
    path: str
    sm: str
    original_sha256: str
    package: Package | None


def mark_as_pruned(component: Component, sm: str) -> None:
    """Move the checksums to the ancestor. The name, version and package URL stay, so scanners still match them."""
    original = Component(
        name=component.name,
        type=component.type,
        version=component.version,
        bom_ref=f"original:{component.bom_ref}",
        purl=component.purl,
        hashes=component.hashes,
    )
    notes = f"A modified copy: hpcbuild removes the GPU code that SM {sm} does not need."
    component.pedigree, component.hashes = Pedigree(ancestors=[original], notes=notes), []
    component.properties.add(Property(name="hpcbuild:pruned", value=sm))
    if (purl := component.purl) and "checksum" in (purl.qualifiers or ()):
        component.purl = PackageURL(purl.type, purl.namespace, purl.name, purl.version)


def file_component(file: PrunedFile) -> Component:
    is_valid = re.fullmatch("[0-9a-f]{64}", file.original_sha256)  # it was read from the file
    hashes = [HashType(alg=HashAlgorithm.SHA_256, content=file.original_sha256)] if is_valid else []
    component = Component(name=file.path, type=ComponentType.FILE, bom_ref=f"file:{file.path}", hashes=hashes)
    mark_as_pruned(component, file.sm)
    return component
