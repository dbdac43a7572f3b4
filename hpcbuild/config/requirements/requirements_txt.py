"""pip's requirements files. pip-requirements-parser parses each line, and this module gives it pip's meaning."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from optparse import Values
from pathlib import Path

import pip_requirements_parser as pip  # type: ignore[import-untyped]
from packaging.utils import canonicalize_name

from hpcbuild.config.requirements import urls
from hpcbuild.config.requirements.collector import Collector
from hpcbuild.config.requirements.entries import Entry, Location
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import display_path, read_text
from hpcbuild.util.limits import MAX_FILE_BYTES, MAX_NESTED_FILES

_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_SECRET_VARIABLE = re.compile(r"TOKEN|PASS|SECRET|KEY|AUTH|CRED|(^|_)PAT$")
_EDITABLE = re.compile(r"""(?:-e|--editable)[\s=]*(["']?)(.+)\1""")
_BUILD_OPTION = re.compile(r"\s(--config-settings?|-C|--global-option|--install-option)\b")
_parse_line = pip.get_line_parser()


def read(path: Path, collector: Collector) -> None:
    Reader(collector, path.parent).read_file(path)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, after joining continuations and removing comments."""
    return (line for line in pip.preprocess(text) if isinstance(line, pip.TextLine))


def parse_requirement_line(line: str) -> tuple[Entry, list[str]] | Values:
    """Return a line's requirement with its hashes, or its options if it has no requirement."""
    if "\0" in line:  # PowerShell's >> appends UTF-16 to a UTF-8 file
        raise ConfigError("this line is not UTF-8 text", "Save the file as UTF-8.")
    if option := _BUILD_OPTION.search(line):
        raise ConfigError(
            f"the option {option[1]} is not supported in a requirement",
            'Define a component with build = "pip" for this package, and put the option in its `args`.',
        )
    if editable := _EDITABLE.fullmatch(line):  # an image gets a copy, so an editable project is like any other
        line = editable[2] if re.search(r"[/@]|^\.|^file:", editable[2]) else f"./{editable[2]}"
    line = re.sub(r"^([\w.-]+(?:\[.*?\])?\s*@\s*)(?=[./])", r"\1file:", line)  # uv's NAME @ PATH
    try:
        text, options, _ = _parse_line(line)
        if not text:
            return options  # type: ignore[no-any-return]
        parsed = pip.build_install_req(text)
    except (pip.PipError, pip.OptionParsingError, ValueError) as error:
        raise _syntax_error(line, error) from None
    name = canonicalize_name(parsed.name) if parsed.name else None
    extras = {*parsed.extras, *(parsed.req.extras if parsed.req else ())}
    url = parsed.link and parsed.link.url
    if url and text.startswith("file:"):  # the library drops the fragment of some relative URLs
        url = text.partition("; ")[0].strip()
    if url and (suffix := re.fullmatch(r"([^#]+)\[([\w\s,.-]+)\]", url)):
        url, extras = suffix[1], {*extras, *suffix[2].replace(",", " ").split()}
    return Entry(name, extras, "" if url else str(parsed.req.specifier), url, parsed.marker), options.hashes


def _syntax_error(line: str, error: Exception) -> ConfigError:
    if isinstance(error, pip.OptionParsingError):
        return ConfigError(
            error.msg.partition("error: ")[2].strip(), "Use only the options of pip's requirements files."
        )
    if isinstance(error, pip.InvalidWheelFilename):
        return ConfigError(f"{line} is not the name of a wheel", "Restore the file's original name.")
    if re.fullmatch(r"[\w.-]+=[^=]+=\w+|@EXPLICIT", line):
        hint = "For conda packages, use the environment.yml that `conda env export --from-history` writes."
    elif re.fullmatch(r"[\w.-]+\s*=\s*[^=]+", line):
        hint = "Use == for an exact version."
    elif not line.isascii():
        hint = "Replace the characters that are not ASCII."
    else:
        hint = "Use a form such as numpy>=2, ./directory or NAME @ URL."
    return ConfigError(f"{line!r} is not a requirement", hint)


@dataclass
class Reader:
    """Reads one file and those that it includes."""

    collector: Collector
    directory: Path  # stands for pip's working directory, which local requirements are relative to
    _open_files: list[Path] = field(default_factory=list)
    _finished: set[tuple[Path, bool]] = field(default_factory=set)

    def read_file(self, path: Path, *, is_constraint: bool = False) -> None:
        if (path.resolve(), is_constraint) not in self._finished:
            self.read_lines(path, logical_lines(_decode(path)), is_constraint=is_constraint)
            self._finished.add((path.resolve(), is_constraint))

    def read_lines(self, path: Path, lines: Iterable[tuple[int, str]], *, is_constraint: bool = False) -> None:
        self._open_files.append(path.resolve())
        for number, line in lines:
            location = Location(f"{display_path(path)}:{number}", self.directory)
            with self.collector.at(location):
                parsed = parse_requirement_line(self._expand(line, location))
                if isinstance(parsed, Values):
                    self._apply(parsed, path, location)
                else:
                    add = self.collector.add_constraint if is_constraint else self.collector.add
                    add(parsed[0], location, parsed[1])
        self._open_files.pop()

    def _expand(self, line: str, location: Location) -> str:
        """Replace each ${VARIABLE}, and remove credentials."""

        def value(match: re.Match[str]) -> str:
            if _SECRET_VARIABLE.search(match[1]):
                raise ConfigError(
                    f"{match[0]} looks like a secret, which would be written to the lock file and the Dockerfile",
                    "Remove the line, and put the index in a file that you pass with --secret id=pip.conf.",
                )
            # As in uv and PDM.
            if not (text := os.environ.get(match[1], str(self.directory) if match[1] == "PROJECT_ROOT" else "")):
                raise ConfigError(f"the environment variable {match[1]} is not set", "Set it, or edit the line.")
            return text

        line = _VARIABLE.sub(value, self.collector.without_credentials(line, location))
        return self.collector.without_credentials(line, location).replace("\t", " ").replace("file:////", "file:///")

    def _apply(self, options: Values, path: Path, location: Location) -> None:
        collector = self.collector
        if options.hashes:
            raise ConfigError("this hash belongs to no requirement", "End the previous line with a backslash.")
        for name in options.requirements:
            self._include(name, path, is_constraint=False)
        for name in options.constraints:
            self._include(name, path, is_constraint=True)
        if options.index_url:
            collector.set_index(options.index_url)
        for url in options.extra_index_urls:
            collector.add_extra_index(url, location)
        for url in options.find_links:
            collector.add_find_links(url)
        for option, values in (("no-binary", options.no_binary), ("only-binary", options.only_binary)):
            collector.set_format(option, ",".join(values).split(","))
        collector.options |= {f"--allow-insecure-host={host}" for host in options.trusted_hosts}
        collector.options |= {"--no-index"} if options.no_index else set()
        collector.options |= {"--prerelease=allow"} if options.pre else set()
        if options.prefer_binary:
            collector.warn(location, "--prefer-binary is ignored, because uv lacks it. Use --only-binary=NAME")

    def _include(self, name: str, parent: Path, *, is_constraint: bool) -> None:
        if re.match(r"(?i)https?:", name):
            raise ConfigError(
                f"cannot include {urls.file_name(name)} from a URL, because requirements are read without a network",
                "Download the file into your project, and include that copy.",
            )
        path = Path(os.path.normpath(parent.parent / (pip.url_to_path(name) if name.startswith("file:///") else name)))
        if not path.is_file():
            raise ConfigError(f"{path} does not exist", "Correct the path, which is relative to this file.")
        if path.resolve() in self._open_files:
            cycle = " -> ".join(map(display_path, [*self._open_files, path]))
            raise ConfigError(f"circular dependency between requirements files: {cycle}", "Remove this line.")
        if len(self._open_files) == MAX_NESTED_FILES:
            raise ConfigError(f"files are nested more than {MAX_NESTED_FILES} levels deep", "Merge some of them.")
        self.read_file(path, is_constraint=is_constraint)


def _decode(path: Path) -> str:
    """Read a file. pip also accepts an encoding that a comment declares."""
    try:
        return read_text(path)
    except ConfigError as error:
        try:
            if path.stat().st_size <= MAX_FILE_BYTES:
                return str(pip.auto_decode(path.read_bytes()))
        except (OSError, UnicodeError, LookupError):
            pass
        raise error from None
