#!/bin/sh
# Compiles the probe programs that images embed for this machine's GPUs, and runs them directly on the host.
# It then runs pruned copies of libraries and programs.
# Exit codes: 0 if every check passed or was skipped, 1 if a check failed, 3 if there is no GPU or no nvcc.
set -u
recipes=$(cd "$(dirname "$0")/../recipes" && pwd)
samples=$(cd "$(dirname "$0")/pruning-samples" && pwd)
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
missing_prerequisite() { echo "error: $1" >&2 && exit 3; }
query() { timeout 30 nvidia-smi --query-gpu="$1" --format=csv,noheader 2>&1; }
gpus=$(query name,compute_cap) || gpus=$(query name) # driver 470 and older reject compute_cap
case $? in
  0) ;;
  6 | 127) missing_prerequisite "nvidia-smi found no GPU. Run this command on a machine that has an NVIDIA GPU." ;;
  *) missing_prerequisite "nvidia-smi failed: ${gpus:-exit status $?}" ;;
esac
nvcc=$(command -v nvcc) || missing_prerequisite "nvcc was not found. Add its directory to PATH, or set CUDA_HOME."
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${nvcc%/*}/../lib64"
echo "$gpus"
nvcc --version | grep release

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" && cp "$recipes"/probe/* . || exit 3

if ! echo "$gpus" | grep -q ', *[0-9]*\.[0-9]$'; then
  cat >capability.cu <<'END'
#include <stdio.h>
int main() {
  int count = 0, major = 0, minor = 0;
  if (cudaError_t error = cudaGetDeviceCount(&count)) return puts(cudaGetErrorString(error)), 1;
  for (int device = 0; device < count; device++) {
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
    printf("GPU %d has compute capability %d.%d\n", device, major, minor);
  }
}
END
  gpus=$(nvcc -cudart shared capability.cu -o capability >&2 && ./capability) ||
    missing_prerequisite "neither nvidia-smi nor the CUDA runtime reports the SM: ${gpus:-nvcc failed}"
  echo "$gpus"
fi
sms=$(echo "$gpus" | sed 's/.*[, ]//; s/\.//' | sort -u)
gencode_for() { sort -u | sed 's/.*/-gencode=arch=compute_&,code=sm_&/' | tr '\n' ' '; }
gencode=$(echo "$sms" | gencode_for)
failures=0

# Usage: check NAME PRECONDITION_COMMAND SKIP_REASON COMMAND EXPECTED_OUTPUT
check() {
  if ! sh -c "$2" >/dev/null 2>&1; then
    echo "skipped $1: $3"
  elif GENCODE=$gencode timeout -k 5 120 sh -c "$4" >log 2>&1 && grep -q "$5" log; then
    echo "passed  $1"
  else
    echo "failed  $1" && tail -n 15 log | sed 's/^/        /'
    failures=$((failures + 1))
  fi
}
# shellcheck disable=SC2016 # expanded by the check's own shell
compile='make -s NVCC_GENCODE="$GENCODE"'
check "kernel on every GPU" true "" "$compile probe-kernel && ./probe-kernel" "kernel ok on"
check "device buffers between two ranks" \
  "ompi_info --parsable --all | grep cuda_support:value:true && ompi_info | grep 'pml: ucx'" \
  "CUDA-aware Open MPI with UCX was not found" \
  "$compile probe-mpi && sh '$recipes/openmpi/mpirun-pair' ./probe-mpi" "rank 1 of 2: device buffer ok"
check "NCCL allreduce" "echo '#include <nccl.h>' >has.cu && nvcc -E has.cu" "nccl.h was not found" \
  "$compile probe-nccl && ./probe-nccl" "allreduce ok over"
check "UCX's CUDA transports" "ucx_info -b | grep 'uct_MODULES.*cuda'" "UCX with CUDA support was not found" \
  "ucx_info -d" cuda_copy

# The samples also have code for the oldest and the newest SM of this nvcc, so that there is something to remove.
gencode=$({ echo "$sms" && nvcc --list-gpu-code | tr -dc '0-9\n' | sort -n | sed -n '1p;$p'; } | gencode_for)
mkdir samples && cp "$samples"/* samples/
pruned="'$samples/run-pruned' $(echo "$sms" | paste -sd,)"
for sample in plain.so relocatable.so fixed-address.so; do
  check "pruned $sample" "command -v python3" "python3 was not found" \
    "cd samples && $compile load $sample && $pruned $sample ./load pruned/$sample" "kernels ok"
done
check "pruned program" "command -v python3" "python3 was not found" \
  "cd samples && $compile program && $pruned program pruned/program" "kernels ok"
check "pruned cuRAND" "command -v python3 && nvcc -E samples/random.cu" "python3 or curand.h was not found" \
  "cd samples && $compile random && $pruned libcurand.so ./random" "random numbers ok"
check "pruned NCCL" "command -v python3 && test -x probe-nccl" "python3 or nccl.h was not found" \
  "$pruned libnccl.so ./probe-nccl" "allreduce ok over"
[ "$failures" = 0 ]
