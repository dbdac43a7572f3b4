"""What a pipeline does, whichever service runs it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from hpcbuild.util.quoting import Shell, command, quote

REGISTRY_VARIABLE, INSTALL_VARIABLE = "HPCBUILD_REGISTRY", "HPCBUILD_INSTALL"
USER_VARIABLE, PASSWORD_VARIABLE = "HPCBUILD_REGISTRY_USER", "HPCBUILD_REGISTRY_PASSWORD"
OUTPUT_DIR = "hpcbuild-out"
_VENV = ".hpcbuild-venv"
_HPCBUILD = f"{_VENV}/bin/hpcbuild"


@dataclass(frozen=True)
class Variant:
    """One image for one SM list. Each has its own jobs, so that a failure holds up no other."""

    name: str
    tag: str
    arguments: Sequence[str]  # what picks it, for `hpcbuild build`

    @property
    def id(self) -> str:
        return re.sub(r"\W", "_", f"{self.name}_{self.tag}", flags=re.ASCII)

    @property
    def job_ids(self) -> tuple[str, str, str]:
        """The IDs of the build, test and promote jobs."""
        return f"build_{self.id}", f"test_{self.id}", f"promote_{self.id}"


@dataclass(frozen=True)
class Pipeline:
    variants: Sequence[Variant]
    registry: str | None
    requirement: str | None  # what pip installs hpcbuild from

    @property
    def required_variables(self) -> list[str]:
        """The CI variables that the user must set, because their values are unknown when the file is generated."""
        return [
            name
            for name, value in ((REGISTRY_VARIABLE, self.registry), (INSTALL_VARIABLE, self.requirement))
            if not value
        ]

    def to_yaml(self, notes: Sequence[str], content: object) -> str:
        """Return `content` as YAML, below a comment with the setup instructions."""
        reminders = [f"Set the variable {name}." for name in self.required_variables]
        header = "".join(
            f"# {line}\n" for line in ("Written by `hpcbuild ci`, and yours to change.", *notes, *reminders)
        )
        return header + yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)

    def install(self) -> str:
        requirement = (
            quote(self.requirement)
            if self.requirement
            else _required_variable(INSTALL_VARIABLE, "a pip requirement for hpcbuild")
        )
        return _script(f"python3 -m venv {_VENV}", f"{_VENV}/bin/pip install --quiet {requirement}")

    def log_in(self, *, to_ecr: bool = False) -> str:
        password_login = (
            f'printf %s "${PASSWORD_VARIABLE}" | '
            f'docker login --username "${USER_VARIABLE}" --password-stdin "${{registry%%/*}}"'
        )
        ecr_login = 'aws ecr get-login-password | docker login --username AWS --password-stdin "${registry%%/*}"'
        return self._registry_script(
            f'if [ -n "${{{PASSWORD_VARIABLE}-}}" ]; then\n  {password_login}\nfi',
            *([f"case $registry in *.dkr.ecr.*)\n  {ecr_login} ;;\nesac"] if to_ecr else []),
        )

    def create_builder(self) -> str:
        return _script(
            "# Docker's own builder cannot write a registry cache, unless it has the containerd store.",
            'docker buildx inspect "${HPCBUILD_BUILDER:-hpcbuild}" >/dev/null 2>&1 ||\n'
            "  docker buildx create --name hpcbuild",
        )

    def build(self, variant: Variant, commit_variable: str) -> str:
        """`commit` is the service's variable that has it."""
        flags = [
            Shell('--builder="${HPCBUILD_BUILDER:-hpcbuild}"'),
            Shell(f'--cache="$registry/{variant.name}:cache"'),
            Shell(f"--tag={_candidate_tag(variant, commit_variable)}"),
            "--push",
            f"--junit={OUTPUT_DIR}/build.xml",
            f"--summary={OUTPUT_DIR}/summary.md",
        ]
        return self._registry_script(
            f"mkdir -p {OUTPUT_DIR}",
            f"{command(_HPCBUILD, 'build', *variant.arguments, *flags)} >{OUTPUT_DIR}/candidate",
            f'{_HPCBUILD} sbom "$(cat {OUTPUT_DIR}/candidate)" -o {OUTPUT_DIR}/sbom.cdx.json',
        )

    def find_candidate(self, variant: Variant, commit_variable: str) -> str:
        """For a service whose jobs share no files."""
        return self._registry_script(
            f"mkdir -p {OUTPUT_DIR}",
            f"tag={_candidate_tag(variant, commit_variable)}",
            """digest=$(docker buildx imagetools inspect --raw "$tag" | sha256sum)""",
            f'echo "$tag@sha256:${{digest%% *}}" >{OUTPUT_DIR}/candidate',
        )

    def test(self) -> str:
        flags = ("--require-gpu", "--json", f"--junit={OUTPUT_DIR}/gpu.xml", f"--summary={OUTPUT_DIR}/summary.md")
        return _script(f"{command(_HPCBUILD, 'test', Shell(_CANDIDATE_REFERENCE), *flags)} >{OUTPUT_DIR}/report.json")

    def promote(self, variant: Variant) -> str:
        release = Shell(f'"$registry/{variant.name}:{variant.tag}"')
        return self._registry_script(
            command(_HPCBUILD, "promote", Shell(_CANDIDATE_REFERENCE), release, f"--report={OUTPUT_DIR}/report.json")
        )

    def _registry_script(self, *lines: str) -> str:
        return _script(
            f"registry={quote(self.registry) if self.registry else _required_variable(REGISTRY_VARIABLE, 'HOST/TEAM')}",
            *lines,
        )


_CANDIDATE_REFERENCE = f'"$(cat {OUTPUT_DIR}/candidate)"'


def _candidate_tag(variant: Variant, commit_variable: str) -> str:
    return f'"$registry/{variant.name}:candidate-{variant.tag}-${commit_variable}"'


def _required_variable(name: str, description: str) -> str:
    return f'"${{{name}:?set this CI variable to {description}}}"'


def _script(*lines: str) -> str:
    """A line break in a user's text is written as $NL."""
    text = "".join(f"{line}\n" for line in lines)
    return f"NL='\n'\n{text}" if '"$NL"' in text else text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # YAML 1.1 takes these for line breaks too, and only double quotes can escape them.
        style = '"' if re.search("[\x85\u2028\u2029]", data) else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)


_Dumper.add_representer(str, _Dumper.represent_str)
