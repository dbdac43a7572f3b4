"""What a finished image says about itself: its labels, and the file that carries its checks."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict

from hpcbuild.cuda.compat import fit
from hpcbuild.cuda.sm import SmList
from hpcbuild.cuda.toolkits import KNOWN_SMS
from hpcbuild.model.manifest import SCHEMA, SM_LABEL, Waiver
from hpcbuild.model.recipe import Check
from hpcbuild.plan.model import Plan


def labels(plan: Plan, stage: str) -> dict[str, str]:
    own = {
        "org.opencontainers.image.title": plan.name,
        "org.opencontainers.image.description": plan.table.description,
        "org.opencontainers.image.base.name": plan.base.runtime if stage == "runtime" else plan.base.image,
        "hpcbuild.schema": str(SCHEMA),
        "hpcbuild.stage": stage,
        "hpcbuild.cuda": plan.cuda or "",
        SM_LABEL: str(plan.sm),
        "hpcbuild.components": ",".join(
            f"{name}={component.version}".rstrip("=") for name, component in sorted(plan.components.items())
        ),
    }
    # An empty value is kept, so that it covers the one on a base that hpcbuild made.
    return dict(sorted({**own, **plan.table.labels}.items()))


def checks_of(plan: Plan, stage: str) -> list[Check]:
    return [check for check in plan.checks if stage == "devel" or not check.devel]


def help_text(plan: Plan) -> list[str]:
    return [
        f"The image {plan.name}" + (f": {plan.table.description}" if plan.table.description else "."),
        *([f"CUDA {plan.cuda}, for SM {plan.sm or 'none'}. Start it with --nv to use the GPUs."] if plan.cuda else []),
        f"It holds: {', '.join(map(str, plan.components.values())) or 'no components'}.",
        "To run its checks: apptainer test FILE.sif",
    ]


def manifest(plan: Plan, stage: str, sharing: Collection[str]) -> str:
    components = [
        {"name": c.name, "version": c.version, "prefix": c.prefix}
        | ({"license": c.license} if c.license else {})
        | ({"needs": [*c.needs]} if c.needs else {})
        | ({"device_code": True, "ptx": c.ptx} if c.device_code else {})
        | ({} if c.is_built else {"in_base": True})
        | ({"shares_prefix": True} if c.name in sharing else {})
        for c in plan.components.values()
    ]
    return manifest_text(
        {"name": plan.name, "stage": stage, "cuda": plan.cuda, "fabrics": plan.fabrics}
        | ({"workdir": w} if (w := plan.table.workdir) else {}),
        plan.sm,
        has_ptx=plan.has_ptx,
        components=components,
        checks=checks_of(plan, stage),
        waivers=plan.waivers,
    )


def manifest_text(
    facts: Mapping[str, object],
    sm: SmList,
    *,
    has_ptx: bool,
    checks: Sequence[Check],
    components: Sequence[object] = (),
    waivers: Sequence[Waiver] = (),
) -> str:
    """JSON with one component or check a line, and no key that has its default."""
    head = {
        "schema": SCHEMA,
        **facts,
        "sm": [*map(str, sm)],
        # For here.sh, which then needs no rules of its own.
        "native_on": sorted({gpu.number for gpu in KNOWN_SMS if fit(sm, (), gpu.number) == "native"}),
        "jit_from": sm.ptx.number if sm and has_ptx else None,
    }
    lines = [f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in head.items()]
    lines += [_array("components", components), _array("checks", [*map(_check, checks)])]
    lines += [_array("waivers", [*map(asdict, waivers)])] if waivers else []
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _check(check: Check) -> dict[str, object]:
    defaults = asdict(Check("", ""))
    data = {key: value for key, value in asdict(check).items() if value and value != defaults[key]}
    return {
        key: [value] if key in ("expect", "reject") and isinstance(value, str) else value
        for key, value in data.items()
        if key != "devel"
    }


def _array(key: str, items: Sequence[object]) -> str:
    return f'  "{key}": [' + ",".join(f"\n    {json.dumps(item, ensure_ascii=False)}" for item in items) + "\n  ]"
