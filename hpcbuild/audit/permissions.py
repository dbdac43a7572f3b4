"""The mode and the owner of a file, and what they allow a user to do."""

from dataclasses import dataclass
from functools import lru_cache

READ, EXECUTE = 4, 1  # to execute a directory is to search it


@dataclass(frozen=True)
class User:
    uid: int
    groups: frozenset[int] = frozenset()


ROOT = User(0)
OTHER_USER = User(-1)  # owns no file and is in no group, like a cluster's user


@dataclass(frozen=True, slots=True)
class Permissions:
    mode: int
    uid: int
    gid: int

    @property
    def is_executable(self) -> bool:
        """Whether anyone may execute it. That is all that root needs."""
        return bool(self.mode & 0o111)

    def allow(self, user: User, access: int) -> bool:
        shift = 6 if user.uid == self.uid else 3 if self.gid in user.groups else 0
        return user.uid == ROOT.uid or self.mode >> shift & access == access


@lru_cache(maxsize=1024)
def shared_permissions(mode: int, uid: int, gid: int) -> Permissions:
    """Return one object for all the files that have the same permissions, to save memory."""
    return Permissions(mode & 0o7777, uid, gid)
