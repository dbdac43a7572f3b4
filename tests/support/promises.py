"""Holds the product to tests/stored/interface.txt."""

from pathlib import Path

PROMISED = (Path(__file__).parents[1] / "stored/interface.txt").read_text().splitlines()
KEYED_BY_DATA = (".options", ".env", ".variables", ".runs", ".bytes", ".requests", ".stages[].files")


def require_as_promised(kind, lines):
    found, promised = {f"{kind} {line}" for line in lines}, {each for each in PROMISED if each.startswith(f"{kind} ")}
    assert not promised - found, "a released program may rely on these"
    assert not found - promised, "add these to interface.txt:\n" + "\n".join(sorted(found - promised))


def keys(path, value):
    if isinstance(value, list):
        yield from (key for item in value for key in keys(f"{path}[]", item))
    for key, item in value.items() if isinstance(value, dict) else ():
        yield (name := f"{path}.{key}")
        yield from () if name.endswith(KEYED_BY_DATA) else keys(name, item)
