"""How large input may be: far above real use, and low enough to be refused at once. docs/reference.md lists them."""

from hpcbuild.util.errors import ConfigError

MAX_FILE_BYTES = 4 << 20
MAX_NESTED_FILES = 32
MAX_SOURCED_FILES = 256
MAX_VALUE_BYTES = 128 << 10  # all that Linux lets one environment variable hold
MAX_COMPONENTS = 1000
MAX_LAYERS = 124  # that a stage adds to its base, where Docker allows 125 in all
MAX_EXTRACTED_BYTES = 256 << 30
MAX_EXTRACTED_FILES = 5_000_000


class ExtractionLimit:
    """Adds up what an archive's entries say of themselves, before their bytes are read."""

    def __init__(self) -> None:
        self._bytes = self._files = 0

    def add(self, size: int) -> None:
        self._bytes, self._files = self._bytes + size, self._files + 1
        if self._bytes > MAX_EXTRACTED_BYTES or self._files > MAX_EXTRACTED_FILES:
            limit = f"{MAX_EXTRACTED_BYTES >> 30} GiB or {MAX_EXTRACTED_FILES:,} files"
            raise ConfigError(f"the archive unpacks to more than {limit}", "Check where it came from.")
