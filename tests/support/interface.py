"""Compares hpcbuild's public interface with tests/stored/interface.txt."""

from pathlib import Path

STORED_LINES = (Path(__file__).parents[1] / "stored/interface.txt").read_text().splitlines()
# The keys of these objects are data, such as variable names, and not part of the interface.
KEYED_BY_DATA = (".options", ".env", ".variables", ".runs", ".bytes", ".requests", ".stages[].files")


def assert_matches_interface(kind, lines):
    actual = {f"{kind} {line}" for line in lines}
    stored = {line for line in STORED_LINES if line.startswith(f"{kind} ")}
    assert not stored - actual, "these are missing, and users' programs may depend on them"
    assert not actual - stored, "add these to interface.txt:\n" + "\n".join(sorted(actual - stored))


def key_paths(path, value):
    """Yield the dotted path of every key in a JSON value."""
    if isinstance(value, list):
        yield from (key for item in value for key in key_paths(f"{path}[]", item))
    for key, item in value.items() if isinstance(value, dict) else ():
        yield (name := f"{path}.{key}")
        yield from () if name.endswith(KEYED_BY_DATA) else key_paths(name, item)
