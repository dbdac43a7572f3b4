# hugectr-2.3: ubuntu18.04, linux/amd64, CUDA 11.0, SM 60,61,70,75,80.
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
FROM nvidia/cuda:11.0.3-cudnn8-devel-ubuntu18.04 AS base.toolchain
USER 0
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        bzip2 \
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
    case "$(/usr/local/cuda/bin/nvcc --version)" in *'release 11.0,'*) true ;; *) false ;; esac || { echo 'hpcbuild: error: the base has no nvcc 11.0. Correct base.cuda'; false; }

# Fetch https://cmake.org/files/v3.17/cmake-3.17.0-Linux-x86_64.tar.gz
FROM scratch AS cmake.source

# What cmake is built with.
FROM base.toolchain AS cmake.setup
COPY <<'EOF' /hpcbuild/share.sh
# shellcheck shell=sh
# Keeps apart the files of components whose prefix holds other files too.
set -eu
list() { find "$1" ! -type d -printf '%C@ %p\n' | LC_ALL=C sort; }
case $1 in
  before) # PREFIX
    mkdir -p "$2"
    list "$2" >/hpcbuild/before
    ;;
  collect) # PREFIX NAME: copy what was written since then to /hpcbuild/out/NAME
    out=/hpcbuild/out/$3
    mkdir -p "$out/share/hpcbuild"
    list "$2" | LC_ALL=C comm -13 /hpcbuild/before - | cut -d ' ' -f 2- >"$out/share/hpcbuild/$3.files"
    cut -c "$((${#2} + 2))-" "$out/share/hpcbuild/$3.files" | tar -C "$2" --verbatim-files-from -cT - | tar -C "$out" -x
    ;;
  compare) # LIST...
    shift
    awk '{ name = FILENAME; gsub(/.*\/|\.files$/, "", name) }
      $0 in writer { print "hpcbuild: error: " writer[$0] " and " name " both write " $0; clash = 1 }
      { writer[$0] = name }
      END { exit clash }' "$@"
    ;;
esac
EOF

RUN --network=none sh /hpcbuild/share.sh before /usr/local
RUN --network=none --mount=from=cmake.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/cmake-3.17.0-Linux-x86_64.tar.gz /hpcbuild/src/cmake
WORKDIR /hpcbuild/src/cmake

