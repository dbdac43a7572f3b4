"""What a recipe's `build` function is given, with the steps of the common build systems."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hpcbuild.cuda.sm import SmList
from hpcbuild.model.recipe import Spec
from hpcbuild.model.sources import Inline
from hpcbuild.util.errors import ConfigError, suggest
from hpcbuild.util.quoting import Shell, command, quote

# Not under /tmp or /var/tmp: Singularity binds the host's there while it builds.
WORK_DIR = "/hpcbuild"
BUILD_DIR = f"{WORK_DIR}/build"
PYTHON_DIR = "lib/python"
WHEELS = "wheels"
LOCAL_SOURCE_TOOL = Shell(f"sh {WORK_DIR}/local-source.sh")
_FOR_LINKING = ("CMAKE_PREFIX_PATH", "LD_LIBRARY_PATH")

JOBS = Shell('"$JOBS"')
# It may record where it finds the compiler, so it sees the real one.
_CONFIGURE = Shell("PATH=$PLAIN_PATH ./configure")
_LIBTOOL = "LIBTOOL=via-libtool $(top_builddir)/libtool"


@dataclass(frozen=True)
class Files:
    """A step that writes small files."""

    directory: str
    content: Inline


@dataclass(frozen=True, kw_only=True)
class Build(Spec):
    """Steps start in the unpacked source. Every argument of a method arrives as one unchanged word."""

    name: str
    prefix: str
    args: tuple[str, ...]  # the image file's own, which the build systems below add last
    _prefixes: Mapping[str, str]
    _directories: Mapping[str, str]
    _paths: Mapping[str, Sequence[str]]
    _sm: SmList | None
    _is_local: bool = False  # the source is a folder from the host, which may hold the outputs of a build there

    @property
    def sm(self) -> SmList:
        if self._sm is None:
            raise ConfigError("the SM list is only for device code", "Set device_code=True in the recipe.")
        return self._sm

    def prefix_of(self, need: str) -> str:
        return _look_up(need, self._prefixes, "needs")

    def directory_of(self, extra_source: str) -> str:
        return _look_up(extra_source, self._directories, "extra_sources")

    folder_of = directory_of  # its name in the first release

    def shell(self, *lines: str) -> object:
        """HPCCM's shell primitive. Build each line with `command`, or `quote` its values."""
        from hpccm.primitives import shell  # slow to import, and planning does without it

        return shell(commands=list(lines))

    def run(self, *argv: str) -> object:
        return self.shell(command(*argv))

    def autotools(self, *flags: str, env: Mapping[str, str] | None = None) -> object:
        return self.shell(
            *_exports(env),
            *self._for_local_source("autoreconf"),
            "if [ ! -x configure ]; then if [ -x autogen.sh ]; then ./autogen.sh; else autoreconf -fi; fi; fi",
            command(_CONFIGURE, f"--prefix={self.prefix}", f"--libdir={self.prefix}/lib", *flags, *self.args),
            f"touch {WORK_DIR}/configured",
            *self._for_local_source("clean"),
            self._compiling("make", "-j", JOBS, _LIBTOOL),
            command("make", "-j", JOBS, _LIBTOOL, "install"),
            # Libtool archives would make dependents link every library that this one does.
            command("find", self.prefix, "-name", "*.la", "-newer", f"{WORK_DIR}/configured", "-delete"),
        )

    def cmake(self, *flags: str, source: str = ".", env: Mapping[str, str] | None = None) -> object:
        """Configure, build and install. A later -D flag wins over an earlier one, and over these."""
        defaults = (
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_INSTALL_PREFIX={self.prefix}",
            "-DCMAKE_INSTALL_LIBDIR=lib",
        )
        given = (*defaults, *flags, *self.args)
        last = {flag.partition("=")[0]: n for n, flag in enumerate(given) if flag.startswith("-D") and "=" in flag}
        kept = [flag for n, flag in enumerate(given) if last.get(flag.partition("=")[0], n) == n]
        return self.shell(
            *_exports(env),
            *self._for_local_source("cmake", source, BUILD_DIR),
            command("cmake", f"-S{source}", f"-B{BUILD_DIR}", *kept),
            command("cmake", "--build", BUILD_DIR, "--parallel", JOBS),
            command("cmake", "--install", BUILD_DIR),
        )

    def make(self, *variables: str, target: str | None = None, install: str = "install") -> object:
        settings = (f"PREFIX={self.prefix}", *variables, *self.args)
        jobs = Shell(f"-j{JOBS}")
        return self.shell(
            self._compiling("make", *([target] if target else []), jobs, *settings),
            command("make", install, *settings),
        )

    def pip(self, *arguments: str, env: Mapping[str, str] | None = None, tools: Sequence[str] = ()) -> object:
        """Install under the prefix, with no index: the extra source "wheels" has pip and all it may take.

        With `tools`, the build is not isolated: it has those requirements, and the packages of what it needs.
        """
        wheels = self.directory_of(WHEELS)
        target = f"{self.prefix}/{PYTHON_DIR}"
        pip = Shell(f"python3 {wheels}/.tools/pip")
        flags = ("--no-cache-dir", "--no-index", f"--find-links={wheels}")
        lines = self._for_local_source("setuptools", f"{WORK_DIR}/setuptools.cfg")
        if self._is_local:
            lines += _exports({"DIST_EXTRA_CONFIG": f"{WORK_DIR}/setuptools.cfg", "CYTHON_FORCE_REGEN": "1"})
        if tools:
            lines.append(command(pip, "install", *flags, f"--target={WORK_DIR}/python", *tools))
            lines.append(_prepend("PYTHONPATH", [f"{WORK_DIR}/python"]))
            arguments = ("--no-build-isolation", *arguments)
        return self.shell(
            *lines,
            *_exports(env),
            self._compiling(pip, "install", *flags, f"--target={target}", *arguments, *self.args),
            f"if [ -d {target}/bin ]; then cp -a {target}/bin {self.prefix}/ && rm -r {target}/bin; fi",
        )

    def unpacked_wheels(self, *extra_sources: str) -> object:
        """Install the source and these, which are wheels, with no pip and no Python."""
        directories = [".", *(f"{self.directory_of(name)}/." for name in extra_sources)]
        target = f"{self.prefix}/{PYTHON_DIR}"
        return self.shell(command("mkdir", "-p", target), command("cp", "-a", *directories, target))

    def check_programs(self, project: Inline, *flags: str) -> object:
        """Build a small CMake project against what is now installed, as a user would, and install it too.

        Its files arrive only with this step, so a change to them repeats no earlier one.
        """
        directory = f"{WORK_DIR}/checks/{self.name}"
        settings = ("-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_INSTALL_PREFIX={self.prefix}", *flags)
        build = self.shell(
            *(_prepend(name, self._paths[name]) for name in _FOR_LINKING if name in self._paths),
            command("cmake", f"-S{directory}", f"-B{directory}/build", *settings),
            command("cmake", "--build", f"{directory}/build", "--parallel", JOBS, "--target", "install"),
        )
        return [Files(directory, project), build]

    def _for_local_source(self, *arguments: str) -> list[str]:
        return [command(LOCAL_SOURCE_TOOL, *arguments)] if self._is_local else []

    def _compiling(self, *argv: str) -> str:
        """Only CMake lets each call of nvcc wait for its turn, so other builds of device code take all turns."""
        return ("all-jobs " if self._sm is not None else "") + command(*argv)


def _prepend(name: str, entries: Sequence[str]) -> str:
    return f'export {name}={quote(":".join(entries))}"${{{name}:+:${name}}}"'


def _exports(env: Mapping[str, str] | None) -> list[str]:
    return [f"export {name}={quote(value)}" for name, value in (env or {}).items()]


def _look_up(name: str, known: Mapping[str, str], field: str) -> str:
    if name not in known:
        raise ConfigError(f"'{name}' is not in the recipe's {field}", suggest(name, known) or "Add it there.")
    return known[name]
