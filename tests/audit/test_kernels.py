"""Missing kernels, and standalone GPU code, in files that were compiled with real nvcc."""

import io
import json
import os
import re
import struct
import subprocess
import threading
import zipfile
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings

from hpcbuild import api
from hpcbuild.audit.gpu.deep import read_with_kernels
from hpcbuild.audit.reading.inputs import read_image
from hpcbuild.audit.reading.scan import scan_file
from hpcbuild.audit.report import audit
from hpcbuild.cuda.parse import parse_sm_list
from hpcbuild.model.manifest import MANIFEST_PATH
from hpcbuild.sources.cache import Cache
from tests.audit.test_corrupt_input import EDITS, apply_edits
from tests.audit.test_layer_cache import StandInEngine
from tests.support.archives import docker_archive, findings, tar
from tests.support.layers import diff_id
from tests.support.samples import custom_component
from tests.support.site import SUPPORT
from tests.support.trees import NVIDIA_VARIABLES
from tools.testbed.programs import conda_programs

NOT_CHECKED = "Files that were not checked for missing kernels"


@pytest.fixture(scope="module")
def samples(site, toolkit, tmp_path_factory):
    directory = tmp_path_factory.mktemp("kernels")
    site.run_and_collect(toolkit, (SUPPORT / "kernels.sh").read_text(), directory)
    return directory


def manifest(*waivers):
    """Return the layer with the manifest of an image for SM 90a, whose component in /opt/own has device code."""
    own = {"name": "own", "version": "1", "prefix": "/opt/own", "device_code": True}
    fields = {"schema": 1, "name": "app", "stage": "runtime", "cuda": "12.9", "sm": ["90a"], "checks": []}
    return tar({MANIFEST_PATH: json.dumps({**fields, "components": [own], "waivers": waivers}).encode()})


def image(project, files, *layers):
    env = [f"{name}={value}" for name, value in NVIDIA_VARIABLES.items()]
    return project.write("image.tar", docker_archive(tar(files), *layers, Env=env))


def lacking(report):
    return {finding["path"] for finding in report["findings"] if finding["rule"] == "missing-kernel"}


@pytest.mark.parametrize(
    ("name", "sm", "message"),
    [
        ("trap.so", "90,100,120", "SM 100,120 has no working version of the kernel gemm, which works for SM 90a"),
        ("trap.fatbin", "100", "SM 100 has no working version of the kernel gemm"),
        ("guards.so", "70,80,86,90,100", "SM 70,90,100 has no working version of 6 kernels"),
        ("selects.so", "70,80,90", "SM 70 has no working version of 2 kernels"),
    ],
)
def test_kernel_that_is_absent_or_a_stub_is_a_warning(project, samples, name, sm, message):
    [finding] = project.run("audit", samples / name, "--sm", sm, "--json").json["findings"]
    assert (finding["rule"], finding["level"]) == ("missing-kernel", "warning")
    assert message in finding["message"]


@pytest.mark.parametrize(
    ("name", "sm"),
    [
        ("trap", "90"),
        ("portable", "90,100"),
        ("uniform", "70,80,100"),
        ("uniform-debug", "80,90"),
        ("uniform-rdc", "80,90"),
    ],
)
def test_kernels_that_do_the_same_on_each_gpu_are_not_reported(project, samples, name, sm):
    report = project.run("audit", samples / f"{name}.so", "--sm", sm, "--strict", "--json").json
    assert len(report["files"]) == 1
    assert "missing kernels" not in " ".join(report["notes"])


@pytest.mark.full
@pytest.mark.parametrize(("name", "aborts"), [("trap.so", True), ("portable.so", False)])
def test_nvidias_tools_compile_the_plain_ptx_to_a_trap(site, toolkit, samples, name, aborts):
    script = "cat >f && cuobjdump -xptx all f && ptxas -arch=sm_100 ./*.sm_90.ptx -o c && nvdisasm c"
    argv = ["docker", "run", "--rm", "-i", "--network=none", "-w/tmp", "--entrypoint=sh", toolkit, "-c", script]
    code = subprocess.run(argv, input=(samples / name).read_bytes(), capture_output=True, check=True).stdout
    assert (b"BPT.TRAP" in code, b"STG" in code) == (aborts, not aborts)


