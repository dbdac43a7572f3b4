"""A batch script for Slurm, with pyxis or Apptainer."""

import re
import shlex
from collections.abc import Iterator, Sequence

from hpcbuild.launch.job import SHELLCHECK_DIRECTIVE, Launch
from hpcbuild.model.manifest import WORLD_CHECK
from hpcbuild.util.errors import ConfigError

# For a PMIx in the image that is not the host's: its shared-memory store may differ, and it has no munge.
_PMIX_ENV = {"PMIX_MCA_gds": "hash", "PMIX_MCA_psec": "^munge"}
# Without setuid, Apptainer gives each rank a user namespace of its own, so none may reach into another's process.
_USER_NAMESPACE_ENV = {
    "UCX_TLS": "^cma",
    "UCX_POSIX_USE_PROC_LINK": "n",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
}

_NODE_PREFLIGHT = r"""
  node=$SLURMD_NODENAME
  # Checks start ranks of their own, which must not take this job for theirs.
  unset $(env | sed -nE "s/^((SLURM|PMIX|PMI)_[A-Za-z0-9_]*)=.*/\1/p")
  said=$(hpcbuild test --here{flags} 2>&1) && exit
  printf "%s\n" "$said" "error: the preflight failed on $node" | sed "s/^/$node: /" >&2
  exit 1
"""


def sbatch(launch: Launch, runtime: str, pmi: str, *, preflight: bool) -> str:
    if not launch.command:
        raise ConfigError("a batch job needs a command", "Give it last, after --.")
    ranks = launch.ranks
    srun_flags = [f"--mpi={pmi}", f"--ntasks-per-node={ranks}", "--distribution=block:block", "--cpu-bind=cores"]
    cores = f"$((SLURM_CPUS_ON_NODE < {ranks} ? 1 : SLURM_CPUS_ON_NODE / {ranks}))"
    sections = [
        [*_header(launch)],
        ["set -euo pipefail", *_exports(launch, runtime, pmi)],
        [*_mounts(launch)],
        [*(_pyxis if runtime == "pyxis" else _apptainer)(launch)],
        [
            "# The cores are counted here, since a config's own counts are often wrong.",
            "on_each_rank() {",
            "  hpcbuild_step=(" + " ".join(srun_flags),
            f'    --cpus-per-task="{cores}" --kill-on-bad-exit=1)',
            '  in_the_image "$@"',
            "}",
        ],
        [*_preflight(launch)] if preflight else [],
        [f"on_each_rank {shlex.join(launch.command)}"],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _header(launch: Launch) -> Iterator[str]:
    network = launch.target.config_value("SBATCH_NETWORK")
    options = [
        f"--job-name={_sanitize(launch.name)}",
        f"--nodes={launch.nodes}",
        f"--ntasks-per-node={launch.ranks}",
        *([f"--time={launch.minutes // 60:02}:{launch.minutes % 60:02}:00"] if launch.minutes is not None else []),
        *([f"--network={_sanitize(network)}"] if network else []),
        "--exclusive",
        "--mem=0",
    ]
    yield "#!/bin/bash"
    yield from (f"#SBATCH {option}" for option in options)
    yield "# Written by hpcbuild. Give sbatch your site's own options, such as --partition and --gpus-per-node."
    yield SHELLCHECK_DIRECTIVE


def _sanitize(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII)


def _exports(launch: Launch, runtime: str, pmi: str) -> Iterator[str]:
    defaults = _PMIX_ENV if pmi.startswith("pmix") else {}
    if runtime == "pyxis" and launch.nodes > 1 and launch.target.machine.fabric == "infiniband":
        defaults = {**defaults, "MELLANOX_VISIBLE_DEVICES": "all"}  # or enroot brings no adapter along
    return (f"export {name}={shlex.quote(value)}" for name, value in {**defaults, **launch.env}.items())


def _mounts(launch: Launch) -> Iterator[str]:
    yield f"hpcbuild_mounts={shlex.quote(','.join(launch.mounts))}"
    for name, container_path in launch.mlperf_directories.items():
        yield f'[ -z "${{{name}-}}" ] || hpcbuild_mounts+="${{hpcbuild_mounts:+,}}${name}:{container_path}"'


def _pyxis(launch: Launch) -> Iterator[str]:
    if launch.image.endswith(".sif"):
        raise ConfigError("pyxis cannot start a SIF file", "Pass --runtime apptainer.")
    host, slash, rest = launch.image.partition("/")
    if launch.is_file:
        image = launch.image if slash else f"./{launch.image}"
    else:  # enroot ends a registry's name with #
        image = f"{host}#{rest}" if slash and re.search(r"[.:]|^localhost$", host) else launch.image
    yield from _in_the_image_function(
        'srun "${hpcbuild_step[@]}"',
        f"--container-image={shlex.quote(image)}",
        '--container-name="hpcbuild-$SLURM_JOB_ID"',
        '${hpcbuild_mounts:+"--container-mounts=$hpcbuild_mounts"}',
        *([f"--container-env={','.join(launch.env)}"] if launch.env else []),  # or the image's values would win
        '"$@"',
    )


def _apptainer(launch: Launch) -> Iterator[str]:
    if launch.image.endswith(".sqsh"):
        raise ConfigError("a .sqsh file is for enroot", "Pass --runtime pyxis, or build it with -o FILE.sif.")
    image = shlex.quote(launch.image)
    if not launch.is_file:
        yield "# Pulled once, into a folder that all nodes see."
        yield 'hpcbuild_file="$PWD/.hpcbuild-$SLURM_JOB_ID.sif"'
        yield """trap 'rm -f "$hpcbuild_file"' EXIT"""
        yield f'apptainer pull "$hpcbuild_file" {shlex.quote(f"docker://{launch.image}")}'
        image = '"$hpcbuild_file"'
    yield "# Ranks in separate user namespaces cannot read each other's memory."
    yield from (f'export {name}="${{{name}-{value}}}"' for name, value in _USER_NAMESPACE_ENV.items())
    if launch.env:
        yield "# Or the image's values would win."
        yield f"hpcbuild_names=({' '.join(launch.env)})"
        yield 'for hpcbuild_name in "${hpcbuild_names[@]}"; do'
        yield '  export "APPTAINERENV_$hpcbuild_name=${!hpcbuild_name}"'
        yield "done"
    yield from _in_the_image_function(
        'srun "${hpcbuild_step[@]}"',
        f"apptainer exec --no-eval{' --nv' * launch.uses_gpus}",
        '${hpcbuild_mounts:+"--bind=$hpcbuild_mounts"}',
        f'{image} "$@"',
    )


def _in_the_image_function(*lines: str) -> Sequence[str]:
    return ["in_the_image() {", "  " + " \\\n    ".join(lines), "}"]


def _preflight(launch: Launch) -> Iterator[str]:
    yield "# The preflight: the image's own checks on every node, and then whether all ranks find each other."
    yield 'hpcbuild_step=(--mpi=none --ntasks-per-node=1 --ntasks="$SLURM_JOB_NUM_NODES"'
    yield '  --cpus-per-task="$SLURM_CPUS_ON_NODE")'
    yield f"in_the_image sh -c '{_NODE_PREFLIGHT.format(flags=' --require-gpu' * launch.uses_gpus)}'"
    world_check = f'! command -v {WORLD_CHECK} >/dev/null || exec {WORLD_CHECK} "$SLURM_NTASKS" >/dev/null'
    yield f"on_each_rank sh -c '{world_check}'"
