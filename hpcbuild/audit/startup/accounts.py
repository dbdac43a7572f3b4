"""Looks up an image's USER in its /etc/passwd and /etc/group, as Docker does."""

from hpcbuild.audit.startup.access import User
from hpcbuild.audit.tree import Tree


class UnknownAccountError(Exception):
    """A user or group is given by name, and the image does not define it."""


def find_user(tree: Tree, specification: str) -> User:
    """Resolve USER[:GROUP]. A number needs no entry, and an explicit group replaces all of the user's groups."""
    name, _, group = specification.partition(":")
    user = _find(tree, "/etc/passwd", name or "0")
    groups = [_find(tree, "/etc/group", group)[2]] if group else [user[3]]
    if not group and user[0]:
        groups += [entry[2] for entry in _entries(tree, "/etc/group") if user[0] in entry[3].split(",")]
    return User(_number(user[2]), frozenset(map(_number, groups)))


def _find(tree: Tree, file: str, name: str) -> list[str]:
    column = 2 if name.isdecimal() else 0
    if entry := next((entry for entry in _entries(tree, file) if entry[column] == name), None):
        return entry
    if not name.isdecimal():
        raise UnknownAccountError(f"'{name}' is not in {file}")
    return ["", "", name, "0"]


def _entries(tree: Tree, file: str) -> list[list[str]]:
    return [[*line.strip().split(":"), "", "", ""] for line in tree.lines(file)]


def _number(text: str) -> int:
    return int(text[:20]) if text.isdecimal() else 0
