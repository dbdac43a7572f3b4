"""Parses an SM list in any of the formats that other tools use."""

import re
from collections.abc import Callable

from hpcbuild.cuda.gpus import query_host
from hpcbuild.cuda.hardware import Hardware, Machine, shipped_hardware
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.cuda.toolkits import KNOWN_SMS
from hpcbuild.util.errors import ConfigError, PrerequisiteError

_NUMERIC_SM = re.compile(r"(?:sm_?|compute_)?([0-9]{1,2})\.?([0-9])([af]?)(?:-real|-virtual|\+ptx)?")
_FORMATS_HINT = "Specify SMs (70,80), GPUs (V100,A100), machines (dgx2) or native."


def split_names(text: str) -> list[str]:
    joined = re.sub(r"(?i)\b(dgx|rtx)\s+", r"\1-", text)  # "DGX A100" is one name
    return [entry for entry in re.split(r"[,;\s]+", joined) if entry]


def parse_sm_list(text: str, hardware: Callable[[], Hardware] = shipped_hardware) -> SmList:
    """Parse SM numbers, GPU names and machine names. `hardware` is called only if there is a name to look up."""
    if not (entries := split_names(text)):
        raise ConfigError("the SM list is empty", _FORMATS_HINT)
    return SmList(sm for entry in entries for sm in _resolve(entry, hardware))


def named_machines(text: str, hardware: Callable[[], Hardware]) -> list[Machine]:
    """Return the machines and GPU models that an SM list names."""
    names = [entry for entry in split_names(text) if not _NUMERIC_SM.fullmatch(entry.lower())]
    return [machine for name in names if (machine := hardware().get(name))]


def _resolve(entry: str, hardware: Callable[[], Hardware]) -> list[Sm]:
    if entry.lower() == "native":
        return _native_sms()
    if match := _NUMERIC_SM.fullmatch(entry.lower()):
        sm = Sm(int(match[1] + match[2]), match[3])
        if sm not in KNOWN_SMS:
            raise ConfigError(f"no CUDA toolkit supports SM {sm}", f"Known SMs: {SmList(KNOWN_SMS)}.")
        return [sm]
    if machine := hardware().get(entry):
        return [Sm(machine.sm)]
    raise ConfigError(f"'{entry}' is not an SM, a GPU or a machine", _unknown_entry_hint(entry, hardware()))


def _native_sms() -> list[Sm]:
    host = query_host()
    unknown = [gpu.name for gpu in host.gpus if not gpu.sm]
    if host.gpus and not unknown:
        return [Sm(gpu.sm) for gpu in host.gpus if gpu.sm]
    raise PrerequisiteError(
        f"SM 'native' cannot be resolved, because the driver does not report the SM of {unknown[0]}"
        if unknown
        else f"SM 'native' requires a GPU on this machine, but {host.error or 'nvidia-smi found none'}",
        "Specify the target GPUs, for example --sm 70,80 or --sm A100.",
    )


def _unknown_entry_hint(entry: str, hardware: Hardware) -> str:
    digits = entry.lower().replace("o", "0").replace("l", "1")
    if _NUMERIC_SM.fullmatch(digits):
        return f"It contains a letter in place of a digit. Did you mean {digits}?"
    return "".join(f"Did you mean {name}? " for name in hardware.nearest(entry)) + _FORMATS_HINT
