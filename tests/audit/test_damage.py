"""Damage gives a finding, and never a crash. The property tests are seeded."""

import gzip
import io
import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcbuild.audit.examine import examine
from hpcbuild.audit.html import html_report
from hpcbuild.audit.inputs import read_path
from hpcbuild.audit.report import audit
from hpcbuild.cuda.parse import parse_sm_list
from hpcbuild.util.errors import ConfigError
from tests.support.archives import Link, docker_archive, findings, oci_files, tar

EDITS = st.lists(
    st.tuples(st.integers(0, 1 << 20), st.sampled_from([b"\0" * 4, b"\xff" * 8]) | st.binary(min_size=1, max_size=4)),
    min_size=1,
    max_size=4,
)
EXAMPLES = pytest.mark.parametrize("examples", [200, pytest.param(1500, marks=pytest.mark.full)])


def edited(data, edits, start=0, size=None):
    data = bytearray(data)
    for at, new in edits:
        at = start + at % (size or len(data))
        data[at : at + len(new)] = new
    return bytes(data)


def audit_of(path, data):
    path.write_bytes(data)
    report = audit(read_path(path, "linux/amd64"), parse_sm_list("70,80"), 535)
    assert html_report(report).encode()
    return report


@EXAMPLES
def test_any_change_to_a_library_gives_its_code_or_a_finding(binaries, examples):
    names = st.sampled_from(["mixed.so", "zstd.so", "lz4.so", "rdc.so"])
    parts = st.sampled_from(["header", "sections", ".dynamic", ".gnu.version_r", ".nv_fatbin", "entry"])
    settings(max_examples=examples)(given(name=names, part=parts, edits=EDITS)(gives_code_or_a_finding))(binaries)


def gives_code_or_a_finding(binaries, name, part, edits):
    data = (binaries / "gpu" / name).read_bytes()
    elf = ELFFile(io.BytesIO(data))
    spans = {section.name: (section["sh_offset"], section["sh_size"]) for section in elf.iter_sections()}
    spans |= {"header": (4, 600), "sections": (elf["e_shoff"], 2000), "entry": (spans[".nv_fatbin"][0], 100)}
    report = audit_of(binaries.parent / "fuzzed.so", edited(data, edits, *spans[part]))
    assert not (report.files and any(finding.rule == "damaged-file" for finding in report.findings))


@given(share=st.floats(0, 0.999))
def test_a_library_that_is_cut_short_is_damaged(binaries, share):
    data = (binaries / "gpu/both.so").read_bytes()
    report = audit_of(binaries.parent / "fuzzed.so", data[: int(len(data) * share)])
    assert [(finding.rule, finding.level) for finding in report.findings] == [("damaged-file", "error")]


def archives(binaries):
    entries = {
        "etc/ld.so.conf": b"include ld.so.conf.d/*\n/opt\n",
        "etc/ld.so.cache": b"glibc-ld.so.cache1.1" + bytes([2]) + bytes(100),
        "opt/" + "long" * 40: Link("libg.so"),
        "opt/libg.so": (binaries / "named/libg.so").read_bytes(),
    }
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as file:
        file.write(binaries / "gpu/lz4.so", "a.so")
    return {
        "docker.tar": docker_archive(tar(entries), Env=["PATH=/bin"], Labels={"a": "b"}),
        "oci.tar": tar(oci_files({"amd64": [tar(entries)]})),
        "root.tar.gz": gzip.compress(tar(entries), mtime=0),
        "a.whl": wheel.getvalue(),
    }


@EXAMPLES
def test_any_change_to_an_archive_gives_a_report(binaries, examples):
    names = st.sampled_from(["docker.tar", "oci.tar", "root.tar.gz", "a.whl"])
    settings(max_examples=examples)(given(name=names, edits=EDITS)(gives_a_report))(binaries)


def gives_a_report(binaries, name, edits):
    data = archives(binaries)[name]
    telling = [at for at, byte in enumerate(data) if byte]  # a tar is mostly padding
    edits = [(telling[at % len(telling)], new) for at, new in edits]
    try:
        assert audit_of(binaries.parent / name, edited(data, edits)).rules
    except ConfigError as error:
        assert error.hint


@pytest.mark.parametrize("name", ["docker.tar", "oci.tar", "root.tar.gz", "a.whl"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_an_archive_that_is_cut_short_is_damaged(project, binaries, name, share):
    data = archives(binaries)[name].rstrip(b"\0")
    outcome = project.run("audit", project.write(name, data[: int(len(data) * share)]), "--json", code=1)
    assert {rule for rule, _, _ in findings(outcome)} == {"damaged-file"}


def test_the_reader_agrees_with_pyelftools(binaries):
    paths = [binaries / "libcudart.so.12", *binaries.glob("named/*"), *binaries.glob("cases/version-*/*/*")]
    for path in paths:
        with path.open("rb") as file:
            ours, theirs = examine("", file, path.stat().st_size, seekable=True).elf, ELFFile(file)
            tags = list(theirs.get_section_by_name(".dynamic").iter_tags())
            assert list(ours.needed) == [tag.needed for tag in tags if hasattr(tag, "needed")]
            for name in ("soname", "rpath", "runpath"):
                assert getattr(ours, name) == next((getattr(tag, name) for tag in tags if hasattr(tag, name)), None)
            needs, defines = (theirs.get_section_by_name(f".gnu.version_{kind}") for kind in "rd")
            assert ours.versions_needed == {
                entry.name: {version.name for version in versions}
                for entry, versions in (needs.iter_versions() if needs else ())
            }
            assert ours.versions_defined == {next(n).name for _, n in (defines.iter_versions() if defines else ())}