def test_large_file_is_unpacked_only_on_request(project, samples):
    shallow = project.run("audit", samples / "large.so", "--sm", "100", "--json").json
    deep = project.run("audit", samples / "large.so", "--sm", "100", "--deep", "--json").json
    assert (lacking(shallow), lacking(deep)) == (set(), {str(samples / "large.so")})
    assert [NOT_CHECKED in " ".join(report["notes"]) for report in (shallow, deep)] == [True, False]
    assert api.audit(samples / "large.so", "100", deep=True)["findings"] == deep["findings"]


def test_code_that_cannot_be_unpacked_is_named_in_a_note(project, samples):
    library = project.write("odd.so", (samples / "trap.so").read_bytes().replace(b"\x7fELF\2\1\0013", b"\0" * 8))
    report = project.run("audit", library, "--sm", "90", "--json").json
    assert report["findings"] == []
    assert re.search(r"could not be unpacked, .*odd.so", " ".join(report["notes"]))


def test_large_file_of_a_device_code_component_is_always_unpacked(project, samples):
    files = dict.fromkeys(["opt/own/large.so", "opt/other/large.so"], samples / "large.so")
    archive = image(project, files, manifest())
    assert lacking(project.run("audit", archive, "--sm", "100", "--json").json) == {"/opt/own/large.so"}
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").resolve().write_bytes, args=[archive.read_bytes()], daemon=True).start()
    assert f"{NOT_CHECKED}, because they have over 4.0 MB of GPU code: 2." in str(api.audit("pipe", "100")["notes"])


@pytest.mark.full
def test_build_unpacks_the_large_files_of_its_components(project, docker, samples):
    files = {"Makefile": "all:\ninstall:\n\tinstall -D large.so $(PREFIX)/lib/large.so\n"}
    project.write("src/own/large.so", (samples / "large.so").read_bytes())
    project.image(f'sm = ["90a", 100]\n{custom_component(project, "own", files, device_code="true")}')
    outcome = project.build("--json")
    assert lacking(outcome.json["images"][0]["audit"]) == {"/usr/local/own/lib/large.so"}
    assert lacking(project.run("audit", outcome.tag, "--json").json) == {"/usr/local/own/lib/large.so"}


def test_waiver_of_partial_sm_covers_missing_kernels(project, samples):
    waiver = {"rule": "partial-sm", "path": "/opt/own/*", "reason": "It asks the GPU"}
    archive = image(project, {"opt/own/trap.so": samples / "trap.so"}, manifest(waiver))
    [finding] = project.run("audit", archive, "--sm", "100", "--strict", "--json").json["waived"]
    assert (finding["rule"], finding["waiver"]) == ("missing-kernel", "It asks the GPU")


def test_layer_is_read_again_only_for_kernels_that_the_cache_lacks(samples, tmp_path):
    own, other = (tar({f"opt/{name}/large.so": samples / "large.so"}) for name in ("own", "other"))

    def run(*, deep):
        engine = StandInEngine(own, other, manifest())
        artifact = read_with_kernels(lambda: read_image(engine, "app", "linux/amd64", Cache(tmp_path)), deep=deep)
        return engine.exported, audit(artifact, parse_sm_list("100"), deep=deep).as_json()

    exports, reports = zip(*(run(deep=deep) for deep in (False, False, True, True, False)), strict=True)
    assert exports == (["all", diff_id(own)], [], [diff_id(other)], [], [])
    assert (lacking(reports[0]), len(lacking(reports[2]))) == ({"/opt/own/large.so"}, 2)
    assert reports == (reports[0], reports[0], reports[2], reports[2], reports[0])


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("80.cubin", "native native none none none"),
        ("90.cubin", "none none native none none"),
        ("90a.cubin", "none none native none none"),
        ("100.cubin", "none none none native native"),
        ("100a.cubin", "none none none native none"),
        ("100f.cubin", "none none none native native"),
        ("90.ptx", "none none jit jit jit"),
        ("90a.ptx", "none none jit none none"),
        ("100f.ptx", "none none none jit jit"),
        ("90.fatbin", "none none native none none"),
    ],
)
def test_standalone_file_gets_verdicts(project, samples, name, runs):
    outcome = project.run("audit", samples / name, "--sm", "80,86,90,100,103", "--json", code=1)
    [file] = outcome.json["files"]
    assert (file["cubins"] + file["ptx"], [*file["runs"].values()]) == ([Path(name).stem], runs.split())
    assert findings(outcome) == {("missing-sm", "error", str(samples / name))}


