"""The keys and options of a block component, in image files and on the command line."""

import json
import subprocess
import tomllib

import jsonschema
import pytest

from hpcbuild.model.sources import Url
from tests.support.samples import AWKWARD, toml
from tests.support.servers import sha256, tarball

HDF5 = '[components.x]\nblock = "hdf5"\n'


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('block = "hdf"', "x.block: unknown building block 'hdf' Did you mean 'hdf5'?"),
        ("block = 5", "x.block: must be a quoted string, not 5"),
        ('options = ["a"]', "x.options: must be a table"),
        ("options.configure_opt = []", "app.toml:4: components.x.options.configure_opt: the hdf5 block has no option"),
        ("options.configure_opt = []", "Did you mean 'configure_opts'?"),
        ("options.enabel_cxx = true", "Did you mean 'enable_cxx'?"),
        ('options."with_a b" = true', "has no option 'with_a b'"),
        ("options = { check = true, CHECK = true }", "'check' and 'CHECK' are the same key"),
        ('options.configure_opts = "--a"', "must be a list of quoted arguments"),
        ("options.configure_opts = [1]", "must be a list of quoted arguments"),
        ('options.configure_opts = ["a\\nb"]', "each on one line"),
        ('options.check = "yes"', "must be true or false, not 'yes'"),
        ("options.parallel = 0", "must be a positive integer, not 0"),
        ("options.with_zlib = 1.5", "must be true, false, or a quoted string"),
        ('options.build_directory = "a; b"', "without spaces or special characters"),
        ('options.ospackages = ["--force"]', "must be a list of quoted names"),
        ('options.toolchain = { CFLAG = "-O1" }', "Did you mean 'CFLAGS'?"),
        ('options.build_environment = { "A B" = "c" }', "must be a table of variables"),
        ('options.baseurl = "ftp://example.com"', "Set options.baseurl to an http or https URL."),
        ('options.prefix = "/opt"', "Set the component's `prefix`."),
        ('options.url = "https://example.com"', "Set the component's `source`."),
        ("options.ldconfig = true", "hpcbuild configures the dynamic loader"),
        ("configure_opts = []", "unknown key Set options.configure_opts instead."),
        ("option = {}", "Did you mean 'options'?"),
        ('version = "latest"', "'latest' is not a release version"),
        ('version = "1"', "the hdf5 block does not accept the version '1'"),
        ('build = "make"', "Remove either `build` or `block`."),
        ('source = "debian"', "has no source 'debian'"),
        ('source = { conda = "hdf5" }', "a block needs source code"),
        ("options.enable_parallel = true", "the hdf5 block requires MPI"),
        ('block = "kokkos"\noptions.enable_x = true', "the kokkos block has no option 'enable_x'"),
        ('block = "julia"\noptions.packages = ["a"]', "because it downloads files that cannot be locked"),
        ('block = "mvapich2"\noptions.cuda = true', "because its CUDA code ignores the SM list"),
        ('block = "openblas"\nargs = ["A=1"]', "the openblas block does not accept `args`"),
        ('block = "gnu"\nversion = "11"', "the gnu block does not accept `version`"),
        ('block = "xpmem"\nversion = "2.6"', "Select a tag or a branch with options.branch"),
        ('block = "generic_cmake"', "has no download of its own"),
        ('block = "generic_build"\nsource.path = "."', "has no commands"),
        ('block = "netcdf"', "the netcdf block requires HDF5"),
        ('block = "nccl"', "x compiles device code, but there is no SM list"),
        ('block = "nccl"\ndevice-code = false', "`device-code` conflicts"),
    ],
)
def test_invalid_input_is_rejected_with_a_remedy(project, keys, message):
    project.image(("[components.x]\n" if keys.startswith("block") else HDF5) + keys)
    assert message in " ".join(project.rejected("render", "app").replace("hint:", "").split())


def test_all_invalid_options_are_reported_at_once(project):
    project.image(HDF5 + "[components.x.options]\ncheck = 1\nchekc = true")
    error = project.rejected("render", "app")
    assert "app.toml:5: components.x.options.check" in error and "app.toml:6: components.x.options.chekc" in error


def test_component_without_a_recipe_is_pointed_to_its_block(project):
    project.image('components.fftw = "3.3.10"')
    assert 'set block = "fftw"' in project.rejected("render", "app")


def test_values_reach_configure_unchanged_and_in_order(project, commands):
    flags = ["--z", "--host", "a", "--z", AWKWARD, "@000000@", "@source@", "/hpcbuild/tmp/a", "x && rm -rf y", "\\1"]
    lines = commands(
        f"""{HDF5}args = [{toml(AWKWARD)}]
[components.x.options]
configure_opts = {toml(flags)}
with_GPU = {toml(AWKWARD)}
enable-a-b = true
with_n = 4
disable_c = false
toolchain.CFLAGS = {toml(AWKWARD)}
build_environment.V = {toml(AWKWARD)}
preconfigure = ["mkdir sub && cd sub", "echo $((1 + 1)) >../two"]"""
    )
    project.write("configure", '#!/bin/sh\nprintf "%s\\n" "$CFLAGS" "$V" "$@"', executable=True)
    project.program("make", "")
    output = subprocess.run(["sh", "-ec", "\n".join(lines)], check=True, capture_output=True, text=True).stdout
    features = [f"--with-GPU={AWKWARD}", "--enable-a-b", "--with-n=4"]
    assert output.splitlines() == [AWKWARD, AWKWARD, "--prefix=/usr/local/x", *flags, *features, AWKWARD]
    assert (project.root / "two").read_text() == "2\n"