# cmake 3.17.0: The CMake build system
FROM cmake.setup AS cmake
RUN --network=none --mount=type=secret,id=jobs --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    chmod +x ./bin/* && \
    cp -a ./bin ./share /usr/local/
RUN --network=none sh /hpcbuild/share.sh collect /usr/local cmake

# Fetch https://github.com/dmlc/dlpack/archive/refs/tags/v0.3.tar.gz
FROM scratch AS dlpack.source

# What dlpack is built with.
FROM base.toolchain AS dlpack.setup
RUN --network=none --mount=from=dlpack.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/dlpack && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/v0.3.tar.gz /hpcbuild/src/dlpack
WORKDIR /hpcbuild/src/dlpack

# dlpack 0.3: The header by which libraries share tensors
FROM dlpack.setup AS dlpack
RUN --network=none --mount=type=secret,id=jobs --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    cp -a include /usr/local/dlpack

# Fetch https://download.open-mpi.org/release/hwloc/v2.2/hwloc-2.2.0.tar.gz
FROM scratch AS hwloc.source

# What hwloc is built with.
FROM base.toolchain AS hwloc.setup
RUN --network=none --mount=from=hwloc.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/hwloc && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/hwloc-2.2.0.tar.gz /hpcbuild/src/hwloc
WORKDIR /hpcbuild/src/hwloc

# hwloc 2.2.0: Hardware topology
FROM hwloc.setup AS hwloc
RUN --network=none --mount=type=secret,id=jobs --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    if [ ! -x configure ]; then if [ -x autogen.sh ]; then ./autogen.sh; else autoreconf -fi; fi; fi && \
    PATH=$PLAIN_PATH ./configure \
        --prefix=/usr/local/hwloc \
        --libdir=/usr/local/hwloc/lib \
        --disable-dependency-tracking \
        --disable-cairo \
        --disable-cuda \
        --disable-gl \
        --disable-libudev \
        --disable-libxml2 \
        --disable-nvml \
        --disable-opencl \
        --disable-pci && \
    touch /hpcbuild/configured && \
    make -j "$JOBS" 'LIBTOOL=via-libtool $(top_builddir)/libtool' && \
    make -j "$JOBS" 'LIBTOOL=via-libtool $(top_builddir)/libtool' install && \
    find /usr/local/hwloc -name '*.la' -newer /hpcbuild/configured -delete

# Fetch wheels for jupyter, numpy, ortools, pandas, scikit-learn, tensorflow
FROM scratch AS pip.source.wheels

# What pip is built with.
FROM base.toolchain AS pip.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        python3 \
        python3-dev \
        python3-distutils && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
RUN --network=none mkdir -p /usr/local/pip
RUN --network=none --mount=from=pip.source.wheels,source=/source,target=/hpcbuild/in.wheels \
    mkdir -p /hpcbuild/src/pip.wheels && \
    cp -a /hpcbuild/in.wheels/. /hpcbuild/src/pip.wheels
WORKDIR /hpcbuild/src/pip

# pip: The image's pip requirements
FROM pip.setup AS pip
RUN --network=none --mount=type=secret,id=jobs --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    python3 /hpcbuild/src/pip.wheels/.tools/pip install \
        --no-cache-dir \
        --no-index \
        --find-links=/hpcbuild/src/pip.wheels \
        --target=/usr/local/pip/lib/python \
        jupyter \
        numpy \
        ortools \
        pandas \
        scikit-learn \
        tensorflow && \
    if [ -d /usr/local/pip/lib/python/bin ]; then cp -a /usr/local/pip/lib/python/bin /usr/local/pip/ && rm -r /usr/local/pip/lib/python/bin; fi

# Fetch https://archive.apache.org/dist/arrow/arrow-1.0.1/apache-arrow-1.0.1.tar.gz
FROM scratch AS arrow.source

# What arrow is built with.
FROM base.toolchain AS arrow.setup
COPY --from=cmake /hpcbuild/out/cmake /usr/local
ENV LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/cuda/bin:/usr/local/bin${PATH:+:$PATH}" \
    HPCBUILD_JOB_MIB="2048" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=arrow.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/arrow && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/apache-arrow-1.0.1.tar.gz /hpcbuild/src/arrow
WORKDIR /hpcbuild/src/arrow

# arrow 1.0.1: Apache Arrow for C++
FROM arrow.setup AS arrow
RUN --network=none --mount=type=secret,id=jobs --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    cmake \
        -Scpp \
        -B/hpcbuild/build \
        -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_INSTALL_PREFIX=/usr/local/arrow \
        -DCMAKE_INSTALL_LIBDIR=lib \
        -DARROW_DEPENDENCY_SOURCE=SYSTEM \
        -DARROW_BUILD_STATIC=OFF \
        -DARROW_IPC=ON \
        -DARROW_JEMALLOC=OFF \
        -DARROW_MIMALLOC=OFF \
        -DARROW_WITH_UTF8PROC=OFF \
        -DARROW_CUDA=ON \
        -DCMAKE_LIBRARY_PATH=/usr/local/cuda/lib64/stubs && \
    cmake --build /hpcbuild/build --parallel "$JOBS" && \
    cmake --install /hpcbuild/build

# Fetch https://github.com/rapidsai/rmm.git at v0.16.0
FROM scratch AS rmm.source

# Fetch https://github.com/gabime/spdlog.git at v1.7.0
FROM scratch AS rmm.source.spdlog

# What rmm is built with.
FROM base.toolchain AS rmm.setup
ENV LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/cuda/bin${PATH:+:$PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
COPY <<'EOF' /hpcbuild/share.sh
# shellcheck shell=sh
# Keeps apart the files of components whose prefix holds other files too.
set -eu
list() { find "$1" ! -type d -printf '%C@ %p\n' | LC_ALL=C sort; }
case $1 in
  before) # PREFIX
    mkdir -p "$2"
    list "$2" >/hpcbuild/before
    ;;
  collect) # PREFIX NAME: copy what was written since then to /hpcbuild/out/NAME
    out=/hpcbuild/out/$3
    mkdir -p "$out/share/hpcbuild"
    list "$2" | LC_ALL=C comm -13 /hpcbuild/before - | cut -d ' ' -f 2- >"$out/share/hpcbuild/$3.files"
    cut -c "$((${#2} + 2))-" "$out/share/hpcbuild/$3.files" | tar -C "$2" --verbatim-files-from -cT - | tar -C "$out" -x
    ;;
  compare) # LIST...
    shift
    awk '{ name = FILENAME; gsub(/.*\/|\.files$/, "", name) }
      $0 in writer { print "hpcbuild: error: " writer[$0] " and " name " both write " $0; clash = 1 }
      { writer[$0] = name }
      END { exit clash }' "$@"
    ;;
esac
EOF

RUN --network=none sh /hpcbuild/share.sh before /opt/conda
RUN --network=none --mount=from=rmm.source,source=/source,target=/hpcbuild/in \
    mkdir -p /opt/conda && \
    mkdir -p /hpcbuild/src/rmm && \
    cp -a /hpcbuild/in/. /hpcbuild/src/rmm && \
    rm -f /hpcbuild/src/rmm/.hpcbuild-pins
RUN --network=none --mount=from=rmm.source.spdlog,source=/source,target=/hpcbuild/in.spdlog \
    mkdir -p /hpcbuild/src/rmm.spdlog && \
    cp -a /hpcbuild/in.spdlog/. /hpcbuild/src/rmm.spdlog && \
    rm -f /hpcbuild/src/rmm.spdlog/.hpcbuild-pins
WORKDIR /hpcbuild/src/rmm

# rmm 0.16.0: The RAPIDS memory manager
FROM rmm.setup AS rmm
RUN --network=none --mount=type=secret,id=jobs --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    mkdir -p /opt/conda/include && \
    cp -a include/rmm /hpcbuild/src/rmm.spdlog/include/spdlog /opt/conda/include
RUN --network=none sh /hpcbuild/share.sh collect /opt/conda rmm

# Fetch https://github.com/openucx/ucx/releases/download/v1.8.0/ucx-1.8.0.tar.gz
FROM scratch AS ucx.source

# What ucx is built with.
FROM base.toolchain AS ucx.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        binutils-dev \
        ibverbs-providers \
        libbinutils \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        librdmacm-dev \
        librdmacm1 && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/cuda/bin${PATH:+:$PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=ucx.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/ucx && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/ucx-1.8.0.tar.gz /hpcbuild/src/ucx
WORKDIR /hpcbuild/src/ucx

# ucx 1.8.0: Communication over InfiniBand, shared memory and CUDA
FROM ucx.setup AS ucx
RUN --network=none --mount=type=secret,id=jobs --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    if [ ! -x configure ]; then if [ -x autogen.sh ]; then ./autogen.sh; else autoreconf -fi; fi; fi && \
    PATH=$PLAIN_PATH ./configure \
        --prefix=/usr/local/ucx \
        --libdir=/usr/local/ucx/lib \
        --disable-assertions \
        --disable-debug \
        --disable-doxygen-doc \
        --disable-logging \
        --disable-params-check \
        --disable-dependency-tracking \
        --disable-static \
        --disable-optimizations \
        --disable-mt \
        --with-cuda=/usr/local/cuda \
        --with-verbs \
        --with-rdmacm \
        --without-java && \
    touch /hpcbuild/configured && \
    make -j "$JOBS" 'LIBTOOL=via-libtool $(top_builddir)/libtool' && \
    make -j "$JOBS" 'LIBTOOL=via-libtool $(top_builddir)/libtool' install && \
    find /usr/local/ucx -name '*.la' -newer /hpcbuild/configured -delete

# Fetch https://github.com/NVIDIA/cudf.git at v0.16.0
FROM scratch AS cudf.source

# Fetch https://github.com/NVIDIA/thrust.git at 1.10.0
FROM scratch AS cudf.source.thrust

# Fetch https://github.com/rapidsai/jitify.git at cudf_0.16
FROM scratch AS cudf.source.jitify

# Fetch https://github.com/rapidsai/thirdparty-freestanding.git at cudf
FROM scratch AS cudf.source.libcudacxx

# What cudf is built with.
FROM base.toolchain AS cudf.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        ca-certificates \
        git \
        libboost-filesystem-dev \
        libboost-filesystem1.65.1 \
        zlib1g \
        zlib1g-dev && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
COPY --from=cmake /hpcbuild/out/cmake /usr/local
COPY --from=rmm /hpcbuild/out/rmm /opt/conda
ENV CMAKE_PREFIX_PATH="/opt/conda:/usr/local/arrow:/usr/local/dlpack${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/opt/conda/include:/usr/local/arrow/include:/usr/local/dlpack/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/arrow/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/usr/local/arrow/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/arrow/bin:/usr/local/cuda/bin:/usr/local/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/arrow/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    CONDA_PREFIX="/opt/conda" \
    HPCBUILD_JOB_MIB="4096" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
COPY <<'EOF' /hpcbuild/share.sh
# shellcheck shell=sh
# Keeps apart the files of components whose prefix holds other files too.
set -eu
list() { find "$1" ! -type d -printf '%C@ %p\n' | LC_ALL=C sort; }
case $1 in
  before) # PREFIX
    mkdir -p "$2"
    list "$2" >/hpcbuild/before
    ;;
  collect) # PREFIX NAME: copy what was written since then to /hpcbuild/out/NAME
    out=/hpcbuild/out/$3
    mkdir -p "$out/share/hpcbuild"
    list "$2" | LC_ALL=C comm -13 /hpcbuild/before - | cut -d ' ' -f 2- >"$out/share/hpcbuild/$3.files"
    cut -c "$((${#2} + 2))-" "$out/share/hpcbuild/$3.files" | tar -C "$2" --verbatim-files-from -cT - | tar -C "$out" -x
    ;;
  compare) # LIST...
    shift
    awk '{ name = FILENAME; gsub(/.*\/|\.files$/, "", name) }
      $0 in writer { print "hpcbuild: error: " writer[$0] " and " name " both write " $0; clash = 1 }
      { writer[$0] = name }
      END { exit clash }' "$@"
    ;;
esac
EOF

RUN --network=none sh /hpcbuild/share.sh before /opt/conda
RUN --network=none --mount=from=cudf.source,source=/source,target=/hpcbuild/in \
    mkdir -p /opt/conda && \
    mkdir -p /hpcbuild/src/cudf && \
    cp -a /hpcbuild/in/. /hpcbuild/src/cudf && \
    rm -f /hpcbuild/src/cudf/.hpcbuild-pins
RUN --network=none --mount=from=cudf.source.thrust,source=/source,target=/hpcbuild/in.thrust \
    mkdir -p /hpcbuild/src/cudf.thrust && \
    cp -a /hpcbuild/in.thrust/. /hpcbuild/src/cudf.thrust && \
    rm -f /hpcbuild/src/cudf.thrust/.hpcbuild-pins
RUN --network=none --mount=from=cudf.source.jitify,source=/source,target=/hpcbuild/in.jitify \
    mkdir -p /hpcbuild/src/cudf.jitify && \
    cp -a /hpcbuild/in.jitify/. /hpcbuild/src/cudf.jitify && \
    rm -f /hpcbuild/src/cudf.jitify/.hpcbuild-pins
RUN --network=none --mount=from=cudf.source.libcudacxx,source=/source,target=/hpcbuild/in.libcudacxx \
    mkdir -p /hpcbuild/src/cudf.libcudacxx && \
    cp -a /hpcbuild/in.libcudacxx/. /hpcbuild/src/cudf.libcudacxx && \
    rm -f /hpcbuild/src/cudf.libcudacxx/.hpcbuild-pins
WORKDIR /hpcbuild/src/cudf

# cudf 0.16.0, for SM 60,61,70,75,80: GPU data frames
FROM cudf.setup AS cudf
RUN --network=none \
    --mount=from=dlpack,source=/usr/local/dlpack,target=/usr/local/dlpack \
    --mount=from=arrow,source=/usr/local/arrow,target=/usr/local/arrow \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    if [ -f cpp/thirdparty/thrust.patch ]; then patch -p1 -d /hpcbuild/src/cudf.thrust <cpp/thirdparty/thrust.patch; fi
RUN --network=none \
    --mount=from=dlpack,source=/usr/local/dlpack,target=/usr/local/dlpack \
    --mount=from=arrow,source=/usr/local/arrow,target=/usr/local/arrow \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    export ARROW_ROOT=/usr/local/arrow && \
    export RMM_ROOT=/opt/conda && \
    cmake \
        -Scpp \
        -B/hpcbuild/build \
        -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_INSTALL_PREFIX=/opt/conda \
        -DCMAKE_INSTALL_LIBDIR=lib \
        '-DGPU_ARCHS=60;61;70;75;80' \
        -DARROW_INCLUDE_DIR=/usr/local/arrow/include \
        -DDLPACK_INCLUDE=/usr/local/dlpack/include \
        -DBUILD_TESTS=OFF \
        -DBUILD_BENCHMARKS=OFF \
        -DDISABLE_DEPRECATION_WARNING=ON \
        -DFETCHCONTENT_FULLY_DISCONNECTED=ON \
        -DFETCHCONTENT_SOURCE_DIR_THRUST=/hpcbuild/src/cudf.thrust \
        -DFETCHCONTENT_SOURCE_DIR_JITIFY=/hpcbuild/src/cudf.jitify \
        -DFETCHCONTENT_SOURCE_DIR_LIBCUDACXX=/hpcbuild/src/cudf.libcudacxx && \
    cmake --build /hpcbuild/build --parallel "$JOBS" && \
    cmake --install /hpcbuild/build
RUN --network=none \
    --mount=from=dlpack,source=/usr/local/dlpack,target=/usr/local/dlpack \
    --mount=from=arrow,source=/usr/local/arrow,target=/usr/local/arrow \
    sh /hpcbuild/share.sh collect /opt/conda cudf

# Fetch https://download.open-mpi.org/release/open-mpi/v4.0/openmpi-4.0.3.tar.bz2
FROM scratch AS openmpi.source

# Fetch allreduce.c, mpirun-pair
FROM scratch AS openmpi.source.checks
COPY <<'EOF' /source/allreduce.c
/* Sums over all ranks. A rank that was started in a world of its own cannot pass. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int expected = argc > 1 ? atoi(argv[1]) : 2;
  if (size != expected) {
    fprintf(stderr, "error: world size is %d, not %d. Does the launcher speak this MPI's PMI?\n", size, expected);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  long own = rank + 1, sum;
  MPI_Allreduce(&own, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  if (sum != size * (size + 1L) / 2) {
    fprintf(stderr, "error: rank %d got the sum %ld\n", rank, sum);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  printf("rank %d of %d: allreduce ok\n", rank, size);
  return MPI_Finalize();
}
EOF

COPY <<'EOF' /source/mpirun-pair
#!/bin/sh
# Starts two ranks on this machine, over UCX and nothing else, whatever cores and adapters it has.
exec mpirun -n 2 --allow-run-as-root --oversubscribe --bind-to none \
  --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
  --mca opal_warn_on_missing_libcuda 0 --mca btl self "$@"
EOF

# What openmpi is built with.
FROM base.toolchain AS openmpi.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        binutils-dev \
        ibverbs-providers \
        libbinutils \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        librdmacm-dev \
        librdmacm1 \
        openssh-client \
        zlib1g-dev && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV CMAKE_PREFIX_PATH="/usr/local/ucx${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/usr/local/ucx/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/ucx/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/usr/local/ucx/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/ucx/bin:/usr/local/cuda/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/ucx/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=openmpi.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/openmpi && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/openmpi-4.0.3.tar.bz2 /hpcbuild/src/openmpi
RUN --network=none --mount=from=openmpi.source.checks,source=/source,target=/hpcbuild/in.checks \
    mkdir -p /hpcbuild/src/openmpi.checks && \
    cp -a /hpcbuild/in.checks/. /hpcbuild/src/openmpi.checks
WORKDIR /hpcbuild/src/openmpi

# openmpi 4.0.3: CUDA-aware MPI over UCX
FROM openmpi.setup AS openmpi
RUN --network=none \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    if [ ! -x configure ]; then if [ -x autogen.sh ]; then ./autogen.sh; else autoreconf -fi; fi; fi && \
    PATH=$PLAIN_PATH ./configure \
        --prefix=/usr/local/openmpi \
        --libdir=/usr/local/openmpi/lib \
        --disable-dependency-tracking \
        --disable-getpwuid \
        --disable-mpi-fortran \
        --disable-oshmem \
        --with-cuda=/usr/local/cuda \
        --with-hwloc=internal \
        --with-ucx=/usr/local/ucx \
        --with-slurm \
        '--with-package-string=Open MPI 4.0.3' \
        --with-libevent=internal \
        --with-pmix=internal \
        --enable-orterun-prefix-by-default \
        --with-verbs && \
    touch /hpcbuild/configured && \
    make -j "$JOBS" 'LIBTOOL=via-libtool $(top_builddir)/libtool' && \
    make -j "$JOBS" 'LIBTOOL=via-libtool $(top_builddir)/libtool' install && \
    find /usr/local/openmpi -name '*.la' -newer /hpcbuild/configured -delete
RUN --network=none \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    /usr/local/openmpi/bin/mpicc \
        /hpcbuild/src/openmpi.checks/allreduce.c \
        -o \
        /usr/local/openmpi/bin/mpi-allreduce-check && \
    install /hpcbuild/src/openmpi.checks/mpirun-pair /usr/local/openmpi/bin

# Fetch https://github.com/NVIDIA-Merlin/HugeCTR.git at v2.3
FROM scratch AS hugectr.source

# Fetch https://github.com/pybind/pybind11.git at v2.2
FROM scratch AS hugectr.source.pybind11

# Fetch hugectr-train-check
FROM scratch AS hugectr.source.checks
COPY <<'EOF' /source/hugectr-train-check
#!/bin/sh
# Generates a little data, and trains HugeCTR's own DCN sample on it for 30 iterations, on one GPU.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
python3 - /usr/local/hugectr/share/samples/dcn/dcn.json >dcn.json <<'END'
import json, sys
model = json.load(open(sys.argv[1]))
model["solver"].update(gpu=[0], batchsize=512, max_iter=31, display=10, eval_interval=1000)
model["layers"][0].update(source="./train.txt", eval_source="./test.txt")
json.dump(model, sys.stdout)
END
# Revisions of that time take the two sizes either as flags or by position.
case $(data_generator 2>&1) in
  *--files*) data_generator dcn.json ./data 434428 1 --files 16 --samples 2048 ;;
  *) data_generator dcn.json ./data 434428 1 16 2048 ;;
esac
huge_ctr --train dcn.json
EOF

# What hugectr is built with.
FROM base.toolchain AS hugectr.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        binutils-dev \
        ca-certificates \
        git \
        ibverbs-providers \
        libbinutils \
        libboost-filesystem-dev \
        libboost-filesystem1.65.1 \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        librdmacm-dev \
        librdmacm1 \
        openssh-client \
        python3 \
        python3-dev \
        python3-distutils \
        zlib1g \
        zlib1g-dev && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
COPY --from=cmake /hpcbuild/out/cmake /usr/local
COPY --from=rmm /hpcbuild/out/rmm /opt/conda
COPY --from=cudf /hpcbuild/out/cudf /opt/conda
ENV CMAKE_PREFIX_PATH="/opt/conda:/usr/local/ucx:/usr/local/arrow:/usr/local/hwloc:/usr/local/dlpack${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/opt/conda/include:/usr/local/ucx/include:/usr/local/arrow/include:/usr/local/hwloc/include:/usr/local/dlpack/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/openmpi/lib:/opt/conda/lib:/usr/local/ucx/lib:/usr/local/arrow/lib:/usr/local/hwloc/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/opt/conda/lib:/usr/local/ucx/lib:/usr/local/arrow/lib:/usr/local/hwloc/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/openmpi/bin:/opt/conda/bin:/usr/local/ucx/bin:/usr/local/arrow/bin:/usr/local/hwloc/bin:/usr/local/cuda/bin:/usr/local/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/openmpi/lib/pkgconfig:/opt/conda/lib/pkgconfig:/usr/local/ucx/lib/pkgconfig:/usr/local/arrow/lib/pkgconfig:/usr/local/hwloc/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    CONDA_PREFIX="/opt/conda" \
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
RUN --network=none --mount=from=hugectr.source.checks,source=/source,target=/hpcbuild/in.checks \
    mkdir -p /hpcbuild/src/hugectr.checks && \
    cp -a /hpcbuild/in.checks/. /hpcbuild/src/hugectr.checks
WORKDIR /hpcbuild/src/hugectr

# hugectr 2.3, for SM 60,61,70,75,80: Training for recommender models
FROM hugectr.setup AS hugectr
RUN --network=none \
    --mount=from=dlpack,source=/usr/local/dlpack,target=/usr/local/dlpack \
    --mount=from=hwloc,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=arrow,source=/usr/local/arrow,target=/usr/local/arrow \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=openmpi,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    mkdir /hpcbuild/stubs && \
    ln -s /usr/local/cuda/lib64/stubs/libcuda.so /hpcbuild/stubs/libcuda.so.1
RUN --network=none \
    --mount=from=dlpack,source=/usr/local/dlpack,target=/usr/local/dlpack \
    --mount=from=hwloc,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=arrow,source=/usr/local/arrow,target=/usr/local/arrow \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=openmpi,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    export HWLOC_DIR=/usr/local/hwloc && \
    export LDFLAGS=-Wl,-rpath-link,/hpcbuild/stubs && \
    cmake \
        -S. \
        -B/hpcbuild/build \
        -DCMAKE_INSTALL_PREFIX=/usr/local/hugectr \
        -DCMAKE_INSTALL_LIBDIR=lib \
        -DCMAKE_BUILD_TYPE=Release \
        '-DSM=60;61;70;75;80' \
        -DENABLE_MULTINODES=ON \
        -DVAL_MODE=OFF \
        -DNCCL_A2A=ON \
        -DFETCHCONTENT_SOURCE_DIR_PYBIND11_SOURCES=/hpcbuild/src/hugectr.pybind11 && \
    cmake --build /hpcbuild/build --parallel "$JOBS" && \
    cmake --install /hpcbuild/build
RUN --network=none \
    --mount=from=dlpack,source=/usr/local/dlpack,target=/usr/local/dlpack \
    --mount=from=hwloc,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=arrow,source=/usr/local/arrow,target=/usr/local/arrow \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=openmpi,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    chmod -R +x /usr/local/hugectr/bin /usr/local/hugectr/lib && \
    mkdir -p /usr/local/hugectr/share && \
    cp -a samples /usr/local/hugectr/share/ && \
    install /hpcbuild/src/hugectr.checks/* /usr/local/hugectr/bin

# Fetch PyPI's mpi4py 3.0.3
FROM scratch AS mpi4py.source

# Fetch wheels for setuptools<70, wheel
FROM scratch AS mpi4py.source.wheels

# What mpi4py is built with.
FROM base.toolchain AS mpi4py.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        binutils-dev \
        ibverbs-providers \
        libbinutils \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        librdmacm-dev \
        librdmacm1 \
        openssh-client \
        python3 \
        python3-dev \
        python3-distutils \
        zlib1g-dev && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV CMAKE_PREFIX_PATH="/usr/local/ucx${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/usr/local/ucx/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/openmpi/lib:/usr/local/ucx/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/usr/local/ucx/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/openmpi/bin:/usr/local/ucx/bin:/usr/local/cuda/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/openmpi/lib/pkgconfig:/usr/local/ucx/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=mpi4py.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/mpi4py && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/package /hpcbuild/src/mpi4py
RUN --network=none --mount=from=mpi4py.source.wheels,source=/source,target=/hpcbuild/in.wheels \
    mkdir -p /hpcbuild/src/mpi4py.wheels && \
    cp -a /hpcbuild/in.wheels/. /hpcbuild/src/mpi4py.wheels
WORKDIR /hpcbuild/src/mpi4py

# mpi4py 3.0.3: MPI for Python
FROM mpi4py.setup AS mpi4py
RUN --network=none \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=openmpi,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    export MPICC=/usr/local/openmpi/bin/mpicc && \
    export CFLAGS='-O2 -g0' && \
    python3 /hpcbuild/src/mpi4py.wheels/.tools/pip install \
        --no-cache-dir \
        --no-index \
        --find-links=/hpcbuild/src/mpi4py.wheels \
        --target=/usr/local/mpi4py/lib/python \
        --no-deps \
        . && \
    if [ -d /usr/local/mpi4py/lib/python/bin ]; then cp -a /usr/local/mpi4py/lib/python/bin /usr/local/mpi4py/ && rm -r /usr/local/mpi4py/lib/python/bin; fi

# What the base holds, so that the audit can tell it apart.
FROM nvidia/cuda:11.0.3-cudnn8-runtime-ubuntu18.04 AS base.listing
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
        binutils-dev \
        ca-certificates \
        git \
        ibverbs-providers \
        libbinutils \
        libboost-all-dev \
        libboost-filesystem-dev \
        libboost-filesystem1.65.1 \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        librdmacm-dev \
        librdmacm1 \
        lsb-release \
        openssh-client \
        python3 \
        python3-dev \
        python3-distutils \
        software-properties-common \
        vim \
        wget \
        zlib1g \
        zlib1g-dev && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
RUN --network=none \
    mkdir -p /usr/local/share/hpcbuild/build && \
    if [ -f /var/lib/dpkg/status ]; then dpkg-query -W -f '${Package} ${Version}\n'; else rpm -qa --qf '%{NAME} %{EVR}\n'; fi >/usr/local/share/hpcbuild/build/packages
ENV CMAKE_PREFIX_PATH="/opt/conda:/usr/local/ucx:/usr/local/arrow:/usr/local/hwloc:/usr/local/dlpack${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/opt/conda/include:/usr/local/ucx/include:/usr/local/arrow/include:/usr/local/hwloc/include:/usr/local/dlpack/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/hugectr/lib:/usr/local/openmpi/lib:/opt/conda/lib:/usr/local/ucx/lib:/usr/local/arrow/lib:/usr/local/hwloc/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/opt/conda/lib:/usr/local/ucx/lib:/usr/local/arrow/lib:/usr/local/hwloc/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/hugectr/bin:/usr/local/openmpi/bin:/opt/conda/bin:/usr/local/ucx/bin:/usr/local/arrow/bin:/usr/local/pip/bin:/usr/local/hwloc/bin:/usr/local/cuda/bin:/usr/local/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/openmpi/lib/pkgconfig:/opt/conda/lib/pkgconfig:/usr/local/ucx/lib/pkgconfig:/usr/local/arrow/lib/pkgconfig:/usr/local/hwloc/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    PYTHONPATH="/usr/local/mpi4py/lib/python:/usr/local/hugectr/lib:/usr/local/pip/lib/python${PYTHONPATH:+:$PYTHONPATH}" \
    CONDA_PREFIX="/opt/conda" \
    NCCL_LAUNCH_MODE="PARALLEL" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"

# hwloc, less all that only a build needs.
FROM hwloc AS hwloc.runtime
RUN --network=none \
    sh /hpcbuild/runtime/runtime.sh trim /usr/local/hwloc && \
    sh /hpcbuild/runtime/runtime.sh strip /usr/local/hwloc

# arrow, less all that only a build needs.
FROM arrow AS arrow.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/arrow

# ucx, less all that only a build needs.
FROM ucx AS ucx.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/ucx share/ucx

# openmpi, less all that only a build needs.
FROM openmpi AS openmpi.runtime
RUN --network=none \
    sh /hpcbuild/runtime/runtime.sh trim /usr/local/openmpi \
        bin/mpicc \
        bin/mpiCC \
        bin/mpic++ \
        bin/mpicxx \
        bin/mpif77 \
        bin/mpif90 \
        bin/mpifort \
        bin/ortecc \
        bin/opal_wrapper \
        'bin/osh[cCf]*' \
        'bin/shmem[cCf]*' \
        'lib/*.mod' && \
    sh /hpcbuild/runtime/runtime.sh strip /usr/local/openmpi

# mpi4py, less all that only a build needs.
FROM mpi4py AS mpi4py.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/mpi4py

# cudf, less all that only a build needs.
FROM cudf AS cudf.runtime
RUN --network=none \
    sh /hpcbuild/runtime/runtime.sh trim /hpcbuild/out/cudf \
        lib/rapids \
        'lib/python/*/include' \
        'lib/python/*/lib64/cmake' \
        'lib/python/*/lib64/rapids'

