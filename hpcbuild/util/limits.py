"""Limits on the size of input, which docs/reference.md lists.

They are far above real use, but low enough that oversized input is rejected quickly.
"""

from hpcbuild.util.errors import ConfigError

MAX_FILE_BYTES = 4 << 20
MAX_NESTED_FILES = 32
MAX_SOURCED_FILES = 256
MAX_VALUE_BYTES = 128 << 10  # Linux's limit for one environment variable
MAX_COMPONENTS = 1000
MAX_LAYERS = 124  # the layers that a stage may add to its base image; Docker allows 125 in total
MAX_EXTRACTED_BYTES = 256 << 30
MAX_EXTRACTED_FILES = 5_000_000


class ExtractionLimit:
    """Enforces the extraction limits from the sizes that an archive's entries declare, before their data is read."""

    def __init__(self) -> None:
        self._bytes = self._files = 0

    def add(self, size: int) -> None:
        self._bytes, self._files = self._bytes + size, self._files + 1
        if self._bytes > MAX_EXTRACTED_BYTES or self._files > MAX_EXTRACTED_FILES:
            limit = f"{MAX_EXTRACTED_BYTES >> 30} GiB or {MAX_EXTRACTED_FILES:,} files"
            raise ConfigError(
                f"the archive unpacks to more than {limit}",
                "Check that the archive comes from a source that you trust.",
            )
