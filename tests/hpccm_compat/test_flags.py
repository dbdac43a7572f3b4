"""The flags of the `hpccm` command, compared with that command."""

import subprocess

import pytest

from hpcbuild import api
from tests.hpccm_compat.reference import BASE, hpccm, normalized

TWO_STAGES = """
Stage0 += baseimage(image='ubuntu:22.04', _as='devel')
compiler = gnu()
Stage0 += compiler
Stage0 += fftw(toolchain=compiler.toolchain)
Stage0 += comment(f'{sorted(USERARG.items())} {cpu_target} {working_directory} {single_stage} {ctype}')
Stage1 += baseimage(image='ubuntu:22.04')
Stage1 += Stage0.runtime()
"""
FLAGS = [
    ["--cpu-target", "zen3"],
    ["--working-directory", "/opt/build"],
    ["--wd", "/opt/build"],
    ["--single-stage"],
    ["--userarg", "a=1", "b=x.py"],
]
ALL_FLAGS = [argument for flags in FLAGS for argument in flags]


@pytest.mark.parametrize(
    ("format", "flags"),
    [*(("docker", flags) for flags in FLAGS), ("singularity", ALL_FLAGS), ("bash", ALL_FLAGS)],
)
def test_flag_has_the_same_effect_as_in_hpccm(project, format, flags):
    project.write("recipe.py", TWO_STAGES)
    expected = hpccm("recipe.py", f"--format={format}", "--singularity-version=3.2", *flags)
    assert normalized(project.run("render", "recipe.py", f"--format={format}", *flags).out) == normalized(expected)


@pytest.mark.parametrize("flags", [["--format=bash"], ["--format=singularity", "--singularity-version=2.6"]])
def test_format_without_stages_drops_the_second_stage_with_a_warning(project, flags):
    project.write("recipe.py", TWO_STAGES)
    outcome = project.run("render", "recipe.py", *flags)
    assert (normalized(outcome.out), "Stage:" in outcome.out) == (normalized(hpccm("recipe.py", *flags)), False)
    assert "only the first stage is rendered" in outcome.err
    assert "first stage" not in project.run("render", "recipe.py", *flags, "--single-stage").err


def test_bash_script_runs_and_has_no_label_or_context(project):
    project.write("recipe.py", f"{BASE}Stage0 += shell(commands=['echo ' + USERARG['sm']])")
    project.run("render", "recipe.py", "--format=bash", "--sm=70,80", "-o", "script.sh")
    assert subprocess.check_output(["bash", "-e", "script.sh"], text=True) == "70,80\n"
    assert "no build context" in project.rejected("render", "recipe.py", "--format=bash", "--context=out")


def test_tmp_fallback_can_be_disabled_as_in_hpccm(project):
    project.write("recipe.py", f"{BASE}Stage0 += copy(src='recipe.py', dest='/tmp/a')")
    flags = ["--format=singularity", "--singularity-version=3.8"]
    assert "/hpcbuild-staged/tmp/a" in project.run("render", "recipe.py", *flags).out
    flags.append("--no-singularity-tmp-fallback")
    with pytest.raises(subprocess.CalledProcessError):
        hpccm("recipe.py", *flags)
    assert "recipe.py:2: RuntimeError: Singularity 3.6" in project.rejected("render", "recipe.py", *flags)


def test_error_in_an_included_file_has_a_traceback_only_on_request(project):
    project.write("recipe.py", "hpccm.include('common.py')")
    project.write("common.py", f"{BASE}1 / 0")
    error = project.rejected("render", "recipe.py")
    assert ("common.py:2: ZeroDivisionError" in error, "Traceback" in error) == (True, False)
    assert project.rejected("render", "recipe.py", "--print-exceptions").count("Traceback") == 1


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--cpu-target=skylak", "Did you mean 'skylake'?"),
        ("--singularity-version=new", "invalid Singularity version 'new'"),
        ("--working-directory=", "is empty"),
        ("--run-in=absent", "is not a directory"),
    ],
)
def test_invalid_value_is_rejected(project, flag, message):
    project.write("recipe.py", BASE)
    assert message in project.rejected("render", "recipe.py", flag)


def test_cpu_target_of_another_platform_produces_a_warning(project):
    project.write("recipe.py", BASE)
    argv = ["render", "recipe.py", "--cpu-target=neoverse_v1"]
    assert "is for aarch64, but the image is for x86_64" in project.run(*argv).err
    assert project.run(*argv, "--platform=linux/arm64").err == ""


@pytest.mark.parametrize(
    "argv",
    [
        *(
            f"{command} {flag}"
            for command in ("render app", "render app --format=bake", "build app", "test app:1")
            for flag in ("--cpu-target=zen3", "--working-directory=/a", "--single-stage", "--script-arg=a")
        ),
        "render app --format=bash",
        "render app --singularity-version=3.2",
        "render app --no-singularity-tmp-fallback",
        "build app --print-exceptions",
        "build app --run-in=.",
    ],
)
def test_flag_is_rejected_for_an_image_file(project, argv):
    project.image("")
    error = project.rejected(*argv.split())
    assert argv.split()[-1].partition("=")[0] in error
    assert "applies only to plain HPCCM recipes" in error


def test_build_and_api_apply_the_flags(project, fake):
    project.write("recipe.py", TWO_STAGES)
    flags = ["--cpu-target=zen3", "--working-directory=/opt/build", "--single-stage", "--userarg=a=1"]
    recipe = api.load_hpccm(
        "recipe.py", userargs={"a": "1"}, cpu_target="zen3", working_directory="/opt/build", single_stage=True
    )
    assert api.render(recipe) == hpccm("recipe.py", *flags)
    assert api.render(recipe, format="bash") == hpccm("recipe.py", *flags, "--format=bash")
    project.run("build", "recipe.py", *flags)
    assert api.build(recipe)["tags"] == ["recipe:latest"]
    assert [api.render(recipe) in request.text for request in fake.requests] == [True, True]


def test_api_rejects_what_the_command_line_rejects(project):
    project.image("")
    with pytest.raises(api.ConfigError, match="only to plain HPCCM recipes"):
        api.render(api.plan(api.load("app")), format="bash")
    with pytest.raises(api.ConfigError, match="Use `load`"):
        api.load_hpccm("app")
    with pytest.raises(api.ConfigError, match="unknown CPU target"):
        api.load_hpccm("recipe.py", cpu_target="zenith")