# hugectr, less all that only a build needs.
FROM hugectr AS hugectr.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/hugectr 'bin/*_test'

# The libraries that they load.
FROM devel.setup AS runtime.files
COPY --from=cmake /hpcbuild/out/cmake /usr/local
COPY --from=rmm /hpcbuild/out/rmm /opt/conda
COPY --from=cudf.runtime /hpcbuild/out/cudf /opt/conda
COPY <<'EOF' /hpcbuild/share.sh
# shellcheck shell=sh
# Keeps apart the files of components whose prefix holds other files too.
set -eu
list() { find "$1" ! -type d -printf '%C@ %p\n' | LC_ALL=C sort; }
case $1 in
  before) # PREFIX
    mkdir -p "$2"
    list "$2" >/hpcbuild/before
    ;;
  collect) # PREFIX NAME: copy what was written since then to /hpcbuild/out/NAME
    out=/hpcbuild/out/$3
    mkdir -p "$out/share/hpcbuild"
    list "$2" | LC_ALL=C comm -13 /hpcbuild/before - | cut -d ' ' -f 2- >"$out/share/hpcbuild/$3.files"
    cut -c "$((${#2} + 2))-" "$out/share/hpcbuild/$3.files" | tar -C "$2" --verbatim-files-from -cT - | tar -C "$out" -x
    ;;
  compare) # LIST...
    shift
    awk '{ name = FILENAME; gsub(/.*\/|\.files$/, "", name) }
      $0 in writer { print "hpcbuild: error: " writer[$0] " and " name " both write " $0; clash = 1 }
      { writer[$0] = name }
      END { exit clash }' "$@"
    ;;
