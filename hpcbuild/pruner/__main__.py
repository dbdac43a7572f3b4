"""Usage: python3 -m pruner SM_LIST DIRECTORY [PACKAGE_PATTERN...]. This is how a build prunes its files."""

import sys
from pathlib import Path

from .directory import prune_directory

sm, directory, *packages = sys.argv[1:]
for path, original_size, size, reason in prune_directory(Path(directory), sm, packages):
    file = Path(directory, path)
    print(f"unchanged {file}: {reason}" if reason else f"pruned {file}: {original_size} -> {size} bytes", flush=True)
