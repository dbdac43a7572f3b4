"""Reads an SM list in any of the spellings that people bring from other tools."""

import re
from difflib import get_close_matches

from hpcbuild.cuda.gpus import host_gpus
from hpcbuild.cuda.hardware import GPUS, MACHINES, sm_of
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.cuda.toolkits import KNOWN_SMS
from hpcbuild.errors import BadInput, MachineLacks

_NUMBER = re.compile(r"(?:sm_?|compute_)?([0-9]{1,2})\.?([0-9])([af]?)(?:-real|-virtual|\+ptx)?")
_EXAMPLES = "Give SMs (70,80), GPUs (V100,A100), machines (dgx2) or native."


def parse_sm_list(text: str) -> SmList:
    joined = re.sub(r"(?i)\b(dgx|rtx)\s+", r"\1-", text)  # "DGX A100" is one name
    words = [word for word in re.split(r"[,;\s]+", joined) if word]
    if not words:
        raise BadInput("the SM list is empty", _EXAMPLES)
    return SmList(sm for word in words for sm in _resolve(word))


def _resolve(word: str) -> list[Sm]:
    if word.lower() == "native":
        return _native()
    if number := sm_of(word):
        return [Sm(number)]
    if match := _NUMBER.fullmatch(word.lower()):
        sm = Sm(int(match[1] + match[2]), match[3])
        if sm not in KNOWN_SMS:
            raise BadInput(f"no CUDA toolkit has SM {sm}", f"Known SMs: {SmList(KNOWN_SMS)}.")
        return [sm]
    raise BadInput(f"'{word}' is not an SM, a GPU or a machine", _hint(word))


def _native() -> list[Sm]:
    if gpus := host_gpus():
        return [Sm(gpu.sm) for gpu in gpus]
    raise MachineLacks(
        "SM 'native' needs a GPU on this machine, and nvidia-smi shows none",
        "Name the GPUs that the image is for, such as --sm 70,80 or --sm A100.",
    )


def _hint(word: str) -> str:
    digits = word.lower().replace("o", "0").replace("l", "1")
    if _NUMBER.fullmatch(digits):
        return f"It has a letter in place of a digit. Did you mean {digits}?"
    names = {name.lower(): name for name in (*GPUS, *MACHINES)}
    nearest = get_close_matches(word.lower(), names, n=1)
    return f"Did you mean {names[nearest[0]]}? {_EXAMPLES}" if nearest else _EXAMPLES
