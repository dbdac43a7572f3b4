"""A real Slurm cluster, whose nodes all run on this host.

It runs in its own network namespace with an overlay on /usr, so it exposes no server and installs no package on the
host.
"""

import subprocess

from tools.testbed.programs import debian_programs

PACKAGES = """slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2 libpmix2 libpmix-dev libhwloc15
libevent-core-2.1-7 libevent-pthreads-2.1-7 libnuma1 libdbus-1-3 iproute2 libbpf1 libmnl0 libelf1"""

CLUSTER_SETTINGS = """ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SlurmdParameters=config_overrides
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""
_NODE_SETTINGS = "NodeName=node{number} NodeHostname=localhost Port={port} CPUs=2 RealMemory=1000"

_START_CLUSTER = """set -eu
mount -t overlay overlay -o "lowerdir=/usr:$1/usr" /usr
shift
ip link set lo up
# The resolver and Open MPI both require a non-loopback address. This one has no route out of the namespace.
ip link add near type veth peer name far
ip address add 192.0.2.1/24 dev near
ip link set near up
ip link set far up
hostname localhost
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/state
printf %s "$SETTINGS" >"$SLURM_CONF"
(umask 077; head -c 128 /dev/urandom >/run/munge.key)
munged --key-file=/run/munge.key --socket=/run/munge.socket --pid-file=/run/munge.pid --log-file=/run/munge.log \
  --seed-file=/run/munge.seed
slurmctld -D >&2 &
for node in $NODES; do slurmd -D -N "$node" >&2 & done
timeout 60 sh -c 'until [ "$(sinfo -h -N -t idle -o %N | xargs)" = "$NODES" ]; do sleep 0.5; done'
"$@"
"""


def run_job(seat, image, *argv, nodes=1, env=()):
    """Run `hpcbuild launch IMAGE ARGV...` for Apptainer without GPUs, submit the job, and return its status and log."""
    seat.run("launch", image, f"--nodes={nodes}", "--runtime=apptainer", "--no-gpu", "--output=job.sh", *argv)
    status = sbatch(seat, "--output=log", "job.sh", nodes=nodes, env=env)
    return status, (seat.root / "log").read_text()


def sbatch(seat, *argv, nodes=1, env=()):
    """Submit a job as the seat's user and wait for it. The whole cluster stops when this call returns.

    The nodes are node7, node8 and so on, with two cores each. `env` has NAME=VALUE entries for the submitting shell.
    """
    root = debian_programs("slurm", *PACKAGES.split())
    for daemon in root.glob("usr/sbin/*-wlm"):  # create the links that installing the packages would create
        if not (link := daemon.with_name(daemon.name.removesuffix("-wlm"))).exists():
            link.symlink_to(daemon.name)
    seat.account.own(seat.root)
    submit = seat.account.argv("SLURM_CONF=/run/slurm.conf", "APPTAINER_UNSQUASH=1", *env, "sbatch", "--wait", *argv)
    unshare = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    numbers = range(7, 7 + nodes)
    node_lines = "\n".join(_NODE_SETTINGS.format(number=number, port=6900 + number) for number in numbers)
    cluster_env = {
        "SLURM_CONF": "/run/slurm.conf",
        "SETTINGS": CLUSTER_SETTINGS.format(nodes=node_lines),
        "NODES": " ".join(f"node{number}" for number in numbers),
        "PATH": f"/usr/sbin:/usr/bin:{root}/bin",
    }
    command = [*unshare, "sh", "-c", _START_CLUSTER, "sh", root, *submit]
    return subprocess.run(command, env=cluster_env, cwd=seat.root, timeout=600).returncode
