"""The rule undefined-symbol agrees with the real loader, on files that were compiled with gcc."""

import io
import os
import re
import shutil
import struct
import subprocess
import sys
import zipfile
from dataclasses import replace
from zlib import crc32

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcbuild.audit.artifact import ImageConfig
from hpcbuild.audit.formats import symbol_reader as reader
from hpcbuild.audit.formats.bounded_reader import BoundedReader
from hpcbuild.audit.formats.elf import read_elf
from hpcbuild.audit.formats.symbol_names import prefix, prefix_hash, qualified_name
from hpcbuild.audit.formats.symbols import Symbols
from hpcbuild.audit.linking.loader import Loader
from hpcbuild.audit.linking.symbol_matching import defined_imports
from hpcbuild.audit.reading.inputs import read_path
from hpcbuild.audit.report import audit
from tests.audit.test_corrupt_input import EDITS, EXAMPLES, apply_edits
from tests.audit.test_layer_cache import round_trip
from tests.support.archives import findings
from tests.support.site import SUPPORT
from tests.support.trees import audit_files, library, program

EXTENSION, CUSPARSE = "site-packages/ext.so", "site-packages/libcusparse.so.12"
# The level, the file and a part of the message. The cases that are not named here end in "-healthy".
BROKEN = {
    "extension": ("error", EXTENSION, "resize_v1, which is not defined by /opt/site-packages/libresize.so"),
    "extension-sysv-hash": ("error", EXTENSION, "Rebuild the file against the installed library"),
    "extension-unrelated-names": ("error", EXTENSION, "resize_v1, which none of the loaded files defines"),
    "extension-underlinked": ("warning", EXTENSION, "Link it with the library that has the symbol"),
    "versioned": ("error", CUSPARSE, f"__nvJitLinkComplete_12_4@libnvJitLink.so.12 when loaded by /opt/{EXTENSION}"),
    "versioned-shadowed": ("warning", CUSPARSE, "/opt/site-packages/libnvJitLink.so.12 defines it, but the loader"),
    "moved-version": ("error", EXTENSION, "resize_v1@A"),
    "hidden-version": ("error", EXTENSION, "resize_v1"),
    "abi-0": (
        "error",
        EXTENSION,
        "only the library uses std::__cxx11. Rebuild the file with -D_GLIBCXX_USE_CXX11_ABI=1",
    ),
    "abi-1": ("error", EXTENSION, "c10::fail (_ZN3c104failERKNSt7__cxx11"),
    "ctypes": ("error", "site-packages/libops.so", "resize_v1"),
    "inherited-rpath": ("error", "plugin.so", "put /opt/env before it"),
    "program": ("error", "main", "resize_v1"),
    "program-shadowed": ("error", "main", "put /opt before it in the search path"),
    "program-lazy": ("warning", "main", "fails when it calls the function"),
    "copied-data": ("error", "main", "limit"),
    "underlinked": ("error", "libcall.so", "resize_v1 when loaded by /opt/main"),
    "plugin": ("error", "plugin.so", "resize_limit"),
}
HEALTHY = [
    *("extension", "global-library", "weak", "unreferenced", "versioned", "moved-version", "old-version"),
    *("version-added", "abi-0", "abi-1", "ctypes", "program", "copied-data", "underlinked", "never-called"),
    *("plugin", "plugin-host", "inherited-rpath", "first-version"),
]


@pytest.fixture(scope="session")
def samples(site, toolkit, tmp_path_factory):
    directory = tmp_path_factory.mktemp("symbols")
    site.run_and_collect(toolkit, (SUPPORT / "symbols.sh").read_text(), directory)
    return directory


@pytest.fixture
def install(samples, tmp_path):
    """Return a function that makes a root file system with one case in /opt."""

    def install(case):
        root = shutil.copytree(samples / "root", tmp_path / case, copy_function=os.link)
        shutil.copytree(samples / "cases" / case, root / "opt")
        return root

    return install


def audit_image(root, **env):
    config = ImageConfig({"LD_LIBRARY_PATH": "/opt/path", **env})
    report = audit(replace(read_path(root, "linux/amd64"), config=config))
    return [finding for finding in report.findings if finding.rule in ("undefined-symbol", "missing-library")]


def run(case):
    """Return the exit code and the error output of a case's program, or of a real import of its module."""
    if (case / "main").exists():
        return int((case / "status").read_text()), (case / "stderr").read_text()
    code = "import first, ext" if (case / "site-packages/first.py").exists() else "import ext"
    env = {"LD_LIBRARY_PATH": case / "path"}
    argv = [sys.executable, "-SB", "-c", code]
    result = subprocess.run(argv, cwd=case / "site-packages", env=env, capture_output=True, text=True)
    return result.returncode, result.stderr


