"""After any edits, a build that uses every cache produces the same program as a build that uses none.

The reference is built from a fresh copy of just the sources, with an empty source cache, no compiler cache, and no
layer of an earlier build. Each example is one component, so that a single build covers all examples.
"""

import random
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

MAKEFILE = """\
CPPFLAGS = -Ifirst -Isecond
app: main.o $(patsubst %.c,%.o,$(wildcard parts/*.c))
\tcc $^ -o $@
main.o: generated.h
generated.h: template $(wildcard tool)
\t{ cat template; if [ -x tool ]; then echo '#define TOOL 1'; else echo '#define TOOL 0'; fi; } >$@
install: app
\tinstall -D app $(PREFIX)/bin/app
\ttar -cf $(PREFIX)/outputs.tar app generated.h *.o $(wildcard parts/*.o)
"""
MAIN = """#include <stdio.h>
#include "generated.h"
#include "value.ipp"
#if __has_include("feature.flag")
#define FEATURE 1
#else
#define FEATURE 0
#endif
int main(void) {
  printf("main %d, template %d, tool %d, value %d, feature %d\\n", NUMBER, TEMPLATE, TOOL, VALUE, FEATURE);
}
"""
EMBED = '#define EMBED(file) __asm__(".section .rodata\\nblob:\\n.incbin \\"" file "\\"\\n.byte 0\\n.text");\n'
PART = '#include <stdio.h>\n__attribute__((constructor)) static void say(void) { printf("%s {}\\n", __FILE__); }\n'
READER = '#include <stdio.h>\n#include "../embed.h"\nEMBED("blob.txt")\nextern const char blob[];\n'
READER += "__attribute__((constructor)) static void say(void) { puts(blob); }\n"
OPTIONAL = ("value.ipp", "first/value.ipp", "feature.flag", "second/feature.flag", "parts/a.c", "parts/b.c")


class Example:
    """A small project in git. `files` has the expected contents of each of its source files."""

    def __init__(self, directory, seed):
        self.directory, self.rng, self.log = directory, random.Random(seed), []
        self.files, self.tracked, self.ignored, self.is_executable = {}, set(), {}, False
        self.outputs = None  # the archive of the last build's outputs
        directory.mkdir(parents=True)
        self.git("init")
        for name in ("Makefile", "embed.h", "parts/reader.c", "tool", "main.c", "template", "blob.txt"):
            self.write(name)
        self.write("second/value.ipp")

    def git(self, *argv):
        subprocess.run(["git", *argv], cwd=self.directory, check=True, capture_output=True)

    def write(self, name):
        number = str(self.rng.randrange(100, 1000))  # so that no edit changes a file's size
        fixed = {
            "Makefile": MAKEFILE,
            "embed.h": EMBED,
            "parts/reader.c": READER,
            "main.c": MAIN.replace("NUMBER", number),
        }
        kinds = {
            "template": f"#define TEMPLATE {number}\n",
            "ipp": f"#define VALUE {number}\n",
            "c": PART.replace("{}", number),
        }
        self.files[name] = fixed.get(name) or kinds.get(name.rpartition(".")[2], number)
        (self.directory / name).parent.mkdir(exist_ok=True)
        (self.directory / name).write_text(self.files[name])

    def edit_a_file(self):
        self.write(name := self.rng.choice(["main.c", "template", "blob.txt", "blob.txt", "second/value.ipp"]))
        return name

    def add_or_remove_a_file(self):
        if (name := self.rng.choice(OPTIONAL)) in self.files:
            (self.directory / name).unlink()
            del self.files[name]
        else:
            self.write(name)
        return name

    def rename_a_file(self):
        old, new = self.rng.sample(self.rng.choice([OPTIONAL[:2], OPTIONAL[4:]]), 2)
        if old not in self.files:
            self.write(old)
        (self.directory / new).parent.mkdir(exist_ok=True)
        (self.directory / old).replace(self.directory / new)
        self.files[new] = self.files.pop(old)
        return old, new

    def change_a_mode(self):
        self.is_executable = not self.is_executable
        (self.directory / "tool").chmod(0o755 if self.is_executable else 0o644)

    def change_an_ignore_rule(self):
        ignore_files = [".gitignore", ".git/info/exclude", ".dockerignore"]
        name, ignore_file = self.rng.choice(OPTIONAL), self.rng.choice(ignore_files)
        self.ignored[name] = None if self.ignored.get(name) else ignore_file
        for file in ignore_files:
            (self.directory / file).parent.mkdir(exist_ok=True)
            (self.directory / file).write_text(
                "".join(f"/{path}\n" for path, listed_in in self.ignored.items() if listed_in == file)
            )
        return name, self.ignored[name]

    def track_a_file(self):
        self.tracked.add(name := self.rng.choice(sorted(self.files)))
        self.git("add", "--force", name)
        return name

    def unpack_build_outputs(self):
        if self.outputs:
            subprocess.run(["tar", "-xf", self.outputs], cwd=self.directory, check=True)

    def edit(self):
        edits = [self.edit_a_file, self.add_or_remove_a_file, self.rename_a_file, self.change_a_mode]
        edits += [self.change_an_ignore_rule, self.track_a_file, self.unpack_build_outputs]
        for edit in self.rng.choices(edits, [3, 3, 1, 1, 2, 1, 2], k=self.rng.randint(1, 4)):
            self.log.append((edit.__name__, edit()))

    def export(self, directory):
        for name, text in self.files.items():
            rule = self.ignored.get(name)
            if not rule or (name in self.tracked and rule != ".dockerignore"):
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).write_text(text)
        (directory / "tool").chmod(0o755 if self.is_executable else 0o644)


