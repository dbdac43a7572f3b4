"""Long dependency chains take linear time, and resolution still depends on which binary loads a library."""

from dataclasses import replace

import pytest

from hpcbuild.audit.artifact import Artifact, ImageConfig
from hpcbuild.audit.linking.loader import Loader
from hpcbuild.audit.report import audit
from hpcbuild.audit.tree import File, Tree
from tests.support.trees import library, program


def chain(length, directory, *end, **fields):
    """Return libraries that each require the previous one. The first one requires `end`."""
    needs = [end, *([f"lib{n}.so"] for n in range(length - 1))]
    return {f"{directory}/lib{n}.so": library(f"lib{n}.so", *needs[n], **fields) for n in range(length)}


def findings(files, **env):
    """Audit an image with these files, and return (rule, path) pairs. A string is the target of a symlink."""
    tree = Tree()
    for path, file in {"/lib/ld.so": library("ld.so"), **files}.items():
        tree.add(path, File(link=file) if isinstance(file, str) else File(elf=file))
    return [(finding.rule, finding.path) for finding in audit(Artifact("image", tree, ImageConfig(env))).findings]


@pytest.mark.parametrize("has_program", [False, True], ids=["alone", "program"])
@pytest.mark.parametrize(
    "search",
    [{}, {"runpath": "$ORIGIN"}, {"rpath": "$ORIGIN"}, {"rpath": "$ORIGIN/../lib"}],
    ids=["default", "runpath", "rpath", "parent"],
)
@pytest.mark.parametrize("end", ["complete", "missing", "version", "cycle", "stub"])
def test_library_lookups_grow_linearly_with_chain_length(monkeypatch, end, search, has_program):
    directory, lookups, find = "/opt/app/lib" if search else "/usr/lib", [], Loader.find
    monkeypatch.setattr(Loader, "find", lambda *args: lookups.append(args) or find(*args))

    def count_lookups(length):
        top, first = f"lib{length - 1}.so", f"{directory}/lib0.so"
        needed, expected = {
            "complete": ("libc.so.6", []),
            "missing": ("libgone.so", [("missing-library", first)]),
            "version": ("libc.so.6", [("missing-symbol-version", first)]),
            "cycle": (top, []),
            "stub": ("/opt/stubs/libcuda.so", [("cuda-stub", "/opt/stubs/libcuda.so")]),
        }[end]
        files = chain(length, directory, needed, **search)
        files["/lib/libc.so.6"] = library("libc.so.6", versions_defined=frozenset({"V1"}))
        files["/opt/stubs/libcuda.so"] = library("libcuda.so.1")
        if end == "version":
            files[first] = replace(files[first], versions_needed={needed: frozenset({"V2"})})
        if has_program:
            files["/usr/bin/main"] = program(top, runpath=directory)
        lookups.clear()
        assert findings(files) == expected
        return len(lookups)

    assert count_lookups(80) < 2.2 * count_lookups(40)


def test_library_inherits_the_rpath_of_the_library_that_loads_it():
    files = {
        **chain(3, "/lib", "libcuda.so.1"),
        "/opt/stubs/libcuda.so.1": library("libcuda.so.1"),
    }
    assert findings(files) == []
    files["/opt/libtop.so"] = library("libtop.so", "lib2.so", rpath="/opt/stubs")
    assert findings(files) == [("cuda-stub", "/opt/stubs/libcuda.so.1")]


def test_a_name_that_is_already_loaded_is_not_searched_for():
    files = {**chain(3, "/lib", "libend.so"), "/opt/own/libend.so": library("libend.so")}
    assert findings(files) == [("missing-library", "/lib/lib0.so")]
    files["/opt/libtop.so"] = library("libtop.so", "libend.so", "lib2.so", runpath="/opt/own")
    assert findings(files) == []


def test_origin_is_the_directory_of_the_symlink_that_was_found():
    files = {
        **chain(2, "/opt/one", runpath="$ORIGIN"),
        "/lib/lib1.so": "/opt/one/lib1.so",
        "/lib/libtop.so": library("libtop.so", "lib1.so"),
    }
    assert findings(files) == [("missing-library", "/opt/one/lib1.so")]


def test_a_preloaded_library_is_in_every_process():
    files = {**chain(2, "/lib", "/opt/a/libmpi.so.12"), "/opt/a/libmpi.so.12": library("libmpi.so.12")}
    files["/opt/b/libmpi.so.40"] = library("libmpi.so.40")
    assert findings(files) == []
    clashes = [("library-clash", f"/lib/lib{n}.so") for n in range(2)]
    assert findings(files, LD_PRELOAD="/opt/b/libmpi.so.40") == clashes


def test_non_elf_interpreter_does_not_crash_the_audit():
    assert findings({"/lib/ld.so": None, "/bin/main": program("libgone.so")}) == [("missing-library", "/bin/main")]
