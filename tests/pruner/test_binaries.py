"""Prunes files that real nvcc compiled, and checks them with the audit, cuobjdump, binutils and the real loader."""

import hashlib
import random
import shutil
import subprocess
import sys

import pytest

from hpcbuild.audit.reading.inputs import read_path
from hpcbuild.pruner import binary
from hpcbuild.pruner.binary import prune_binary
from hpcbuild.pruner.elf import Elf
from hpcbuild.pruner.fatbins import LINKED, RELOCATABLE, read_fatbins
from hpcbuild.pruner.references import find_references
from tests.support.workspace import CHECKOUT

LIBRARIES = ["plain", "relocatable", "fixed-address", "exported", "gold", "relr", "sysv-hash", "large-pages"]
FILES = [*(f"{name}.so" for name in LIBRARIES), "program", "program-without-pie"]

# For each file: what it prints, and the hashes of the SM 80 cubins that it registers when the loader has loaded it.
INSPECT = """set -e
export LD_PRELOAD="/original/stand-in.so libcudart.so.12" REGISTERED=/tmp/registered
run() { rm -f $REGISTERED; case $1 in *.so) /original/load "$1" ;; *) "$1" ;; esac; }
cubins() { (mkdir /tmp/x && cd /tmp/x && cuobjdump -xelf all "$1" >/dev/null && sha256sum *$2* | cut -c1-64 | sort &&
  rm -r /tmp/x); }
for name; do
  run /original/$name >/dev/null && cubins $REGISTERED sm_80 >/tmp/expected
  [ "$(run /pruned/$name)" = "kernels ok" ]
  cubins $REGISTERED | cmp /tmp/expected
  cubins /original/$name sm_80 >/tmp/expected && cubins /pruned/$name | cmp /tmp/expected
  [ -z "$(cuobjdump -lptx /pruned/$name 2>/dev/null)" ]
  readelf --all --wide /pruned/$name 2>&1 >/dev/null
  [ "$(readelf -n /original/$name)" = "$(readelf -n /pruned/$name)" ]
  strip -o /tmp/$name /pruned/$name 2>&1
  [ "$(run /tmp/$name)" = "kernels ok" ]
  echo $name
done"""


def prune(project, source, sm, name="pruned.so"):
    [file] = project.run("prune-sm", source, "--sm", sm, "-o", name, "--json").json["files"]
    return file["reason"]


def audited(project, path, sm):
    report = project.run("audit", path, "--sm", sm, "--json", code=(0, 1)).json
    [file] = report["files"]
    return file, [finding["message"] for finding in report["findings"] if finding["rule"].endswith("-sm")]


def parsed(path, section):
    with path.open("rb") as file:
        return read_fatbins(Elf(file), section)


def test_pruned_files_load_and_register_the_same_cubins(project, docker, toolkit, samples):
    project.run("prune-sm", samples, "--sm", "80", "-o", "pruned")
    for name in FILES:
        assert (project.root / "pruned" / name).stat().st_size < 0.42 * (samples / name).stat().st_size, name
    mounts = [f"-v{samples}:/original:ro", f"-v{project.root}/pruned:/pruned:ro"]
    assert docker.sh(toolkit, f"set -- {' '.join(FILES)}\n{INSPECT}", *mounts).split() == FILES


@pytest.mark.parametrize(
    ("sm", "cubins", "ptx"),
    [("86", ["80"], []), ("V100,H100", ["70", "90"], []), ("120", [], ["90"]), ("80,100", ["80"], ["90"])],
)
def test_each_gpu_keeps_the_code_that_it_would_load(project, samples, sm, cubins, ptx):
    assert prune(project, samples / "plain.so", sm) is None
    file, findings = audited(project, "pruned.so", sm)
    assert (file["cubins"], file["ptx"], findings) == (cubins, ptx, [])
    assert file["runs"] == audited(project, samples / "plain.so", sm)[0]["runs"]


@pytest.mark.parametrize("sm", ["90", "80,90"])
@pytest.mark.parametrize("name", ["partial.so", "relocatable-partial.so"])
def test_partial_verdict_stays_partial(project, samples, name, sm):
    original, findings = audited(project, samples / name, sm)
    assert original["runs"]["90"] == "partial"
    assert prune(project, samples / name, sm) is None
    pruned, new_findings = audited(project, "pruned.so", sm)
    assert (pruned["runs"], new_findings) == (original["runs"], findings)


def test_second_pruning_remembers_the_original_and_the_emptied_fatbins(project, samples):
    assert prune(project, samples / "partial.so", "70,90,120", "once.so") is None
    assert prune(project, "once.so", "90") is None
    assert audited(project, "pruned.so", "90")[1] == audited(project, samples / "partial.so", "90")[1]
    [code] = read_path(project.root / "pruned.so", "").gpu_code.values()
    content = (samples / "partial.so").read_bytes()
    assert (code.pruned.sm, code.pruned.original_size) == ("90", len(content))
    assert code.pruned.original_sha256 == hashlib.sha256(content).hexdigest()


def test_relocatable_code_is_cut_out(project, samples):
    prune(project, samples / "relocatable.so", "90")
    assert [fatbin.entries for fatbin in parsed(project.root / "pruned.so", RELOCATABLE)] == [[], []]


