"""A package index on loopback, with small packages that are made on the spot."""

import io
import os
import tarfile
import zipfile

from tests.support.servers import serve_python_package

# A build backend that packs the `*.py` files of a project, and takes the rest from the file METADATA.
BACKEND = """
import glob, os, re, shutil, zipfile

def stem():
    return "-".join(re.findall("(?m)^(?:Name|Version): (.*)", open("METADATA").read()))

def get_requires_for_build_wheel(config_settings=None):
    return open("more-tools").read().split() if os.path.exists("more-tools") else []

def prepare_metadata_for_build_wheel(directory, config_settings=None):
    os.mkdir(f"{directory}/{stem()}.dist-info")
    shutil.copy("METADATA", f"{directory}/{stem()}.dist-info")
    return f"{stem()}.dist-info"

def build_wheel(directory, config_settings=None, metadata_directory=None):
    for name in get_requires_for_build_wheel():
        __import__(name)
    with zipfile.ZipFile(f"{directory}/{stem()}-py3-none-any.whl", "w") as wheel:
        for file in glob.glob("*.py"):
            wheel.write(file)
        wheel.write("METADATA", f"{stem()}.dist-info/METADATA")
        wheel.writestr(f"{stem()}.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{stem()}.dist-info/RECORD", "")
    return f"{stem()}-py3-none-any.whl"
"""
BINARY = "py3-none-manylinux_2_17_x86_64"


def metadata(name, version, requires=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {text}" for text in requires)]) + "\n"


def wheel(name, version, requires=(), *, tag="py3-none-any", code="", size=0):
    """Return the file name and the content of a wheel, whose module has `version` and `code`."""
    stem, buffer = f"{name.replace('-', '_')}-{version}", io.BytesIO()
    files = {
        f"{name.replace('-', '_')}.py": f"version = {version!r}\n{code}",
        **({f"{name}.data-file": os.urandom(size)} if size else {}),
        f"{stem}.dist-info/METADATA": metadata(name, version, requires),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{stem}.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return f"{stem}-{tag}.whl", buffer.getvalue()


def project_files(name, version="1.0", requires=(), tools=(), more_tools=()):
    """Return a project whose dependencies only its build backend can tell."""
    build_system = f'[build-system]\nrequires = {["toy-backend", *tools]}\nbuild-backend = "toy_backend"\n'
    files = {"pyproject.toml": build_system, "METADATA": metadata(name, version, requires)}
    return files | {f"{name}.py": f"version = {version!r}\n", "more-tools": " ".join(more_tools)}


class PackageIndex:
    def __init__(self, web):
        self.web, self.url, self.files = web, f"{web.url}/simple", {}
        self.add("toy-backend", "1.0", code=BACKEND)

    def add(self, name, *arguments, **keywords):
        return self.add_file(name, *wheel(name, *arguments, **keywords))

    def add_sdist(self, name, version, **keywords):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for path, text in project_files(name, version, **keywords).items():
                member = tarfile.TarInfo(f"{name}-{version}/{path}")
                member.size, member.mtime = len(text.encode()), 1_700_000_000
                archive.addfile(member, io.BytesIO(text.encode()))
        return self.add_file(name, f"{name}-{version}.tar.gz", buffer.getvalue())

    def add_file(self, name, file, content):
        self.files.setdefault(name, {})[file] = content
        serve_python_package(self.web, name, self.files[name])
        return content
