# shellcheck shell=sh disable=SC2034
# Connects a build step to the job pool and the compiler cache. Each step starts by sourcing this file.

# Prints the CPU and memory limits of this step's cgroup and its ancestors, for cgroups v1 and v2.
cgroup_limits() {
  while IFS=: read -r _ controller path; do
    while cd "/sys/fs/cgroup/$controller${path%/}" 2>/dev/null || true; do
      echo "quota $(cat cpu.max cpu.cfs_quota_us cpu.cfs_period_us 2>/dev/null | tr '\n' ' ')"
      echo "bytes $(cat memory.max 2>/dev/null; sed -n 's/^hierarchical_memory_limit//p' memory.stat 2>/dev/null)"
      [ -n "$path" ] || break
      path=${path%/*}
    done
  done </proc/self/cgroup
}

# The builder has one slot for each core that it has enough memory for, and a large job uses several slots.
# These numbers are not part of the Dockerfile, so that machines of any size can share one cache.
count_slots() {
  cgroup_limits | awk -v slots="$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)" -v job="${HPCBUILD_JOB_MIB:-512}" '
    function least(a, b) { return a < b ? a : b < 1 ? 1 : b }
    /^MemTotal/ { mib = $2 / 1024 }
    /^quota [0-9]/ { slots = least(slots, $2 / $3) }
    /^bytes +[0-9]/ { mib = least(mib, $2 / 1048576) }
    END { slots = int(least(slots, mib / 512)); print slots, least(slots, int(job * slots / mib + 0.999)) }
  ' /proc/meminfo -
}
if [ -s /run/secrets/jobs ]; then HPCBUILD_SLOTS="$(cat /run/secrets/jobs) 1"; else HPCBUILD_SLOTS=$(count_slots); fi
HPCBUILD_JOBS=$((${HPCBUILD_SLOTS% *} / ${HPCBUILD_SLOTS#* }))
nproc() { if [ $# = 0 ]; then echo "$HPCBUILD_JOBS"; else command nproc "$@"; fi; }

# ccache identifies a compiler by its driver alone, and not by the programs that the driver runs.
toolchain_identity() {
  cat /var/lib/dpkg/status
  for program in "$(gcc -print-prog-name=cc1)" "$(gcc -print-prog-name=cc1plus)" "$(gcc -print-prog-name=as)" \
    nvcc ptxas "$(dirname "$(realpath "$(command -v nvcc)")")/../nvvm/bin/cicc"; do
    cksum <"$(command -v "$program")" || true
  done
} 2>/dev/null
if [ -d /hpcbuild/shared ] && ccache --show-config 2>/dev/null | grep -q namespace; then
  CCACHE_NAMESPACE=$(toolchain_identity | sha256sum | cut -c -32)
  export CCACHE_NAMESPACE CCACHE_DIR=/hpcbuild/shared/ccache CCACHE_DEPEND=1 CCACHE_COMPILERCHECK=content
fi
export HPCBUILD_SLOTS HPCBUILD_POOL=/hpcbuild/shared/slots CMAKE_CUDA_COMPILER_LAUNCHER=/hpcbuild/launch/compile
export HPCBUILD_LOG=/proc/$$/fd/2
mkdir -p $HPCBUILD_POOL /hpcbuild/launch
plain_path() { printf '%s\n' "$PATH" | sed 's|/hpcbuild/launch:||g'; }
for name in one-job all-jobs compile; do ln -sf ../launch.pl /hpcbuild/launch/$name; done
for name in cc c++ gcc g++ gfortran "$(uname -m)-linux-gnu-gcc" "$(uname -m)-linux-gnu-g++"; do
  if command -v "$name" >/dev/null; then ln -sf ../launch.pl "/hpcbuild/launch/$name"; fi
done
PATH=/hpcbuild/launch:$(plain_path)

# The engine discards the files of a failed step, so print the logs of a failed configure run now.
show_logs() {
  find /hpcbuild -name config.log -o -name CMakeError.log -o -name CMakeConfigureLog.yaml |
    while read -r log; do
      if grep -q '^configure: exit [1-9]' "$log"; then
        echo "hpcbuild: the end of $log:"
        sed '/^## Cache variables/,$d; /^| /d; /^## --/d; /^$/d' "$log" | tail -n 15
      elif [ "${log##*/}" != config.log ] && [ ! -e "${log%/*}/../cmake_install.cmake" ]; then
        echo "hpcbuild: the errors in $log:"
        grep -iE 'error|cannot find|undefined reference|fatal' "$log" | tail -n 15
      fi
    done
}
trap '[ $? = 0 ] || { show_logs; echo "hpcbuild: jobs: $HPCBUILD_JOBS"; } >&2' EXIT