esac
EOF

RUN --network=none \
    --mount=from=cmake,source=/hpcbuild/out/cmake,target=/hpcbuild/out/cmake \
    --mount=from=dlpack,source=/usr/local/dlpack,target=/usr/local/dlpack \
    --mount=from=hwloc.runtime,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=pip,source=/usr/local/pip,target=/usr/local/pip \
    --mount=from=arrow.runtime,source=/usr/local/arrow,target=/usr/local/arrow \
    --mount=from=rmm,source=/hpcbuild/out/rmm,target=/hpcbuild/out/rmm \
    --mount=from=ucx.runtime,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=cudf.runtime,source=/hpcbuild/out/cudf,target=/hpcbuild/out/cudf \
    --mount=from=openmpi.runtime,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=from=hugectr.runtime,source=/usr/local/hugectr,target=/usr/local/hugectr \
    --mount=from=mpi4py.runtime,source=/usr/local/mpi4py,target=/usr/local/mpi4py \
    sh /hpcbuild/share.sh compare \
        /usr/local/share/hpcbuild/cmake.files \
        /opt/conda/share/hpcbuild/rmm.files \
        /opt/conda/share/hpcbuild/cudf.files
RUN --network=none \
    --mount=from=cmake,source=/hpcbuild/out/cmake,target=/hpcbuild/out/cmake \
    --mount=from=dlpack,source=/usr/local/dlpack,target=/usr/local/dlpack \
    --mount=from=hwloc.runtime,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=pip,source=/usr/local/pip,target=/usr/local/pip \
    --mount=from=arrow.runtime,source=/usr/local/arrow,target=/usr/local/arrow \
    --mount=from=rmm,source=/hpcbuild/out/rmm,target=/hpcbuild/out/rmm \
    --mount=from=ucx.runtime,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=cudf.runtime,source=/hpcbuild/out/cudf,target=/hpcbuild/out/cudf \
    --mount=from=openmpi.runtime,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=from=hugectr.runtime,source=/usr/local/hugectr,target=/usr/local/hugectr \
    --mount=from=mpi4py.runtime,source=/usr/local/mpi4py,target=/usr/local/mpi4py \
    sh /hpcbuild/runtime/runtime.sh gather \
        /usr/local/cuda/lib64 \
        '/usr/lib/*/libnccl.so.* /usr/lib64/libnccl.so.* /usr/lib/*/libcudnn*.so.* /usr/lib64/libcudnn*.so.* /usr/local/cuda/lib64/libcublas*.so.* /usr/local/cuda/lib64/libnvrtc.so.* /usr/local/cuda/lib64/libnvrtc-builtins.so.*' \
        /usr/local/hwloc \
        /usr/local/pip \
        /usr/local/arrow \
        /usr/local/ucx \
        /usr/local/openmpi \
        /usr/local/mpi4py \
        /hpcbuild/out/cudf \
        /usr/local/hugectr
