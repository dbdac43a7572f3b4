"""Accepts several values after one --userarg, as `hpccm` does."""

import os
import re
from typing import Any

from hpcbuild.cli.verbose import VerboseCommand


class UserargCommand(VerboseCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for argument in args:
            is_value = expanded[-2:-1] == ["--userarg"] and re.match(r"[^-=][^=]*=", argument)
            is_image = argument.endswith(".py") and os.path.isfile(argument)  # noqa: PTH113  # it never raises
            expanded += ["--userarg", argument] if is_value and not is_image else [argument]
        return super().parse_args(ctx, expanded)
