"""Records the README's pictures: what a terminal of 80 columns shows after a real build, and after a real audit."""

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

DIRECTORY = Path(__file__).parents[2] / "docs/pictures"
_COLUMNS, _ROWS = 80, 200
_WIDTH, _HEIGHT, _MARGIN = 8.4, 18, 14  # of a character, and around them all
_COLOURS = {"green": "#7ec97e", "red": "#f07878", "brown": "#e2c069", "blue": "#7aaef0", "cyan": "#6cc9d1"}


def screen_after(argv: list[str], status: int) -> pyte.Screen:
    screen = pyte.Screen(_COLUMNS, _ROWS)
    stream = pyte.ByteStream(screen)
    stream.feed(f"$ {shlex.join(argv)}\r\n".encode())
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (_ROWS, _COLUMNS))
    env = {**os.environ, "TERM": "xterm", "COLUMNS": str(_COLUMNS), "NO_COLOR": ""}
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        with suppress(OSError):  # which is how a terminal ends
            while chunk := os.read(ours, 1 << 16):
                stream.feed(chunk)
    if process.returncode != status:
        raise SystemExit("\n".join(screen.display).rstrip())
    return screen


def svg(screen: pyte.Screen) -> str:
    texts = []
    for row in range(screen.cursor.y):
        cells = [(column, screen.buffer[row][column]) for column in range(_COLUMNS)]
        for (is_blank, colour), run in groupby(cells, lambda cell: (cell[1].data == " ", cell[1].fg)):
            if not is_blank:  # each word has its own place, so that columns line up in any font
                columns, characters = zip(*run, strict=True)
                place = f'x="{_MARGIN + columns[0] * _WIDTH:.0f}" y="{_MARGIN + (row + 0.75) * _HEIGHT:.0f}"'
                fill = f' fill="{_COLOURS[colour]}"' if colour in _COLOURS else ""
                texts.append(f"<text {place}{fill}>{escape(''.join(each.data for each in characters))}</text>")
        texts.append("\n")
    size = f'width="{2 * _MARGIN + _COLUMNS * _WIDTH:.0f}" height="{2 * _MARGIN + screen.cursor.y * _HEIGHT}"'
    font = 'font-family="Menlo, DejaVu Sans Mono, monospace" font-size="14"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} fill="#dcdcdc">\n'
        f'<rect {size} rx="6" fill="#1c1e22"/>\n{"".join(texts)}</svg>\n'
    )


if __name__ == "__main__":
    DIRECTORY.mkdir(exist_ok=True)
    build = ["hpcbuild", "build", "hugectr-cache", "--sm", "70,80", *build_flags()]
    (DIRECTORY / "build.svg").write_text(svg(screen_after(build, 0)))
    audit = ["hpcbuild", "audit", "hugectr-cache:cuda12.9-sm70-80", "--sm", "P100,V100,H100"]
    (DIRECTORY / "audit.svg").write_text(svg(screen_after(audit, 1)))
