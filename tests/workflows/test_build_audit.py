"""`build` audits an image before it tags it."""

import pytest

from tests.support.samples import CUDA_MAKE, KERNEL_CU, MAKE, custom_component

SOLVER = "/usr/local/solver/bin/solver"


def findings(outcome, key="findings"):
    return {(f["rule"], f["level"], f["path"]) for f in outcome.json["images"][0]["audit"][key]}


def solver_component(project, flags):
    makefile = CUDA_MAKE["Makefile"].replace("$(NVCC_GENCODE) $<", flags)
    return custom_component(
        project, "solver", {**CUDA_MAKE, "Makefile": makefile, "other.cu": OTHER_CU}, device_code="true"
    )


OTHER_CU = KERNEL_CU.replace("twice", "other").replace("main", "run")


@pytest.mark.parametrize(
    ("flags", "rule"),
    [
        ("$<", "missing-sm"),  # nvcc's default architecture, which would run only through its PTX
        pytest.param(
            "-arch=sm_80 -c other.cu && nvcc $(NVCC_GENCODE) other.o $<", "partial-sm", marks=pytest.mark.full
        ),
    ],
)
def test_image_is_not_tagged_if_a_component_ignores_the_sm_list(project, docker, flags, rule):
    project.image(f"sm = [70, 80]\n{solver_component(project, flags)}")
    outcome = project.build("--json", code=1)
    assert findings(outcome) == {(rule, "error", SOLVER)}
    assert "solver ignored the SM list" in outcome.err
    assert not docker.has(outcome.tag)
    assert docker.has(outcome.json["images"][0]["unproven"])


@pytest.mark.full
def test_unrequested_or_absent_device_code_is_a_warning(project, docker):
    idle = custom_component(project, "idle", MAKE, device_code="true")
    project.image(
        f"sm = [70]\n{solver_component(project, '$(NVCC_GENCODE) -gencode=arch=compute_90,code=sm_90 $<')}{idle}"
    )
    assert findings(project.build("--json")) == {("stray-sm", "warning", path) for path in (SOLVER, "/usr/local/idle")}


@pytest.mark.full
def test_waiver_is_embedded_in_the_image(project, docker, binaries):
    files = f'files = {{ "/opt/libg.so" = "{binaries}/named/libg.so" }}\n'
    project.image(files + 'waivers = [{ rule = "missing-library", path = "/usr/*", reason = "Elsewhere" }]')
    assert findings(project.build("--json", code=1)) == {("missing-library", "error", "/opt/libg.so")}
    project.image(files + 'waivers = [{ rule = "missing-library", path = "/opt/*", reason = "The site mounts libf" }]')
    outcome = project.build("--json")
    assert (findings(outcome), findings(outcome, "waived")) == (set(), {("missing-library", "error", "/opt/libg.so")})
    assert "Waived: The site mounts libf" in project.run("audit", outcome.tag, "--strict").out


@pytest.mark.parametrize(
    ("waiver", "message"),
    [
        ('rule = "missing-sm"', "reason: this key is required"),
        ('rule = "missing-sm", reason = " "', "Explain why the finding is harmless"),
        ('rule = "missing-libary", reason = "x"', "Did you mean 'missing-library'"),
    ],
)
def test_waiver_requires_a_known_rule_and_a_reason(project, waiver, message):
    project.image(f"waivers = [{{ {waiver} }}]")
    assert message in project.rejected("render", "app")


@pytest.mark.full
def test_finding_inherited_from_the_base_image_is_only_a_warning(project, docker, binaries):
    base = docker.derive(docker.base, "COPY named/libg.so /opt/\nCOPY stub.so /opt/stubs/libcuda.so", binaries)
    flags = ("--base", base, "--set", "base.distro=debian12", "--json")
    project.image("")
    outcome = project.build(*flags)
    assert findings(outcome) == {("missing-library", "warning", "/opt/libg.so")}
    assert "Inherited from the base image" in project.run("audit", outcome.tag).out

    project.image(f'files = {{ "/opt/libg.so" = "{binaries}/named/libg.so" }}\nenv.LD_LIBRARY_PATH = "/opt/stubs"')
    assert findings(project.build(*flags, code=1)) == {
        ("missing-library", "error", "/opt/libg.so"),
        ("cuda-stub", "error", "/opt/stubs/libcuda.so"),
    }
