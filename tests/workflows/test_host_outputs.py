"""A path source that was built on the host and then edited. The image must hold the edit."""

import os

import pytest

from tests.support.samples import custom_component

MAIN = """#include <stdio.h>
#include "word.h"
const char *part(void), *vendor(void);
int main(void) { printf("old %s %s %s", WORD, part(), vendor()); }
"""
SHARED = {
    "main.c": MAIN,
    "word.h.in": '#define WORD "old"\n',
    "lib/part.c": 'const char *part(void) { return "old"; }\n',
    "vendor.c": 'const char *vendor(void) { return "shipped"; }\n',
}
# The object stays and its source goes, as with a library that a project ships in binary form.
SHIP = "cc -c vendor.c && rm vendor.c"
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
def edited(project, docker):
    """Builds a source as a user would, in a container that stands in for the host, and then edits every file."""

    def prepare(files, build, command):
        tools = '{ build = ["automake", "python3-dev", "python3-setuptools"], run = [] }'
        project.image(f"packages = {tools}\ncomponents.cmake = {{}}", "host")
        host = project.build("--stage=devel", image="host").tag
        project.image(custom_component(project, "app", SHARED | files, build))
        directory = project.root / "src/app"
        flags = (f"--volume={directory}:/home/src", f"--user={os.getuid()}")
        docker.sh(host, f"cd /home/src && {SHIP} && {command}", *flags)
        for name in SHARED.keys() - {"vendor.c"} | files.keys():
            (directory / name).write_text((directory / name).read_text().replace("old", "new"))
        return directory

    return prepare


def test_make(project, docker, edited):
    edited(MAKE, "make", "make")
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
    ids=["autotools", "cmake in the source", "cmake in a subfolder", "a configure script written by hand"],
)
def test_another_build_system(project, docker, edited, files, build, command):
    edited(files, build, command)
    assert docker.sh(project.build().tag, "app") == "new new new shipped"


@pytest.mark.full
@pytest.mark.parametrize("setuptools", ["setuptools", "setuptools==60.10.0"])
def test_pip(project, docker, edited, setuptools):
    directory = edited(PIP, "pip", "echo >app/gone.py && python3 setup.py build build_ext --inplace")
    (directory / "app/gone.py").unlink()
    image = project.build("--set", f'components.app.build-requires=["{setuptools}", "wheel"]').tag
    assert docker.sh(image, "python3 -c 'import app'; find /usr/local/app -name 'gone*'") == "new new new shipped"


@pytest.mark.full
def test_a_prebuilt_configure_script_is_used_as_it_is(project, docker, edited):
    files = {**AUTOTOOLS, "Makefile.am": AUTOTOOLS["Makefile.am"].replace("vendor.o", "ship/vendor.o")}
    command = "mkdir ship && mv vendor.o ship && autoreconf -i && ./configure && make"
    directory = edited(files, "autotools", command)
    (directory / "configure.ac").write_text("m4_include([not/in/the/image.m4])\n")
    assert 'prebuilt = ["configure"]' in project.build(code=4).err
    image = project.build("--set", "components.app.source.prebuilt=configure").tag
    assert docker.sh(image, "app") == "new old new shipped"


@pytest.mark.full
def test_a_file_whose_tool_is_missing_fails_unless_it_is_prebuilt(project, docker, edited):
    directory = edited(MAKE, "make", "make")
    (directory / "Makefile").write_text(MAKEFILE.replace("cp $< $@", "no-such-generator $< $@"))
    assert 'add prebuilt = ["word.h"] to the source' in project.build(code=4).err
    image = project.build("--set", "components.app.source.prebuilt=word.h").tag
    assert docker.sh(image, "app") == "new old new shipped"


@pytest.mark.full
def test_rules_without_prerequisites(project, docker, edited):
    """A program is built again, and a header that is only copied if it is missing stays as the user has edited it."""
    makefile = "all: word.h app\napp:\n\tcc main.c lib/part.c vendor.o -o app\nword.h:\n\tcp word.h.in word.h\n"
    directory = edited({"Makefile": f"{makefile}install:\n\tinstall -D app $(PREFIX)/bin/app\n"}, "make", "make")
    (directory / "word.h").write_text('#define WORD "mine"\n')
    assert docker.sh(project.build().tag, "app") == "new mine new shipped"


def test_a_prebuilt_path_must_exist(project):
    project.image(custom_component(project, "app", MAKE).replace('/app" }', '/app", prebuilt = ["gone.a"] }'))
    assert "src/app/gone.a does not exist" in project.refused("render", "app")
