"""The mode and the owner of a file."""

from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class Permissions:
    mode: int
    uid: int
    gid: int

    @property
    def is_executable(self) -> bool:
        """Whether anyone may execute it. That is all that root needs."""
        return bool(self.mode & 0o111)


@lru_cache(maxsize=1024)
def shared_permissions(mode: int, uid: int, gid: int) -> Permissions:
    """Return one object for all the files that have the same permissions, to save memory."""
    return Permissions(mode & 0o7777, uid, gid)