@pytest.mark.parametrize("name", ["fixed-address.so", "exported.so"])
def test_only_a_fatbin_that_may_be_addressed_directly_keeps_its_address(project, samples, name):
    prune(project, samples / name, "90")
    before, after = ([f.address for f in parsed(path, LINKED)] for path in (samples / name, project.root / "pruned.so"))
    assert len(set(before) & set(after)) == 1 < len(after)


@pytest.mark.parametrize(
    ("name", "sm", "reason"),
    [
        ("relocatable.so", "90,120", "its relocatable code has not been linked for SM 120"),
        ("plain.so", "60", "it has no code for SM 60"),
        ("plain.so", "70,80,90,120", "it has too little code for other GPUs"),
        ("inside.so", "90", "it refers to an address inside a fatbin"),
        ("unknown.so", "90", ".nv_fatbin has unknown data"),
        ("object", "90", "it is an object file"),
    ],
)
def test_file_that_cannot_be_pruned_is_copied_and_reported(project, samples, name, sm, reason):
    outcome = project.run("prune-sm", samples / name, "--sm", sm, "-o", "copy")
    assert f"unchanged: {reason}" in outcome.out and " 0 bytes saved" in outcome.out and outcome.err == ""
    assert (project.root / "copy").read_bytes() == (samples / name).read_bytes()


def test_file_with_appended_data_is_left_unchanged(project, samples):
    project.write("signed.so", (samples / "plain.so").read_bytes() + b"signature")
    assert prune(project, "signed.so", "90") == "it has data after the end of its ELF content"


def damage_a_cubin(elf):
    return read_fatbins(elf, LINKED)[-1].entries[0].offset + 1000


def damage_an_sm(elf):
    return read_fatbins(elf, LINKED)[-1].entries[0].offset + 0x1C


@pytest.mark.parametrize(
    ("place", "defect"),
    [
        (damage_a_cubin, "a kept cubin or PTX module has changed"),
        (damage_an_sm, "a kept cubin or PTX module has changed"),
        (lambda elf: find_references(elf).pointers[0][0], "a pointer does not lead to its fatbin"),
        (lambda elf: elf.by_name[".text"].offset, ".text has changed"),
        (lambda elf: elf.header.segments_offset + 16, "is not mapped at its address"),
    ],
)
def test_verification_refuses_a_faulty_result(samples, tmp_path, monkeypatch, place, defect):
    write_file = binary.write_file

    def write_with_a_fault(elf, output, *arguments):
        write_file(elf, output, *arguments)
        output.flush()
        written = Elf(output)
        byte = written.read(offset := place(written), 1)[0]
        output.seek(offset)
        output.write(bytes([byte ^ 8]))

    monkeypatch.setattr(binary, "write_file", write_with_a_fault)
    reason = prune_binary(samples / "plain.so", tmp_path / "out", "90", "").reason
    assert "failed its verification" in reason and defect in reason
    assert not (tmp_path / "out").exists()


def test_verification_refuses_a_result_without_the_code_for_a_gpu(samples, tmp_path, monkeypatch):
    monkeypatch.setattr(
        binary, "select_linked", lambda fatbins, gpus: [f._replace(entries=f.entries[:1]) for f in fatbins]
    )
    assert "SM 90 would load other code" in prune_binary(samples / "plain.so", tmp_path / "out", "70,90", "").reason


@pytest.mark.parametrize("rounds", [150, pytest.param(5000, marks=pytest.mark.full("prune"))])
def test_corrupt_headers_never_raise_or_leave_a_file(samples, tmp_path, rounds):
    source, output, generator = tmp_path / "in.so", tmp_path / "out.so", random.Random(0)
    content = (samples / "relocatable.so").read_bytes()
    with (samples / "relocatable.so").open("rb") as file:
        elf = Elf(file)
        entries = [e.offset for name in (LINKED, RELOCATABLE) for f in read_fatbins(elf, name) for e in f.entries]
    places = [*range(16, 700), *elf.section_table, *(offset + i for offset in entries for i in range(-16, 64))]
    reasons = set()
    for _ in range(rounds):
        damaged = bytearray(content)
        for place in generator.sample(places, 6):
            damaged[place] = generator.choice([0, 1, 255, generator.randrange(256)])
        source.write_bytes(damaged)
        output.unlink(missing_ok=True)
        result = prune_binary(source, output, "80", "")
        assert output.exists() == bool(result and not result.reason)
        assert not output.exists() or output.stat().st_size < len(content)
        reasons.add(result and result.reason)
    assert len(reasons) > 5


def test_script_for_builds_needs_nothing_but_the_standard_library(samples, tmp_path):
    shutil.copytree(CHECKOUT / "hpcbuild/pruner", tmp_path / "pruner")
    (tmp_path / "lib").mkdir()
    shutil.copy(samples / "plain.so", tmp_path / "lib")
    output = subprocess.check_output([sys.executable, "-S", "-E", "-m", "pruner", "90", "lib"], cwd=tmp_path, text=True)
    sizes = (path.stat().st_size for path in (samples / "plain.so", tmp_path / "lib/plain.so"))
    assert output == "pruned lib/plain.so: {} -> {} bytes\n".format(*sizes)
