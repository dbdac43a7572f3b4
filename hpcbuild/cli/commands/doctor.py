from dataclasses import asdict

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.output import print_json, print_table
from hpcbuild.util.errors import PrerequisiteError
from hpcbuild.workflows.doctor import diagnose


def main(as_json: o.Json = False) -> None:
    """Check this machine for missing prerequisites, and explain how to install them.

    Example: hpcbuild doctor
    """
    diagnoses = diagnose()
    ok = all(diagnosis.status != "missing" for diagnosis in diagnoses)
    if as_json:
        print_json(ok=ok, findings=[*map(asdict, diagnoses)])
    else:
        rows = [[d.name, d.status, f"{d.detail.rstrip('.')}.\n{d.remedy}" if d.remedy else d.detail] for d in diagnoses]
        print_table(["REQUIREMENT", "STATUS", "DETAIL"], rows)
    if not ok:
        raise typer.Exit(PrerequisiteError.exit_code)