RUN --network=none \
    --mount=from=cmake,source=/hpcbuild/out/cmake,target=/hpcbuild/out/cmake \
    --mount=from=dlpack,source=/usr/local/dlpack,target=/usr/local/dlpack \
    --mount=from=hwloc.runtime,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=pip,source=/usr/local/pip,target=/usr/local/pip \
    --mount=from=arrow.runtime,source=/usr/local/arrow,target=/usr/local/arrow \
    --mount=from=rmm,source=/hpcbuild/out/rmm,target=/hpcbuild/out/rmm \
    --mount=from=ucx.runtime,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=cudf.runtime,source=/hpcbuild/out/cudf,target=/hpcbuild/out/cudf \
    --mount=from=openmpi.runtime,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=from=hugectr.runtime,source=/usr/local/hugectr,target=/usr/local/hugectr \
    --mount=from=mpi4py.runtime,source=/usr/local/mpi4py,target=/usr/local/mpi4py \
    mkdir -p /usr/local/share/hpcbuild/stubs && \
    cp /usr/local/cuda/lib64/stubs/libcuda.so /usr/local/share/hpcbuild/stubs/libcuda.so.1 && \
    cp /usr/local/cuda/lib64/stubs/libnvidia-ml.so /usr/local/share/hpcbuild/stubs/libnvidia-ml.so.1

