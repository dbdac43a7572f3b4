"""`audit --driver` and `fit` evaluate an image's NVIDIA_REQUIRE_* variables."""

import json

import pytest

from hpcbuild.cuda.drivers import CUDA_BY_DRIVER, driver_for_toolkit_ptx
from hpcbuild.cuda.nvidia_require import read_requirements
from hpcbuild.model.manifest import MANIFEST_PATH
from tests.support.archives import docker_archive, findings, tar
from tests.support.nvidia_require import REQUIRE_CUDA
from tests.support.workspace import CHECKOUT

BOTH, TOOLKIT = "the NVIDIA Container Toolkit and enroot will", "the NVIDIA Container Toolkit will"


def image(project, files=None, **env):
    return project.write("image.tar", docker_archive(tar(files or {}), Env=[f"{k}={v}" for k, v in env.items()]))


def fit(project, target, *flags, on="dgx-a100"):
    """Return what `fit` says about the variables, by kind."""
    [result] = project.run("fit", target, "--on", on, *flags, "--json", code=(0, 1)).json["targets"]
    found = {
        kind: " ".join(text for text in result[kind] if "NVIDIA_" in text) for kind in ("reasons", "unknown", "notes")
    }
    return {kind: text for kind, text in found.items() if text}


def is_met(expression, driver, sm=80):
    [requirement] = read_requirements({"NVIDIA_REQUIRE_X": expression})
    return requirement.evaluate(driver, sm).is_met


@pytest.mark.parametrize(
    ("cuda", "accepted", "on_some_brands", "refused"),
    [
        ("10.1", "418 418.39 535", "396 410.48", "384"),
        ("11.0", "450 450.36.06", "418 440", "410"),
        ("11.4", "470 525", "418 450", "440 455 460 465"),
        ("12.2", "535 545", "470 525.60.13", "450 510 520 530"),
        ("12.9", "575 580 615 700", "535 535.104.05 550 560 565 570.26", "470 525 530 540 545 555.42.02"),
    ],
)
def test_the_values_of_nvidias_images(cuda, accepted, on_some_brands, refused):
    for drivers, expected in ((accepted, True), (on_some_brands, None), (refused, False)):
        verdicts = {driver: is_met(REQUIRE_CUDA[cuda], driver) for driver in drivers.split()}
        assert verdicts == dict.fromkeys(drivers.split(), expected)


