"""Reads libraries.toml: what provides each CUDA library, and what opens them at run time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Provider:
    """A component or a wheel. libraries.toml documents the fields."""

    libraries: Sequence[str]
    component: str = ""
    values: Mapping[str, str] = field(default_factory=dict)
    wheels: Mapping[str, str] = field(default_factory=dict)
    sonames: Mapping[str, str] = field(default_factory=dict)

    def cuda_majors(self, soname_version: str) -> list[str]:
        """Return the major CUDA versions whose copy of the library has this soname version."""
        return [major for major, version in self.sonames.items() if version == soname_version]


@dataclass(frozen=True)
class Libraries:
    providers: Sequence[Provider]
    toolkits: Mapping[str, str]
    python_packages: Mapping[str, Sequence[str]]
    driver_capabilities: Mapping[str, str]

    def provider_of(self, soname: str) -> Provider | None:
        name, version = split_soname(soname)
        for provider in self.providers:
            versions = [*provider.values, *provider.sonames.values()]
            if any(fnmatchcase(name, glob) for glob in provider.libraries) and version in versions:
                return provider
        return None


@cache
def known_libraries() -> Libraries:
    import tomllib  # imported lazily, because an audit without findings does not need it

    data = tomllib.loads(Path(__file__).with_name("libraries.toml").read_text())
    providers = [Provider(**table) for table in data["providers"]]
    return Libraries(providers, data["toolkits"], data["python-packages"], data["driver-capabilities"])


def split_soname(soname: str) -> tuple[str, str]:
    """Return a library's name and major version, such as ("libcudart", "11") for libcudart.so.11.0."""
    match = re.fullmatch(r"(.+?)\.so(?:\.([0-9]+).*)?", soname)
    return (match[1], match[2] or "") if match else (soname, "")
