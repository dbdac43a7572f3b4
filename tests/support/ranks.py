"""Programs that report how a job started its ranks, and the functions that read their reports."""

import json
import re

PRINT_RANK = 'echo "rank: $RANK,$LOCAL_RANK,$WORLD_SIZE,$LOCAL_WORLD_SIZE,$MASTER_ADDR,$MASTER_PORT"'
# Saved as torch/distributed/run.py, this stand-in for torchrun prints its arguments and starts nothing.
TORCHRUN_RECORDER = 'import json, sys\nsys.stdout.write(f"torchrun: {json.dumps(sys.argv[1:])}\\n")\n'


def printed_ranks(log):
    return sorted(line.split(",") for line in re.findall(r"^rank: (.*)$", log, re.MULTILINE))


def expected_ranks(nodes, ranks, address, port):
    world = nodes * ranks
    return sorted([*map(str, (rank, rank % ranks, world, ranks, address, port))] for rank in range(world))


def torchrun_calls(log):
    """Return the options and the worker's command of each recorded call."""
    calls = []
    for argv in map(json.loads, sorted(re.findall(r"^torchrun: (.*)$", log, re.MULTILINE))):
        end = argv.index("--")
        assert argv[end - 1] == "--no_python"
        calls.append((dict(option.removeprefix("--").split("=") for option in argv[: end - 1]), argv[end + 1 :]))
    return calls
