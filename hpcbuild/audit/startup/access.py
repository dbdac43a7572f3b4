"""Decides whether a user can reach and use a file, from the permissions along its path."""

from dataclasses import dataclass

from hpcbuild.audit.permissions import Permissions
from hpcbuild.audit.tree import Entry, File, Tree

READ, EXECUTE = 4, 1  # to execute a directory is to search it


@dataclass(frozen=True)
class User:
    uid: int
    groups: frozenset[int] = frozenset()

    def may(self, access: int, permissions: Permissions | None) -> bool:
        if not permissions or self.uid == 0:
            return True
        shift = 6 if self.uid == permissions.uid else 3 if permissions.gid in self.groups else 0
        return permissions.mode >> shift & access == access


ROOT = User(0)
OTHER_USER = User(-1)  # owns no file and is in no group, like a cluster's user


@dataclass(frozen=True)
class Obstacle:
    path: str
    permissions: Permissions

    @property
    def description(self) -> str:
        return f"has mode {self.permissions.mode:03o} and belongs to {self.permissions.uid}:{self.permissions.gid}"


def find_obstacle(tree: Tree, user: User, path: str, access: int) -> Obstacle | None:
    """Return the first directory that the user cannot search, or else the file itself if it denies the access."""
    trail: list[Entry] = []
    if not (found := tree.resolve(path, trail=trail)):
        return None
    if isinstance(found[1], File) and found[1].shebang:
        access |= READ  # its interpreter opens it
    for (real_path, node), needed in (*((entry, EXECUTE) for entry in trail), (found, access)):
        # The mode of the root depends on where an image is unpacked.
        if real_path != "/" and node.permissions and not user.may(needed, node.permissions):
            return Obstacle(real_path, node.permissions)
    return None
