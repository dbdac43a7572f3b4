# shellcheck shell=sh disable=SC2034
# Each build step starts by reading this file.
NL='
'

# The job count stays out of the text, so that machines of any size share one cache.
job_limit() {
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  cd /sys/fs/cgroup 2>/dev/null || true
  quota=$(cat cpu.max cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us 2>/dev/null | tr '\n' ' ')
  bytes=$(cat memory.max memory/memory.limit_in_bytes 2>/dev/null || true)
  awk -v jobs="$cores" -v quota="$quota" -v bytes="$bytes" -v each="${HPCBUILD_JOB_MIB:-512}" '
    /^MemTotal/ { mib = $2 / 1024 }
    END {
      if (split(quota, q) == 2 && q[1] + 0 > 0 && q[1] / q[2] < jobs) jobs = q[1] / q[2]
      if (bytes + 0 > 0 && bytes / 1048576 < mib) mib = bytes / 1048576
      if (mib / each < jobs) jobs = mib / each
      print jobs < 1 ? 1 : int(jobs)
    }' /proc/meminfo
}
JOBS=$(cat /run/secrets/jobs 2>/dev/null || job_limit)

# A failed step's files are thrown away, so the logs of a failed configure are shown now.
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
trap '[ $? = 0 ] || show_logs >&2' EXIT