# The image to run.
FROM nvidia/cuda:11.0.3-cudnn8-runtime-ubuntu18.04 AS runtime
USER 0
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        ca-certificates \
        ibverbs-providers \
        libbinutils \
        libboost-filesystem1.65.1 \
        libgomp1 \
        libibverbs1 \
        libnuma1 \
        librdmacm1 \
        libstdc++6 \
        openssh-client \
        python3 \
        python3-distutils \
        zlib1g && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
RUN --network=none --mount=from=runtime.files,source=/hpcbuild/runtime,target=/hpcbuild/runtime \
    sh /hpcbuild/runtime/runtime.sh supply /usr/local/cuda/lib64
COPY --link --from=runtime.files /usr/local/share/hpcbuild/stubs /usr/local/share/hpcbuild/stubs
COPY --link --from=runtime.files /usr/local/share/hpcbuild/build /usr/local/share/hpcbuild/build
COPY --link --from=hwloc.runtime /usr/local/hwloc /usr/local/hwloc
COPY --link --from=pip /usr/local/pip /usr/local/pip
COPY --link --from=arrow.runtime /usr/local/arrow /usr/local/arrow
COPY --link --from=ucx.runtime /usr/local/ucx /usr/local/ucx
COPY --link --from=openmpi.runtime /usr/local/openmpi /usr/local/openmpi
COPY --link --from=mpi4py.runtime /usr/local/mpi4py /usr/local/mpi4py
COPY --from=cudf.runtime /hpcbuild/out/cudf /opt/conda
COPY --link --from=hugectr.runtime /usr/local/hugectr /usr/local/hugectr
ENV LD_LIBRARY_PATH="/usr/local/hugectr/lib:/usr/local/openmpi/lib:/opt/conda/lib:/usr/local/ucx/lib:/usr/local/arrow/lib:/usr/local/hwloc/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/hugectr/bin:/usr/local/openmpi/bin:/opt/conda/bin:/usr/local/ucx/bin:/usr/local/arrow/bin:/usr/local/pip/bin:/usr/local/hwloc/bin:/usr/local/cuda/bin${PATH:+:$PATH}" \
    PYTHONPATH="/usr/local/mpi4py/lib/python:/usr/local/hugectr/lib:/usr/local/pip/lib/python${PYTHONPATH:+:$PYTHONPATH}" \
    CONDA_PREFIX="/opt/conda" \
    NCCL_LAUNCH_MODE="PARALLEL" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
