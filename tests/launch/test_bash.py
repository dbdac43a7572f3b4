"""Tests of the run config interpreter, with real bash as the reference."""

import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

from hpcbuild.launch.bash.interpreter import read_run_config
from hpcbuild.util.errors import ConfigError

NAMES = ["A", "B", "N", "M", "GIVEN", "DGXSYSTEM", "WALLTIME", "ITEMS"]
ENVIRONMENT = {"HOME": "/home/a user", "GIVEN": "7", "PATH": "/usr/bin:/bin"}
DUMP_VARIABLES = r"""
source "$1"
for name in "${@:2}"; do
  declare -n ref=$name
  [ -z "${ref[*]+set}" ] || printf '%s\0' "$name" "${ref[0]@a}" "${#ref[@]}" "${ref[@]}"
  unset -n ref
done
"""


def read_with_bash(path):
    argv = ["bash", "--norc", "-c", DUMP_VARIABLES, "bash", path, *NAMES]
    completed = subprocess.run(argv, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    fields, values, exported = iter(completed.stdout.split("\0")[:-1]), {}, set()
    for name in fields:
        flags, items = next(fields), [next(fields) for _ in range(int(next(fields)))]
        values[name] = items if "a" in flags else items[0]
        exported |= {name} if "x" in flags else set()
    return values, exported, bool(completed.stderr)


def read_with_hpcbuild(path):
    config = read_run_config(path, ENVIRONMENT)
    values = {"GIVEN": "7", **config.variables, **{name: items for name, items in config.arrays.items() if items}}
    return values, {"GIVEN", *config.exported} & values.keys(), bool(config.warnings)


def joined(*parts):
    return st.tuples(*(st.just(part) if isinstance(part, str) else part for part in parts)).map("".join)


def repeated(strategy, separator="", min_size=1):
    return st.lists(strategy, min_size=min_size, max_size=3).map(separator.join)


pick = st.sampled_from
name = pick(NAMES[:5])
number = pick(["0", "1", "5", "16", "010", "250"])
operand = number | pick(["N", "$N", "${M}", "${M:-1}", "GIVEN", "$GIVEN"])
expression = st.recursive(
    operand, lambda e: joined(e, pick([" + ", "-", " * ", "/", " % "]), e) | joined("(", e, ")"), max_leaves=4
)
term = number | pick(["${N:-2}", "$GIVEN"])
arithmetic = joined("$(( ", expression, " ))") | joined(
    "$(expr ", term, pick([" + ", " / ", " - ", r" \* "]), term, ")"
)
unquoted = pick(["a", "0.1", "08:00:00", "--x=1", "/data", "é", "a#b", r"\ ", r"\$", "x,y", "%"]) | number
single_quoted = joined("'", pick(["", "a b", "$A", '"', "\\", " # ", "\n"]), "'")
default = unquoted | pick(["", '"d e"', "$B", "${B:-z}"]) | arithmetic
expansion = (
    joined("$", name, pick(["/", ".", '""']))
    | joined("${", name, "}")
    | joined("${", name, pick([":-", "-", ":=", "=", ":+", "+"]), default, "}")
    | joined("${", name, pick(["%", "%%", "#", "##"]), pick(["/*", "*.", "a", "?"]), "}")
    | arithmetic
)
double_quoted = joined('"', repeated(expansion | pick([" ", "a", "'", r"\"", r"\$", r"\n", "#", "~"]), min_size=0), '"')
word = repeated(unquoted | single_quoted | double_quoted | expansion)
value = word | pick(["", "~", "~/data", "a:~/b"])
DGXSYSTEM_ASSIGNMENT = (
    "DGXSYSTEM=$(basename $(readlink -f ${BASH_SOURCE[%d]}) | sed 's/^config_//' | sed 's/\\.sh$//' )"
)
simple_statement = st.one_of(
    joined(pick(["", "export "]), name, pick(["=", "=", "+="]), value),
    joined(pick(["", "export "]), pick(["N", "M"]), "=", number | arithmetic),
    joined("export ", name),
    joined("WALLTIME=", arithmetic),
    joined(": ${", name, ":=", number | arithmetic, "}"),
    joined("ITEMS", pick(["=(", "+=(", "=(\n  "]), repeated(word, " \n  "), pick([")", " # last\n)"])),
    st.just(DGXSYSTEM_ASSIGNMENT % 0),
)
comparison = joined(pick(['"$N"', "$M", "${GIVEN}", '"${N:-0}"']), pick([" -gt ", " -eq ", " == ", " != "]), number)
condition = joined("[ ", comparison, " ]") | joined("[[ ", comparison | joined(pick(["-z ", "-n "]), "$", name), " ]]")
terminator = pick(["\n", "\n", ";\n", "; ", " \n", "\t# why\n", "\n\n# a comment's own line\n"])


def if_statement(inner):
    clause = joined(condition, pick(["; then\n", "\nthen "]), repeated(joined("  ", inner, terminator)))
    return joined("if ", repeated(clause, "elif "), pick([""]) | joined("else\n", inner, terminator), "fi")


statement = st.recursive(simple_statement, if_statement, max_leaves=4)
source_statement = pick(
    [
        "source $(dirname ${BASH_SOURCE[0]})/common.sh",
        'source "$(dirname "${BASH_SOURCE[0]}")/common.sh"',
        ". ${BASH_SOURCE%/*}/common.sh",
    ]
)


def file_of(statements):
    body = st.lists(joined(statements, terminator), max_size=7).map("".join)
    return joined(pick(["", "#!/bin/bash\n"]), body, pick([""]) | simple_statement)


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@pytest.mark.parametrize("examples", [80, pytest.param(400, marks=pytest.mark.full)])
def test_interpreter_matches_bash(examples):
    files = (file_of(statement | statement | source_statement), file_of(statement | st.just(DGXSYSTEM_ASSIGNMENT % 1)))
    settings(max_examples=examples, phases=["generate"])(given(*files, st.booleans())(assert_matches_bash))()


def assert_matches_bash(config, sibling, crlf):
    with tempfile.TemporaryDirectory() as directory:
        files = {Path(directory, "config_DGXA100_2x8.sh"): config, Path(directory, "common.sh"): sibling}
        for path, text in files.items():
            path.write_text(text)
        expected = read_with_bash(next(iter(files)))
        event(f"bash reports an error: {expected[2]}")
        for path, text in files.items():
            path.write_text(text, newline="\r\n" if crlf else "\n")
        try:
            assert read_with_hpcbuild(next(iter(files))) == expected
        except ConfigError as error:
            # The only acceptable rejection is of a variable that contains text where a number is expected.
            assume(not re.search("unsupported syntax: (`expr|the arithmetic|the test)", error.message))
            raise


def test_unset_variable_in_arithmetic_warns_and_matches_bash(tmp_path):
    (path := tmp_path / "config.sh").write_text("M=15\nWALLTIME=$((${NEXP} * ${M}))\nA=after")
    assert (
        read_with_hpcbuild(path) == read_with_bash(path) == ({"GIVEN": "7", "M": "15", "A": "after"}, {"GIVEN"}, True)
    )
    assert "config.sh:2: " in read_run_config(path, {}).warnings[0]
    assert read_run_config(path, {"NEXP": "5"}).variables["WALLTIME"] == "75"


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
def test_unsupported_syntax_is_rejected_with_its_line_and_never_executed(project, line):
    project.write("config_DGX2.sh", f"B=1\n\n{line}".encode())
    assert "config_DGX2.sh:3: " in project.rejected("target", "config_DGX2.sh")
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source ${BASH_SOURCE[0]}", "more than 32 levels deep"),
        ("A=xx\n" + "A=$A$A\n" * 60, "more than 131072 bytes"),
        ("A=" + "${A:-" * 5000 + "}" * 5000, "nesting that is too deep"),
        ("A=$((" + "(" * 5000 + "1" + ")" * 5000 + "))", "nesting that is too deep"),
        ("".join(f"V{n}=V{n + 1}+V{n + 1}\n" for n in range(60)) + "A=$((V0))", "more than 1000 variables"),
    ],
    ids=["recursive source", "doubling value", "nested defaults", "nested parentheses", "chained variables"],
)
def test_time_and_memory_use_are_bounded(tmp_path, text, message):
    (tmp_path / "config.sh").write_text(text)
    with pytest.raises(ConfigError, match=message):
        read_run_config(tmp_path / "config.sh", {})


def test_non_utf8_text_is_allowed_in_comments_but_not_in_values(tmp_path):
    (config := tmp_path / "config.sh").write_bytes(b"# J\xfcrgen\nA=1\n")
    assert read_run_config(config, {}).variables == {"A": "1"}
    config.write_bytes(b"A=J\xfcrgen\n")
    with pytest.raises(ConfigError, match="the value of A is not valid UTF-8"):
        read_run_config(config, {})
