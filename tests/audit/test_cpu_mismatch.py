"""The audit compares really compiled files with the CPU of a machine, and QEMU shows what that CPU does with them."""

import json
import platform
import random
import signal
import subprocess

import pytest

from hpcbuild import api
from hpcbuild.model.manifest import MANIFEST_PATH
from tests.support.archives import docker_archive, findings, tar
from tests.support.site import SUPPORT
from tests.support.workspace import CHECKOUT
from tools.testbed.programs import debian_programs

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the samples need a compiler for x86-64")
SCRIPT = (SUPPORT / "cpu_samples.sh").read_text()
ROME, SKYLAKE = "ml.g5.xlarge", "dgx2"
RULE = "cpu-mismatch"


@pytest.fixture(scope="module")
def samples(site, toolkit, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cpu")
    site.run_and_collect(toolkit, SCRIPT, directory)
    return directory


def run_on_rome(directory):
    qemu = debian_programs("qemu", "qemu-user-static") / "usr/bin/qemu-x86_64-static"
    argv = ["prlimit", "--core=0", qemu, "-cpu", "EPYC-Rome", directory / "solver"]
    return subprocess.run(argv, capture_output=True, text=True)


def reported(target, machine=ROME):
    """Return the level of each finding of the rule, by the name of its file."""
    found = api.audit(target, machine)["findings"]
    return {each["path"].rpartition("/")[2]: each["level"] for each in found if each["rule"] == RULE}


def fit(project, target, code=0):
    [result] = project.run("fit", target, "--on", ROME, "--json", code=code).json["targets"]
    return {kind: text for kind in ("reasons", "unknown") for text in result[kind] if text.startswith("CPU")}


def assert_broken_with_healthy_twin(samples, case, file, level):
    broken, twin = samples / "skylake-avx512" / case, samples / "haswell" / case
    assert reported(broken) == reported(broken / file) == {file: level}
    assert reported(broken, SKYLAKE) == reported(broken, "A10G") == reported(twin) == {}
    result = run_on_rome(broken)
    assert "CPU ISA level is lower" in result.stderr if level == "error" else result.returncode == -signal.SIGILL
    assert run_on_rome(twin).returncode == 0


@pytest.mark.parametrize(
    ("case", "file", "level"),
    [
        ("note", "solver", "error"),
        ("library-note", "libsolve.so", "error"),
        *((case, "solver", "warning") for case in ("static-note", "switches", "debug", "single-flag", "lto")),
        *((case, "solver", "warning") for case in ("zlib", "zlib-gnu", "zstd", "main-unit")),
        *((case, "libsolve.so", "warning") for case in ("library", "dwarf-4", "with-libgcc")),
    ],
)
def test_avx512_code_is_reported_for_a_cpu_without_it(project, samples, case, file, level):
    assert_broken_with_healthy_twin(samples, case, file, level)


@pytest.mark.full
def test_the_flags_that_clang_records_are_read(project, docker, toolkit, tmp_path):
    install = "apt-get update && apt-get install -y --no-install-recommends clang"
    context = project.write("context/Dockerfile", f"FROM {toolkit}\nRUN {install}\n").parent
    docker.run_and_collect(docker.plain_build(context), f"CC=clang\n{SCRIPT}", tmp_path)
    for case in ("command-line", "command-line-and-debug", "dwarf-4", "dwarf-5"):
        assert_broken_with_healthy_twin(tmp_path, case, "solver", "warning")


@pytest.mark.parametrize(
    "case", [*(f"dispatch-{how}" for how in ("clones", "ifunc", "switches", "unrecorded", "program")), "disabled"]
)
def test_code_that_avoids_the_instructions_is_fine(project, samples, case):
    assert reported(samples / case) == {}
    assert run_on_rome(samples / case).returncode == 0


@pytest.mark.parametrize(
    ("march", "own", "older"),
    [
        ("broadwell", "dgx1", "old"),
        ("znver2", ROME, "old"),
        ("znver3", "ml.g6.xlarge", "old"),
        ("skylake-avx512", SKYLAKE, ROME),
        ("cascadelake", "ml.p4d.24xlarge", SKYLAKE),
        ("sapphirerapids", "dgx-h100", "ml.p4d.24xlarge"),
    ],
)
def test_the_extensions_that_gcc_enables_for_a_cpu_suit_that_cpu(project, samples, march, own, older):
    project.write("hpcbuild.toml", 'machines.old = { gpu = "V100", gpus = 1, cpu = "nehalem" }')
    assert reported(samples / "expanded" / march, own) == {}
    assert reported(samples / "expanded" / march, older) == {"solver": "warning"}


def test_native_is_the_cpu_of_the_builder(project, samples):
    project.write("hpcbuild.toml", 'machines.old = { gpu = "V100", gpus = 1, cpu = "nehalem" }')
    [finding] = api.audit(samples / "native", "old")["findings"]
    assert "lacks avx" in finding["message"]


@pytest.mark.parametrize(
    ("fast", "other", "is_fine"),
    [
        ("lib/libmkl_avx512.so.2", "lib/libmkl_avx2.so.2", True),
        ("lib/libmkl_avx512.so.2", "lib/libmkl_def.so.2", True),
        ("lib/libfaiss_avx512_spr.so", "lib/libfaiss.so", True),
        ("lib/libggml-cpu-skylakex.so", "lib/libggml-cpu-haswell.so", True),
        ("bin/gmx.AVX_512", "bin/gmx.SSE4.1", True),
        ("opt/bin.AVX_512/gmx", "opt/bin.AVX2_256/gmx", True),
        ("opt/x86-64-v4/solver", "opt/x86-64-v3/solver", True),
        ("lib/glibc-hwcaps/x86-64-v4/libsolve.so", "lib/libsolve.so", True),
        ("bin/gmx.AVX_512", "bin/other", False),
        ("bin/gmx", "bin/gmx.SSE4.1", False),
    ],
)
def test_builds_for_several_cpus_side_by_side_are_fine(project, samples, fast, other, is_fine):
    file = "library-note/libsolve.so" if ".so" in fast else "note/solver"
    for path, march in ((fast, "skylake-avx512"), (other, "haswell")):
        project.write(f"files/{path}", (samples / march / file).read_bytes())
    assert reported("files") == ({} if is_fine else {fast.rpartition("/")[2]: "error"})


def test_a_plugin_is_a_warning_and_a_linked_build_for_one_cpu_is_an_error(project, samples):
    library = (samples / "skylake-avx512/library-note/libsolve.so").read_bytes()
    project.write("files/libsolve_avx512.so", library)
    project.write("files/host", (samples / "haswell/debug/solver").read_bytes())
    assert reported("files") == {"libsolve_avx512.so": "warning"}
    project.write("files/libsolve_avx2.so", (samples / "haswell/debug/solver").read_bytes())
    assert reported("files") == {}
    project.write("files/solver", (samples / "skylake-avx512/library-note/solver").read_bytes())
    assert reported("files") == {"libsolve_avx512.so": "error"}


def test_audit_and_fit_give_the_same_cause(project, samples):
    for case, kind, cause in (
        ("note", "reasons", "requires x86_64_v4, but the CPU is zen2, which lacks avx512bw"),
        ("single-flag", "unknown", "is compiled with -mavx512f, but the CPU is zen2, which lacks avx512f"),
    ):
        directory, code = samples / "skylake-avx512" / case, int(kind == "reasons")
        [finding] = project.run("audit", directory, f"--sm={ROME}", "--json", code=code).json["findings"]
        assert f"run on {ROME}: it {cause}" in finding["message"]
        assert cause in fit(project, directory, code)[kind]
        assert fit(project, samples / "haswell" / case) == {}


def test_the_label_and_the_architecture_of_an_image_are_compared(project):
    def image(cpu, **config):
        return project.write("image.tar", docker_archive(tar({}), Labels={"hpcbuild.cpu": cpu}, **config))

    assert reported(image("x86-64-v4")) == {"hpcbuild.cpu": "warning"}
    assert reported(image("x86-64-v4"), SKYLAKE) == reported(image("haswell")) == reported(image("z80")) == {}
    assert reported(image(""), "GH200") == reported(image("", architecture="arm64")) == {"platform": "error"}
    assert reported(image("", architecture="arm64"), "GH200") == reported(image("", architecture=None)) == {}


def test_a_directory_may_have_binaries_for_both_architectures(project, samples):
    x86 = (samples / "skylake-avx512/note/solver").read_bytes()
    project.write("files/one", x86)
    project.write("files/two", x86)
    assert reported("files", "GH200") == {"platform": "error"}
    project.write("files/arm", x86[:18] + b"\xb7" + x86[19:])  # e_machine is EM_AARCH64
    assert reported("files", "GH200") == {}


def test_a_waiver_applies_to_audit_and_fit(project, samples):
    manifest = json.loads(next(CHECKOUT.glob("tests/stored/**/image*.json")).read_text())
    manifest["waivers"] = [{"rule": RULE, "path": "/opt/*", "reason": "A script selects it"}]
    files = {MANIFEST_PATH[1:]: json.dumps(manifest).encode(), "opt/solver": samples / "skylake-avx512/debug/solver"}
    image = project.write("image.tar", docker_archive(tar(files)))
    assert [each["rule"] for each in api.audit(image, ROME)["waived"]] == [RULE]
    assert fit(project, image, code=(0, 1)) == {}


def test_corrupt_debug_information_is_ignored(project, samples):
    """The loader does not read it, so the program still runs."""
    generator = random.Random(0)
    for case in ("debug", "zlib", "zstd"):
        original = (samples / "skylake-avx512" / case / "solver").read_bytes()
        start = original.index(b"GCC: (")  # the debug sections follow this comment
        for number in range(100):
            data = bytearray(original)
            for _ in range(4):
                data[start + generator.randrange(900)] = generator.choice([0, 0x80, 0xFF, generator.randrange(256)])
            project.write(f"files/{case}{number}", bytes(data))
    found = findings(project.run("audit", "files", f"--sm={ROME}", "--json"))
    assert {rule for rule, _, _ in found} == {RULE}
    assert len(found) < 300


@pytest.mark.full
def test_a_build_checks_the_machines_in_on_and_in_the_sm_list(project, docker, samples):
    project.write("images/solver", (samples / "skylake-avx512/note/solver").read_bytes(), executable=True)
    files = 'files = { "/usr/local/bin/solver" = "solver" }'
    project.image(f'on = ["{SKYLAKE}", "GH200"]\n{files}')
    assert f"warning [{RULE}] platform" in project.build().err
    for keys, flags in ((f'on = ["{ROME}"]', ()), (f'sm = ["{ROME}"]', ()), ("", ("--sm", ROME))):
        project.image(f"{keys}\n{files}")
        outcome = project.build(*flags, code=1)
        assert f"cannot run on {ROME}" in outcome.err
        assert not docker.has(outcome.tag)
