#!/bin/sh
# Compiles the probe programs that images carry for this machine's GPUs, and runs them here.
# Exit 0: all that could run passed. 1: one failed. 3: there is no GPU or no nvcc.
set -u
recipes=$(cd "$(dirname "$0")/../recipes" && pwd)
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
lacks() { echo "error: $1" >&2 && exit 3; }
gpus=$(nvidia-smi --query-gpu=name,compute_cap --format=csv,noheader 2>/dev/null) ||
  lacks "nvidia-smi shows no GPU. Run this on a machine that has one."
nvcc=$(command -v nvcc) || lacks "there is no nvcc. Put it on PATH, or set CUDA_HOME."
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${nvcc%/*}/../lib64"
gencode=$(echo "$gpus" | sed 's/.*, *//; s/\.//; s/.*/-gencode=arch=compute_&,code=sm_&/' | sort -u | tr '\n' ' ')
echo "$gpus"
nvcc --version | grep release

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" && cp "$recipes"/probe/* . || exit 3
failures=0

check() { # NAME, a command that shows whether it can run here, what is missing if not, the command, its output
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
  "there is no CUDA-aware Open MPI over UCX" \
  "$compile probe-mpi && sh '$recipes/openmpi/mpirun-pair' ./probe-mpi" "rank 1 of 2: device buffer ok"
check "NCCL allreduce" "echo '#include <nccl.h>' >has.cu && nvcc -E has.cu" "there is no nccl.h" \
  "$compile probe-nccl && ./probe-nccl" "allreduce ok over"
check "UCX's CUDA transports" "ucx_info -b | grep 'uct_MODULES.*cuda'" "there is no UCX with CUDA" \
  "ucx_info -d" cuda_copy
[ "$failures" = 0 ]