def build(project, docker, directory, names, env):
    """Build the examples. Return the image, and the output and checksum of each example's program."""
    table = '[components.{0}]\nsource = {{ path = "../{1}/{0}" }}\nbuild = "make"\nenv = {2}\n'
    project.image("".join(table.format(name, directory, env) for name in names))
    image = project.build().tag
    script = "".join(f"cd /usr/local/{name}; bin/app; sha256sum bin/app; echo ===\n" for name in names)
    return image, dict(zip(names, docker.sh(image, script).split("===\n"), strict=False))


@pytest.mark.parametrize(
    ("seeds", "rounds"),
    [
        (range(3), 2),
        *(pytest.param(range(start, start + 6), 8, marks=pytest.mark.full("staleness")) for start in (10, 20, 30, 40)),
    ],
    ids=str,
)
def test_warm_build_equals_a_cold_build(project, docker, monkeypatch, tmp_path, seeds, rounds):
    examples = {f"seed{seed}": Example(project.root / f"warm/seed{seed}", seed) for seed in seeds}
    image, _ = build(project, docker, "warm", examples, "{}")
    for number in range(rounds):
        (outputs := tmp_path / f"outputs{number}").mkdir()
        script = "".join(f"cp /usr/local/{name}/outputs.tar {name}\n" for name in examples)
        docker.run_and_collect(image, script, outputs)
        shutil.rmtree(project.root / "cold", ignore_errors=True)
        for name, example in examples.items():
            example.outputs = outputs / name
            example.edit()
            example.export(project.root / "cold" / name)
        image, warm = build(project, docker, "warm", examples, "{}")
        with monkeypatch.context() as patch:
            patch.setenv("HPCBUILD_CACHE", str(tmp_path / f"cache{number}"))
            _, cold = build(
                project, docker, "cold", examples, f'{{ CCACHE_DISABLE = "1", SALT = "{secrets.token_hex()}" }}'
            )
        for name, example in examples.items():
            assert warm[name] == cold[name], f"{name}, after {example.log}"


