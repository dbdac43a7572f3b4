"""The metadata files of installed Python distributions."""


def wheel(name, version, *requires, tag="py3-none-any", python=None, record=(), installer="pip"):
    """Return the metadata files of an installed wheel."""
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += [f"Requires-Dist: {requirement}" for requirement in requires]
    headers += [f"Requires-Python: {python}"] if python else []
    files = {
        "METADATA": "\n".join([*headers, "", "Requires-Dist: only-in-the-description"]),
        "WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n",
        "RECORD": "".join(f"{path},,\n" for path in record),
        "INSTALLER": f"{installer}\n",
    }
    return {f"{name}-{version}.dist-info/{file}": text for file, text in files.items()}


def egg(name, version, requires, directory=None):
    directory = directory or f"{name}-{version}.egg-info"
    return {
        f"{directory}/PKG-INFO": f"Metadata-Version: 1.1\nName: {name}\nVersion: {version}\n",
        f"{directory}/requires.txt": requires,
    }
