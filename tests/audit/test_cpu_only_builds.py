"""A device-code component whose source has CUDA files must be built with GPU code."""

import pytest

from tests.support.archives import findings
from tests.support.samples import HELLO_C, KERNEL_CU, MAKE, custom_component, toml
from tests.support.servers import tarball

# Like a setup.py that asks torch.cuda.is_available(), it compiles its CUDA file only if it sees a GPU or is told to.
OPTIONAL_CUDA = {
    "cpu.c": HELLO_C.replace("hello 1", "not compiled with CUDA"),
    "src/ops.cu": KERNEL_CU,
    "Makefile": "ops:\n\tif [ -e /dev/nvidia0 -o -n '$(FORCE_CUDA)' ]; then nvcc $(NVCC_GENCODE) src/ops.cu -o $@; "
    "else cc cpu.c -o $@; fi\ninstall: ops\n\tinstall -D ops $(PREFIX)/bin/ops\n",
}
ERROR = ("stray-sm", "error", "/usr/local/ops")


def optional_cuda(project, **keys):
    return custom_component(project, "ops", OPTIONAL_CUDA, device_code="true", **keys)


def build_findings(outcome, key="findings"):
    return {(f["rule"], f["level"], f["path"]) for f in outcome.json["images"][0]["audit"][key]}


def test_build_that_saw_no_gpu_is_not_tagged(project, docker):
    project.image(f"sm = 80\n{optional_cuda(project)}")
    outcome = project.build("--json", code=1)
    unproven = outcome.json["images"][0]["unproven"]
    assert (build_findings(outcome), docker.has(outcome.tag)) == ({ERROR}, False)
    assert "FORCE_CUDA" in outcome.err
    assert docker.sh(unproven, "ops") == "not compiled with CUDA\n"
    assert findings(project.run("audit", unproven, "--json", code=1)) == {ERROR}


@pytest.mark.full
def test_remedy_in_the_message_gives_a_tag(project, docker):
    component = optional_cuda(project, build_env='{ FORCE_CUDA = "1" }')
    project.image(f"sm = 80\n{component}")
    outcome = project.build("--json")
    assert (build_findings(outcome), docker.sh(outcome.tag, "ops")) == (set(), "solver 1\n")


@pytest.mark.full
@pytest.mark.parametrize("path", ["/usr/local/ops", "/usr/local/ops/*"])
def test_waiver_of_stray_sm_applies(project, docker, path):
    waivers = f'waivers = [{{ rule = "stray-sm", path = "{path}", reason = "CPU only" }}]'
    project.image(f"sm = 80\n{waivers}\n{optional_cuda(project)}")
    assert build_findings(project.build("--json"), "waived") == {ERROR}


@pytest.mark.full
def test_downloaded_sources_shared_prefixes_and_python_modules_are_reported(project, docker, web, git):
    git.commit("ops", OPTIONAL_CUDA, tag="v1")
    project.write("src/module/ops.cu", KERNEL_CU)
    project.image(
        f"""sm = 80
[components.from-url]
source.url = "{web.serve("/ops.tar.gz", tarball(OPTIONAL_CUDA))}"
build = "make"
device-code = true
prefix = "/usr/local"
[components.from-git]
source = {{ git = "{git.url("ops")}", ref = "v1" }}
build = "make"
device-code = true
[components.module]
source.path = "../src/module"
build = "script"
script = 'install -Dm644 /dev/null "$PREFIX/lib/python/ops.py"'
device-code = true
"""
    )
    prefixes = ("/usr/local", "/usr/local/from-git", "/usr/local/module")
    assert build_findings(project.build("--json", code=1)) == {("stray-sm", "error", prefix) for prefix in prefixes}


@pytest.mark.full
def test_components_that_need_no_linked_gpu_code_keep_their_tag(project, docker):
    program = 'cc hello.c -o "$PREFIX/bin/hello"'
    scripts = {
        "headers": 'install -Dm644 test.cu "$PREFIX/include/ops.cuh"',
        "archive": f'{program} && nvcc $NVCC_GENCODE -c test.cu && ar rc "$PREFIX/libops.a" test.o',
        "driver": f"{program} -Wl,--no-as-needed -L/usr/local/cuda/lib64/stubs -lcuda",
        "generated": f"{program} && mkdir CMakeFiles && mv test.cu CMakeFiles/CMakeCUDACompilerId.cu",
        "ptx": f'{program} && nvcc -arch=sm_80 -ptx test.cu -o "$PREFIX/ops.ptx"',
    }
    files = {**MAKE, "test.cu": KERNEL_CU}
    tables = [
        custom_component(project, name, files, "script", script=toml(script), device_code="true")
        for name, script in scripts.items()
    ]
    project.image("sm = 80\n" + "".join(tables))
    expected = {("stray-sm", "warning", f"/usr/local/{name}") for name in scripts if name != "ptx"}
    assert build_findings(project.build("--json")) == expected


def test_only_a_shipped_recipe_with_its_own_source_has_no_marker(project):
    project.write("fork/probe.cu", KERNEL_CU)
    project.recipe("kernels", device_code="True")
    project.image("sm = 80\n[components]\nkernels = {}\nprobe = { mpi = false, nccl = false }")
    rendered = project.run("render", "app").out
    assert ("/kernels.cuda" in rendered, "/probe.cuda" in rendered) == (True, False)
    assert "/probe.cuda" in project.run("render", "app", "--set", "components.probe.source.path=fork").out


@pytest.mark.full("engines")
@pytest.mark.parametrize("engine", ["podman", "apptainer"])
def test_every_engine_reports_it(fleet, engine):
    seat = fleet.seat(engine)
    seat.image(f"sm = 80\n{optional_cuda(seat)}", compilers=True)
    assert build_findings(seat.build("--json", code=1)) == {ERROR}