@pytest.mark.parametrize("case", BROKEN)
def test_file_that_really_fails_is_reported(samples, install, case):
    level, path, fragment = BROKEN[case]
    [finding] = audit_image(install(case))
    assert (finding.rule, finding.level, finding.path) == ("undefined-symbol", level, f"/opt/{path}")
    assert fragment in finding.message
    code, stderr = run(samples / "cases" / case)
    assert code
    assert re.search(r"undefined symbol: (\w+)", stderr)[1] in finding.message


@pytest.mark.parametrize("case", HEALTHY)
def test_file_that_really_runs_is_not_reported(samples, install, case):
    assert run(samples / "cases" / f"{case}-healthy") == (0, "")
    assert audit_image(install(f"{case}-healthy")) == []


def test_driver_symbols_are_fine_and_hide_nothing(install):
    assert audit_image(install("driver")) == []
    [finding] = audit_image(install("driver-and-stale"))
    assert "resize_v1" in finding.message and "more undefined" not in finding.message


def test_a_missing_library_is_reported_only_once(install):
    assert [finding.rule for finding in audit_image(install("extension-missing-library"))] == ["missing-library"]


def test_an_indirectly_missing_library_is_reported_only_once(install):
    root = install("versioned")
    (root / "opt/site-packages/libnvJitLink.so.12").unlink()
    assert {finding.rule for finding in audit_image(root)} == {"missing-library"}


def test_ld_bind_now_makes_a_lazy_call_fatal(install):
    assert [finding.level for finding in audit_image(install("program-lazy"), LD_BIND_NOW="1")] == ["error"]


def test_a_preloaded_library_can_define_the_symbol(install):
    root = install("underlinked")
    assert audit_image(root, LD_PRELOAD="/opt/libresize.so") == []
    (root / "etc").mkdir()
    (root / "etc/ld.so.preload").write_text("# comment\n/opt/libresize.so\n")
    assert audit_image(root) == []


def test_a_library_that_nothing_loads_does_not_hide_the_fault(samples, install):
    root = install("extension")
    shutil.copy(samples / "cases/global-library-healthy/site-packages/base/libbase.so", root / "opt")
    [finding] = audit_image(root)
    assert (finding.level, "/opt/libbase.so defines it, but is not linked" in finding.message) == ("warning", True)


@pytest.mark.parametrize(
    ("case", "is_reported"),
    [("extension", True), ("extension-healthy", False), ("extension-underlinked", False), ("abi-0", True)],
)
def test_directory_and_wheel_are_judged_by_the_libraries_that_they_hold(project, samples, case, is_reported):
    package = samples / "cases" / case / "site-packages"
    with zipfile.ZipFile(project.root / "a.whl", "w") as wheel:
        for path in package.rglob("*.so"):
            wheel.write(path, path.relative_to(package))
    for target, path in ((package, str(package / "ext.so")), ("a.whl", "ext.so")):
        outcome = project.run("audit", target, "--json", code=is_reported)
        assert findings(outcome) == ({("undefined-symbol", "error", path)} if is_reported else set())


def test_the_symbols_of_a_single_file_are_not_read(samples):
    directory = samples / "cases/extension/site-packages"
    assert read_path(directory, "linux/amd64").binaries["/ext.so"].symbols
    assert read_path(directory / "ext.so", "linux/amd64").binaries["/ext.so"].symbols is None
    argv = [sys.executable, "-X", "importtime", "-m", "hpcbuild", "audit", directory / "ext.so"]
    imported = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    assert re.findall(r"audit\.\w+\.(symbol\w*|binding)", imported) == ["symbols"]


def read(data):
    return read_elf(BoundedReader(io.BytesIO(data), len(data)), symbols=True).symbols


@pytest.mark.parametrize("name", ["root/lib/libc.so.6", "cases/extension-sysv-hash/site-packages/libresize.so"])
@pytest.mark.parametrize("window", [reader._WINDOW_BYTES, 1000])
def test_symbol_reader_matches_pyelftools(samples, monkeypatch, name, window):
    monkeypatch.setattr(reader, "_WINDOW_BYTES", window)
    data = (samples / name).read_bytes()
    symbols, reference = read(data), ELFFile(io.BytesIO(data))
    entries = [each for each in reference.get_section_by_name(".dynsym").iter_symbols() if each.name]
    undefined = [each for each in entries if each["st_shndx"] == "SHN_UNDEF"]
    required = {each.name for each in undefined if each["st_info"]["bind"] == "STB_GLOBAL"}
    assert {symbol.partition("@")[0] for symbol in symbols.imports} == required
    defines = reference.get_section_by_name(".gnu.version_d")
    versions = {entry["vd_ndx"]: next(names).name for entry, names in (defines.iter_versions() if defines else ())}
    table, is_defined = reference.get_section_by_name(".gnu.version"), {}
    for number, each in enumerate(entries, 1):
        index = table.get_symbol(number)["ndx"] if defines else 0
        version = versions.get(index & 0x7FFF, "") if isinstance(index, int) else ""
        is_defined[f"{each.name}@{version}"] = each["st_shndx"] != "SHN_UNDEF"
    assert defined_imports({name: symbols}, is_defined)[name] == {each for each in is_defined if is_defined[each]}


