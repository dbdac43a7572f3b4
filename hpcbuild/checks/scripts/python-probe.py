"""Usage: python3 -c SCRIPT MANIFEST BASE_FILES. Prints a line of JSON about this interpreter and its distributions.

It runs in the image, with Python 3.6 or later and only the standard library.
"""

import sys

sys.path[:] = filter(None, sys.path)  # the working directory is no part of the environment

import email
import json
import os
import platform
import re
import sysconfig
import zipfile
from typing import Any, Dict, Iterator, List, Optional

# By convention, a shared library that is not an extension module has a name that starts with "lib".
EXTENSION_MODULE = re.compile(r"(?m)(?:^|/)(?:[^/.,\n]+(\.(?:cpython|abi3)[^/.,]*\.so)|(?!lib)[^/.,\n]+(\.so)),")


def read(path: str) -> str:
    """Return the text of a file, which may be inside a zipped egg, or nothing if it cannot be read."""
    archive, separator, member = path.partition(".egg/")
    try:
        if separator and os.path.isfile(archive + ".egg"):
            with zipfile.ZipFile(archive + ".egg") as egg:
                return egg.read(member).decode("utf-8-sig", "replace")
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()
    except (OSError, KeyError, zipfile.BadZipFile):
        return ""


def metadata_directories(entry: str) -> List[str]:
    if entry.endswith(".egg"):
        return [os.path.join(entry, "EGG-INFO")]
    try:
        names = sorted(os.listdir(entry))
    except OSError:
        return []
    return [os.path.join(entry, name) for kind in (".dist-info", ".egg-info") for name in names if name.endswith(kind)]


def egg_requirements(text: str) -> Iterator[str]:
    """Yield the lines of requires.txt that need no extra. Its sections are named [EXTRA], [:MARKER] or both."""
    extra = marker = ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            extra, _, marker = line[1:-1].partition(":")
        elif line and not line.startswith("#") and not extra:
            yield line + " ; " + marker if marker else line


class Owners:
    """Finds the component that installed a file."""

    def __init__(self, manifest: str, base_files: str) -> None:
        self.files: Dict[str, str] = {}
        self.prefixes: Dict[str, str] = {}
        for component in json.loads(read(manifest))["components"]:
            if component.get("shares_prefix"):
                listing = read("{prefix}/share/hpcbuild/{name}.files".format(**component))
                self.files.update(dict.fromkeys(listing.splitlines(), component["name"]))
            elif not component.get("in_base"):
                self.prefixes[os.path.realpath(component["prefix"])] = component["name"]
        # A prefix such as /opt/conda can contain the base image's Python, whose packages are not the component's.
        is_inherited = " " + os.path.realpath(sys.executable) + "\n" in read(base_files)
        self.inherited_site = os.path.realpath(sysconfig.get_path("purelib")) if is_inherited else None

    def of(self, entry: str, file: str) -> Optional[str]:
        directory = os.path.realpath(entry)
        enclosing = (name for prefix, name in self.prefixes.items() if (directory + "/").startswith(prefix + "/"))
        return self.files.get(file) or (None if directory == self.inherited_site else next(enclosing, None))


def distributions(owners: Owners) -> Iterator[Dict[str, Any]]:
    """Yield the distributions in the order of sys.path, including those that an earlier one shadows."""
    for entry in sys.path:
        for path in metadata_directories(entry):
            file = path + ("/METADATA" if path.endswith(".dist-info") else "" if os.path.isfile(path) else "/PKG-INFO")
            metadata = email.message_from_string(read(file))
            if metadata["Name"] and metadata["Version"]:
                yield {
                    "path": path,
                    "component": owners.of(entry, file),
                    "name": metadata["Name"].strip(),
                    "version": metadata["Version"].strip(),
                    "requires": metadata.get_all("Requires-Dist") or [*egg_requirements(read(path + "/requires.txt"))],
                    "requires_python": metadata.get("Requires-Python", "").strip(),
                    "tags": email.message_from_string(read(path + "/WHEEL")).get_all("Tag", []),
                    "extension_suffixes": sorted({*map("".join, EXTENSION_MODULE.findall(read(path + "/RECORD")))}),
                    "installer": read(path + "/INSTALLER").strip(),
                }


def markers() -> Dict[str, str]:
    """Return the environment markers of PEP 508."""
    version = sys.implementation.version
    suffix = "" if version.releaselevel == "final" else version.releaselevel[0] + str(version.serial)
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": ".".join(map(str, version[:3])) + suffix,
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": platform.python_version(),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }


def main() -> None:
    environment = {
        "executable": sys.executable,
        "version": sys.version_info[:3],
        "soabi": sysconfig.get_config_var("SOABI") or "",
        "markers": markers(),
        "distributions": [*distributions(Owners(*sys.argv[1:]))],
    }
    print("\nhpcbuild-python: " + json.dumps(environment))


main()
