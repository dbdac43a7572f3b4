"""`make demo`: builds a real HugeCTR image, and suggests what to try next."""

import json
import shlex
import subprocess
import sys

from tools.testbed.engine import usable_engine
from tools.testbed.site import build_flags


def demo() -> int:
    with usable_engine():
        flags = build_flags()
        command = ["hpcbuild", "build", "hugectr-cache", "--sm", "70,80", *flags]
        print(f"$ {shlex.join(command)}", file=sys.stderr, flush=True)
        built = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, text=True)
    if built.returncode:
        return built.returncode
    [image] = json.loads(built.stdout)["images"]
    tag = image["tags"][0]
    print(f"\nBuilt {tag}. The audit found these cubins:")
    for file in image["audit"]["files"]:
        print(f"  {file['path']}: SM {', '.join(file['cubins'])}")
    next_steps = {
        "make shell": "a shell with hpcbuild and this Docker engine; then:",
        f"hpcbuild audit {tag} --sm P100,H100": "will it run on other GPUs?",
        f"hpcbuild show {tag}": "the size of each component",
        f"docker run --rm --network none {tag} mpirun-pair mpi-allreduce-check": "two MPI ranks",
        "hpcbuild render hugectr-cache": "its Dockerfile",
        "hpcbuild init solver": "your own program: see docs/tutorial.md",
    }
    print("\nTry next:", *(f"  {command}  # {comment}" for command, comment in next_steps.items()), sep="\n")
    return 0
