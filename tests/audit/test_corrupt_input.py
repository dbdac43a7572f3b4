"""Corrupt input produces a finding, never a crash. The property-based tests use a fixed seed."""

import gzip
import io
import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcbuild.audit.html import html_report
from hpcbuild.audit.reading.inputs import read_path
from hpcbuild.audit.reading.scan import scan_file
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


def apply_edits(data, edits, start=0, size=None):
    data = bytearray(data)
    for offset, new in edits:
        offset = start + offset % (size or len(data))
        data[offset : offset + len(new)] = new
    return bytes(data)


def audit_bytes(path, data):
    path.write_bytes(data)
    report = audit(read_path(path, "linux/amd64"), parse_sm_list("70,80"), "535")
    assert html_report(report).encode()
    return report


@EXAMPLES
def test_mutated_library_is_either_parsed_or_reported_as_corrupt(binaries, examples):
    names = st.sampled_from(["mixed.so", "zstd.so", "lz4.so", "rdc.so"])
    parts = st.sampled_from(["header", "sections", ".dynamic", ".gnu.version_r", ".nv_fatbin", "entry"])
    settings(max_examples=examples)(given(name=names, part=parts, edits=EDITS)(check_mutated_library))(binaries)


def check_mutated_library(binaries, name, part, edits):
    data = (binaries / "gpu" / name).read_bytes()
    elf = ELFFile(io.BytesIO(data))
    spans = {section.name: (section["sh_offset"], section["sh_size"]) for section in elf.iter_sections()}
    spans |= {"header": (4, 600), "sections": (elf["e_shoff"], 2000), "entry": (spans[".nv_fatbin"][0], 100)}
    report = audit_bytes(binaries.parent / "fuzzed.so", apply_edits(data, edits, *spans[part]))
    assert not (report.files and any(finding.rule == "damaged-file" for finding in report.findings))


@given(fraction=st.floats(0, 0.999))
def test_truncated_library_is_reported_as_corrupt(binaries, fraction):
    data = (binaries / "gpu/both.so").read_bytes()
    report = audit_bytes(binaries.parent / "fuzzed.so", data[: int(len(data) * fraction)])
    assert [(finding.rule, finding.level) for finding in report.findings] == [("damaged-file", "error")]


def sample_archives(binaries):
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
def test_mutated_archive_produces_a_report_or_a_config_error(binaries, examples):
    names = st.sampled_from(["docker.tar", "oci.tar", "root.tar.gz", "a.whl"])
    settings(max_examples=examples)(given(name=names, edits=EDITS)(check_mutated_archive))(binaries)


def check_mutated_archive(binaries, name, edits):
    data = sample_archives(binaries)[name]
    nonzero = [offset for offset, byte in enumerate(data) if byte]  # a tar archive is mostly padding
    edits = [(nonzero[offset % len(nonzero)], new) for offset, new in edits]
    try:
        assert audit_bytes(binaries.parent / name, apply_edits(data, edits)).rules
    except ConfigError as error:
        assert error.hint


@pytest.mark.parametrize("name", ["docker.tar", "oci.tar", "root.tar.gz", "a.whl"])
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.95])
def test_truncated_archive_is_reported_as_corrupt(project, binaries, name, fraction):
    data = sample_archives(binaries)[name].rstrip(b"\0")
    outcome = project.run("audit", project.write(name, data[: int(len(data) * fraction)]), "--json", code=1)
    assert {rule for rule, _, _ in findings(outcome)} == {"damaged-file"}


def test_elf_reader_matches_pyelftools(binaries):
    paths = [binaries / "libcudart.so.12", *binaries.glob("named/*"), *binaries.glob("cases/version-*/*/*")]
    for path in paths:
        with path.open("rb") as file:
            parsed, reference = scan_file("", file, path.stat().st_size, seekable=True).elf, ELFFile(file)
            tags = list(reference.get_section_by_name(".dynamic").iter_tags())
            assert list(parsed.needed) == [tag.needed for tag in tags if hasattr(tag, "needed")]
            for name in ("soname", "rpath", "runpath"):
                assert getattr(parsed, name) == next((getattr(tag, name) for tag in tags if hasattr(tag, name)), None)
            needs, defines = (reference.get_section_by_name(f".gnu.version_{kind}") for kind in "rd")
            assert parsed.versions_needed == {
                entry.name: {version.name for version in versions}
                for entry, versions in (needs.iter_versions() if needs else ())
            }
            assert parsed.versions_defined == {next(n).name for _, n in (defines.iter_versions() if defines else ())}