def test_symbols_are_stored_completely_in_the_layer_cache(samples):
    symbols = read((samples / "root/lib/libstdc++.so.6").read_bytes())
    assert symbols.versions and symbols.lazy and round_trip(symbols) == symbols


@EXAMPLES
def test_mutated_symbol_tables_never_crash_the_audit(samples, tmp_path, examples):
    directory = shutil.copytree(samples / "cases/versioned/site-packages", tmp_path / "site-packages")
    originals = {path: path.read_bytes() for path in sorted(directory.iterdir())}
    parts = [".dynamic", ".dynsym", ".dynstr", ".gnu.hash", ".gnu.version", ".rela.dyn", ".rela.plt"]

    @settings(max_examples=examples // 4)
    @given(path=st.sampled_from(list(originals)), part=st.sampled_from(parts), edits=EDITS)
    def check(path, part, edits):
        section = ELFFile(io.BytesIO(originals[path])).get_section_by_name(part)
        if section:
            path.write_bytes(apply_edits(originals[path], edits, section["sh_offset"], section["sh_size"]))
            assert "undefined-symbol" in audit(read_path(directory, "linux/amd64")).rules
            path.write_bytes(originals[path])

    check()


def test_a_library_with_an_invalid_symbol_table_is_not_blamed_for_its_symbols(install):
    root = install("extension-healthy")
    path = root / "opt/site-packages/libresize.so"
    data = path.read_bytes()
    offset = ELFFile(io.BytesIO(data)).get_section_by_name(".gnu.hash")["sh_offset"]
    path.write_bytes(apply_edits(data, [(offset, struct.pack("<I", 1 << 30))]))
    assert read(path.read_bytes()) is None
    assert audit_image(root) == []


def test_a_name_that_is_not_utf_8_is_matched_and_printed(project, install):
    root = install("extension-healthy")
    for name, code in (("ext.so", 1), ("libresize.so", 0)):
        path = root / "opt/site-packages" / name
        path.write_bytes(path.read_bytes().replace(b"resize_v1", b"resize_\xff1"))
        assert ("requires the symbol resize_" in project.run("audit", root, code=code).out) == bool(code)


def test_names_that_overlap_cannot_exhaust_memory(samples):
    data = (samples / "root/lib/libstdc++.so.6").read_bytes()
    table, strings = (ELFFile(io.BytesIO(data)).get_section_by_name(name) for name in (".dynsym", ".dynstr"))
    imports = struct.pack("<IB19x", 1, 0x10) * table.num_symbols()  # undefined, global, and all with one name
    assert read(apply_edits(data, [(table["sh_offset"], imports)]))
    assert read(apply_edits(data, [(table["sh_offset"], imports), (strings["sh_offset"], b"a" * 2000)])) is None


def exporting(name, **fields):
    exports, prefixes = (struct.pack("I", key) for key in (crc32(name.encode()), prefix_hash(name)))
    return Symbols(exports=exports, prefixes=prefixes, **fields)


def test_a_library_on_the_search_path_warns_of_a_hidden_copy_of_its_dependency(install):
    root = install("versioned-shadowed")
    (root / "opt/site-packages/ext.so").unlink()
    (root / "opt/site-packages").rename(root / "opt/cuda")
    assert audit_image(root, LD_LIBRARY_PATH="/opt/cuda:/opt/path") == []
    [finding] = audit_image(root, LD_LIBRARY_PATH="/opt/path:/opt/cuda")
    assert (finding.level, finding.path) == ("warning", "/opt/cuda/libcusparse.so.12")


@pytest.mark.parametrize(("version", "count"), [("GLIBC_PRIVATE", 0), ("GLIBC_2.2.5", 1)])
def test_the_private_symbols_of_a_compilers_sysroot_are_fine(version, count):
    """The stand-ins follow conda-forge's sysroot_linux-64 2.17 on Debian 12."""
    versions, symbols = frozenset([version]), Symbols(f"_nsl_default_nss@{version}")
    files = {
        "/lib/libnsl.so.1": library("libnsl.so.1", versions_defined=versions, symbols=Symbols()),
        "/sysroot/libnss_nis.so": library(
            None, "libnsl.so.1", versions_needed={"libnsl.so.1": versions}, symbols=symbols
        ),
    }
    assert len(audit_files(files).findings) == count


@pytest.mark.parametrize("package", ["pkgs/a-1-0", "pkgs/https/mirror.example/conda-forge/linux-64/a-1-0"])
def test_nothing_is_loaded_from_the_package_cache_of_conda_or_mamba(package):
    files = {
        "/lib/liba.so": library("liba.so", symbols=exporting("a_old")),
        f"/opt/conda/{package}/lib/libb.so": library("libb.so", "liba.so", symbols=Symbols("a_new@")),
    }
    assert len(audit_files(files).findings) == 1
    assert audit_files({**files, f"/opt/conda/{package}/info/index.json": b"{}"}).findings == []


@pytest.mark.parametrize(("name", "count"), [("cuda/core/cu12/_tensor_bridge", 0), ("other/_tensor_bridge", 1)])
def test_the_optional_pytorch_module_of_cuda_core_is_waived(name, count):
    module = library(None, symbols=exporting("PyInit__tensor_bridge", lazy="aoti_torch_device_type_cpu@"))
    report = audit_files({f"/site-packages/{name}.cpython-311-x86_64-linux-gnu.so": module})
    assert (len(report.findings), len(report.waived)) == (count, 1 - count)


@pytest.mark.parametrize(
    ("path", "soname", "errors"),
    [
        ("/usr/bin/infocmp", "libtinfo.so.6", 0),
        ("/usr/bin/infocmp", "libother.so.6", 2),
        ("/srv/viewer", "libtinfo.so.6", 2),
    ],
)
def test_only_the_terminfo_tools_may_lack_symbols_of_another_libtinfo(path, soname, errors):
    imports = Symbols("_nc_copy_termtype2@")
    files = {
        path: program("libtic.so.6", soname, rpath="/opt/env/lib", symbols=imports),
        "/usr/lib/libtic.so.6": library("libtic.so.6", soname, symbols=imports),
        f"/usr/lib/{soname}": library(soname, symbols=exporting("_nc_copy_termtype2")),
        f"/opt/env/lib/{soname}": library(soname, symbols=exporting("_nc_copy_termtype")),
    }
    report = audit_files(files)
    assert (len(report.findings), len(report.waived)) == (errors, 2 - errors)


@pytest.mark.parametrize("directory", ["/lib", "/site-packages"])
@pytest.mark.parametrize("imported", ["f_{previous}", "f_0", "f_{near}", "host_{n}", "f_gone_{n}"])
def test_library_lookups_grow_linearly_with_chain_length(monkeypatch, directory, imported):
    lookups, find = [], Loader.find
    monkeypatch.setattr(Loader, "find", lambda *args: lookups.append(args) or find(*args))

    def count_lookups(length):
        files = {}
        for n in range(length):
            name = imported.format(n=n, previous=n - 1, near=max(n - 3, 0))
            symbols = exporting(f"f_{n}", eager=f"{name}@" if n else "")
            needed = [f"lib{n - 1}.so"] if n else []
            files[f"{directory}/lib{n}.so"] = library(f"lib{n}.so", *needed, runpath="$ORIGIN", symbols=symbols)
        lookups.clear()
        assert len(audit_files(files).findings) == (length - 1 if "gone" in imported else 0)
        return len(lookups)

    assert count_lookups(80) < 2.2 * count_lookups(40)


@pytest.mark.parametrize(
    ("name", "first_word", "readable"),
    [
        ("resize_v1", "resize", None),
        ("MPI_Init", "MPI", None),
        ("__nvJitLinkComplete_12_4", "nv", None),
        ("_Z6resizei", "resize", "resize"),
        ("_Z4nameB5cxx11v", "name", "name"),
        ("_ZN3c106detail14torchCheckFailEPKcS2_jRKSs", "c10", "c10::detail::torchCheckFail"),
        ("_ZNK3c105Error4whatEv", "c10", "c10::Error::what"),
        ("_ZN3c105ErrorC2ENS_14SourceLocationESs", "c10", "c10::Error::Error"),
        ("_ZTVN10tensorflow8OpKernelE", "tensor", "vtable for tensorflow::OpKernel"),
        ("_ZNK2at10TensorBase8data_ptrIfEEPT_v", "at", None),
        ("_ZNSt6vectorIiE5clearEv", "", None),
        ("_ZN9999", "", None),
    ],
)
def test_names(name, first_word, readable):
    assert (prefix(name), qualified_name(name)) == (first_word, readable)
