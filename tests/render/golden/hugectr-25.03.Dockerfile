# hugectr-25.03: ubuntu24.04, linux/amd64, CUDA 12.8, SM 75,80,90,100.
# Written by hpcbuild. Change the image file and render it again.
#
# DL3002: packages are installed as root, and `user` in the image file sets the user to run as.
# DL3003: a step's cd ends with that step.
# DL3008: distro mirrors keep only the newest version of a package, so a pin would rot.
# DL3041: likewise for dnf.
# DL3009: a stage that fetches source packages needs apt's lists, and is in no image.
# DL3013: pip is taken at the newest version that the base's Python can run.
# DL3059: steps stay apart where each should fail by itself.
# SC2016: a $ in an image file's text is quoted so that it stays text.
# hadolint global ignore=DL3002,DL3003,DL3008,DL3041,DL3009,DL3013,DL3059,SC2016

# Compilers, which every component starts from.
FROM nvidia/cuda:12.8.1-cudnn-devel-ubuntu24.04 AS base.toolchain
USER 0
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        bzip2 \
        ccache \
        dpkg-dev \
        file \
        findutils \
        g++ \
        gcc \
        gzip \
        libc6-dev \
        make \
        patch \
        perl \
        pkg-config \
        tar \
        unzip \
        xz-utils && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
COPY <<'EOF' /hpcbuild/step.sh
# shellcheck shell=sh disable=SC2034
# Each build step starts by reading this file.
NL='
'

# Prints each limit on this step's cgroup and those above it, of cgroups v1 and v2.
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

