"""The option --verbose, which is accepted both before and after the name of a command."""

import logging
from typing import Any

from typer.core import TyperCommand, TyperOption

from hpcbuild.cli.output import print_status
from hpcbuild.util import process

FLAGS = ("--verbose", "-v")
HELP = "Log every external command and Docker API request, with secrets redacted."


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_status("+", record.getMessage())


_PRINTER = _Printer()


def set_verbose(enabled: bool) -> None:
    process.log.setLevel(logging.DEBUG if enabled else logging.NOTSET)
    process.log.propagate = not enabled  # HPCCM gives the root logger a handler, which would repeat each line
    (process.log.addHandler if enabled else process.log.removeHandler)(_PRINTER)


def _enable(context: object, option: object, passed: bool) -> None:
    if passed:
        set_verbose(True)


class VerboseCommand(TyperCommand):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params.append(
            TyperOption(
                param_decls=[*FLAGS], is_flag=True, default=False, expose_value=False, callback=_enable, help=HELP
            )
        )
