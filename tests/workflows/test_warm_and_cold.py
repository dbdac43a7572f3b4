"""After any edits, a build that uses every cache produces the same program as a build that uses none.

The reference is built from a fresh copy of just the sources, with an empty source cache, no compiler cache, and no
layer of an earlier build. Each example is one component, so that a single build covers all examples.
"""

import random
import secrets
import shutil
import subprocess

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
