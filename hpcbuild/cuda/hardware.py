"""The SM of each GPU and machine that can be named in an SM list."""

import re

_GPUS_BY_SM = {
    60: "P100",
    61: "P4 P40",
    70: "V100",
    75: "T4",
    80: "A100 A30",
    86: "A10 A10G A40 A6000 RTX-A6000 RTX-3090",
    89: "L4 L40 L40S RTX-4090",
    90: "H100 H200 GH200",
    100: "B200 GB200",
    103: "B300 GB300",
    120: "RTX-5090",
    121: "GB10",
}
GPUS = {name: sm for sm, names in _GPUS_BY_SM.items() for name in names.split()}

_G_SIZES = "xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge"
_AWS = (
    ("p3", "V100", "2xlarge 8xlarge 16xlarge"),
    ("p3dn", "V100", "24xlarge"),
    ("p4d", "A100", "24xlarge"),
    ("p4de", "A100", "24xlarge"),
    ("p5", "H100", "4xlarge 48xlarge"),
    ("p5e", "H200", "48xlarge"),
    ("p5en", "H200", "48xlarge"),
    ("p6-b200", "B200", "48xlarge"),
    ("g4dn", "T4", f"{_G_SIZES} metal"),
    ("g5", "A10G", f"{_G_SIZES} 24xlarge 48xlarge"),
    ("g6", "L4", f"{_G_SIZES} 24xlarge 48xlarge"),
    ("g6e", "L40S", f"{_G_SIZES} 24xlarge 48xlarge"),
)
MACHINES = {
    "dgx1": "V100",
    "dgx2": "V100",
    "dgx-a100": "A100",
    "dgx-h100": "H100",
    "dgx-b200": "B200",
    **{f"ml.{family}.{size}": gpu for family, gpu, sizes in _AWS for size in sizes.split()},
}


def _key(name: str) -> str:
    """DGX-2 is dgx2, and EC2's p4d.24xlarge is SageMaker's ml.p4d.24xlarge."""
    return re.sub(r"^ml\.|[-_]", "", name.lower())


_SM_BY_KEY = {_key(name): GPUS[MACHINES.get(name, name)] for name in (*GPUS, *MACHINES)}


def sm_of(name: str) -> int | None:
    return _SM_BY_KEY.get(_key(name))
