"""The shell runner that is embedded in images gives the same results as hpcbuild."""

import re
import shlex
import subprocess
from xml.etree import ElementTree

from tests.support.samples import AWKWARD, toml

TEXT = AWKWARD + " \\n \\\\t * [a] \t\x1b\nline"
CHECKS = {
    "awkward": f"run = {toml('printf %s ' + shlex.quote(TEXT))}, expect = {toml(TEXT)}",
    "no glob": 'run = "echo abc", expect = "a*c"',
    "all of them": 'run = "echo one", expect = ["one", "two"]',
    "rejected": 'run = "echo 1 error >&2", expect = "1", reject = ["x", "error"]',
    "status": "run = \"printf '\\\\033[1m'; exit 7\"",
    "slow": 'run = "sleep 60", timeout = 3',
    "gpu": 'run = "false", gpu = true',
    "stub": 'run = "LD_PRELOAD=libcuda.so.1 cat /proc/self/maps", expect = "libcuda", driver-stub = true',
    "stub is not kept": 'run = "LD_PRELOAD=libcuda.so.1 cat /proc/self/maps", reject = "stubs/libcuda"',
    'it\'s "quoted" $x': 'run = "true"',
}


def test_both_runners_agree(project, docker):
    tables = "".join(f"{{ name = {toml(name)}, {keys} }},\n" for name, keys in CHECKS.items())
    project.image(f'components.cuda = "12.9"\nchecks = [\n{tables}]')
    image = project.build("--json", code=1).json["images"][0]["unproven"]
    outside = project.run("test", image, "--json", "--junit", "report.xml", code=1).json["checks"]
    statuses = "passed failed failed failed failed failed skipped passed passed passed"
    assert [check["status"] for check in outside] == statuses.split()
    assert len(ElementTree.parse("report.xml").findall(".//testcase/skipped")) == 1

    flags = ["--rm", "--network=none", "--read-only", "--user=1234"]
    inside = subprocess.run(
        ["docker", "run", *flags, image, "hpcbuild", "test", "--here"], capture_output=True, text=True
    )
    assert re.findall(r"^(\w+) +([^:\n]*)", inside.stdout, re.M)[:-1] == [(c["status"], c["name"]) for c in outside]
    assert inside.returncode == 1