@pytest.mark.full
def test_cubins_of_cuda_13_have_their_suffix_and_driver(project, samples):
    ptxas = conda_programs("ptxas-13", "cuda-nvcc-tools=13.0") / "bin/ptxas"
    for sm in ("80", "90", "90a", "100", "100a", "100f"):
        subprocess.run([ptxas, f"-arch=sm_{sm}", samples / f"{sm}.ptx", "-o", f"{sm}.cubin"], check=True)
        report = project.run("audit", f"{sm}.cubin", "--sm", sm, "--driver", "575", "--json", code=1).json
        assert report["files"][0]["cubins"] == [sm]
        assert "CUDA 13 requires driver 580" in report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("name", "sm", "old", "new", "message"),
    [
        ("90.ptx", "90", "570", "575", "requires driver 575"),
        ("90.cubin", "90", "520", "525", "CUDA 12 requires driver 525"),
        ("100.cubin", "100", "520", "570", "CUDA 12 requires driver 525"),
        ("90.fatbin", "90", "520", "525", "CUDA 12 requires driver 525"),
    ],
)
def test_standalone_file_requires_a_driver(project, samples, name, sm, old, new, message):
    assert message in project.run("audit", samples / name, "--sm", sm, "--driver", old, code=1).out
    assert "no findings" in project.run("audit", samples / name, "--sm", sm, "--driver", new).out


@pytest.mark.parametrize(
    ("version", "driver", "label"), [("8.8", 575, "575+"), ("6.0", 410, "410+"), ("9.9", 616, ">615")]
)
def test_jit_verdict_states_its_driver_in_every_output(project, samples, version, driver, label):
    project.write("code/a.ptx", (samples / "80.ptx").read_text().replace(".version 8.8", f".version {version}"))
    project.write("code/b.so", (samples / "portable.so").read_bytes())
    out = project.run("audit", "code", "--sm", "90,100", "--html", "page.html").out
    assert re.findall(r"jit (\S+) +[\d.]+ k?B", out) == ["575+", label, label]
    assert (project.root / "page.html").read_text().count(f">jit {label.replace('>', '&gt;')}<") >= 2
    files = project.run("audit", "code", "--sm", "90,100", "--json").json["files"]
    assert [file["jit_driver"] for file in files] == [{"100": 575}, {"90": driver, "100": driver}]


@pytest.mark.parametrize(
    "files",
    [
        {"kernel.sm80.cubin": "80.cubin", "kernel.sm90.cubin": "90.cubin"},
        {"sm_80/kernel.cubin": "80.cubin", "sm_90a/kernel.cubin": "90a.cubin"},
        {"8.0/kernel.cubin": "80.cubin", "9.0/kernel.fatbin": "90.fatbin"},
        {"kernel_ampere.cubin": "80.cubin", "kernel_H100.cubin": "90.cubin"},
        {"kernel.ptx": "80.ptx", "kernel-90.cubin": "90.cubin"},
        {"add_sm80.cubin": "80.cubin", "gemm_sm90_tma.cubin": "90.cubin"},
    ],
)
def test_file_is_not_reported_if_a_variant_loads(project, samples, files):
    archive = image(project, {f"opt/app/{name}": samples / sample for name, sample in files.items()})
    assert len(project.run("audit", archive, "--sm", "80,90", "--strict", "--json").json["files"]) == 2
    assert len(project.run("audit", archive, "--sm", "70", "--json").json["findings"]) == 2


