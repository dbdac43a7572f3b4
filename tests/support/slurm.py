"""A real single-node Slurm cluster.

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
SlurmdSpoolDir=/run/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SlurmdParameters=config_overrides
NodeName=node7 NodeHostname=localhost CPUs=2 RealMemory=1000
PartitionName=all Nodes=ALL Default=YES
"""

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
mkdir /run/state /run/spool
printf %s "$SETTINGS" >"$SLURM_CONF"
(umask 077; head -c 128 /dev/urandom >/run/munge.key)
munged --key-file=/run/munge.key --socket=/run/munge.socket --pid-file=/run/munge.pid --log-file=/run/munge.log \
  --seed-file=/run/munge.seed
slurmctld -D >&2 &
slurmd -D -N node7 >&2 &
timeout 60 sh -c 'until sinfo -h -t idle -o %n | grep -q .; do sleep 0.5; done'
"$@"
"""


def sbatch(seat, *argv):
    """Submit a job as the seat's user and wait for it. The whole cluster stops when this call returns."""
    root = debian_programs("slurm", *PACKAGES.split())
    for daemon in root.glob("usr/sbin/*-wlm"):  # create the links that installing the packages would create
        if not (link := daemon.with_name(daemon.name.removesuffix("-wlm"))).exists():
            link.symlink_to(daemon.name)
    seat.account.own(seat.root)
    submit = seat.account.argv("SLURM_CONF=/run/slurm.conf", "APPTAINER_UNSQUASH=1", "sbatch", "--wait", *argv)
    unshare = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    env = {"SLURM_CONF": "/run/slurm.conf", "SETTINGS": CLUSTER_SETTINGS, "PATH": f"/usr/sbin:/usr/bin:{root}/bin"}
    command = [*unshare, "sh", "-c", _START_CLUSTER, "sh", root, *submit]
    return subprocess.run(command, env=env, cwd=seat.root, timeout=600).returncode