# Each case compiles `main.c` to a program whose exit status is VALUE: twice before a change, and twice after it.
COMPILE_AROUND_A_CHANGE = """
check() {{
  rm -f main.o results
  {compile} -c main.c 2>messages && gcc main.o {libraries} -o main && [ ! -s messages ] || exit
  ./main || printf '%s ' $?
  if grep -qE 'cache_miss|recache' results || ! grep -q cache_hit results; then printf 'miss, '; else printf 'hit, '; fi
}}
mkdir /{name} && cd /{name} && mkdir first second bin && export CCACHE_STATSLOG=/{name}/results
define() {{ echo "#define VALUE $2" >"$1"; }}
program() {{ printf '#!/bin/sh\\n%s\\n' "$2" >"$1" && chmod +x "$1"; }}
cat >main.c <<'END'
{head}
int main(void) {{ return VALUE; }}
END
{setup}; check; check; {change}; check; check
"""
INCLUDE = '#include "value.h"'
HAS_FLAG = '#if __has_include("flag")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif'
INCBIN = '__asm__(".data\\nblob: .inc" "bin \\"data\\"\\n.text");\nextern char blob[];\n#define VALUE (*blob - 48)'
WRAPPED = "compile bin/wrapper"
# The wrapper gets VALUE from a program, which gets it from a shared library.
USE_A_LIBRARY = """library() { echo "int n = $2;" | gcc -shared -xc - -o $1/libn.so; }; library second 1
echo 'extern int n; int main() { putchar(48 + n); }' | gcc -w -xc - -Lsecond -ln -o bin/tool
program bin/wrapper 'gcc -DVALUE=$(bin/tool) "$@"'; export LD_LIBRARY_PATH=$PWD/first:$PWD/second"""
# The start of main.c, the compiler, the commands that make VALUE 1, and those that change it to 2.
CHANGES = {
    "shadowed": (INCLUDE, "gcc -Ifirst -Isecond", "define second/value.h 1", "define first/value.h 2"),
    "shadowed_next_to_the_source": (INCLUDE, "gcc -Isecond", "define second/value.h 1", "define value.h 2"),
    "new_directory": (INCLUDE, "gcc -Inew -Isecond", "define second/value.h 1", "mkdir new; define new/value.h 2"),
    "directory_is_no_longer_a_duplicate": (
        INCLUDE,
        "gcc -Ilink -isystem second",
        "define second/value.h 1; define first/value.h 2; ln -s second link",
        "ln -sfn first link",
    ),
    "system_header_is_a_link": (
        "#include <value.h>",
        "gcc -isystem $PWD/second",
        "define a 1; define b 2; ln -s ../a second/value.h",
        "ln -sf ../b second/value.h",
    ),
    "other_working_directory": (
        INCLUDE,
        "gcc -Isecond",
        "define second/value.h 1",
        "cp -R . ../copy; cd ../copy; CCACHE_STATSLOG=$PWD/results; define value.h 2",
    ),
    "probed_file_added": (HAS_FLAG, "gcc", ":", "touch flag"),
    "probed_file_removed": (HAS_FLAG.replace("#if ", "#if !"), "gcc", "touch flag", "rm flag"),
    "precompiled_header": (INCLUDE, "gcc", "define value.h 1", "define two.h 2; gcc two.h -o value.h.gch"),
    "embedded_file": (INCBIN, "gcc", "echo 1 >data", "echo 2 >data"),
    "old_file_rewritten_with_its_size_and_time": (  # a step remembers the checksum of an old file
        INCBIN,
        "gcc",
        "echo 1 >data; touch -d @1 data; sleep 2",
        "echo 2 >data; touch -d @1 data",
    ),
    "embedded_file_shadowed": (INCBIN, "gcc -Wa,-Isecond", "echo 1 >second/data", "echo 2 >data"),
    "link_time_optimization": (HAS_FLAG, "gcc -flto", ":", "touch flag"),
    "variable_of_a_wrapper": ("", WRAPPED, "program bin/wrapper 'gcc -DVALUE=$N \"$@\"'; export N=1", "N=2"),
    "variable_of_a_program": (
        "",
        WRAPPED,
        "program bin/wrapper 'gcc -DVALUE=$(bin/tool) \"$@\"'; export N=1\n"
        "echo 'int main() { puts(getenv(\"N\")); }' | gcc -xc - -include stdio.h -include stdlib.h -o bin/tool",
        "N=2",
    ),
    "program_on_the_path": (
        "",
        WRAPPED,
        "program bin/wrapper 'env inner \"$@\"'; PATH=$PATH:$PWD/first:$PWD/second\n"
        "program second/inner 'gcc -DVALUE=1 \"$@\"'",
        "program first/inner 'gcc -DVALUE=2 \"$@\"'",
    ),
    "library_changed": ("", WRAPPED, USE_A_LIBRARY, "library second 2"),
    "library_shadowed": ("", WRAPPED, USE_A_LIBRARY, "library first 2"),
    "listed_directory": (
        "",
        WRAPPED,
        "program bin/wrapper 'gcc -DVALUE=$(cat first/*) \"$@\"'; printf 1 >first/a",
        "echo +1 >first/b",
    ),
}
STATIC = "echo 'int main(int c, char **v) {{ {} }}' | gcc -w -static -xc - -include stdio.h -o {}; echo 1 >n"
# The cache cannot follow these compilers, so it must never reuse their objects.
UNTRACEABLE = {
    "static_wrapper": (
        "",
        WRAPPED,
        STATIC.format(
            'char flag[] = "-DVALUE=?"; flag[8] = getc(fopen("n", "r"));'
            'execlp("gcc", "gcc", flag, v[1], v[2], v[3], v[4], v[5], NULL);',
            "bin/wrapper",
        ),
        "echo 2 >n",
    ),
    "static_program": (
        "",
        WRAPPED,
        STATIC.format('putchar(getc(fopen("n", "r")));', "bin/tool")
        + "; program bin/wrapper 'gcc -DVALUE=$(bin/tool) \"$@\"'",
        "echo 2 >n",
    ),
    "no_trace_of_the_preprocessor": (
        HAS_FLAG,
        WRAPPED,
        "program bin/wrapper 'env -u LD_PRELOAD gcc \"$@\" -S -o - | as -o main.o'",
        "touch flag",
    ),
    "no_trace_of_the_assembler": (
        INCBIN,
        WRAPPED,
        "program bin/wrapper 'gcc \"$@\" -S -o - | env -u LD_PRELOAD as -o main.o'; echo 1 >data",
        "echo 2 >data",
    ),
    "wrapper_changes_directory": (
        "",
        WRAPPED,
        "program bin/wrapper 'gcc -DVALUE=$(cd first && cat n) \"$@\"'; echo 1 >first/n",
        "echo 2 >first/n",
    ),
}
NVCC = "compile nvcc -x cu -arch=sm_80 -Isecond"
NVCC_CHANGES = {
    "shadowed": (INCLUDE, NVCC, "define second/value.h 1", "define value.h 2"),
    "flags_in_a_variable": ("", NVCC, "export NVCC_APPEND_FLAGS=-DVALUE=1", "NVCC_APPEND_FLAGS=-DVALUE=2"),
    "host_compiler": (
        "#ifndef VALUE\n#define VALUE 1\n#endif",
        NVCC,
        "PATH=/hpcbuild/launch:$PWD/bin:$(plain_path)",
        "program bin/gcc '/usr/bin/gcc -DVALUE=2 \"$@\"'",
    ),
}
REUSED = "1 miss, 1 hit, 2 miss, 2 hit, "


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        pytest.param(CHANGES, REUSED, id="gcc"),
        pytest.param(UNTRACEABLE, "1 miss, 1 miss, 2 miss, 2 miss, ", id="untraceable"),
        pytest.param(NVCC_CHANGES, REUSED, id="nvcc", marks=pytest.mark.full("staleness")),
    ],
)
def test_cached_object_is_reused_only_while_the_inputs_of_the_compiler_are_unchanged(docker, toolkit, cases, expected):
    script = "mkdir /hpcbuild/shared; . /hpcbuild/step.sh\n"
    for name, (head, compiler, setup, change) in cases.items():
        case = COMPILE_AROUND_A_CHANGE.format(
            name=name,
            head=head,
            compile=compiler,
            libraries="-L/usr/local/cuda/lib64 -lcudart" * (compiler == NVCC),
            setup=setup,
            change=change,
        )
        script += f"printf '{name}: '; (CCACHE_DIR=/{name}.cache; {case}); echo\n"
    results = dict(line.split(": ") for line in docker.sh(toolkit, script).splitlines())
    assert results == dict.fromkeys(cases, expected)


