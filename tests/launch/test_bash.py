"""The reader of run configs, with real bash as the judge."""

import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

from hpcbuild.launch.bash.interpreter import source
from hpcbuild.util.errors import ConfigError

NAMES = ["A", "B", "N", "M", "GIVEN", "DGXSYSTEM", "WALLTIME", "ITEMS"]
ENVIRONMENT = {"HOME": "/home/a user", "GIVEN": "7", "PATH": "/usr/bin:/bin"}
DUMP = r"""
source "$1"
for name in "${@:2}"; do
  declare -n ref=$name
  [ -z "${ref[*]+set}" ] || printf '%s\0' "$name" "${ref[0]@a}" "${#ref[@]}" "${ref[@]}"
  unset -n ref
done
"""


def by_bash(path):
    argv = ["bash", "--norc", "-c", DUMP, "bash", path, *NAMES]
    done = subprocess.run(argv, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    words, values, exported = iter(done.stdout.split("\0")[:-1]), {}, set()
    for name in words:
        flags, items = next(words), [next(words) for _ in range(int(next(words)))]
        values[name] = items if "a" in flags else items[0]
        exported |= {name} if "x" in flags else set()
    return values, exported, bool(done.stderr)


def by_us(path):
    read = source(path, ENVIRONMENT)
    values = {"GIVEN": "7", **read.variables, **{name: items for name, items in read.arrays.items() if items}}
    return values, {"GIVEN", *read.exported} & values.keys(), bool(read.warnings)


def joined(*parts):
    return st.tuples(*(st.just(part) if isinstance(part, str) else part for part in parts)).map("".join)


def some(strategy, between="", least=1):
    return st.lists(strategy, min_size=least, max_size=3).map(between.join)


pick = st.sampled_from
name = pick(NAMES[:5])
number = pick(["0", "1", "5", "16", "010", "250"])
operand = number | pick(["N", "$N", "${M}", "${M:-1}", "GIVEN", "$GIVEN"])
sums = st.recursive(
    operand, lambda e: joined(e, pick([" + ", "-", " * ", "/", " % "]), e) | joined("(", e, ")"), max_leaves=4
)
term = number | pick(["${N:-2}", "$GIVEN"])
calculation = joined("$(( ", sums, " ))") | joined("$(expr ", term, pick([" + ", " / ", " - ", r" \* "]), term, ")")
bare = pick(["a", "0.1", "08:00:00", "--x=1", "/data", "é", "a#b", r"\ ", r"\$", "x,y", "%"]) | number
single = joined("'", pick(["", "a b", "$A", '"', "\\", " # ", "\n"]), "'")
default = bare | pick(["", '"d e"', "$B", "${B:-z}"]) | calculation
expansion = (
    joined("$", name, pick(["/", ".", '""']))
    | joined("${", name, "}")
    | joined("${", name, pick([":-", "-", ":=", "=", ":+", "+"]), default, "}")
    | joined("${", name, pick(["%", "%%", "#", "##"]), pick(["/*", "*.", "a", "?"]), "}")
    | calculation
)
double = joined('"', some(expansion | pick([" ", "a", "'", r"\"", r"\$", r"\n", "#", "~"]), least=0), '"')
word = some(bare | single | double | expansion)
value = word | pick(["", "~", "~/data", "a:~/b"])
SYSTEM = "DGXSYSTEM=$(basename $(readlink -f ${BASH_SOURCE[%d]}) | sed 's/^config_//' | sed 's/\\.sh$//' )"
simple = st.one_of(
    joined(pick(["", "export "]), name, pick(["=", "=", "+="]), value),
    joined(pick(["", "export "]), pick(["N", "M"]), "=", number | calculation),
    joined("export ", name),
    joined("WALLTIME=", calculation),
    joined(": ${", name, ":=", number | calculation, "}"),
    joined("ITEMS", pick(["=(", "+=(", "=(\n  "]), some(word, " \n  "), pick([")", " # last\n)"])),
    st.just(SYSTEM % 0),
)
comparison = joined(pick(['"$N"', "$M", "${GIVEN}", '"${N:-0}"']), pick([" -gt ", " -eq ", " == ", " != "]), number)
condition = joined("[ ", comparison, " ]") | joined("[[ ", comparison | joined(pick(["-z ", "-n "]), "$", name), " ]]")
ending = pick(["\n", "\n", ";\n", "; ", " \n", "\t# why\n", "\n\n# a comment's own line\n"])


def branching(inner):
    clause = joined(condition, pick(["; then\n", "\nthen "]), some(joined("  ", inner, ending)))
    return joined("if ", some(clause, "elif "), pick([""]) | joined("else\n", inner, ending), "fi")


statement = st.recursive(simple, branching, max_leaves=4)
sourcing = pick(
    [
        "source $(dirname ${BASH_SOURCE[0]})/common.sh",
        'source "$(dirname "${BASH_SOURCE[0]}")/common.sh"',
        ". ${BASH_SOURCE%/*}/common.sh",
    ]
)


def file_of(statements):
    body = st.lists(joined(statements, ending), max_size=7).map("".join)
    return joined(pick(["", "#!/bin/bash\n"]), body, pick([""]) | simple)


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@pytest.mark.parametrize("examples", [80, pytest.param(400, marks=pytest.mark.full)])
def test_it_gives_what_bash_gives(examples):
    files = (file_of(statement | statement | sourcing), file_of(statement | st.just(SYSTEM % 1)))
    settings(max_examples=examples, phases=["generate"])(given(*files, st.booleans())(agrees_with_bash))()


def agrees_with_bash(config, sibling, crlf):
    with tempfile.TemporaryDirectory() as directory:
        files = {Path(directory, "config_DGXA100_2x8.sh"): config, Path(directory, "common.sh"): sibling}
        for path, text in files.items():
            path.write_text(text)
        due = by_bash(next(iter(files)))
        event(f"bash complains: {due[2]}")
        for path, text in files.items():
            path.write_text(text, newline="\r\n" if crlf else "\n")
        try:
            assert by_us(next(iter(files))) == due
        except ConfigError as refusal:
            # Only a variable that holds text, where a number is due, may be refused.
            assume(not re.search("cannot read (`expr|the arithmetic|the test)", refusal.message))
            raise


def test_an_unset_count_of_trials_is_a_warning_and_bash_s_result(tmp_path):
    (path := tmp_path / "config.sh").write_text("M=15\nWALLTIME=$((${NEXP} * ${M}))\nA=after")
    assert by_us(path) == by_bash(path) == ({"GIVEN": "7", "M": "15", "A": "after"}, {"GIVEN"}, True)
    assert "config.sh:2: " in source(path, {}).warnings[0]
    assert source(path, {"NEXP": "5"}).variables["WALLTIME"] == "75"


@pytest.mark.parametrize(
    "line",
    [
        "touch ran",
        "A=$(touch ran)",
        "A=`touch ran`",
        "A=1 touch ran",
        "A=1 && touch ran",
        "A=1 >ran",
        "A=$(basename x >ran)",
        "A=$(sed 's/a/touch ran/e')",
        "A=${B:-$(touch ran)}",
        "A=$((B[$(touch ran)]))",
        "if false; then A=1; fi",
        "if [ 1 = 2 ]; then touch ran; fi",
        "if [ -e /etc ]; then A=1; fi",
        "for A in 1 2; do B=1; done",
        "case a in a) A=1 ;; esac",
        "f() { A=1; }",
        "A=(*)",
        "A=(a{1,2})",
        "A=$RANDOM",
        "A=$$",
        "A=$'\\n'",
        "A=${B/x/y}",
        "A=$((1 << 2))",
        "A='never closed",
        "source missing.sh",
    ],
)
def test_anything_else_is_refused_with_its_line_and_never_run(project, line):
    project.write("config_DGX2.sh", f"B=1\n\n{line}".encode())
    assert "config_DGX2.sh:3: " in project.refused("target", "config_DGX2.sh")
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("source ${BASH_SOURCE[0]}", "more than 32 deep"),
        ("A=xx\n" + "A=$A$A\n" * 60, "more than 131072 bytes"),
        ("A=" + "${A:-" * 5000 + "}" * 5000, "nesting this deep"),
        ("A=$((" + "(" * 5000 + "1" + ")" * 5000 + "))", "nesting this deep"),
        ("".join(f"V{n}=V{n + 1}+V{n + 1}\n" for n in range(60)) + "A=$((V0))", "more than 1000 variables"),
    ],
    ids=["itself", "doubling", "defaults", "brackets", "names"],
)
def test_a_file_cannot_take_endless_time_or_memory(tmp_path, text, complaint):
    (tmp_path / "config.sh").write_text(text)
    with pytest.raises(ConfigError, match=complaint):
        source(tmp_path / "config.sh", {})


def test_only_a_comment_may_be_in_another_encoding(tmp_path):
    (config := tmp_path / "config.sh").write_bytes(b"# J\xfcrgen\nA=1\n")
    assert source(config, {}).variables == {"A": "1"}
    config.write_bytes(b"A=J\xfcrgen\n")
    with pytest.raises(ConfigError, match="the value of A is not UTF-8"):
        source(config, {})
