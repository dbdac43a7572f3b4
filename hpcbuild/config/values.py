"""The kinds of value in image files and settings, each with the message for a wrong one."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, GetCoreSchemaHandler, GetJsonSchemaHandler, ValidationInfo

from hpcbuild.model.references import PATH_COMPONENT, TAGGED
from hpcbuild.util.errors import suggest

COMPONENT_NAME = r"[a-z][a-z0-9]*([-_][a-z0-9]+)*"


def _shaped(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return AfterValidator(check)


@dataclass(frozen=True, eq=False)
class OneOf:
    what: str
    choices: Collection[str]

    def _check(self, text: str) -> str:
        if text.lower() not in self.choices:
            raise ValueError(f"unknown {self.what} '{text}'. {suggest(text, self.choices)}")
        return text.lower()

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return AfterValidator(self._check).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"enum": [*self.choices]}


def _version(value: Any) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        raise ValueError(f'write the version in quotes, as "{value}": as a number, 1.20 would be read as 1.2')
    return value


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _local_path(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | Path) or not re.fullmatch(r"[^\0]+", str(value)):
        raise ValueError(f"must be a path in quotes, not {value!r}")
    directory: Path = info.context or Path()
    return (directory / Path(value).expanduser()).resolve()


def _requirement(text: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement  # slow to import, and seldom needed

    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a pip requirement, such as 'numpy>=2'") from None
    return text


def _schema(number: int) -> int:
    if number != 1:
        raise ValueError(f"this hpcbuild reads schema 1, not {number}. Upgrade hpcbuild")
    return number


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


@dataclass(frozen=True)
class ShortForms:
    """Values of these JSON types are taken too, and `lengthen` turns them into the annotated one."""

    lengthen: Callable[[Any], Any]
    types: tuple[str, ...]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return BeforeValidator(self.lengthen).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [handler(core), *({"type": kind} for kind in self.types)]}


OneOrMany = ShortForms(_listed, ("string",))

Schema = Annotated[int, AfterValidator(_schema)]
Line = Annotated[str, _shaped(r"[^\0\r\n]*", "one line of text, which is all that a Dockerfile can hold here")]
Reason = Annotated[Line, _shaped(r".*\S.*", "a reason: say why the finding is harmless")]
Value = Annotated[Line, ShortForms(_number_as_text, ("integer",))]
Argument = Annotated[str, _shaped(r"[^\0\r]*", "text without NUL and carriage returns")]
Version = Annotated[str, BeforeValidator(_version), _shaped(r"\w[\w.+-]*", "a version")]
_NAME = _shaped(COMPONENT_NAME, "a name: use letters and digits, joined by - or _")
Name = Annotated[str, AfterValidator(str.lower), _NAME]
MachineName = Annotated[str, _shaped(r"[A-Za-z][\w.-]*", "a machine's name: start it with a letter, and use no spaces")]
SmNumber = Annotated[Value, _shaped(r"[0-9]{2,3}", "an SM, such as 80")]
Variable = Annotated[str, _shaped(r"[A-Za-z_]\w*", "a name for an environment variable")]
LabelKey = Annotated[str, _shaped(r"\w[\w./-]*", "a label's name, such as org.example.team")]
Package = Annotated[str, _shaped(r"\w[\w.+:=~*-]*", "the name of an OS package")]
PackageVersion = Annotated[str, _shaped(r"[\w.+:~!-]*", "a package's version")]
FileName = Annotated[str, _shaped(r"([\w-]+/)?[\w.+~!=-]+", "a file's name")]
PipRequirement = Annotated[Line, AfterValidator(_requirement)]
Reference = Annotated[str, _shaped(rf"{TAGGED}(@sha256:[0-9a-f]{{64}})?", "an image reference, such as debian:12")]
Registry = Annotated[str, _shaped(rf"[A-Za-z0-9.-]+(:[0-9]+)?(/{PATH_COMPONENT})*", "a registry, as host/team")]
Prefix = Annotated[str, _shaped(r"(/\w[\w.+-]*)+", "a prefix: an absolute path of letters, digits and ._+-")]
ImagePath = Annotated[str, _shaped(r"/[^\0\r\n]*", "an absolute path in the image")]
_INSIDE = r"(?!/|(.*/)?\.\.(/|$))[^\0\r\n]+"
Subdir = Annotated[str, _shaped(_INSIDE, "a folder inside the source")]
SourcePath = Annotated[str, _shaped(_INSIDE, "a path inside the source")]
User = Annotated[Value, _shaped(r"\w[\w.-]*(:\w[\w.-]*)?", "a user, as name or uid:gid")]
Sha256 = Annotated[str, _shaped(r"[0-9a-fA-F]{64}", "a sha256: 64 hex digits"), AfterValidator(str.lower)]
Digest = Annotated[str, _shaped(r"sha256:[0-9a-f]{64}", "a digest: sha256: and 64 hex digits")]
Commit = Annotated[str, _shaped(r"[0-9a-f]{40}", "a whole commit id: 40 hex digits")]
HttpUrl = Annotated[
    str,
    _shaped(r"https?://[^\s/]+(/\S*)?", "an http or https URL"),
    _shaped(r"[a-z]+://[^/@]*(/.*)?", "free of credentials, which would end up in the Dockerfile"),
]
GitUrl = Annotated[
    str,
    _shaped(r"[^\s-][^\0\r\n]*", "a git address"),
    _shaped(r"(?!https?://[^/]*@).*", "free of credentials, which would end up in the Dockerfile"),
]
GitRef = Annotated[Value, _shaped(r"[^\s~^:?*\[\\-][^\s~^:?*\[\\]*", "a git tag, branch or commit")]
LocalPath = Annotated[Path, BeforeValidator(_local_path)]
Positive = Annotated[int, Field(gt=0)]
