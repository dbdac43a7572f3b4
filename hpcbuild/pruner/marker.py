"""The ELF section that marks a file as pruned. It holds a JSON object, which the audit and the SBOM read."""

import json
from typing import NamedTuple

SECTION = ".hpcbuild.pruned"
NOTICE = (
    "A pruned file is a modified copy. NVIDIA's license terms restrict the modification and redistribution of its "
    "closed-source libraries."
)


class Marker(NamedTuple):
    sm: str
    original_size: int
    original_sha256: str
    # How many fatbins were emptied because they had code only for other GPUs. The audit still counts them as missing.
    emptied_linked: int
    emptied_relocatable: int

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()


def decode_marker(content: bytes) -> Marker:
    """Ignore the keys that a later release may add. Raise ValueError if the content is invalid."""
    fields = json.loads(content)
    types = Marker.__annotations__
    if not isinstance(fields, dict) or not all(isinstance(fields.get(name), types[name]) for name in Marker._fields):
        raise ValueError("a key is missing or has the wrong type")
    return Marker(*(fields[name] for name in Marker._fields))
