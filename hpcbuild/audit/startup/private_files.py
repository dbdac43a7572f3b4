"""Finds the programs, libraries and Python packages that only root, or only the image's own user, can use."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from hpcbuild.audit.artifact import ImageConfig
from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.startup.access import EXECUTE, OTHER_USER, READ, ROOT, Obstacle, find_obstacle
from hpcbuild.audit.startup.accounts import UnknownAccountError, find_user
from hpcbuild.audit.startup.command import started_files
from hpcbuild.audit.startup.execution import Kernel
from hpcbuild.audit.startup.programs import packaged_programs, programs_on_path
from hpcbuild.audit.startup.python_paths import import_directories, user_sites
from hpcbuild.audit.startup.wording import MAX_NAMED, name_some
from hpcbuild.audit.tree import Directory, Entry

_ROOTS_HOME = "/root"
_MODULE_SUFFIXES = (".py", ".so", ".pth", "METADATA")
_MOVE_HINT = "Install the software under /opt or /usr/local."


class _Need(NamedTuple):
    path: str
    access: int
    place: str  # the directory in which it is searched for. Many obstacles in one place have one cause, such as a umask


class PrivateFiles:
    def __init__(self, context: AuditContext) -> None:
        self._artifact, self._tree, self._linkage = context.artifact, context.artifact.tree, context.linkage
        self._config = context.artifact.config or ImageConfig()
        self._packaged = packaged_programs(context.artifact)
        self._programs = [*self._programs_and_interpreters()]
        self._import_directories = import_directories(self._artifact, (need.path for need in self._programs))

    def violations(self) -> Iterator[Violation]:
        in_roots_home: list[str] = []
        blocked: dict[Obstacle, list[_Need]] = defaultdict(list)
        for need in (*self._programs, *self._modules(), *self._libraries()):
            if self._is_in_roots_home(need.path):
                in_roots_home.append(need.path)
            elif (obstacle := self._obstacle(need.path, need.access)) and obstacle.path not in self._packaged:
                blocked[obstacle].append(need)
        yield from self._home_violations(in_roots_home)
        by_place: dict[str, list[Obstacle]] = defaultdict(list)
        for obstacle, needs in blocked.items():
            place, _ = self._tree.resolve(needs[0].place) or (needs[0].place, None)
            by_place[place if obstacle.path.startswith(f"{place}/") else obstacle.path].append(obstacle)
        for obstacles in by_place.values():
            groups = [obstacles] if len(obstacles) > MAX_NAMED else [[obstacle] for obstacle in obstacles]
            yield from (self._violation(group, blocked[group[0]]) for group in groups)

    def _programs_and_interpreters(self) -> Iterator[_Need]:
        kernel, started = Kernel(self._artifact), started_files(self._artifact)
        for path in dict.fromkeys([*started, *programs_on_path(self._artifact).values()]):
            files = [path] if path in self._packaged else kernel.execute(path).files
            if path in started and started[path].is_script_argument:
                yield _Need(path, READ, posixpath.dirname(path))
            else:
                yield from (_Need(file, EXECUTE, posixpath.dirname(file)) for file in files)

    def _modules(self) -> Iterator[_Need]:
        """Yield each import directory, and the private modules and packages in it."""
        for top in self._import_directories:
            found = self._tree.resolve(top)
            if found and isinstance(found[1], Directory) and top != "/":
                yield _Need(top, READ | EXECUTE, top)
                yield from (_Need(path, access, top) for path, access in _private_entries(top, found[1]))

    def _libraries(self) -> Iterator[_Need]:
        """Yield the libraries on the search path, and the private ones that a program or module has in its RPATH."""
        for directory, library in self._linkage.libraries_on_search_path:
            yield _Need(library.path, READ, directory.path)
        programs = {found[0] for need in self._programs if (found := self._tree.file(need.path))}
        modules = tuple(f"{directory}/" for directory in self._import_directories)
        for path in self._artifact.binaries:
            if not path.startswith(modules) and (self._is_in_roots_home(path) or self._obstacle(path, READ)):
                roots = self._linkage.graph.dependent_roots(path)
                if any(root in programs or root.startswith(modules) for root in roots):
                    yield _Need(path, READ, posixpath.dirname(path))

    def _obstacle(self, path: str, access: int) -> Obstacle | None:
        return find_obstacle(self._tree, OTHER_USER, path, access)

    def _is_in_roots_home(self, path: str) -> bool:
        trail: list[Entry] = []
        found = self._tree.resolve(path, trail=trail)
        return found is not None and any(name == _ROOTS_HOME for name, _ in (*trail, found))

    def _home_violations(self, in_roots_home: list[str]) -> Iterator[Violation]:
        """Python finds what `pip install --user` installed through $HOME, which a cluster sets to its user's."""
        for home in (_ROOTS_HOME, *(f"/home/{name}" for name in self._tree.names("/home"))):
            base = f"{home}/.local"
            is_named = self._config.env.get("PYTHONUSERBASE", "").rstrip("/") == base
            sites = [site for site in user_sites(self._tree, base) if site not in self._import_directories]
            if home == _ROOTS_HOME and (paths := [*dict.fromkeys([*sites, *in_roots_home])]):
                cause = "Other users usually cannot enter it, and enroot can mount the user's own home over it"
                hint = f"{_MOVE_HINT}{' Run pip without --user.' * bool(sites)}"
                yield Violation(
                    "warning", home, f"is root's home directory, but holds {name_some(paths)}. {cause}. {hint}"
                )
            elif sites and not is_named:
                message = f"is searched only if $HOME is {home}, which it is not for a cluster's user"
                yield Violation("warning", sites[0], f"{message}. Run pip without --user.")

    def _violation(self, obstacles: list[Obstacle], needs: list[_Need]) -> Violation:
        """Describe obstacles that have one cause. `needs` are what the first of them blocks."""
        first, user = obstacles[0], ROOT
        with suppress(UnknownAccountError):
            user = find_user(self._tree, self._config.user or "0")
        who = "a cluster's user"
        if find_obstacle(self._tree, user, needs[0].path, needs[0].access):
            who += f", like the image's user {self._config.user},"
        if len(obstacles) > 1:
            path = posixpath.commonpath([obstacle.path for obstacle in obstacles])
            problem = (
                f"has {len(obstacles)} entries that {who} cannot use. For example, {first.path} {first.description}"
            )
        else:
            path, blocked = first.path, [*dict.fromkeys(need.path for need in needs if need.path != first.path)]
            problem = f"{first.description}, so {who} cannot use {name_some(blocked) if blocked else 'it'}"
        is_file = self._tree.file(path)
        return Violation("warning", path, f"{problem}. Run chmod {'' if is_file else '-R '}a+rX {path}.")


def _private_entries(top: str, directory: Directory) -> Iterator[tuple[str, int]]:
    """Yield the modules, and the directories with modules, that other users cannot read."""
    pending: list[tuple[str, Directory, str | None]] = [(top, directory, None)]
    reported = set()
    while pending:
        parent, directory, private_parent = pending.pop()
        for name, node in directory.items():
            if isinstance(node, Directory):
                is_private = not OTHER_USER.may(READ | EXECUTE, node.permissions)
                path = f"{parent}/{name}"
                pending.append((path, node, private_parent or (path if is_private else None)))
            elif name.endswith(_MODULE_SUFFIXES):
                if private_parent and private_parent not in reported:
                    reported.add(private_parent)
                    yield private_parent, READ | EXECUTE
                elif not private_parent and not OTHER_USER.may(READ, node.permissions):
                    yield f"{parent}/{name}", READ