PROBES = """cmake_minimum_required(VERSION 3.20)
project(probes CUDA)
include(CheckSourceCompiles)
check_source_compiles(CUDA "#include <value.h>\\nstatic_assert(VALUE == 1);\\nint main() {}" IS_ONE)
"""


@pytest.mark.full("staleness")
def test_cmake_probe_for_nvcc_is_reused_only_while_its_inputs_are_unchanged(project, docker):
    project.image('components = { cuda = "12.9", cmake = {} }')
    script = f"""mkdir -p /hpcbuild/shared /src/first /src/second; . /hpcbuild/step.sh; cd /src
export CCACHE_STATSLOG=/src/results CUDAARCHS=80 CUDAFLAGS='-I/src/first -I/src/second'
cat >CMakeLists.txt <<'END'\n{PROBES}END
configure() {{
  rm -rf build results
  cmake -B build | grep -o 'IS_ONE - .*'
  grep -cE '^(cache_miss|recache|compile_failed)' results || true
}}
echo '#define VALUE 1' >second/value.h; configure; configure; echo '#define VALUE 2' >first/value.h; configure"""
    output = docker.sh(project.build("--stage=devel").tag, script)
    assert output == "IS_ONE - Success\n2\nIS_ONE - Success\n0\nIS_ONE - Failed\n1\n"