# The builder has a slot for each core that its memory can feed, and a large job takes several.
# These numbers stay out of the text, so that machines of any size share one cache.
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
JOBS=$((${HPCBUILD_SLOTS% *} / ${HPCBUILD_SLOTS#* }))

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
for name in one-job all-jobs compile via-libtool; do ln -sf ../launch.pl /hpcbuild/launch/$name; done
for name in cc c++ gcc g++ gfortran "$(uname -m)-linux-gnu-gcc" "$(uname -m)-linux-gnu-g++"; do
  if command -v "$name" >/dev/null; then ln -sf ../launch.pl "/hpcbuild/launch/$name"; fi
done
PLAIN_PATH=$PATH PATH=/hpcbuild/launch:$PATH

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
trap '[ $? = 0 ] || { show_logs; echo "hpcbuild: jobs: $JOBS"; } >&2' EXIT
EOF

COPY --chmod=755 <<'EOF' /hpcbuild/launch.pl
#!/usr/bin/perl
# Stands before each compiler. In Perl, which every toolchain has, and which starts in a millisecond.
use strict;
my ($slots, $weight) = split ' ', $ENV{HPCBUILD_SLOTS} || '1 1';
my $held = $ENV{HPCBUILD_HELD};

sub become { exec { $_[0] } @_; die "cannot run $_[0]: $!\n" }
sub run { system { $_[0] } @_; $? & 127 ? 128 + ($? & 127) : $? >> 8 }
sub text_of { local (@ARGV, $/) = @_; scalar <> }
sub pause { select undef, undef, undef, $_[0] }

# A slot is a locked file that all stages see, so one that is killed gives its slots back.
my %mine;
sub lock_file { local $^F = 9999; open my $file, '>>', $_[0] or die "$!\n"; $file }
sub slot { lock_file("$ENV{HPCBUILD_POOL}/$_[0]") }
sub take_free {
  for my $number (grep { !$mine{$_} } 1 .. $slots) {
    last if keys %mine >= $_[0];
    my $file = slot($number);
    $mine{$number} = $file if flock $file, 6;
  }
  keys %mine >= $_[0];
}
# A step is queued while its jobs wait and none of them has a slot. That goes to the step's own log, and not to
# stderr, which configure scripts read and ccache stores.
sub report { open my $log, '>>', $ENV{HPCBUILD_LOG} or return; print $log "hpcbuild: $_[0] job slots\n" }
my $active;
sub wait_for_slots {
  my $waiting = 1;
  local $SIG{ALRM} = sub {
    return if !$waiting;  # an alarm that is set now would outlive exec, and kill the compiler
    my $idle = lock_file('/hpcbuild/launch/.active');
    report('waiting for') if flock $idle, 6 and mkdir '/hpcbuild/launch/.queued';
    alarm 1;
  };
  alarm 1;
  my $turn = slot('turn');
  1 while !flock($turn, 2) && $! == 4;  # EINTR
  pause(0.004) until take_free($_[0]);
  $waiting = 0;
  alarm 0;
  close $turn;
  flock $active = lock_file('/hpcbuild/launch/.active'), 1;
  report('got') if rmdir '/hpcbuild/launch/.queued';
}
sub with_slots {
  my ($count, @command) = @_;
  become(@command) if $held;
  wait_for_slots($count);
  if ($command[0] =~ /nvcc$/ && (my $sms = () = "@command" =~ /arch=compute_/g) > 1) {
    pause(0.2);  # other files come first; slots that are still free then compile its SMs side by side
    take_free($sms * $weight);
    $ENV{NVCC_APPEND_FLAGS} .= ' --threads=' . int(keys(%mine) / $weight);
  }
  $ENV{HPCBUILD_HELD} = 1;
  become(@command);
}

sub compile {
  my $line = " @_ ";
  $ENV{PATH} = join ':', grep { $_ ne '/hpcbuild/launch' } split /:/, $ENV{PATH};
  become(@_) if $line =~ /conftest|cmTC_|CompilerId|tmpxft_/;  # small, and never the same twice
  my @sources = grep { /\.(c|cc|cpp|cxx|cu)$/ && -f } @_;
  # The cache needs the full list of headers, and the compiler's own programs. LTO would record its assembler flag.
  with_slots($weight, @_)
    if !$ENV{CCACHE_DIR} || @sources != 1 || $line !~ / -d?c / || $line =~ / -(MM? |Wp,-M|B|wrapper |flto)/;
  become('/hpcbuild/compiler-cache.pl', @_);
}

# To compile one object for a shared library, libtool only adds its pic_flag, and takes longer than the compiler.
# A project may add to that flag: UCX loads no module without its own.
sub libtool {
  my ($script, @words) = @_;
  my $text = text_of($script);
  my ($mode) = grep { $words[$_] eq '--mode=compile' } 0 .. $#words;
  my ($output) = grep { $words[$_ - 1] eq '-o' } 1 .. $#words;
  my ($folder, $name) = $output ? $words[$output] =~ m{^(.*/|)([\w.+-]+)\.lo$} : ();
  my %section = ('--tag=CC' => 'CONFIG', '--tag=CXX' => 'TAG CONFIG: CXX');
  my ($section) = map { $section{$_} || () } @words;
  my ($pic) = $section ? $text =~ /^# ### BEGIN LIBTOOL $section\n.*?^pic_flag="(.*?)"$/ms : ();
  become($text =~ /_G_HAVE_PLUSEQ_OP/ ? 'sh' : 'bash', @_)  # only one that tests for += can do without bash
    if !defined $mode || !$name || $words[$mode + 1] !~ /^(gcc|g\+\+|cc|c\+\+)$/ || $pic !~ /^[\w =-]+$/
    || $text !~ /^build_old_libs=no$/m || $text !~ /^pic_mode=(default|yes)$/m
    || grep { /^-(static|shared|prefer-|no-suppress|Xcompiler|Wc,|f?pie|fPIE|-tag=disable)/ } @words;
  mkdir "$folder.libs";
  unlink $words[$output];
  $words[$output] = "$folder.libs/$name.o";
  my $status = run(@words[$mode + 1 .. $#words], split ' ', $pic);
  exit $status if $status;
  open my $object, '>', "$folder$name.lo" or die "$!\n";
  print $object "# Generated by hpcbuild for libtool\npic_object='.libs/$name.o'\nnon_pic_object=none\n";
}

my $role = $0 =~ s{.*/}{}r;
if    ($role eq 'one-job')  { with_slots($weight, @ARGV) }
elsif ($role eq 'all-jobs') { with_slots($slots, @ARGV) }
elsif ($role eq 'compile')  { compile(@ARGV) }
elsif ($role eq 'via-libtool') { libtool(@ARGV) }
else  { compile($role, @ARGV) }
EOF

COPY --chmod=755 <<'EOF' /hpcbuild/compiler-cache.pl
#!/usr/bin/perl
# Compiles one file through ccache, which by itself checks only the files that the preprocessor opened last time.
# - The preprocessor always runs, and its output is part of the key. That covers every file it searched or tested for.
# - An object is not stored if the assembler read a file, as it does for .incbin.
use strict;
my $is_miss = exists $ENV{HPCBUILD_SCRATCH};  # ccache runs this script again, as the compiler's prefix
my @command = @ARGV;
my $is_nvcc = $command[0] =~ /nvcc$/;
my $scratch = $ENV{HPCBUILD_SCRATCH} // "/hpcbuild/launch/scratch.$$";

sub succeeds { system({ $_[0] } @_) == 0 }
sub text_of { local $/; open my $file, '<', $_[0] or return; scalar <$file> }

sub preprocess {
  my @words = @command[grep { $command[$_] !~ /^-o(?!ptf|dir)/ && $command[$_ - 1] ne '-o' } 0 .. $#command];
  return succeeds(@words, '-E', '-fpch-preprocess', '-o', "$scratch/preprocessed") if !$is_nvcc;
  # nvcc -E shows only one of its passes. It has one for the host and one for each SM, and --dryrun lists them.
  succeeds(@command, '--dryrun') or return;
  my $listing = text_of("$scratch/stderr");
  local $ENV{PATH} = ($listing =~ /^#\$ PATH=(.*)$/m)[0] || $ENV{PATH};
  my @passes = $listing =~ /^#\$ (.* -E .*) -o "[^"]*" *$/mg or return;
  succeeds('sh', '-ec', join "\n", map { "$_ -fpch-preprocess >>$scratch/preprocessed" } @passes);
}

sub compile_with_cache {
  preprocess() or return;
  return if index(text_of("$scratch/preprocessed"), '#pragma GCC pch_preprocess') >= 0;
  local @ENV{qw(HPCBUILD_SCRATCH CCACHE_EXTRAFILES CCACHE_PREFIX)} = ($scratch, "$scratch/preprocessed", $0);
  local $ENV{CCACHE_NAMESPACE} = join ' ', @ENV{qw(CCACHE_NAMESPACE NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS NVCC_CCBIN)};
  my @dependencies = grep({ /^-MM?D$/ } @command) ? () : ('-MD', '-MF', "$scratch/headers.d");
  open STDERR, '>', "$scratch/stderr";
  succeeds('ccache', (map { $_ eq '-MMD' ? '-MD' : $_ } @command), @dependencies);
}

# ccache stores nothing if this fails.
sub compile_on_miss {
  my @flags = ('-Xassembler', "--MD=$scratch/assembler.d");
  succeeds('/hpcbuild/launch/one-job', @command, $is_nvcc ? '-Xcompiler=' . join(',', @flags) : @flags) or return;
  my (undef, @inputs) = split /(?<!\\)\s+|\s*\\\n\s*/, text_of("$scratch/assembler.d") // return;
  # It also lists its own input, which is gone by now, and the source's name, which may include no folder.
  my %is_source = map { join(' ', (stat)[0, 1]) => 1 } grep { /\.(c|cc|cpp|cxx|cu)$/ } @command;
  !grep { /[\\\$]/ || -e && !$is_source{ join ' ', (stat)[0, 1] } } @inputs;
}

exit !compile_on_miss() if $is_miss;
mkdir $scratch;
open my $stderr, '>&', \*STDERR;
open STDERR, '>', "$scratch/stderr";
my $is_compiled = compile_with_cache();
open STDERR, '>&', $stderr;
print STDERR text_of("$scratch/stderr") if $is_compiled;
unlink glob "$scratch/*";
rmdir $scratch;
exit if $is_compiled;
exec '/hpcbuild/launch/one-job', @command;  # it cannot be cached, or it has an error, which this reports
EOF

COPY <<'EOF' /hpcbuild/unpack.sh
# shellcheck shell=sh
# Usage: unpack.sh tar|zip ARCHIVE FOLDER. A lone top folder in the archive becomes FOLDER.
set -eu
mkdir -p "$3.new"
if [ "$1" = zip ]; then unzip -q "$2" -d "$3.new"; else tar --no-same-owner -xf "$2" -C "$3.new"; fi
top=$3.new/$(ls -A "$3.new")
if [ -d "$top" ] && [ ! -L "$top" ]; then mv "$top" "$3" && rm -rf "$3.new"; else mv "$3.new" "$3"; fi
EOF

COPY <<'EOF' /hpcbuild/runtime/runtime.sh
# shellcheck shell=sh
# Cuts the devel stage down to what the runtime stage needs.
set -eu
libraries=/hpcbuild/runtime/libraries
soname() { sed 's/\(\.so\.[0-9]*\).*/\1/'; }
case $1 in
  trim) # FOLDER [GLOB...]: remove what only a build needs
    cd "$2"
    shift 2
    # shellcheck disable=SC2048,SC2086 # the globs are expanded here
    rm -rf include lib*/cmake lib*/pkgconfig share/aclocal share/doc share/man $*
    find . ! -type d -regextype posix-extended -regex '.*\.(a|la|h|hh|hpp|cuh|inl|c|cc|cpp|cu|pxd|pyx)' -delete
    ;;
  strip) # FOLDER: remove debug information, and keep the symbols that backtraces name
    find "$2" -type f \( -perm /111 -o -name '*.so*' \) -exec strip --strip-debug {} + 2>/dev/null || true
    ;;
  gather) # SUPPLIERS GLOBS FOLDER...: the libraries in GLOBS, and those in SUPPLIERS that they or the folders link
    suppliers=$(for folder in $2; do readlink -f "$folder" || true; done)
    # shellcheck disable=SC2086 # the globs are expanded here
    ls -d $3 /dev/null 2>/dev/null >/hpcbuild/loaded || true
    shift 3
    mkdir -p $libraries
    find "$@" /dev/null -type f \( -perm /111 -o -name '*.so*' \) | cat - /hpcbuild/loaded |
      xargs -d '\n' ldd 2>/dev/null | awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u |
      while read -r path; do
        for folder in $suppliers; do case $(readlink -f "$path") in "$folder"/*) echo "$path" ;; esac; done
      done | cat - /hpcbuild/loaded | while read -r path; do
        [ -f "$path" ] || continue
        real=$(readlink -f "$path")
        [ -e "$libraries/${real##*/}" ] || cp "$real" $libraries
        [ "${path##*/}" = "${real##*/}" ] || ln -sf "${real##*/}" "$libraries/${path##*/}"
      done
    ;;
  supply) # FOLDER: put there the gathered libraries that this base lacks
    mkdir -p "$2"
    present=$({ ldconfig -p | awk '{ print $1 }' && ls "$2/"; } | soname)
    for path in "$libraries"/*; do
      [ -e "$path" ] || continue
      echo "$present" | grep -qxF "$(basename "$(readlink -f "$path")" | soname)" || cp -P "$path" "$2/"
    done
    ;;
esac
EOF

RUN --network=none \
    case "$(/usr/local/cuda/bin/nvcc --version)" in *'release 12.8,'*) true ;; *) false ;; esac || { echo 'hpcbuild: error: the base has no nvcc 12.8. Correct base.cuda'; false; }

# The pip client, for sources.
FROM base.toolchain AS base.pip
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        ca-certificates \
        python3-dev \
        python3-pip && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV NETRC="/run/secrets/netrc" \
    PIP_CONFIG_FILE="/run/secrets/pip.conf" \
    PIP_NO_CACHE_DIR="1"
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 -m pip install --target=/hpcbuild/tools pip

# The git client, for sources.
FROM base.toolchain AS base.git
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        ca-certificates \
        git && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb

# Fetch PyPI's cmake 3.31.10
FROM base.pip AS cmake.source
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --only-binary=:all: \
        --dest=/source \
        cmake==3.31.10 && \
    mv /source/* /source/package && \
    sha256sum /source/package >/source.sum && \
    grep ^2f766bb46367e5e0559fa33184653754bce044583a06014dcaebf8e6dff8a1f1 /source.sum

# What cmake is built with.
FROM base.toolchain AS cmake.setup
RUN --network=none --mount=from=cmake.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/cmake && \
    sh /hpcbuild/unpack.sh zip /hpcbuild/in/package /hpcbuild/src/cmake
WORKDIR /hpcbuild/src/cmake

# cmake 3.31.10: The CMake build system
FROM cmake.setup AS cmake
RUN --network=none --mount=type=secret,id=jobs --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    chmod +x cmake/data/bin/* && \
    cp -a cmake/data/bin cmake/data/share /usr/local/cmake/

# Fetch Makefile, probe.h, kernel.cu, nccl.cu
FROM scratch AS probe.source
COPY <<'EOF' /source/Makefile
PROGRAMS = probe-kernel
NVCC = nvcc

all: $(PROGRAMS)

probe-mpi: LIBRARIES = $(shell mpicc --showme:incdirs | sed 's/[^ ]*/-I&/g') \
  $(shell mpicc --showme:libdirs | sed 's/[^ ]*/-L&/g') -lmpi
probe-nccl: LIBRARIES = -lnccl

probe-%: %.cu probe.h
	$(NVCC) -O2 -cudart shared $(NVCC_GENCODE) $< -o $@ $(LIBRARIES)

install: all
	install -D -t $(PREFIX)/bin $(PROGRAMS)
EOF

COPY <<'EOF' /source/probe.h
// What the probe programs share: a kernel with a known result, and clear failures.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int COUNT = 1 << 20;

#define FAIL(...) (fprintf(stderr, "error: " __VA_ARGS__), fputc('\n', stderr), exit(1))
#define CUDA(call) \
  if (cudaError_t status = (call)) FAIL("%s: %s", #call, cudaGetErrorString(status))

__host__ __device__ inline int pattern(int index, int seed) { return index % 1009 * 7 + seed; }

__global__ void fill(int *values, int seed) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  values[index] = pattern(index, seed);
}

inline int count_gpus() {
  int driver = 0, count = 0;
  cudaDriverGetVersion(&driver);
  if (!driver) FAIL("no NVIDIA driver here. Start the container with its GPUs attached");
  CUDA(cudaGetDeviceCount(&count));
  return count;
}

// A buffer on the current GPU, filled by the kernel.
inline int *filled(int seed) {
  int *values;
  CUDA(cudaMalloc(&values, COUNT * sizeof(int)));
  fill<<<COUNT / 256, 256>>>(values, seed);
  CUDA(cudaGetLastError());
  CUDA(cudaDeviceSynchronize());
  return values;
}

// Every value must be the sum of the patterns for seeds first to last.
inline void verify(const int *values, int first, int last) {
  std::vector<int> copy(COUNT);
  CUDA(cudaMemcpy(copy.data(), values, COUNT * sizeof(int), cudaMemcpyDeviceToHost));
  for (int index = 0; index < COUNT; index++) {
    int expected = 0;
    for (int seed = first; seed <= last; seed++) expected += pattern(index, seed);
    if (copy[index] != expected) FAIL("wrong result at %d: %d, not %d", index, copy[index], expected);
  }
}
EOF

COPY <<'EOF' /source/kernel.cu
// Runs the kernel on every visible GPU. With --version, only shows that the program loads.
#include <cstring>

#include "probe.h"

int main(int argc, char **argv) {
  if (argc > 1 && !strcmp(argv[1], "--version")) {
    printf("probe, built with CUDA %d.%d\n", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    return 0;
  }
  int gpus = count_gpus();
  for (int gpu = 0; gpu < gpus; gpu++) {
    CUDA(cudaSetDevice(gpu));
    verify(filled(gpu + 1), gpu + 1, gpu + 1);
  }
  printf("kernel ok on %d GPU(s)\n", gpus);
}
EOF

COPY <<'EOF' /source/nccl.cu
// An NCCL allreduce with one rank for each visible GPU.
#include <nccl.h>

#include "probe.h"

#define NCCL(call) \
  if (ncclResult_t status = (call)) FAIL("%s: %s", #call, ncclGetErrorString(status))

int main() {
  int gpus = count_gpus();
  std::vector<ncclComm_t> ranks(gpus);
  std::vector<int *> sent(gpus), sums(gpus);
  for (int gpu = 0; gpu < gpus; gpu++) {
    CUDA(cudaSetDevice(gpu));
    sent[gpu] = filled(gpu + 1);
    sums[gpu] = filled(0);
  }
  NCCL(ncclCommInitAll(ranks.data(), gpus, nullptr));
  NCCL(ncclGroupStart());
  for (int gpu = 0; gpu < gpus; gpu++)
    NCCL(ncclAllReduce(sent[gpu], sums[gpu], COUNT, ncclInt, ncclSum, ranks[gpu], nullptr));
  NCCL(ncclGroupEnd());
  for (int gpu = 0; gpu < gpus; gpu++) {
    CUDA(cudaSetDevice(gpu));
    CUDA(cudaDeviceSynchronize());
    verify(sums[gpu], 1, gpus);
  }
  for (ncclComm_t rank : ranks) NCCL(ncclCommDestroy(rank));
  printf("allreduce ok over %d rank(s)\n", gpus);
}
EOF

# What probe is built with.
FROM base.toolchain AS probe.setup
ENV LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/cuda/bin${PATH:+:$PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=probe.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/probe && \
    mkdir -p /hpcbuild/src/probe && \
    cp -a /hpcbuild/in/. /hpcbuild/src/probe
WORKDIR /hpcbuild/src/probe

# probe 1, for SM 75,80,90,100: Small programs that prove the image on a GPU
FROM probe.setup AS probe
RUN --network=none --mount=type=secret,id=jobs --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    all-jobs make \
        -j"$JOBS" \
        PREFIX=/usr/local/probe \
        'PROGRAMS=probe-kernel probe-nccl' \
        'NVCC_GENCODE=-gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_100,code=sm_100 -gencode=arch=compute_100,code=compute_100' && \
    make install \
        PREFIX=/usr/local/probe \
        'PROGRAMS=probe-kernel probe-nccl' \
        'NVCC_GENCODE=-gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_100,code=sm_100 -gencode=arch=compute_100,code=compute_100'

# Fetch https://github.com/NVIDIA-Merlin/HugeCTR.git at v25.03.00
FROM base.git AS hugectr.source
RUN git init -q /source && \
    git -C /source remote add origin https://github.com/NVIDIA-Merlin/HugeCTR.git && \
    git -C /source fetch --depth=1 origin v25.03.00 && \
    git -C /source checkout -q FETCH_HEAD && \
    git -C /source submodule update --init --recursive && \
    find /source -name .git -prune -exec rm -rf {} +

# Fetch https://github.com/pybind/pybind11.git at v2.13.6
FROM base.git AS hugectr.source.pybind11
RUN git init -q /source && \
    git -C /source remote add origin https://github.com/pybind/pybind11.git && \
    git -C /source fetch --depth=1 origin v2.13.6 && \
    git -C /source checkout -q FETCH_HEAD && \
    git -C /source submodule update --init --recursive && \
    find /source -name .git -prune -exec rm -rf {} +

# What hugectr is built with.
FROM base.toolchain AS hugectr.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        libaio-dev \
        libaio1t64 \
        libboost-serialization-dev \
        libnuma-dev \
        libnuma1 \
        libpython3.12 \
        libtbb-dev \
        libtbb12 \
        python3 \
        python3-dev \
        zlib1g && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/cuda/bin:/usr/local/cmake/bin${PATH:+:$PATH}" \
    HPCBUILD_JOB_MIB="3072" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=hugectr.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/hugectr && \
    mkdir -p /hpcbuild/src/hugectr && \
    cp -a /hpcbuild/in/. /hpcbuild/src/hugectr && \
    rm -f /hpcbuild/src/hugectr/.hpcbuild-pins
RUN --network=none --mount=from=hugectr.source.pybind11,source=/source,target=/hpcbuild/in.pybind11 \
    mkdir -p /hpcbuild/src/hugectr.pybind11 && \
    cp -a /hpcbuild/in.pybind11/. /hpcbuild/src/hugectr.pybind11 && \
    rm -f /hpcbuild/src/hugectr.pybind11/.hpcbuild-pins
WORKDIR /hpcbuild/src/hugectr

# hugectr 25.03, for SM 75,80,90,100: Training for recommender models
FROM hugectr.setup AS hugectr
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    mkdir /hpcbuild/stubs && \
    ln -s /usr/local/cuda/lib64/stubs/libcuda.so /hpcbuild/stubs/libcuda.so.1
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    export PYTHON_VERSION=3.12 && \
    export LDFLAGS=-Wl,-rpath-link,/hpcbuild/stubs && \
    cmake \
        -S. \
        -B/hpcbuild/build \
        -DCMAKE_INSTALL_LIBDIR=lib \
        -DCMAKE_BUILD_TYPE=Release \
        '-DSM=75;80;90;100' \
        -DENABLE_MULTINODES=OFF \
        -DCMAKE_INSTALL_PREFIX=/usr/local \
        -DDISABLE_CUDF=ON \
        -DCLANGFORMAT=OFF \
        -DFETCHCONTENT_SOURCE_DIR_PYBIND11_SOURCES=/hpcbuild/src/hugectr.pybind11 && \
    cmake --build /hpcbuild/build --parallel "$JOBS" && \
    cmake --install /hpcbuild/build
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    chmod -R +x /usr/local/hugectr/bin /usr/local/hugectr/lib && \
    mkdir -p /usr/local/hugectr/share && \
    cp -a samples /usr/local/hugectr/share/

# What the base holds, so that the audit can tell it apart.
FROM nvidia/cuda:12.8.1-cudnn-runtime-ubuntu24.04 AS base.listing
USER 0
RUN --network=none \
    mkdir -p /usr/local/share/hpcbuild/base && \
    echo "${LD_LIBRARY_PATH-}" >/usr/local/share/hpcbuild/base/library-path && \
    { find / -xdev ! -type d \( -perm /111 -o -name '*.so*' -o -name '*.conf' \) \
        -printf '%s %Ts %p\n' >/usr/local/share/hpcbuild/base/files || true; }

# The OS packages and environment of every component.
FROM base.toolchain AS devel.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        libaio-dev \
        libaio1t64 \
        libboost-serialization-dev \
        libnuma-dev \
        libnuma1 \
        libpython3.12 \
        libtbb-dev \
        libtbb12 \
        python3 \
        python3-dev \
        zlib1g && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
RUN --network=none \
    mkdir -p /usr/local/share/hpcbuild/build && \
    if [ -f /var/lib/dpkg/status ]; then dpkg-query -W -f '${Package} ${Version}\n'; else rpm -qa --qf '%{NAME} %{EVR}\n'; fi >/usr/local/share/hpcbuild/build/packages
ENV LD_LIBRARY_PATH="/usr/local/hugectr/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/hugectr/bin:/usr/local/probe/bin:/usr/local/cuda/bin:/usr/local/cmake/bin${PATH:+:$PATH}" \
    PYTHONPATH="/usr/local/hugectr/lib${PYTHONPATH:+:$PYTHONPATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"

# Every component, with compilers and headers.
FROM devel.setup AS devel
COPY --link --from=cmake /usr/local/cmake /usr/local/cmake
COPY --link --from=probe /usr/local/probe /usr/local/probe
COPY --link --from=hugectr /usr/local/hugectr /usr/local/hugectr

# probe, less all that only a build needs.
FROM probe AS probe.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/probe

# hugectr, less all that only a build needs.
FROM hugectr AS hugectr.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/hugectr 'bin/*_test'

# The libraries that they load.
FROM devel.setup AS runtime.files
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=probe.runtime,source=/usr/local/probe,target=/usr/local/probe \
    --mount=from=hugectr.runtime,source=/usr/local/hugectr,target=/usr/local/hugectr \
    sh /hpcbuild/runtime/runtime.sh gather \
        /usr/local/cuda/lib64 \
        '/usr/lib/*/libnccl.so.* /usr/lib64/libnccl.so.* /usr/lib/*/libcudnn*.so.* /usr/lib64/libcudnn*.so.* /usr/local/cuda/lib64/libcublas*.so.* /usr/local/cuda/lib64/libnvrtc.so.* /usr/local/cuda/lib64/libnvrtc-builtins.so.*' \
        /usr/local/probe \
        /usr/local/hugectr
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=probe.runtime,source=/usr/local/probe,target=/usr/local/probe \
    --mount=from=hugectr.runtime,source=/usr/local/hugectr,target=/usr/local/hugectr \
    mkdir -p /usr/local/share/hpcbuild/stubs && \
    cp /usr/local/cuda/lib64/stubs/libcuda.so /usr/local/share/hpcbuild/stubs/libcuda.so.1 && \
    cp /usr/local/cuda/lib64/stubs/libnvidia-ml.so /usr/local/share/hpcbuild/stubs/libnvidia-ml.so.1

# The image to run.
FROM nvidia/cuda:12.8.1-cudnn-runtime-ubuntu24.04 AS runtime
USER 0
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        libaio1t64 \
        libgomp1 \
        libnuma1 \
        libpython3.12 \
        libstdc++6 \
        libtbb12 \
        python3 \
        zlib1g && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
RUN --network=none --mount=from=runtime.files,source=/hpcbuild/runtime,target=/hpcbuild/runtime \
    sh /hpcbuild/runtime/runtime.sh supply /usr/local/cuda/lib64
COPY --link --from=runtime.files /usr/local/share/hpcbuild/stubs /usr/local/share/hpcbuild/stubs
COPY --link --from=runtime.files /usr/local/share/hpcbuild/build /usr/local/share/hpcbuild/build
COPY --link --from=probe.runtime /usr/local/probe /usr/local/probe
COPY --link --from=hugectr.runtime /usr/local/hugectr /usr/local/hugectr
ENV LD_LIBRARY_PATH="/usr/local/hugectr/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/hugectr/bin:/usr/local/probe/bin:/usr/local/cuda/bin${PATH:+:$PATH}" \
    PYTHONPATH="/usr/local/hugectr/lib${PYTHONPATH:+:$PYTHONPATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
COPY <<'EOF' /etc/ld.so.conf.d/00-hpcbuild.conf
/usr/local/hugectr/lib
/usr/local/cuda/lib64
EOF

RUN --network=none ldconfig
COPY --from=base.listing /usr/local/share/hpcbuild/base /usr/local/share/hpcbuild/base
COPY --chmod=755 <<'EOF' /usr/local/bin/hpcbuild
#!/bin/sh
# `hpcbuild test --here`, for an image that has no hpcbuild of its own. It runs the checks in image.json.
# shellcheck disable=SC2034,SC2154,SC2317,SC2329 # the manifest's lines set and call these
folder=$(cd "${0%/*}/../share/hpcbuild" && pwd)
case $* in
  'test --here' | 'test --here --require-gpu' | 'test --require-gpu --here') ;;
  *) echo "error: this hpcbuild only does: test --here [--require-gpu]. Install the whole one for more." >&2 && exit 2 ;;
esac
gpus=$(timeout 30 nvidia-smi --query-gpu=name,compute_cap --format=csv,noheader 2>/dev/null | grep ', *[0-9]*\.[0-9]$')
case ${gpus:+some}$* in
  test*--require-gpu*) echo "error: --require-gpu was given, and there is no GPU" >&2 && exit 3 ;;
esac
rmdir "$(mktemp -d 2>/dev/null)" 2>/dev/null || export TMPDIR=/dev/shm
obstacle=$([ -n "$gpus" ] || echo "there is no GPU") passed=0 failed=0 skipped=0

report() { # STATUS NAME DETAIL
  eval "$1=\$(($1 + 1))"
  printf '%-7s %s%s\n' "$1" "$2" "${3:+: $3}"
}
compare() {
  [ -n "$gpus" ] && [ -n "$native_on" ] || return 0
  misfit=$(echo "$gpus" | awk -F ', *' -v native=" $native_on " -v jit="${jit_from:-9999}" '
    { sm = $NF; sub(/\./, "", sm) } !index(native, " " sm " ") && sm + 0 < jit + 0 { print $1 " is SM " sm; exit }')
  [ -z "$misfit" ] || obstacle="the image has no code for this GPU"
  report "$([ -z "$misfit" ] && echo passed || echo failed)" "GPU against the image's SM list" "$misfit"
}
check() { # NAME RUN GPU STUB SECONDS, then +TEXT that the output must have, and -TEXT that it must not
  [ -z "$3" ] || [ -z "$obstacle" ] || { report skipped "$1" "$obstacle" && return; }
  name=$1 lent=$([ -z "$4" ] || [ -n "$gpus" ] || echo "$folder/stubs")
  output=$(
    [ -z "$lent" ] || export LD_LIBRARY_PATH="$lent${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    timeout -k 5 "$5" /bin/sh -c "$2" 2>&1 </dev/null
    status=$? && echo . && exit $status
  )
  status=$? output=${output%.}
  case $status in 0) fault= ;; 124) fault="no result in $5 seconds" ;; *) fault="exit status $status" ;; esac
  shift 5
  for rule; do
    case $output in *"${rule#?}"*) wrong=- how=has ;; *) wrong=+ how=lacks ;; esac
    case $rule in "$wrong"*) fault=${fault:-"the output $how '${rule#?}'"} ;; esac
  done
  [ -n "$fault" ] || { report passed "$name" "${lent:+with the driver stub}" && return; }
  report failed "$name" "$fault"
  printf '%s\n' "$output" | tail -n 15 | sed 's/^/        /'
}