def test_standalone_file_is_an_error_only_if_no_other_code_could_run(project, samples):
    def levels(target, code):
        outcome = project.run("audit", target, "--sm", "80", "--json", code=code)
        return {path.removeprefix("/"): level for rule, level, path in findings(outcome) if rule == "missing-sm"}

    def wheel(files):
        with zipfile.ZipFile("a.whl", "w") as archive:
            for name, sample in files.items():
                archive.write(sample, name)
        return "a.whl"

    files = {"opt/own/a.cubin": samples / "90.cubin", "opt/other/b.ptx": samples / "90.ptx"}
    with_more = {**files, "opt/own/c.cubin": samples / "80.cubin"}
    assert levels(wheel(files), 1) == dict.fromkeys(files, "error")
    assert levels(image(project, files, manifest()), 1) == {"opt/own/a.cubin": "error", "opt/other/b.ptx": "warning"}
    for target in (wheel(with_more), image(project, with_more, manifest())):
        assert levels(target, 0) == dict.fromkeys(files, "warning")


def test_many_files_of_a_directory_share_a_finding_and_samples_are_waived(project, samples):
    names = ["usr/local/cuda/samples/add/kernel.fatbin", *(f"opt/app/k{letter}.cubin" for letter in "abcdefghijkl")]
    report = api.audit(image(project, dict.fromkeys(names, samples / "90.fatbin")), "80")
    [finding], [waived] = report["findings"], report["waived"]
    assert ("11 other files" in finding["message"], waived["path"]) == (True, f"/{names[0]}")


def test_other_formats_with_these_suffixes_are_ignored(project, samples):
    project.write("files/book.ptx", '<?xml version="1.0"?>\n<pretext>\n.version 8.8\n.target sm_90\n</pretext>')
    project.write("files/skin.ptx", b"Ptex\1\0\0\0" + bytes(100))
    project.write("files/pointer.cubin", "version https://git-lfs.example/spec/v1")
    project.write("files/empty.fatbin", "")
    project.write("files/lto.fatbin", (samples / "lto.fatbin").read_bytes())
    report = project.run("audit", "files", "--sm", "80", "--strict", "--json").json
    assert (report["files"], "LTO IR (1)" in " ".join(report["notes"])) == ([], True)
    assert "it has no GPU code" in project.rejected("audit", "files/skin.ptx")
    assert "there is no file" in project.rejected("audit", "gone.ptx")


@pytest.mark.parametrize("name", ["90.cubin", "90.fatbin"])
def test_truncated_standalone_file_is_reported_but_does_not_fail_an_image(project, samples, name):
    file = project.write(name, (samples / name).read_bytes()[:900])
    assert findings(project.run("audit", file, "--json", code=1)) == {("damaged-file", "error", str(file))}
    outcome = project.run("audit", image(project, {name: file}), "--json")
    assert findings(outcome) == {("damaged-file", "warning", f"/{name}")}


def test_sizes_that_would_take_quadratic_time_are_refused(project, samples):
    fatbin, cubin = (samples / "trap.fatbin").read_bytes(), bytearray((samples / "90.cubin").read_bytes())
    entries = fatbin[16:] * 100
    many = project.write("many.fatbin", fatbin[:8] + struct.pack("<Q", len(entries)) + entries)
    assert "could not be unpacked" in " ".join(api.audit(many, "100")["notes"])
    elf = ELFFile(io.BytesIO(cubin))
    name = elf.get_section_by_name(".text.gemm")["sh_name"]
    names = elf.get_section(elf["e_shstrndx"])["sh_offset"]
    cubin[names + 1 : names + 9] = b".text.a\0"
    for index, offset in ((-1, name), (-2, 1)):  # two functions that each cover the whole file
        struct.pack_into("<II16xQQ", cubin, elf["e_shoff"] + (elf["e_shnum"] + index) * 64, offset, 1, 0, len(cubin))
    assert "overlap" in api.audit(project.write("a.cubin", bytes(cubin)))["findings"][0]["message"]


@pytest.mark.full
@pytest.mark.parametrize("name", ["100f.cubin", "90.ptx", "trap.fatbin"])
@settings(max_examples=150)
@given(edits=EDITS)
def test_mutated_standalone_file_is_either_read_or_corrupt(samples, name, edits):
    data = apply_edits((samples / name).read_bytes(), edits)
    file = scan_file(name, io.BytesIO(data), len(data))
    assert not (file.standalone and file.corruption)
