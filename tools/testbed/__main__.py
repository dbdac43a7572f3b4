"""Usage: python -m tools.testbed demo | bench SCENARIO... | run COMMAND..."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from hpcbuild.errors import HpcbuildError
from tools.testbed import say
from tools.testbed.engine import fit_engine
from tools.testbed.programs import for_demo, for_tests
from tools.testbed.site import build_flags


def demo() -> int:
    for_demo()
    with fit_engine():
        hpcbuild = [sys.executable, "-m", "hpcbuild"]
        built = subprocess.run([*hpcbuild, "build", "--sm", "70,80", *build_flags()], stdout=subprocess.PIPE, text=True)
        return built.returncode or subprocess.call([*hpcbuild, "test", built.stdout.strip()])


def run(command: Sequence[str]) -> int:
    for_tests()
    with fit_engine():
        return subprocess.call(command)


def main(argv: Sequence[str]) -> int:
    # As Ctrl-C does, so that a private engine is stopped.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    os.environ["PATH"] = os.pathsep.join([f"{sys.prefix}/bin", os.environ["PATH"]])
    try:
        match argv:
            case ["demo"]:
                return demo()
            case ["bench", *scenarios]:  # it starts engines of its own, which must be empty
                for_demo()
                os.execv(sys.executable, [sys.executable, "-m", "tools.bench", *scenarios])
            case ["run", *command] if command:
                return run(command)
    except HpcbuildError as error:
        say(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    say(str(__doc__))
    return 2


sys.exit(main(sys.argv[1:]))
