"""--verbose, which every command takes, before its name or after it."""

import logging
from typing import Any

from typer.core import TyperCommand, TyperOption

from hpcbuild.cli.output import print_status
from hpcbuild.util import process

FLAGS = ("--verbose", "-v")
HELP = "Log every external command, with secrets redacted."


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_status("+", record.getMessage())


_PRINTER = _Printer()


def set_verbose(wanted: bool) -> None:
    process.log.setLevel(logging.DEBUG if wanted else logging.NOTSET)
    process.log.propagate = not wanted  # HPCCM gives the root logger a handler, which would repeat each line
    (process.log.addHandler if wanted else process.log.removeHandler)(_PRINTER)


def _turn_on(context: object, option: object, given: bool) -> None:
    if given:
        set_verbose(True)


class VerboseCommand(TyperCommand):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params.append(
            TyperOption(
                param_decls=[*FLAGS], is_flag=True, default=False, expose_value=False, callback=_turn_on, help=HELP
            )
        )
