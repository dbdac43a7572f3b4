"""Adding an audit rule takes one new module and one entry in AUDIT_RULES."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys

from hpcbuild.model import manifest
from tests.support.archives import docker_archive, tar
from tests.support.workspace import CHECKOUT

TOY_RULE = '''\
"""Reports binaries that have an RPATH instead of a RUNPATH."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = "LD_LIBRARY_PATH cannot override an RPATH."
REQUIRES = "files"


def check(context: AuditContext) -> Iterator[Violation]:
    for path, elf in context.artifact.binaries.items():
        if elf.rpath:
            yield Violation("error", path, "has an RPATH. Link it with --enable-new-dtags.")
'''


def library_with_rpath():
    """Return a minimal x86-64 shared library whose dynamic section has only DT_STRTAB and DT_RPATH."""
    dynamic_offset, strings_offset, strings = 176, 224, b"\0/opt/lib\0"
    size = strings_offset + len(strings)
    header = struct.pack("<4sBBB9xHHIQQQIHHHHHH", b"\x7fELF", 2, 1, 1, 3, 62, 1, 0, 64, 0, 0, 64, 56, 2, 0, 0, 0)
    pt_load = struct.pack("<II6Q", 1, 4, 0, 0, 0, size, size, 4096)
    pt_dynamic = struct.pack("<II6Q", 2, 4, dynamic_offset, dynamic_offset, dynamic_offset, 48, 48, 8)
    return header + pt_load + pt_dynamic + struct.pack("<6Q", 5, strings_offset, 15, 1, 0, 0) + strings


def test_every_rule_module_is_listed_in_the_table():
    modules = {path.stem for path in CHECKOUT.glob("hpcbuild/audit/rules/[!_]*.py")}
    assert modules == {name.replace("-", "_") for name in manifest.AUDIT_RULES}


def test_new_rule_is_reported_and_can_be_waived(project, tmp_path):
    checkout = tmp_path / "checkout"
    for name in ("hpcbuild", "recipes", "images"):
        shutil.copytree(CHECKOUT / name, checkout / name)
    (checkout / "hpcbuild/audit/rules/legacy_rpath.py").write_text(TOY_RULE)
    table = checkout / "hpcbuild/model/manifest.py"
    table.write_text(table.read_text().replace("AUDIT_RULES = (", 'AUDIT_RULES = ("legacy-rpath",'))

    def hpcbuild(*argv, code=0):
        env = {**os.environ, "PYTHONPATH": str(checkout)}
        result = subprocess.run([sys.executable, "-m", "hpcbuild", *argv], env=env, capture_output=True, text=True)
        assert result.returncode == code, result.stderr
        return result.stdout

    project.write("liba.so", library_with_rpath())
    output = hpcbuild("audit", "liba.so", code=1)
    assert "[legacy-rpath] liba.so: has an RPATH." in output
    assert "LD_LIBRARY_PATH cannot override an RPATH." in output

    project.image('waivers = [{ rule = "legacy-rpath", path = "/opt/*", reason = "Vendor binary" }]')
    embedded = re.search(r"(?ms)^COPY <<'(\w+)' \S+/image\.json\n(.*?)^\1$", hpcbuild("render", "app"))[2]
    files = {f"{manifest.METADATA_DIR[1:]}/image.json": embedded.encode(), "opt/liba.so": library_with_rpath()}
    project.write("image.tar", docker_archive(tar(files)))
    report = json.loads(hpcbuild("audit", "image.tar", "--json"))
    assert report["findings"] == []
    [waived] = report["waived"]
    assert (waived["rule"], waived["path"], waived["waiver"]) == ("legacy-rpath", "/opt/liba.so", "Vendor binary")