@pytest.mark.parametrize(
    ("expression", "driver", "expected"),
    [
        ("cuda>=12.10", "575", False),  # numbers, not decimals
        ("CUDA=12.2.0", "535", True),
        ("cuda>12.2", "535", False),
        ("cuda!=12.2 cuda<=12.1", "535", False),
        ("cuda>=14.0", "700", None),  # newer than the table
        ("cuda>=12.3", "540", None),
        ("driver>535,driver<536", "535", True),
        ("driver=535", "535", False),
        ("driver>=535.104.05", "535", None),
        ("driver>=535.104.05", "535.104", None),
        ("driver>=535.104.05", "535.104.5", True),
        ("driver>=535.104.05", "535.86.10", False),
        ("driver>=535.104", "535.104", True),
        ("arch>=8.0,arch<8.6", "535", True),
        ("arch>=9.0", None, False),
        ("arch>=9.0 driver>=500", "535", True),
        ("arch>=8.0,driver>=550", "535", False),
        ("brand!=geforce", "535", None),
        ("brand=tesla cuda>=12.0", "535", True),
        ("  cuda>=12.0,, ", "535", True),
        (" ", "535", True),
        *((invalid, "535", False) for invalid in ("cuda", "cuda==12.2", "cuda>=", "cuda>=12.x", "brand>a", "gpu=1")),
        ("cuda>=12.0 invalid", "535", True),  # the evaluation stops before it
        ("cuda>=13.0,invalid cuda>=12.0", "535", True),
        ("invalid cuda>=12.0", "535", False),
        ("brand=tesla invalid", "535", None),
        (f"cuda>={'9' * 5000}", "535", False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_grammar_and_comparison_of_versions(expression, driver, expected):
    assert is_met(expression, driver) is expected


def test_the_cuda_versions_of_drivers_agree_with_the_history_of_ptx():
    for branch, (major, minor) in CUDA_BY_DRIVER.items():
        if major > 10 and (major, minor) != (12, 6):  # 12.6 has the PTX of 12.5
            assert driver_for_toolkit_ptx(f"{major}.{minor}") == branch


def test_audit_and_fit_report_a_driver_that_the_runtime_refuses(project):
    target = image(project, NVIDIA_REQUIRE_CUDA=REQUIRE_CUDA["12.9"])
    outcome = project.run("audit", target, "--sm=70,80", "--driver=555", "--json", code=1)
    assert findings(outcome) == {("nvidia-require", "error", "$NVIDIA_REQUIRE_CUDA")}
    assert (len(outcome.json["findings"]), outcome.json["driver"]) == (1, 555)
    assert "NVIDIA_DISABLE_REQUIRE" in project.run("audit", target, "--driver=555", code=1).out
    text = project.run("fit", target, "--on=dgx-a100", "--driver=555", code=1).out
    assert f"NVIDIA_REQUIRE_CUDA is not met by driver 555, so {BOTH} not start the container" in text
    assert "It requires cuda>=12.9, or on some brands of GPU, driver>=535,driver<536 or driver>=550," in text
    assert "NVIDIA_DISABLE_REQUIRE=1" in text
    assert fit(project, target, "--driver=575") == {}


@pytest.mark.parametrize(
    ("cuda", "driver", "is_refused"), [("12.8", 550, True), ("12.4", 550, False), ("12.8", 570, False)]
)
def test_audit_compares_a_plain_cuda_requirement_with_the_driver(project, cuda, driver, is_refused):
    target = image(project, NVIDIA_REQUIRE_CUDA=f"cuda>={cuda}")
    outcome = project.run("audit", target, f"--driver={driver}", "--json", code=int(is_refused))
    assert findings(outcome) == ({("nvidia-require", "error", "$NVIDIA_REQUIRE_CUDA")} if is_refused else set())


def test_what_is_not_known_is_stated_and_fails_nothing(project):
    target = image(project, NVIDIA_REQUIRE_CUDA=REQUIRE_CUDA["12.9"])
    notes = " ".join(project.run("audit", target, "--driver=535", "--strict", "--json").json["notes"])
    [(kind, text)] = fit(project, target, "--driver=535").items()
    assert kind == "unknown"
    for each in (notes, text):
        assert "depends on the brand of the GPU" in each
        assert "brand=tesla" in each and "geforce" not in each and "driver>=" not in each
    assert "requires cuda>=12.9" in fit(project, target)["notes"]
    assert "NVIDIA_REQUIRE" not in project.run("audit", target, "--strict").out


def test_every_variable_must_hold_for_every_gpu(project):
    target = image(project, NVIDIA_REQUIRE_ARCH="arch>=8.0", NVIDIA_REQUIRE_DRIVER="driver>=535.104.05")
    [finding] = project.run("audit", target, "--sm=70,80", "--driver=550", "--json", code=1).json["findings"]
    assert (finding["path"], "SM 70" in finding["message"]) == ("$NVIDIA_REQUIRE_ARCH", True)
    assert "the SM of the GPU" in " ".join(project.run("audit", target, "--driver=550", "--json").json["notes"])
    assert "the exact driver version" in fit(project, target, "--driver=535")["unknown"]
    project.write("hpcbuild.toml", '[machines]\nlab = { gpu = "A100", gpus = 4, driver = "535.86.10" }')
    assert "NVIDIA_REQUIRE_DRIVER is not met by driver 535.86.10" in fit(project, target, on="lab")["reasons"]
    assert fit(project, target, "--driver=535.104.05", on="lab") == {}


@pytest.mark.parametrize(
    ("env", "refusal"),
    [
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.9", "NVIDIA_DISABLE_REQUIRE": ""}, BOTH),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.9", "NVIDIA_DISABLE_REQUIRE": "1"}, None),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.9", "NVIDIA_DISABLE_REQUIRE": "true"}, None),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.9", "NVIDIA_DISABLE_REQUIRE": "yes"}, TOOLKIT),
        ({"NVIDIA_REQUIRE_CUDA": "", "CUDA_VERSION": "12.9.1"}, TOOLKIT),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=9.0", "CUDA_VERSION": "12.9.1"}, None),
        ({"NVIDIA_REQUIRE_JETPACK": "csv-mounts=all"}, None),
    ],
)
def test_which_runtimes_enforce_the_variables(project, env, refusal):
    found = fit(project, image(project, **env), "--driver=555")
    assert refusal in found["reasons"] if refusal else found == {}


def test_an_image_for_apptainer_has_no_requirements(project):
    project.write("sandbox/.singularity.d/env/10-docker2singularity.sh", 'export NVIDIA_REQUIRE_CUDA="cuda>=12.9"\n')
    assert "nvidia-require" in project.run("audit", "sandbox", "--driver=555", "--json").json["rules"]
    assert fit(project, "sandbox", "--driver=555") == {}


def test_a_waiver_applies_to_audit_and_fit(project):
    manifest = json.loads(next(CHECKOUT.glob("tests/stored/**/image*.json")).read_text())
    manifest["waivers"] = [{"rule": "nvidia-require", "path": "*", "reason": "The site uses Apptainer"}]
    target = image(project, {MANIFEST_PATH[1:]: json.dumps(manifest).encode()}, NVIDIA_REQUIRE_CUDA="cuda>=12.9")
    [waived] = project.run("audit", target, "--driver=555", "--json").json["waived"]
    assert (waived["rule"], fit(project, target, "--driver=555")) == ("nvidia-require", {})


def test_fit_notes_that_the_base_of_an_unbuilt_image_may_require_more(project):
    for flags in ([], ["--driver=555"]):
        assert "may require a driver for CUDA 12.9" in fit(project, "mpi-cuda-latest", *flags)["notes"]
    assert fit(project, "mpi-cuda-latest", "--driver=575") == fit(project, "mpi-cuda", "--driver=555") == {}