def test_feature_overrides_the_blocks_default_flag(project, configure):
    assert configure(HDF5 + "options.disable_fortran = true").endswith("--enable-fortran --disable-fortran")
    assert "gfortran" not in project.plan().components["x"].packages.build


def test_args_follow_the_options_of_cmake(configure):
    line = configure('[components.x]\nblock = "kokkos"\nargs = ["-DB=1;2"]\noptions.cmake_opts = ["-DA=$A"]')
    assert line.endswith("""'-DA=$A' -DKokkos_ENABLE_HWLOC=ON '-DB=1;2' "$source_dir\"""")


@pytest.mark.parametrize("build_directory", ["", 'options.build_directory = "objects"'])
@pytest.mark.parametrize("script", ["autogen.sh", "autogen.pl", "../bin/autoreconf"])
def test_missing_configure_script_is_generated(project, commands, script, build_directory):
    lines = commands(f'{HDF5}source = {{ git = "https://example.com/a.git", ref = "main" }}\n{build_directory}')
    assert "automake" in project.plan().components["x"].packages.build
    project.program("make", "")
    project.write(script, "#!/bin/sh\necho 'echo configured' >configure && chmod +x configure", executable=True)
    assert subprocess.run(["sh", "-ec", "\n".join(lines)], capture_output=True, text=True).stdout == "configured\n"


def test_options_are_merged_key_by_key_across_files_and_overrides(project, configure):
    project.image(HDF5 + 'options = { configure-opts = ["--a"], with_b = true, toolchain.CC = "cc" }', "parent")
    child = 'extends = "parent"\ncomponents.x.options = { configure_opts = ["--c"], Toolchain.CFLAGS = "-g" }'
    line = configure(child, "components.x.options.with-b=false", "components.x.options.with_d=1.20")
    assert line == "CC=cc CFLAGS=-g ./configure --prefix=/usr/local/x --c --with-d=1.20"


def test_block_replaces_an_inherited_recipe_of_the_same_name(project):
    project.image('extends = "mpi-cuda"\ncomponents.openmpi = { block = "openmpi", needs = ["ucx"] }')
    component = project.plan(sm="80").components["openmpi"]
    assert component.source == Url("https://www.open-mpi.org/software/ompi/v4.0/downloads/openmpi-4.0.5.tar.bz2")


def test_recipe_keeps_its_own_options_named_block_and_options(project):
    project.recipe("tiles", options="{'block': Option('a', ''), 'options': Option('b', '')}")
    project.image('components.tiles = { version = "2", block = "small", options = "-O2" }', "parent")
    project.image('extends = "parent"\ncomponents.tiles.block = "hdf5"')
    component = project.plan().components["tiles"]
    assert (component.block, component.version) == (None, "2")
    assert component.spec.options == {"block": "hdf5", "options": "-O2"}
    jsonschema.validate({"components": {"tiles": {"block": "small"}}}, json.loads(project.run("schema").out))


def test_schema_knows_the_options_of_each_block(project):
    validator = jsonschema.Draft202012Validator(json.loads(project.run("schema").out))
    for name in ("x", "openmpi"):
        for keys, is_valid in {
            'block = "hdf5"\noptions = { configure_opts = ["--a"], with_zlib = "/usr", check = true }': True,
            'block = "hdf5"\noptions.configure_opt = []': False,
            'block = "hdf5"\noptions.check = "yes"': False,
            'block = "kokkos"\noptions.with_zlib = true': False,
            'block = "mkl"': False,
        }.items():
            assert validator.is_valid(tomllib.loads(f"[components.{name}]\n{keys}")) == is_valid, keys
        assert validator.is_valid({"components": {name: "1.0"}})


def test_show_lists_the_block_and_its_options(project):
    project.image(HDF5 + 'version = "1.14.6"\noptions.configure_opts = ["--a"]')
    [component] = project.run("show", "app", "--json").json["components"]
    assert component["options"] == {"block": "hdf5", "configure_opts": ["--a"]}
    assert component["source"].endswith("/v1_14_6/downloads/hdf5-1.14.6.tar.gz")
    assert "with block=hdf5, configure_opts=" in project.run("show", "app").out


def test_download_is_mirrored_locked_and_listed_in_the_sbom(project, fake, web):
    release = tarball({"configure": ""})
    web.serve("/mirror/fftw-3.3.10.tar.gz", release)
    project.write("hpcbuild.toml", f'mirrors."{web.url}/gone/" = "{web.url}/mirror/"')
    project.image(f'components.x = {{ block = "fftw", options.baseurl = "{web.url}/gone" }}')
    assert "not verified: x 3.3.10" in project.run("render", "app").err
    project.run("lock", "app")
    assert sha256(release) in project.run("render", "app").out
    component = next(each for each in project.run("sbom", "app").json["components"] if each["name"] == "x")
    assert (component["version"], component["hashes"][0]["content"]) == ("3.3.10", sha256(release))


def test_dry_run_names_the_option_that_changed(project, fake, web):
    project.image(HDF5 + f'source.url = "{web.serve("/a.tar.bz2", tarball({"configure": ""}))}"')
    project.build()
    assert "option check changed" in project.build("--dry-run", "--set", "components.x.options.check=true").out
