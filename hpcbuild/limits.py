"""How large input may be: far above real use, and low enough to be refused at once. docs/reference.md lists them."""

from hpcbuild.errors import BadInput

FILE_BYTES = 4 << 20
NESTED_FILES = 32
SOURCED_FILES = 256
VALUE_BYTES = 128 << 10  # all that Linux lets one environment variable hold
COMPONENTS = 1000
LAYERS = 124  # that a stage adds to its base, where Docker allows 125 in all
UNPACKED_BYTES = 256 << 30
UNPACKED_FILES = 5_000_000


class Unpacking:
    """Adds up what an archive's entries say of themselves, before their bytes are read."""

    def __init__(self) -> None:
        self._bytes = self._files = 0

    def admit(self, size: int) -> None:
        self._bytes, self._files = self._bytes + size, self._files + 1
        if self._bytes > UNPACKED_BYTES or self._files > UNPACKED_FILES:
            limit = f"{UNPACKED_BYTES >> 30} GiB or {UNPACKED_FILES:,} files"
            raise BadInput(f"the archive unpacks to more than {limit}", "Check where it came from.")
