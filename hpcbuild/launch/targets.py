"""Where a job is to run: machines by name, or the cluster that a run config describes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path

from hpcbuild.cuda.hardware import Hardware, Machine
from hpcbuild.cuda.parse import split_names
from hpcbuild.launch.bash.interpreter import Sourced, source
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import display_path

_NODES, _GPUS = ("DGXNNODES", "NNODES"), ("DGXNGPU", "GPUS_PER_NODE")


@dataclass(frozen=True)
class Target:
    name: str
    machine: Machine
    nodes: int
    gpus_per_node: int
    minutes: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)  # what reaches the job
    config: Sourced | None = None

    def setting(self, name: str) -> str:
        """One that speaks to the launcher, exported or not."""
        return self.config.variables.get(name, "") if self.config else ""


def find_targets(
    texts: Sequence[str], hardware: Hardware, machine: str | None, environment: Mapping[str, str]
) -> list[Target]:
    """Each text is a file, or a list of files and of names such as dgx2 and 2xml.p3.16xlarge."""
    words = [word for text in texts for word in ([text] if Path(text).is_file() else split_names(text))]
    if not words:
        raise ConfigError("no machine is named", "Such as dgx2, 2xml.p4d.24xlarge, or a run config.")
    files = {word for word in words if word.lower().endswith(".sh") or "/" in word}
    if machine and not files:
        raise ConfigError("--machine is for a run config", "Leave it out.")
    return [_read(Path(w), hardware, machine, environment) if w in files else _named(w, hardware) for w in words]


def _named(word: str, hardware: Hardware) -> Target:
    counted = re.fullmatch(r"([0-9]{1,6})[xX](.+)", word)
    machine, nodes = hardware.find(counted[2] if counted else word), int(counted[1]) if counted else 1
    if not nodes:
        raise ConfigError(f"'{word}' has no nodes", f"Such as 2x{machine.name}.")
    return Target(word, machine, nodes, machine.gpus)


def _read(path: Path, hardware: Hardware, named: str | None, environment: Mapping[str, str]) -> Target:
    config = source(path, environment)
    values = config.variables
    if not values:
        raise ConfigError(
            f"{display_path(path)} sets no variable", "Copy the run config again, or name a machine, as 2xdgx2."
        )
    system = values.get("DGXSYSTEM") or re.sub(r"(?i)^config_|\.sh$", "", path.name)
    machine = hardware.find(named) if named else _machine_in(system, hardware)
    if not machine:
        raise ConfigError(
            f"{display_path(path)}: '{system}' names no known machine", "Say which it is, as --machine dgx-a100."
        )

    def count(names: Sequence[str], default: int) -> int:
        name = next((name for name in names if name in values), None)
        if name and not re.fullmatch(r"0*[1-9][0-9]{0,5}", values[name]):
            raise ConfigError(f"{display_path(path)}: {name} is '{values[name]}'", "Make it a whole number above 0.")
        return int(values[name]) if name else default

    try:
        minutes = parse_minutes(values["WALLTIME"]) if values.get("WALLTIME") else None
    except ConfigError as error:
        raise ConfigError(f"{display_path(path)}: WALLTIME: {error.message}", error.hint) from None
    # Old files export little, since their launcher sourced them again inside the image. Newer ones export their shape,
    # and what they keep back is not meant for the job.
    is_old = not config.exported & {*_NODES, *_GPUS}
    env = {name: value for name, value in values.items() if is_old or name in config.exported or name in environment}
    return Target(system, machine, count(_NODES, 1), count(_GPUS, machine.gpus), minutes, env, config)


def _machine_in(system: str, hardware: Hardware) -> Machine | None:
    """DGX2_multi_32x16x65 starts with one. The rest of such a name often misleads."""
    ends = [match.start() for match in re.finditer(r"[-_]|$", system[:100])]
    return next(filter(None, (hardware.get(system[:end]) for end in reversed(ends))), None)


def parse_minutes(text: str) -> int:
    """In Slurm's forms, where two fields are minutes and seconds unless days come first."""
    match = re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,7}){0,2})", text.strip())
    if not match:
        raise ConfigError(f"'{text}' is not a time", "Give minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS.")
    fields = [*map(int, match[2].split(":"))]
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    return ceil((int(match[1] or 0) * 86400 + sum(map(int.__mul__, fields, units))) / 60)