# The manifest has one check a line. Each becomes a call, with every JSON text as one quoted word.
calls=$(awk '
  function word(json,  at, sign, text) {
    for (at = 2; at < length(json); at++) {
      sign = substr(json, at, 1)
      if (sign == "\\" && (sign = substr(json, ++at, 1)) == "u") {
        sign = sprintf("%c", substr(json, at + 3, 1) * 16 + index("123456789abcdef", substr(json, at + 4, 1)))
        at += 4
      } else if (sign ~ /[bfnrt]/ && escaped(json, at)) sign = substr("\b\f\n\r\t", index("bfnrt", sign), 1)
      text = text (sign == "\047" ? "\047\\\047\047" : sign)
    }
    return "\047" text "\047"
  }
  function escaped(json, at) { return match(substr(json, 1, at - 1), /\\+$/) && RLENGTH % 2 }
  /^  "(native_on|jit_from)"/ { name = $1; gsub(/[":]/, "", name); gsub(/[^0-9 ]/, ""); $1 = $1; print name "=\"" $0 "\"" }
  /^  "workdir"/ { sub(/^[^:]*: /, ""); sub(/,$/, ""); print "cd " word($0) " || exit"; next }
  /^  "/ { in_checks = /^  "checks"/; if (in_checks) print "compare" }
  in_checks && /^    [{]/ {
    split("", value); value["run"] = value["gpu"] = value["driver_stub"] = "\"\""; value["timeout"] = 120; rules = ""
    for (rest = $0; match(rest, /"([^"\\]|\\.)*"|true|[0-9]+/); ) {
      token = substr(rest, RSTART, RLENGTH); rest = substr(rest, RSTART + RLENGTH)
      if (rest ~ /^:/) key = substr(token, 2, length(token) - 2)
      else if (key == "expect" || key == "reject") rules = rules (key == "expect" ? " +" : " -") word(token)
      else value[key] = token ~ /^"/ ? word(token) : token
    }
    print "check", value["name"], value["run"], value["gpu"], value["driver_stub"], value["timeout"] rules
  }' "$folder/image.json") || exit 2
eval "$calls"
echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" = 0 ]
EOF

COPY <<'EOF' /usr/local/share/hpcbuild/image.json
{
  "schema": 1,
  "name": "hugectr-25.03",
  "stage": "runtime",
  "cuda": "12.8",
  "fabrics": [],
  "sm": ["75", "80", "90", "100"],
  "native_on": [75, 80, 86, 88, 89, 90, 100, 103, 107],
  "jit_from": null,
  "components": [
    {"name": "cmake", "version": "3.31.10", "prefix": "/usr/local/cmake", "license": "BSD-3-Clause"},
    {"name": "cuda", "version": "12.8", "prefix": "/usr/local/cuda", "license": "LicenseRef-NVIDIA-CUDA-EULA", "in_base": true},
    {"name": "cuda-libs", "version": "", "prefix": "/usr/local/cuda", "license": "LicenseRef-NVIDIA-CUDA-EULA", "needs": ["cuda"], "in_base": true},
    {"name": "nccl", "version": "2.25.1", "prefix": "/usr", "license": "BSD-3-Clause", "needs": ["cuda"], "in_base": true},
    {"name": "cudnn", "version": "9", "prefix": "/usr", "license": "LicenseRef-NVIDIA-cuDNN-SLA", "needs": ["cuda-libs"], "in_base": true},
    {"name": "probe", "version": "1", "prefix": "/usr/local/probe", "needs": ["cuda", "nccl"], "device_code": true, "ptx": true},
    {"name": "hugectr", "version": "25.03", "prefix": "/usr/local/hugectr", "license": "Apache-2.0", "needs": ["cmake", "cuda", "cuda-libs", "cudnn", "nccl"], "device_code": true, "ptx": false}
  ],
  "checks": [
    {"name": "nccl: libnccl.so.2 loads", "run": "LD_PRELOAD=libnccl.so.2 cat /proc/self/maps", "expect": ["/libnccl.so.2"], "reject": ["cannot be preloaded"]},
    {"name": "cudnn: libcudnn.so.9 loads", "run": "LD_PRELOAD=libcudnn.so.9 cat /proc/self/maps", "expect": ["/libcudnn.so.9"], "reject": ["cannot be preloaded"]},
    {"name": "probe: loads", "run": "probe-kernel --version", "expect": ["built with CUDA 12.8"]},
    {"name": "probe: kernel on every GPU", "run": "probe-kernel", "expect": ["kernel ok on"], "gpu": true},
    {"name": "probe: NCCL allreduce", "run": "probe-nccl", "expect": ["allreduce ok over"], "gpu": true},
    {"name": "hugectr: imports", "run": "cd / && python3 -c 'import hugectr; print(hugectr.__doc__)'", "expect": ["hugectr python interface"], "driver_stub": true}
  ],
  "waivers": [
    {"rule": "partial-sm", "path": "/usr/*/libcudnn*", "reason": "cuDNN picks its kernels by GPU"}
  ]
}
EOF

LABEL hpcbuild.components="cmake=3.31.10,cuda=12.8,cuda-libs,cudnn=9,hugectr=25.03,nccl=2.25.1,probe=1" \
    hpcbuild.cuda="12.8" \
    hpcbuild.schema="1" \
    hpcbuild.sm="75,80,90,100" \
    hpcbuild.stage="runtime" \
    org.opencontainers.image.base.name="nvidia/cuda:12.8.1-cudnn-runtime-ubuntu24.04" \
    org.opencontainers.image.description="HugeCTR 25.03, its last release, for one node and without Parquet input" \
    org.opencontainers.image.title="hugectr-25.03"