WITNESS = """mkdir /hpcbuild/shared /work; cd /work; . /hpcbuild/step.sh; touch data
printf '#include <stdio.h>\\n#include <math.h>\\n#if __has_include("flag")\\n#endif\\n' >main.c
echo '__asm__(".incbin \\"data\\"");' >>main.c; touch start trace
PATH=$(plain_path); strace -f -qq -e trace=%file -e signal=none -o calls -E HPCBUILD_TRACE=/work/trace \\
  -E LD_PRELOAD=/hpcbuild/trace-inputs.so {} -g -Iabsent -c main.c -MD -MF main.d -o main.o >&2
perl -e 'require "/hpcbuild/compiler-inputs.pl"; print record_inputs(qw(trace start main.o main.d))'; echo; cat calls"""
# The compiler's own files, the kernel's, and the time zone.
NOT_AN_INPUT = re.compile(r"/(tmp|proc|sys|dev|selinux)\b|main(-\w+)?\.[od]|/work/trace$|/etc/localtime$")


@pytest.mark.full("staleness")
def test_record_of_a_compilation_has_every_path_that_strace_sees(project, docker):
    project.image('components.cuda = "12.9"\npackages.build = ["clang-15", "strace"]')
    image = project.build("--stage=devel").tag
    for compiler in ("gcc", "g++ -xc++", "clang-15", "nvcc -x cu -arch=sm_80"):
        record, _, calls = docker.sh(image, WITNESS.format(compiler)).partition("\n")
        found, missing = (part.split("\0") for part in record.split("\0\0"))
        recorded = {Path(entry[1:]) for entry in found[1:]} | set(map(Path, missing))
        # The record has the results of realpath and of the searches for programs and libraries, but not their steps.
        names = re.findall(r'(?m)^\d+ +(?!readlink|execve|getcwd|facc.*/")\w+\((?:AT_FDCWD, )?"([^"]+)"', calls)
        seen = {Path(name) for name in names if not NOT_AN_INPUT.match(name)}
        libraries = {path for path in seen if ".so" in path.suffixes}
        assert {Path("data"), Path("flag")} <= seen, compiler
        assert seen - libraries - {path.parent for path in libraries} - recorded == set(), compiler
