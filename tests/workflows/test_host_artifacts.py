"""Path sources that were built on the host and then edited. The image must contain the edits."""

import os

import pytest

from tests.support.samples import custom_component

MAIN = """#include <stdio.h>
#include "word.h"
const char *part(void), *vendor(void);
int main(void) { printf("old %s %s %s", WORD, part(), vendor()); }
"""
COMMON_FILES = {
    "main.c": MAIN,
    "word.h.in": '#define WORD "old"\n',
    "lib/part.c": 'const char *part(void) { return "old"; }\n',
    "vendor.c": 'const char *vendor(void) { return "shipped"; }\n',
}
# Keep the object file and delete its source, like a library that a project ships in binary form.
PREBUILD_VENDOR = "cc -c vendor.c && rm vendor.c"
MAKEFILE = """\
app: obj/main.o lib/libpart.a vendor.o
\tcc $^ -o $@
obj/main.o: main.c word.h | obj
\tcc -c $< -o $@
obj:
\tmkdir obj
word.h: word.h.in settings.mk
\tcp $< $@
settings.mk:
\t$(error copy settings.example first)
lib/libpart.a: FORCE
\t$(MAKE) -C lib
FORCE:
install: app
\tinstall -D app $(PREFIX)/bin/app
"""
MAKE = {"Makefile": MAKEFILE, "settings.mk": "# mine\n", "lib/Makefile": "libpart.a: part.o\n\tar rc $@ $^\n"}
AUTOTOOLS = {
    "configure.ac": "AC_INIT([app],[1])\nAM_INIT_AUTOMAKE([foreign subdir-objects])\nAM_MAINTAINER_MODE\nAC_PROG_CC\n"
    "AC_SUBST([WORD],[old])\nAC_CONFIG_FILES([Makefile word.h])\nAC_OUTPUT\n",
    "Makefile.am": "bin_PROGRAMS = app\napp_SOURCES = main.c lib/part.c\napp_LDADD = vendor.o\n",
    "word.h.in": '#define WORD "@WORD@"\n',
}
CMAKE = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(app C)\nconfigure_file(word.h.in word.h)\n"
    "add_executable(app main.c lib/part.c vendor.o)\ntarget_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})\n"
    "install(TARGETS app)\n"
}
PIP = {
    "setup.py": "from setuptools import Extension, setup\n"
    'setup(name="app", version="1", packages=["app"], package_data={"app": ["*.so"]}, ext_modules=[\n'
    '    Extension("app.part", ["lib/part.c"], extra_objects=["vendor.o"])])\n',
    "app/__init__.py": "import ctypes, glob\nlibrary = ctypes.CDLL(glob.glob(__path__[0] + '/*.so')[0])\n"
    "library.part.restype = library.vendor.restype = ctypes.c_char_p\n"
    "print('old', 'old', library.part().decode(), library.vendor().decode(), end='')\n",
}


@pytest.fixture
def build_and_edit(project, docker):
    """A function that builds a source in a container that stands in for the host, and then edits every file."""

    def prepare(files, build, command):
        tools = '{ build = ["automake", "python3-dev", "python3-setuptools"], run = [] }'
        project.image(f"packages = {tools}\ncomponents.cmake = {{}}", "host")
        host = project.build("--stage=devel", image="host").tag
        project.image(custom_component(project, "app", COMMON_FILES | files, build))
        directory = project.root / "src/app"
        flags = (f"--volume={directory}:/home/src", f"--user={os.getuid()}")
        docker.sh(host, f"cd /home/src && {PREBUILD_VENDOR} && {command}", *flags)
        for name in COMMON_FILES.keys() - {"vendor.c"} | files.keys():
            (directory / name).write_text((directory / name).read_text().replace("old", "new"))
        return directory

    return prepare


def test_make_rebuilds_stale_host_artifacts(project, docker, build_and_edit):
    build_and_edit(MAKE, "make", "make")
    assert docker.sh(project.build().tag, "app") == "new new new shipped"


@pytest.mark.full
@pytest.mark.parametrize(
    ("files", "build", "command"),
    [
        (AUTOTOOLS, "autotools", "autoreconf -i && ./configure && make"),
        (CMAKE, "cmake", "cmake . && make"),
        (CMAKE, "cmake", "cmake -B build && make -C build"),
        (
            {**MAKE, "Makefile": f"include prefix.mk\n{MAKEFILE}", "configure": "echo PREFIX=${1#*=} >prefix.mk\n"},
            "autotools",
            "chmod +x configure && ./configure && make",
        ),
    ],
    ids=["autotools", "cmake in the source directory", "cmake in a subdirectory", "custom configure script"],
)
def test_autotools_and_cmake_rebuild_stale_host_artifacts(project, docker, build_and_edit, files, build, command):
    build_and_edit(files, build, command)
    assert docker.sh(project.build().tag, "app") == "new new new shipped"


@pytest.mark.full
@pytest.mark.parametrize("setuptools", ["setuptools", "setuptools==60.10.0"])
def test_pip_rebuilds_stale_host_artifacts(project, docker, build_and_edit, setuptools):
    directory = build_and_edit(PIP, "pip", "echo >app/gone.py && python3 setup.py build build_ext --inplace")
    (directory / "app/gone.py").unlink()
    image = project.build("--set", f'components.app.build-requires=["{setuptools}", "wheel"]').tag
    assert docker.sh(image, "python3 -c 'import app'; find /usr/local/app -name 'gone*'") == "new new new shipped"


@pytest.mark.full
def test_prebuilt_configure_script_is_not_regenerated(project, docker, build_and_edit):
    files = {**AUTOTOOLS, "Makefile.am": AUTOTOOLS["Makefile.am"].replace("vendor.o", "ship/vendor.o")}
    command = "mkdir ship && mv vendor.o ship && autoreconf -i && ./configure && make"
    directory = build_and_edit(files, "autotools", command)
    (directory / "configure.ac").write_text("m4_include([not/in/the/image.m4])\n")
    assert 'prebuilt = ["configure"]' in project.build(code=4).err
    image = project.build("--set", "components.app.source.prebuilt=configure").tag
    assert docker.sh(image, "app") == "new old new shipped"


@pytest.mark.full
def test_missing_generator_fails_the_build_unless_its_output_is_prebuilt(project, docker, build_and_edit):
    directory = build_and_edit(MAKE, "make", "make")
    (directory / "Makefile").write_text(MAKEFILE.replace("cp $< $@", "no-such-generator $< $@"))
    assert 'add prebuilt = ["word.h"] to the source' in project.build(code=4).err
    image = project.build("--set", "components.app.source.prebuilt=word.h").tag
    assert docker.sh(image, "app") == "new old new shipped"


@pytest.mark.full
def test_rules_without_prerequisites_rebuild_programs_and_keep_text_files(project, docker, build_and_edit):
    """The header's rule copies it only if it is missing, so the user's edits to it must be kept."""
    makefile = "all: word.h app\napp:\n\tcc main.c lib/part.c vendor.o -o app\nword.h:\n\tcp word.h.in word.h\n"
    directory = build_and_edit(
        {"Makefile": f"{makefile}install:\n\tinstall -D app $(PREFIX)/bin/app\n"}, "make", "make"
    )
    (directory / "word.h").write_text('#define WORD "mine"\n')
    assert docker.sh(project.build().tag, "app") == "new mine new shipped"


def test_prebuilt_path_must_exist(project):
    project.image(custom_component(project, "app", MAKE).replace('/app" }', '/app", prebuilt = ["gone.a"] }'))
    assert "src/app/gone.a does not exist" in project.rejected("render", "app")