COPY <<'EOF' /etc/ld.so.conf.d/00-hpcbuild.conf
/usr/local/hugectr/lib
/usr/local/openmpi/lib
/opt/conda/lib
/usr/local/ucx/lib
/usr/local/arrow/lib
/usr/local/hwloc/lib
/usr/local/cuda/lib64
EOF

RUN --network=none ldconfig
RUN --network=none \
    if own=$(python3 -c 'import site; print(site.getsitepackages()[0])' 2>/dev/null); then \
        mkdir -p "$own" && printf \
        'import site; site.addsitedir('"'"'%s'"'"')\n' \
        /usr/local/mpi4py/lib/python \
        /usr/local/pip/lib/python >"$own/hpcbuild.pth"; fi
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
  "name": "hugectr-2.3",
  "stage": "runtime",
  "cuda": "11.0",
  "fabrics": ["infiniband"],
  "sm": ["60", "61", "70", "75", "80"],
  "native_on": [60, 61, 70, 75, 80, 86, 88, 89],
  "jit_from": null,
  "components": [
    {"name": "cmake", "version": "3.17.0", "prefix": "/usr/local", "license": "BSD-3-Clause", "shares_prefix": true},
    {"name": "cuda", "version": "11.0", "prefix": "/usr/local/cuda", "license": "LicenseRef-NVIDIA-CUDA-EULA", "in_base": true},
    {"name": "dlpack", "version": "0.3", "prefix": "/usr/local/dlpack", "license": "Apache-2.0"},
    {"name": "hwloc", "version": "2.2.0", "prefix": "/usr/local/hwloc", "license": "BSD-3-Clause"},
    {"name": "pip", "version": "", "prefix": "/usr/local/pip"},
    {"name": "arrow", "version": "1.0.1", "prefix": "/usr/local/arrow", "license": "Apache-2.0", "needs": ["cmake", "cuda"]},
    {"name": "cuda-libs", "version": "", "prefix": "/usr/local/cuda", "license": "LicenseRef-NVIDIA-CUDA-EULA", "needs": ["cuda"], "in_base": true},
    {"name": "nccl", "version": "2.7.8", "prefix": "/usr", "license": "BSD-3-Clause", "needs": ["cuda"], "in_base": true},
    {"name": "rmm", "version": "0.16.0", "prefix": "/opt/conda", "license": "Apache-2.0", "needs": ["cuda"], "shares_prefix": true},
    {"name": "ucx", "version": "1.8.0", "prefix": "/usr/local/ucx", "license": "BSD-3-Clause", "needs": ["cuda"]},
    {"name": "cudnn", "version": "8", "prefix": "/usr", "license": "LicenseRef-NVIDIA-cuDNN-SLA", "needs": ["cuda-libs"], "in_base": true},
    {"name": "cudf", "version": "0.16.0", "prefix": "/opt/conda", "license": "Apache-2.0", "needs": ["arrow", "cmake", "cuda", "cuda-libs", "dlpack", "rmm"], "device_code": true, "ptx": true, "shares_prefix": true},
    {"name": "openmpi", "version": "4.0.3", "prefix": "/usr/local/openmpi", "license": "BSD-3-Clause-Open-MPI", "needs": ["cuda", "ucx"]},
    {"name": "hugectr", "version": "2.3", "prefix": "/usr/local/hugectr", "license": "Apache-2.0", "needs": ["cmake", "cuda", "cuda-libs", "cudf", "cudnn", "hwloc", "nccl", "openmpi", "ucx"], "device_code": true, "ptx": false},
    {"name": "mpi4py", "version": "3.0.3", "prefix": "/usr/local/mpi4py", "license": "BSD-3-Clause", "needs": ["openmpi"]}
  ],
  "checks": [
    {"name": "hwloc: sees this machine", "run": "hwloc-bind --version && lstopo-no-graphics", "expect": ["2.2.0", "Machine"]},
    {"name": "arrow: libarrow_cuda.so loads", "run": "LD_PRELOAD=libarrow_cuda.so cat /proc/self/maps", "expect": ["/libarrow_cuda.so"], "reject": ["cannot be preloaded"], "driver_stub": true},
    {"name": "nccl: libnccl.so.2 loads", "run": "LD_PRELOAD=libnccl.so.2 cat /proc/self/maps", "expect": ["/libnccl.so.2"], "reject": ["cannot be preloaded"]},
    {"name": "ucx: version", "run": "ucx_info -v", "expect": ["1.8.0"]},
    {"name": "ucx: loads its modules", "run": "said=$(LD_DEBUG=libs ucx_info -d 2>&1) && echo \"$said\" | grep 'calling init'", "expect": ["/ucx/libuct_"]},
    {"name": "ucx: CUDA modules", "run": "said=$(ucx_info -b) && echo \"$said\" | grep uct_MODULES && ldd \"$(dirname \"$(command -v ucx_info)\")\"/../lib/ucx/libuct_cuda.so.0 \"$(dirname \"$(command -v ucx_info)\")\"/../lib/ucx/libucm_cuda.so.0", "expect": [":cuda", "libcuda.so.1 => /"], "reject": ["not found"], "driver_stub": true},
    {"name": "ucx: CUDA transports", "run": "ucx_info -d", "expect": ["cuda_copy", "cuda_ipc"], "gpu": true},
    {"name": "ucx: verbs modules", "run": "ldd \"$(dirname \"$(command -v ucx_info)\")\"/../lib/ucx/libuct_ib.so.0", "expect": ["libibverbs.so.1 => /"], "reject": ["not found"]},
    {"name": "cudnn: libcudnn.so.8 loads", "run": "LD_PRELOAD=libcudnn.so.8 cat /proc/self/maps", "expect": ["/libcudnn.so.8"], "reject": ["cannot be preloaded"]},
    {"name": "cudf: libcudf.so loads", "run": "LD_PRELOAD=libcudf.so cat /proc/self/maps", "expect": ["/libcudf.so"], "reject": ["cannot be preloaded"], "driver_stub": true},
    {"name": "openmpi: CUDA support", "run": "said=$(ompi_info --parsable --all) && echo \"$said\" | grep mpi_built_with_cuda_support:value", "expect": ["mpi_built_with_cuda_support:value:true"]},
    {"name": "openmpi: two ranks over UCX", "run": "mpirun-pair mpi-allreduce-check 2", "expect": ["rank 0 of 2: allreduce ok", "rank 1 of 2: allreduce ok"]},
    {"name": "hugectr: version", "run": "huge_ctr --version", "expect": ["HugeCTR Version: "], "reject": ["Terminated with error"], "driver_stub": true},
    {"name": "hugectr: imports", "run": "cd / && python3 -c 'import hugectr; print(hugectr.__doc__)'", "expect": ["hugectr python interface"], "driver_stub": true},
    {"name": "hugectr: trains", "run": "hugectr-train-check", "expect": ["Iter: 30"], "reject": ["Terminated with error", "Loss: nan"], "gpu": true, "timeout": 600},
    {"name": "mpi4py: two ranks over UCX", "run": "mpirun-pair python3 -c 'import mpi4py; mpi4py.rc.thread_level = \"funneled\"; from mpi4py import MPI; world = MPI.COMM_WORLD; assert world.size == 2, world.size; assert world.allreduce(1 << world.rank) == 3; print(\"rank %d of 2 under %s\" % (world.rank, MPI.get_vendor()[0]))'", "expect": ["rank 0 of 2 under Open MPI", "rank 1 of 2 under Open MPI"]}
  ],
  "waivers": [
    {"rule": "partial-sm", "path": "/usr/*/libcudnn*", "reason": "cuDNN picks its kernels by GPU"},
    {"rule": "partial-sm", "path": "/opt/conda/*/libnvcomp*", "reason": "nvCOMP comes ready-built"},
    {"rule": "stray-sm", "path": "/opt/conda/*/libnvcomp*", "reason": "nvCOMP comes ready-built"}
  ]
}
EOF

LABEL hpcbuild.components="arrow=1.0.1,cmake=3.17.0,cuda=11.0,cuda-libs,cudf=0.16.0,cudnn=8,dlpack=0.3,hugectr=2.3,hwloc=2.2.0,mpi4py=3.0.3,nccl=2.7.8,openmpi=4.0.3,pip,rmm=0.16.0,ucx=1.8.0" \
    hpcbuild.cuda="11.0" \
    hpcbuild.schema="1" \
    hpcbuild.sm="60,61,70,75,80" \
    hpcbuild.stage="runtime" \
    org.opencontainers.image.base.name="nvidia/cuda:11.0.3-cudnn8-runtime-ubuntu18.04" \
    org.opencontainers.image.description="HugeCTR 2.3 with cuDF 0.16 and CUDA-aware Open MPI, as NVIDIA's image of 2020" \
    org.opencontainers.image.title="hugectr-2.3"
