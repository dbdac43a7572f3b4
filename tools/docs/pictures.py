"""Records the pictures in the README: an 80-column terminal after a real build, and after a real audit."""

import os
import pty
import shlex
import subprocess
import termios
from contextlib import suppress
from html import escape
from itertools import groupby
from pathlib import Path

import pyte

from tools.testbed.site import build_flags

PICTURES_DIR = Path(__file__).parents[2] / "docs/pictures"
_COLUMNS, _ROWS = 80, 200
_CELL_WIDTH, _CELL_HEIGHT, _MARGIN = 8.4, 18, 14  # in pixels
_COLOURS = {"green": "#7ec97e", "red": "#f07878", "brown": "#e2c069", "blue": "#7aaef0", "cyan": "#6cc9d1"}


def run_in_terminal(argv: list[str], expected_status: int) -> pyte.Screen:
    """Run a command in a pseudo-terminal and return the final screen. Exit if its status is not the expected one."""
    screen = pyte.Screen(_COLUMNS, _ROWS)
    stream = pyte.ByteStream(screen)
    stream.feed(f"$ {shlex.join(argv)}\r\n".encode())
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (_ROWS, _COLUMNS))
    env = {**os.environ, "TERM": "xterm", "COLUMNS": str(_COLUMNS), "NO_COLOR": ""}
    with subprocess.Popen(argv, stdin=terminal, stdout=terminal, stderr=terminal, env=env) as process:
        os.close(terminal)
        with suppress(OSError):  # reading fails once the command has closed the terminal
            while chunk := os.read(controller, 1 << 16):
                stream.feed(chunk)
    if process.returncode != expected_status:
        raise SystemExit("\n".join(screen.display).rstrip())
    return screen


def to_svg(screen: pyte.Screen) -> str:
    elements = []
    for row in range(screen.cursor.y):
        cells = [(column, screen.buffer[row][column]) for column in range(_COLUMNS)]
        for (is_blank, colour), run in groupby(cells, lambda cell: (cell[1].data == " ", cell[1].fg)):
            if not is_blank:  # position each word separately, so that columns line up in any font
                columns, characters = zip(*run, strict=True)
                position = (
                    f'x="{_MARGIN + columns[0] * _CELL_WIDTH:.0f}" y="{_MARGIN + (row + 0.75) * _CELL_HEIGHT:.0f}"'
                )
                fill = f' fill="{_COLOURS[colour]}"' if colour in _COLOURS else ""
                elements.append(f"<text {position}{fill}>{escape(''.join(each.data for each in characters))}</text>")
        elements.append("\n")
    size = f'width="{2 * _MARGIN + _COLUMNS * _CELL_WIDTH:.0f}" height="{2 * _MARGIN + screen.cursor.y * _CELL_HEIGHT}"'
    font = 'font-family="Menlo, DejaVu Sans Mono, monospace" font-size="14"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} fill="#dcdcdc">\n'
        f'<rect {size} rx="6" fill="#1c1e22"/>\n{"".join(elements)}</svg>\n'
    )


if __name__ == "__main__":
    PICTURES_DIR.mkdir(exist_ok=True)
    build = ["hpcbuild", "build", "hugectr-cache", "--sm", "70,80", *build_flags()]
    (PICTURES_DIR / "build.svg").write_text(to_svg(run_in_terminal(build, 0)))
    audit = ["hpcbuild", "audit", "hugectr-cache:cuda12.9-sm70-80", "--sm", "P100,V100,H100"]
    (PICTURES_DIR / "audit.svg").write_text(to_svg(run_in_terminal(audit, 1)))
