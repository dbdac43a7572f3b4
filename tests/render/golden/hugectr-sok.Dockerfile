# hugectr-sok: debian12, linux/amd64, CUDA 12.9, SM 70,80,90.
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
FROM debian:12 AS base.toolchain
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

# The conda client, for sources.
FROM base.toolchain AS base.conda
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        ca-certificates \
        python3-pip && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV NETRC="/run/secrets/netrc" \
    PIP_CONFIG_FILE="/run/secrets/pip.conf" \
    PIP_NO_CACHE_DIR="1"
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 -m pip install --target=/hpcbuild/rattler 'py-rattler==0.30.*'
COPY <<'EOF' /hpcbuild/conda.py
"""Puts conda-forge packages in FOLDER, for use at PREFIX.

Specs of the form SUBDIR/FILE#SHA256 are taken as they are, so a later change to the channel's index cannot move them.
"""

import argparse
import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler

parser = argparse.ArgumentParser()
for positional in ("folder", "prefix", "subdir"):
    parser.add_argument(positional)
parser.add_argument("specs", nargs="+")
parser.add_argument("--constraint", action="append", default=[])
parser.add_argument("--provided", action="append", default=[], help="Solve for it too, but leave it out.")
parser.add_argument("--private", help="The subfolder for all packages but the --public ones.")
parser.add_argument("--public", action="append", default=[])
ARGS = parser.parse_args()
CHANNEL = rattler.Channel(os.environ.get("HPCBUILD_CONDA_FORGE") or "conda-forge")


async def solve(target: rattler.Subdir) -> list[str]:
    system = [rattler.PackageName(name) for name in ("__glibc", "__linux", "__unix")]
    version, build = rattler.Version("2.28"), rattler.BuildString("0")  # the glibc of Rocky 8
    virtual = [rattler.GenericVirtualPackage(name, version, build) for name in system]
    # The driver comes with the host, whichever it is, so GPU builds are never ruled out.
    virtual.append(rattler.GenericVirtualPackage(rattler.PackageName("__cuda"), rattler.Version("99"), build))
    specs = [*ARGS.specs, *(["patchelf"] if ARGS.private else [])]  # isolate.sh runs it, and then removes it
    platforms = [target, rattler.Subdir("noarch")]
    solution = await rattler.solve(
        [CHANNEL], [*specs, *ARGS.provided], platforms=platforms, virtual_packages=virtual, constraints=ARGS.constraint
    )
    unused = {record.name.normalized: record for record in solution}
    for spec in ARGS.provided:
        unused.pop(name_of(spec), None)
    records = []
    while specs:
        if record := unused.pop(name_of(specs.pop()), None):
            records.append(record)
            specs += record.depends
    return [f"{record.subdir}/{record.file_name}#{(record.sha256 or b'').hex()}" for record in records]


def name_of(spec: str) -> str:
    return str(rattler.MatchSpec(spec).name.normalized)


def record_of(path: str, sha256: str) -> rattler.RepoDataRecord:
    subdir, file = path.split("/")
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256))
    return rattler.RepoDataRecord(package, file, f"{CHANNEL.base_url}{path}", CHANNEL.base_url)


async def install() -> None:
    target = rattler.Subdir(ARGS.subdir)
    pins = sorted(pin.split("#") for pin in (ARGS.specs if "#" in ARGS.specs[0] else await solve(target)))
    subfolders: dict[str, list[rattler.RepoDataRecord]] = {}
    for record in (record_of(*pin) for pin in pins):
        is_private = ARGS.private and record.name.normalized not in ARGS.public
        subfolders.setdefault(ARGS.private if is_private else "", []).append(record)
    for subfolder, records in subfolders.items():
        await rattler.install(
            records,
            Path(ARGS.folder, subfolder),
            alternative_target_prefix=Path(ARGS.prefix, subfolder),
            platform=target,
            execute_link_scripts=False,
            show_progress=False,
        )
        shutil.rmtree(Path(ARGS.folder, subfolder, "conda-meta"))  # it names this machine's cache
    Path(ARGS.folder, ".hpcbuild-pins").write_text("".join(f"{sha256}  {path}\n" for path, sha256 in pins))


try:
    asyncio.run(install())
except Exception as error:
    print(f"conda-forge: {error}", file=sys.stderr, flush=True)
    os._exit(1)
os._exit(0)  # skips Python's shutdown, which aborts if one of rattler's threads has not yet released the GIL
EOF

# The apt of debian12, for source packages.
FROM debian:12 AS base.apt-debian12
USER 0
RUN if [ -f /etc/apt/sources.list ]; then sed -i 'p; s/^deb /deb-src /; t; d' /etc/apt/sources.list; fi && \
    find /etc/apt -name '*.sources' -exec sed -i 's/^Types: deb$/Types: deb deb-src/' {} + && \
    apt-get update -qq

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

# Fetch conda-forge's cuda-version=12.9 and 9 more
FROM base.conda AS cuda.source
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    PYTHONPATH=/hpcbuild/rattler python3 \
        /hpcbuild/conda.py \
        /source \
        /usr/local/cuda \
        linux-64 \
        'linux-64/_openmp_mutex-4.5-20_gnu.conda#1dd3fffd892081df9726d7eb7e0dea6198962ba775bd88842135a4ddb4deb3c9' \
        'linux-64/cccl-2.8.2-h7ab4013_0.conda#0b419894748995a213eacba0bd8a96ceef857e1b75b4b3b0d0b5c599f73d129d' \
        'linux-64/cuda-cccl-12.9.27-ha770c72_0.conda#501d37608d6f2fa5eff6270d782fd84cd3a8375aff23548dd16a1eae5149b176' \
        'noarch/cuda-cccl_linux-64-12.9.27-ha770c72_0.conda#2ee3b9564ca326226e5cda41d11b251482df8e7c757e333d28ec75213c75d126' \
        'noarch/cuda-crt-dev_linux-64-12.9.86-ha770c72_2.conda#e6257534c4b4b6b8a1192f84191c34906ab9968c92680fa09f639e7846a87304' \
        'linux-64/cuda-crt-tools-12.9.86-ha770c72_2.conda#2da9964591af14ba11b2379bed01d56e7185260ee0998d1a939add7fb752db45' \
        'linux-64/cuda-cudart-12.9.79-h5888daf_0.conda#57d1294ecfaf9dc8cdb5fc4be3e63ebc7614538bddb5de53cfd9b1b7de43aed5' \
        'linux-64/cuda-cudart-dev-12.9.79-h5888daf_0.conda#04d8235cb3cb3510c0492c3515a9d1a6053b50ef39be42b60cafb05044b5f4c6' \
        'noarch/cuda-cudart-dev_linux-64-12.9.79-h3f2d84a_0.conda#ffe86ed0144315b276f18020d836c8ef05bf971054cf7c3eb167af92494080d5' \
        'linux-64/cuda-cudart-static-12.9.79-h5888daf_0.conda#6261e1d9af80e1ec308e3e5e2ff825d189ef922d24093beaf6efca12e67ce060' \
        'noarch/cuda-cudart-static_linux-64-12.9.79-h3f2d84a_0.conda#d435f8a19b59b52ce460ee3a6bfd877288a0d1d645119a6ba60f1c3627dc5032' \
        'noarch/cuda-cudart_linux-64-12.9.79-h3f2d84a_0.conda#6cde0ace2b995b49d0db2eefb7bc30bf00ffc06bb98ef7113632dec8f8907475' \
        'linux-64/cuda-cuobjdump-12.9.82-hffce074_1.conda#113c354cb176eee131cc193507214a471bef73e000f5a143f7367c0e48d92959' \
        'linux-64/cuda-driver-dev-12.9.79-h5888daf_0.conda#1aed57d1c2473f989c06a1aee16c7b017875ddf0dc58149192aee47632aab6d4' \
        'noarch/cuda-driver-dev_linux-64-12.9.79-h3f2d84a_0.conda#a15574d966e73135a79d5e6570c87e13accdb44bd432449b5deea71644ad442c' \
        'noarch/cuda-nvcc-dev_linux-64-12.9.86-he91c749_2.conda#a1672a34439a72869de9e011e935d41b62fc8dfb1a2700e85ed8a7a129b79981' \
        'linux-64/cuda-nvcc-tools-12.9.86-he02047a_2.conda#0e849be7b5e4832ca218ec2c48a9ba3a15a984f629e2e54f38a53f4f57220341' \
        'linux-64/cuda-nvdisasm-12.9.88-hffce074_1.conda#6851de88381f2ea0cbc5d18a91ae8a8ff6e682c6ee58c03c922902a0c25eb1a7' \
        'linux-64/cuda-nvml-dev-12.9.79-hffce074_1.conda#82138fc5a18e0b3204749f8690936976a822d79bac35c525b6fad3554fd19bc3' \
        'noarch/cuda-nvvm-dev_linux-64-12.9.86-ha770c72_2.conda#522722dcaffd133e0c7500c69dc70e21ac34d6762dcbaabfe847439f944028f0' \
        'linux-64/cuda-nvvm-impl-12.9.86-h4bc722e_2.conda#f4d34556174e4faa9d374ba2244707082870e1bbc1bb441ad3d9d2cea37da6af' \
        'linux-64/cuda-nvvm-tools-12.9.86-h4bc722e_2.conda#45f5e881ed0d973132a5475a0b5c066db6e748ef3a831a14dba8374b252e0067' \
        'noarch/cuda-version-12.9-h4f385c5_3.conda#5f5f428031933f117ff9f7fcc650e6ea1b3fef5936cf84aa24af79167513b656' \
        'linux-64/libgcc-16.2.0-ha9f2e26_7.conda#e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea' \
        'linux-64/libgomp-16.2.0-he0feb66_7.conda#92a0bb350c7be6a4eedcb4e111c60aefd176018e6b1c009a6e025dbe9bbcd758' \
        'noarch/libnvptxcompiler-dev_linux-64-12.9.86-ha770c72_2.conda#17952c32eac197a59c119fdf3fb6f08c6a29c225a80bae141ac904ad212b87dd' \
        'linux-64/libstdcxx-16.2.0-h934c35e_7.conda#fa7018298629fc429971fffd6ecba3d27a7b02e4e890d6a93ea01ffebe8cb745'

# What cuda is built with.
FROM base.toolchain AS cuda.setup
ENV NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=cuda.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/cuda && \
    cp -a /hpcbuild/in/. /usr/local/cuda && \
    rm -f /usr/local/cuda/.hpcbuild-pins
WORKDIR /hpcbuild/src/cuda

# cuda 12.9: The CUDA toolkit
FROM cuda.setup AS cuda
RUN --network=none --mount=type=secret,id=jobs --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    rm -rf /usr/local/cuda/include /usr/local/cuda/lib && \
    ln -s targets/x86_64-linux/include /usr/local/cuda/include && \
    ln -s targets/x86_64-linux/lib /usr/local/cuda/lib64

# Fetch the source package hwloc 2.9.0
FROM base.apt-debian12 AS hwloc.source
RUN mkdir /source && \
    cd /source && \
    apt-get source --download-only --only-source --tar-only hwloc && \
    ls /source/hwloc_2.9.0*.orig.tar.*[z2] && \
    sha256sum /source/hwloc_2.9.0.orig.tar.bz2 >/source.sum && \
    grep ^b3fb1a43a14d8fbcd8e976de5ede2ea7ce1d768ed173adb33c7ceaaf098dc970 /source.sum

# What hwloc is built with.
FROM base.toolchain AS hwloc.setup
RUN --network=none --mount=from=hwloc.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/hwloc && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/hwloc_2.9.0*.orig.tar.*[z2] /hpcbuild/src/hwloc
WORKDIR /hpcbuild/src/hwloc

# hwloc 2.9.0: Hardware topology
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

# Fetch https://archive.apache.org/dist/arrow/arrow-25.0.0/apache-arrow-25.0.0.tar.gz
FROM scratch AS arrow.source
ADD --checksum=sha256:12afc2dc8137bdd4a68876cec939f664c9d55cfc7b75f55b45163ebb4e344d81 \
    https://archive.apache.org/dist/arrow/arrow-25.0.0/apache-arrow-25.0.0.tar.gz \
    /source/apache-arrow-25.0.0.tar.gz

# Fetch conda-forge's xsimd=14.2
FROM base.conda AS arrow.source.xsimd
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    PYTHONPATH=/hpcbuild/rattler python3 \
        /hpcbuild/conda.py \
        /source \
        /hpcbuild/src/arrow.xsimd \
        linux-64 \
        'linux-64/_openmp_mutex-4.5-20_gnu.conda#1dd3fffd892081df9726d7eb7e0dea6198962ba775bd88842135a4ddb4deb3c9' \
        'linux-64/libgcc-16.2.0-ha9f2e26_7.conda#e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea' \
        'linux-64/libgomp-16.2.0-he0feb66_7.conda#92a0bb350c7be6a4eedcb4e111c60aefd176018e6b1c009a6e025dbe9bbcd758' \
        'linux-64/libstdcxx-16.2.0-h934c35e_7.conda#fa7018298629fc429971fffd6ecba3d27a7b02e4e890d6a93ea01ffebe8cb745' \
        'linux-64/xsimd-14.2.0-h171cf75_0.conda#6eadb2d1dcf732e9f3fd1a21a41d8524f0a712f603a32861efc5efdcd97da3c9'

# What arrow is built with.
FROM base.toolchain AS arrow.setup
ENV LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/cuda/bin:/usr/local/cmake/bin${PATH:+:$PATH}" \
    HPCBUILD_JOB_MIB="2048" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=arrow.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/arrow && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/apache-arrow-25.0.0.tar.gz /hpcbuild/src/arrow
RUN --network=none --mount=from=arrow.source.xsimd,source=/source,target=/hpcbuild/in.xsimd \
    mkdir -p /hpcbuild/src/arrow.xsimd && \
    cp -a /hpcbuild/in.xsimd/. /hpcbuild/src/arrow.xsimd && \
    rm -f /hpcbuild/src/arrow.xsimd/.hpcbuild-pins
WORKDIR /hpcbuild/src/arrow

# arrow 25.0.0: Apache Arrow for C++
FROM arrow.setup AS arrow
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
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
        -DARROW_WITH_RE2=OFF \
        -Dxsimd_DIR=/hpcbuild/src/arrow.xsimd/share/cmake/xsimd \
        -DCMAKE_UNITY_BUILD=ON \
        -DARROW_CUDA=ON \
        -DCMAKE_LIBRARY_PATH=/usr/local/cuda/lib64/stubs && \
    cmake --build /hpcbuild/build --parallel "$JOBS" && \
    cmake --install /hpcbuild/build
COPY <<'EOF' /hpcbuild/checks/arrow/CMakeLists.txt
cmake_minimum_required(VERSION 3.17)
project(arrow-checks CXX)
find_package(Arrow REQUIRED)
add_executable(arrow-ipc-check ipc.cpp)
target_link_libraries(arrow-ipc-check Arrow::arrow_shared)
install(TARGETS arrow-ipc-check)
if(WITH_CUDA)
  find_package(ArrowCUDA REQUIRED)
  find_package(CUDAToolkit REQUIRED)
  add_executable(arrow-gpu-check gpu.cpp)
  target_link_libraries(arrow-gpu-check ArrowCUDA::arrow_cuda_shared CUDA::cuda_driver)
  install(TARGETS arrow-gpu-check)
endif()
EOF

COPY <<'EOF' /hpcbuild/checks/arrow/ipc.cpp
// Writes a record batch as an IPC stream, and reads it back.
#include <arrow/api.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/api.h>

#include <iostream>

arrow::Status round_trip() {
  arrow::Int64Builder numbers;
  ARROW_RETURN_NOT_OK(numbers.AppendValues({2, 3, 5, 7}));
  ARROW_ASSIGN_OR_RAISE(auto column, numbers.Finish());
  auto batch = arrow::RecordBatch::Make(arrow::schema({arrow::field("prime", arrow::int64())}), 4, {column});
  ARROW_ASSIGN_OR_RAISE(auto sink, arrow::io::BufferOutputStream::Create());
  ARROW_RETURN_NOT_OK(arrow::ipc::WriteRecordBatchStream({batch}, arrow::ipc::IpcWriteOptions::Defaults(), sink.get()));
  ARROW_ASSIGN_OR_RAISE(auto bytes, sink->Finish());
  arrow::io::BufferReader source(bytes);
  ARROW_ASSIGN_OR_RAISE(auto reader, arrow::ipc::RecordBatchStreamReader::Open(&source));
  ARROW_ASSIGN_OR_RAISE(auto copy, reader->Next());
  return copy && copy->Equals(*batch) ? arrow::Status::OK() : arrow::Status::Invalid("another batch came back");
}

int main() {
  auto status = round_trip();
  std::cout << "Arrow " << arrow::GetBuildInfo().version_string << ": "
            << (status.ok() ? "round trip ok" : status.ToString()) << '\n';
  return !status.ok();
}
EOF

COPY <<'EOF' /hpcbuild/checks/arrow/gpu.cpp
// Copies bytes into a CUDA buffer, and out again.
#include <arrow/gpu/cuda_api.h>

#include <iostream>

arrow::Status round_trip() {
  std::string sent = "to the GPU and back", received(sent.size(), ' ');
  ARROW_ASSIGN_OR_RAISE(auto manager, arrow::cuda::CudaDeviceManager::Instance());
  ARROW_ASSIGN_OR_RAISE(auto context, manager->GetContext(0));
  ARROW_ASSIGN_OR_RAISE(auto buffer, context->Allocate(sent.size()));
  ARROW_RETURN_NOT_OK(buffer->CopyFromHost(0, sent.data(), sent.size()));
  ARROW_RETURN_NOT_OK(buffer->CopyToHost(0, sent.size(), received.data()));
  return received == sent ? arrow::Status::OK() : arrow::Status::Invalid("other bytes came back");
}

int main() {
  auto status = round_trip();
  std::cout << (status.ok() ? "CUDA buffer ok" : status.ToString()) << '\n';
  return !status.ok();
}
EOF

RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    export CMAKE_PREFIX_PATH=/usr/local/arrow"${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" && \
    export LD_LIBRARY_PATH=/usr/local/arrow/lib"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" && \
    cmake \
        -S/hpcbuild/checks/arrow \
        -B/hpcbuild/checks/arrow/build \
        -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_INSTALL_PREFIX=/usr/local/arrow \
        -DWITH_CUDA=ON \
        -DCMAKE_CXX_STANDARD=20 && \
    cmake --build /hpcbuild/checks/arrow/build --parallel "$JOBS" --target install

# Fetch conda-forge's cuda-version=12.9 and 9 more
FROM base.conda AS cuda-libs.source
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    PYTHONPATH=/hpcbuild/rattler python3 \
        /hpcbuild/conda.py \
        /source \
        /usr/local/cuda-libs \
        linux-64 \
        'linux-64/_openmp_mutex-4.5-20_gnu.conda#1dd3fffd892081df9726d7eb7e0dea6198962ba775bd88842135a4ddb4deb3c9' \
        'noarch/cuda-cccl_linux-64-12.9.27-ha770c72_0.conda#2ee3b9564ca326226e5cda41d11b251482df8e7c757e333d28ec75213c75d126' \
        'noarch/cuda-crt-dev_linux-64-12.9.86-ha770c72_2.conda#e6257534c4b4b6b8a1192f84191c34906ab9968c92680fa09f639e7846a87304' \
        'linux-64/cuda-cudart-12.9.79-h5888daf_0.conda#57d1294ecfaf9dc8cdb5fc4be3e63ebc7614538bddb5de53cfd9b1b7de43aed5' \
        'linux-64/cuda-cudart-dev-12.9.79-h5888daf_0.conda#04d8235cb3cb3510c0492c3515a9d1a6053b50ef39be42b60cafb05044b5f4c6' \
        'noarch/cuda-cudart-dev_linux-64-12.9.79-h3f2d84a_0.conda#ffe86ed0144315b276f18020d836c8ef05bf971054cf7c3eb167af92494080d5' \
        'linux-64/cuda-cudart-static-12.9.79-h5888daf_0.conda#6261e1d9af80e1ec308e3e5e2ff825d189ef922d24093beaf6efca12e67ce060' \
        'noarch/cuda-cudart-static_linux-64-12.9.79-h3f2d84a_0.conda#d435f8a19b59b52ce460ee3a6bfd877288a0d1d645119a6ba60f1c3627dc5032' \
        'noarch/cuda-cudart_linux-64-12.9.79-h3f2d84a_0.conda#6cde0ace2b995b49d0db2eefb7bc30bf00ffc06bb98ef7113632dec8f8907475' \
        'linux-64/cuda-nvrtc-12.9.86-hecca717_1.conda#68f81268c25befa9b70dc49af469ab0eb131960e3700b9a4edb46a32da343a28' \
        'linux-64/cuda-nvrtc-dev-12.9.86-hecca717_1.conda#ae620051c16eabf7720a47c5115634d64f7703d32124555ad0afccfd4b8d7cf4' \
        'linux-64/cuda-nvtx-12.9.79-hecca717_1.conda#b16600e48ef3247366b83d5f195852fcefbc4d52bb245f82a632c7129d1d6283' \
        'linux-64/cuda-nvtx-dev-12.9.79-ha770c72_1.conda#59eb7c81f26d939f1d41e20a322106f2f9bd4f9ff3214caed469cb08528a5b3e' \
        'linux-64/cuda-profiler-api-12.9.79-h7938cbb_1.conda#4f679dfbf2bf2d17abb507f31b0176c0e3572337b5005b9e36179948a53988ac' \
        'noarch/cuda-version-12.9-h4f385c5_3.conda#5f5f428031933f117ff9f7fcc650e6ea1b3fef5936cf84aa24af79167513b656' \
        'linux-64/libcublas-12.9.2.10-h676940d_0.conda#16666002786d59dd7d62ddbeffe08c4118d882c986c6bf72443c7f983c24fb0a' \
        'linux-64/libcublas-dev-12.9.2.10-h676940d_0.conda#3a68ef147c0a7fdd59286e49c4dd1a03be9ea6180b12ee5324ecd555c17419bb' \
        'linux-64/libcufft-11.4.1.4-hecca717_1.conda#62d4214c182c89cfb02271a42eaac56a41f50bbbea3b0d795a8e33f167a39a4e' \
        'linux-64/libcufft-dev-11.4.1.4-hecca717_1.conda#1cec99c995b321f4184075194bf0306584092e5ac4bdd39c48a22b56b0ab3cee' \
        'linux-64/libcurand-10.3.10.19-h676940d_1.conda#3d40daf956b220cc367a6306ede1e259446fb844051bcfed87c46539cc1aaf03' \
        'linux-64/libcurand-dev-10.3.10.19-h676940d_1.conda#b506f93e7bea6d0e060f09f4bac6db3f57586084ac309db0d44b3756f5b0bc80' \
        'linux-64/libcusolver-11.7.5.82-h676940d_2.conda#8691cf6b1585cf6251663029e00485da5a912f6ca0ff7e5c31a6d8d604b29253' \
        'linux-64/libcusolver-dev-11.7.5.82-h676940d_2.conda#f2a974af90ecf6e47c2780741b5351c5f21d20bf6b9fb4448966f07d23ad27b8' \
        'linux-64/libcusparse-12.5.10.65-hecca717_2.conda#7b511549a22df408d36dadbeabdfd9c35b124d9d6f000b29ffcbe4b38b7faeb7' \
        'linux-64/libcusparse-dev-12.5.10.65-hecca717_2.conda#c6d7ec3ccef6dce988c3acc93198973ec9ff5aa9ffe99e07dd953c2d3b409a3b' \
        'linux-64/libgcc-16.2.0-ha9f2e26_7.conda#e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea' \
        'linux-64/libgomp-16.2.0-he0feb66_7.conda#92a0bb350c7be6a4eedcb4e111c60aefd176018e6b1c009a6e025dbe9bbcd758' \
        'linux-64/libnvjitlink-12.9.86-hecca717_2.conda#3b1c851f4fc42d347ce1c1606bdd195343a47f121e0fceb7a1f1e5aa1d497da9' \
        'linux-64/libnvjitlink-dev-12.9.86-hecca717_2.conda#5656c1b2f12a64725377c25cae3c90c97a2240036981ecb0dbab4715ed0f2fb7' \
        'linux-64/libstdcxx-16.2.0-h934c35e_7.conda#fa7018298629fc429971fffd6ecba3d27a7b02e4e890d6a93ea01ffebe8cb745'

# What cuda-libs is built with.
FROM base.toolchain AS cuda-libs.setup
ENV LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/cuda/bin${PATH:+:$PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=cuda-libs.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/cuda-libs && \
    cp -a /hpcbuild/in/. /usr/local/cuda-libs && \
    rm -f /usr/local/cuda-libs/.hpcbuild-pins
WORKDIR /hpcbuild/src/cuda-libs

# cuda-libs: cuBLAS, cuFFT, cuRAND, cuSOLVER, cuSPARSE and NVRTC, of the toolkit's version
FROM cuda-libs.setup AS cuda-libs
RUN --network=none \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    cd /usr/local/cuda-libs && \
    rm -rf include lib && \
    ln -s targets/x86_64-linux/include targets/x86_64-linux/lib .

# Fetch PyPI's nvidia-nccl-cu12 2.25.1
FROM base.pip AS nccl.source
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --only-binary=:all: \
        --dest=/source \
        nvidia-nccl-cu12==2.25.1 && \
    mv /source/* /source/package && \
    sha256sum /source/package >/source.sum && \
    grep ^362aed5963fb9ea2ed2f264409baae30143498fd0e5c503aeaa1badd88cdc54a /source.sum

# What nccl is built with.
FROM base.toolchain AS nccl.setup
ENV LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/cuda/bin${PATH:+:$PATH}" \
    HPCBUILD_JOB_MIB="2048" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=nccl.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/nccl && \
    sh /hpcbuild/unpack.sh zip /hpcbuild/in/package /hpcbuild/src/nccl
WORKDIR /hpcbuild/src/nccl

# nccl 2.25.1: Collectives between GPUs
FROM nccl.setup AS nccl
RUN --network=none \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    cp -a nvidia/nccl/include nvidia/nccl/lib /usr/local/nccl/ && \
    ln -s libnccl.so.2 /usr/local/nccl/lib/libnccl.so

# Fetch PyPI's librmm-cu12 25.12.0
FROM base.pip AS rmm.source
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --only-binary=:all: \
        --dest=/source \
        librmm-cu12==25.12.0 && \
    mv /source/* /source/package && \
    sha256sum /source/package >/source.sum && \
    grep ^efb769b3c4c81840831edf2e152a281e92e7958da33fcf4b9689023c184f7e74 /source.sum

# Fetch PyPI's rapids-logger 0.2.3
FROM base.pip AS rmm.source.logger
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --only-binary=:all: \
        --dest=/source \
        rapids-logger==0.2.3 && \
    mv /source/* /source/package && \
    sha256sum /source/package >/source.sum && \
    grep ^7fe67ef4049c5d8ba6154746325dcf7cc0f327f0efa8f2611fc8f64e67510f60 /source.sum

# What rmm is built with.
FROM base.toolchain AS rmm.setup
ENV LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/cuda/bin:/usr/local/cmake/bin${PATH:+:$PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=rmm.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/rmm && \
    sh /hpcbuild/unpack.sh zip /hpcbuild/in/package /hpcbuild/src/rmm
RUN --network=none --mount=from=rmm.source.logger,source=/source,target=/hpcbuild/in.logger \
    sh /hpcbuild/unpack.sh zip /hpcbuild/in.logger/package /hpcbuild/src/rmm.logger
WORKDIR /hpcbuild/src/rmm

# rmm 25.12.0: The RAPIDS memory manager
FROM rmm.setup AS rmm
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    mkdir -p /usr/local/rmm/lib/python && \
    cp -a . /hpcbuild/src/rmm.logger/. /usr/local/rmm/lib/python
COPY <<'EOF' /hpcbuild/checks/rmm/CMakeLists.txt
cmake_minimum_required(VERSION 3.30)
project(rmm-check CXX)
find_package(rmm REQUIRED)
add_executable(rmm-check check.cpp)
target_compile_features(rmm-check PRIVATE cxx_std_20)
target_link_libraries(rmm-check rmm::rmm)
install(TARGETS rmm-check)
EOF

COPY <<'EOF' /hpcbuild/checks/rmm/check.cpp
// Calls into librmm. With an argument, also copies a number through memory that RMM allocates on the GPU.
#include <iostream>
#include <rmm/aligned.hpp>
#include <rmm/cuda_stream.hpp>
#include <rmm/device_scalar.hpp>
#include <rmm/version_config.hpp>

int main(int argc, char **) try {
  std::cout << "RMM " << RMM_VERSION_MAJOR << '.' << RMM_VERSION_MINOR << ": 1000 aligns to "
            << rmm::align_up(1000, 256) << '\n';
  if (argc == 1) return 0;
  rmm::cuda_stream owner;
  auto const stream = owner.value();  // given the owner itself, 26.10 tries it as a memory resource
  int const sent = 42;
  rmm::device_scalar<int> number(sent, stream);
  if (number.value(stream) != sent) throw std::runtime_error("another number came back");
  std::cout << "allocation ok\n";
} catch (std::exception const &error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
EOF

RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    export CMAKE_PREFIX_PATH=/usr/local/rmm/lib/python/librmm/lib64/cmake:/usr/local/rmm/lib/python/rapids_logger/lib64/cmake:/usr/local/rmm/lib/python/librmm/lib64/rapids/cmake"${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" && \
    export LD_LIBRARY_PATH=/usr/local/rmm/lib/python/librmm/lib64:/usr/local/rmm/lib/python/rapids_logger/lib64"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" && \
    cmake \
        -S/hpcbuild/checks/rmm \
        -B/hpcbuild/checks/rmm/build \
        -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_INSTALL_PREFIX=/usr/local/rmm && \
    cmake --build /hpcbuild/checks/rmm/build --parallel "$JOBS" --target install

# Fetch the source package ucx 1.13.1
FROM base.apt-debian12 AS ucx.source
RUN mkdir /source && \
    cd /source && \
    apt-get source --download-only --only-source ucx=1.13.1-1 && \
    ls /source/ucx_1.13.1*.dsc && \
    sha256sum /source/ucx_1.13.1-1.debian.tar.xz >/source.sum && \
    grep ^e0a407539b44d3aa81e3f11fc43a3ad512550944a59227e2105317446fd2e0ff /source.sum && \
    sha256sum /source/ucx_1.13.1-1.dsc >/source.sum && \
    grep ^bbe0768a0916a18f15de554660cfe5b7667ad5ba13e7e5f04f0662330cfcc664 /source.sum && \
    sha256sum /source/ucx_1.13.1.orig.tar.xz >/source.sum && \
    grep ^1a88e09ca1b406c046a469c2ae271d2c330050b5664c0bcd9890e26c6ef09f3c /source.sum

# What ucx is built with.
FROM base.toolchain AS ucx.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        autoconf \
        automake \
        ibverbs-providers \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        librdmacm-dev \
        librdmacm1 \
        libtool && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/cuda/bin${PATH:+:$PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=ucx.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/ucx && \
    mkdir -p /hpcbuild/src && \
    dpkg-source --no-check -x /hpcbuild/in/*.dsc /hpcbuild/src/ucx
WORKDIR /hpcbuild/src/ucx

# ucx 1.13.1: Communication over InfiniBand, shared memory and CUDA
FROM ucx.setup AS ucx
RUN --network=none \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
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
        --enable-mt \
        --with-cuda=/usr/local/cuda \
        --with-verbs \
        --with-rdmacm \
        --without-java \
        --without-go && \
    touch /hpcbuild/configured && \
    make -j "$JOBS" 'LIBTOOL=via-libtool $(top_builddir)/libtool' && \
    make -j "$JOBS" 'LIBTOOL=via-libtool $(top_builddir)/libtool' install && \
    find /usr/local/ucx -name '*.la' -newer /hpcbuild/configured -delete

# Fetch PyPI's nvidia-cudnn-cu12 8.9.7.29
FROM base.pip AS cudnn.source
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --only-binary=:all: \
        --dest=/source \
        nvidia-cudnn-cu12==8.9.7.29 && \
    mv /source/* /source/package && \
    sha256sum /source/package >/source.sum && \
    grep ^adf4f59ed7a1341103822ed8df6e144f4d47ea8b10d9bf0ea0047ba738fd7b02 /source.sum

# What cudnn is built with.
FROM base.toolchain AS cudnn.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        zlib1g && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV CMAKE_PREFIX_PATH="/usr/local/cuda-libs${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/usr/local/cuda-libs/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/cuda-libs/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/usr/local/cuda-libs/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/cuda/bin${PATH:+:$PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=cudnn.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/cudnn && \
    sh /hpcbuild/unpack.sh zip /hpcbuild/in/package /hpcbuild/src/cudnn
WORKDIR /hpcbuild/src/cudnn

# cudnn 8.9.7.29: Deep-learning primitives
FROM cudnn.setup AS cudnn
RUN --network=none \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=cuda-libs,source=/usr/local/cuda-libs,target=/usr/local/cuda-libs \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    cp -a nvidia/cudnn/include nvidia/cudnn/lib /usr/local/cudnn/ && \
    rm -f /usr/local/cudnn/*/__init__.py && \
    ln -s libcudnn.so.8 /usr/local/cudnn/lib/libcudnn.so

# Fetch PyPI's libcudf-cu12 25.12.0
FROM base.pip AS cudf.source
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --only-binary=:all: \
        --dest=/source \
        libcudf-cu12==25.12.0 && \
    mv /source/* /source/package && \
    sha256sum /source/package >/source.sum && \
    grep ^5cf9f7f13c37a2dc2c1fa57c1aa50e5ceda6813cb47803719b16dddb5fb3e622 /source.sum

# Fetch PyPI's libkvikio-cu12 25.12.0
FROM base.pip AS cudf.source.libkvikio
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --only-binary=:all: \
        --dest=/source \
        libkvikio-cu12==25.12.0 && \
    mv /source/* /source/package && \
    sha256sum /source/package >/source.sum && \
    grep ^06555daf9fec5f5ef7051524e107a50a8c3b527cdff9bb2e02debc1451238b05 /source.sum

# What cudf is built with.
FROM base.toolchain AS cudf.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        zlib1g && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV CMAKE_PREFIX_PATH="/usr/local/rmm/lib/python/librmm/lib64/cmake:/usr/local/rmm/lib/python/rapids_logger/lib64/cmake:/usr/local/rmm/lib/python/librmm/lib64/rapids/cmake${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LD_LIBRARY_PATH="/usr/local/rmm/lib/python/librmm/lib64:/usr/local/rmm/lib/python/rapids_logger/lib64:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/rmm/bin:/usr/local/cuda/bin:/usr/local/cmake/bin${PATH:+:$PATH}" \
    PYTHONPATH="/usr/local/rmm/lib/python${PYTHONPATH:+:$PYTHONPATH}" \
    HPCBUILD_JOB_MIB="4096" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=cudf.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/cudf && \
    sh /hpcbuild/unpack.sh zip /hpcbuild/in/package /hpcbuild/src/cudf
RUN --network=none --mount=from=cudf.source.libkvikio,source=/source,target=/hpcbuild/in.libkvikio \
    sh /hpcbuild/unpack.sh zip /hpcbuild/in.libkvikio/package /hpcbuild/src/cudf.libkvikio
WORKDIR /hpcbuild/src/cudf

# cudf 25.12.0: GPU data frames
FROM cudf.setup AS cudf
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=rmm,source=/usr/local/rmm,target=/usr/local/rmm \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    mkdir -p /usr/local/cudf/lib/python && \
    cp -a . /hpcbuild/src/cudf.libkvikio/. /usr/local/cudf/lib/python
COPY <<'EOF' /hpcbuild/checks/cudf/CMakeLists.txt
cmake_minimum_required(VERSION 3.30)
project(cudf-check CXX)
find_package(cudf REQUIRED)
add_executable(cudf-check check.cpp)
target_compile_features(cudf-check PRIVATE cxx_std_20)
target_link_libraries(cudf-check cudf::cudf)
install(TARGETS cudf-check)
EOF

COPY <<'EOF' /hpcbuild/checks/cudf/check.cpp
// Calls into libcudf. With an argument, also runs a group-by on the GPU.
#include <cudf/aggregation.hpp>
#include <cudf/column/column_factories.hpp>
#include <cudf/groupby.hpp>
#include <cudf/table/table.hpp>
#include <cudf/version_config.hpp>
#include <iostream>

using Numbers = std::vector<int64_t>;
cudf::data_type const INT64{cudf::type_id::INT64};

auto to_gpu(Numbers const &numbers) {
  auto column = cudf::make_numeric_column(INT64, numbers.size());
  CUDF_CUDA_TRY(cudaMemcpy(column->mutable_view().head(), numbers.data(), 8 * numbers.size(), cudaMemcpyDefault));
  return column;
}

Numbers to_host(cudf::column_view column) {
  Numbers numbers(column.size());
  CUDF_CUDA_TRY(cudaDeviceSynchronize());
  CUDF_CUDA_TRY(cudaMemcpy(numbers.data(), column.head(), 8 * numbers.size(), cudaMemcpyDefault));
  return numbers;
}

int main(int argc, char **) try {
  std::cout << "cuDF " << CUDF_VERSION_MAJOR << '.' << CUDF_VERSION_MINOR << ": an INT64 has " << cudf::size_of(INT64)
            << " bytes\n";
  if (argc == 1) return 0;
  auto keys = to_gpu({1, 2, 1, 2}), values = to_gpu({10, 20, 30, 40});
  std::vector<cudf::groupby::aggregation_request> requests(1);
  requests[0].values = values->view();
  requests[0].aggregations.push_back(cudf::make_sum_aggregation<cudf::groupby_aggregation>());
  auto [groups, results] = cudf::groupby::groupby(cudf::table_view({keys->view()})).aggregate(requests);
  Numbers found = to_host(groups->view().column(0)), sums = to_host(results[0].results[0]->view());
  for (size_t row = 0; row < found.size(); row++) std::cout << "group " << found[row] << " sums to " << sums[row] << '\n';
} catch (std::exception const &error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
EOF

RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=rmm,source=/usr/local/rmm,target=/usr/local/rmm \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    export CMAKE_PREFIX_PATH=/usr/local/cudf/lib/python/libcudf/lib64/cmake"${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" && \
    export LD_LIBRARY_PATH=/usr/local/cudf/lib/python/libcudf/lib64:/usr/local/cudf/lib/python/libkvikio/lib64"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" && \
    cmake \
        -S/hpcbuild/checks/cudf \
        -B/hpcbuild/checks/cudf/build \
        -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_INSTALL_PREFIX=/usr/local/cudf && \
    cmake --build /hpcbuild/checks/cudf/build --parallel "$JOBS" --target install

# Fetch the source package openmpi 4.1.4
FROM base.apt-debian12 AS openmpi.source
RUN mkdir /source && \
    cd /source && \
    apt-get source --download-only --only-source --tar-only openmpi && \
    ls /source/openmpi_4.1.4*.orig.tar.*[z2] && \
    sha256sum /source/openmpi_4.1.4.orig.tar.xz >/source.sum && \
    grep ^ddaee7dbdb01eb4fab1fda5b5e03e8bbff026711806c095c1f39bb410f99f263 /source.sum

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
        autoconf \
        automake \
        ibverbs-providers \
        libevent-dev \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        libpmix-dev \
        libpmix2 \
        librdmacm-dev \
        librdmacm1 \
        libtool \
        openssh-client \
        zlib1g-dev && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV CMAKE_PREFIX_PATH="/usr/local/ucx:/usr/local/hwloc${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/usr/local/ucx/include:/usr/local/hwloc/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/ucx/lib:/usr/local/hwloc/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/usr/local/ucx/lib:/usr/local/hwloc/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/ucx/bin:/usr/local/hwloc/bin:/usr/local/cuda/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/ucx/lib/pkgconfig:/usr/local/hwloc/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=openmpi.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/openmpi && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/openmpi_4.1.4*.orig.tar.*[z2] /hpcbuild/src/openmpi
RUN --network=none --mount=from=openmpi.source.checks,source=/source,target=/hpcbuild/in.checks \
    mkdir -p /hpcbuild/src/openmpi.checks && \
    cp -a /hpcbuild/in.checks/. /hpcbuild/src/openmpi.checks
WORKDIR /hpcbuild/src/openmpi

# openmpi 4.1.4: CUDA-aware MPI over UCX
FROM openmpi.setup AS openmpi
RUN --network=none \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=hwloc,source=/usr/local/hwloc,target=/usr/local/hwloc \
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
        --with-hwloc=/usr/local/hwloc \
        --with-ucx=/usr/local/ucx \
        --with-slurm \
        '--with-package-string=Open MPI 4.1.4' \
        --with-libevent=external \
        --with-pmix=/usr/lib/x86_64-linux-gnu/pmix2 \
        --enable-orterun-prefix-by-default \
        --without-verbs && \
    touch /hpcbuild/configured && \
    make -j "$JOBS" 'LIBTOOL=via-libtool $(top_builddir)/libtool' && \
    make -j "$JOBS" 'LIBTOOL=via-libtool $(top_builddir)/libtool' install && \
    find /usr/local/openmpi -name '*.la' -newer /hpcbuild/configured -delete
RUN --network=none \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=hwloc,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    /usr/local/openmpi/bin/mpicc \
        /hpcbuild/src/openmpi.checks/allreduce.c \
        -o \
        /usr/local/openmpi/bin/mpi-allreduce-check && \
    install /hpcbuild/src/openmpi.checks/mpirun-pair /usr/local/openmpi/bin

# Fetch wheels for tensorflow==2.15.1
FROM base.pip AS tensorflow.source.wheels
COPY <<'EOF' /source/.hpcbuild-pins
absl-py==2.5.1 --hash=sha256:721200f2f0e9960f2ca9dc3a2a706b201f5f75d812c158f059cbbe29eeafbdb8
astunparse==1.6.3 --hash=sha256:c2652417f2c8b5bb325c885ae329bdf3f86424075c4fd1a128674bc6fba4b8e8
certifi==2026.10.19.post1 --hash=sha256:1324c476b4811eff41a8bc2122cd0bbd4d9c7234c725446d99ab1612b3a7fdd2
cffi==2.1.1 --hash=sha256:34e261f78cb6ceaaa36f42f2613f4380d94d9c759a9c73c769ee6e0247364632
charset-normalizer==3.5.3 --hash=sha256:2a6f937e0b70133d1f826d0a253331b6fe1a4c874808cc12e16f2fb8177042f4
cryptography==51.0.1 --hash=sha256:17805e0fa1d90997b0841d4091e7f96b333af9ad5807f6dfee3ea2e630f5ed54
flatbuffers==26.12.11 --hash=sha256:d66fbef33012bcb895eed8254f91ced8c3d5ef4ed6019ae3fe96195edd53e6b3
gast==0.7.0 --hash=sha256:99cbf1365633a74099f69c59bd650476b96baa5ef196fec88032b00b31ba36f7
google-auth==2.63.7 --hash=sha256:f16b9bebc3ce358cbc1196d2ce052c8aad0742a0ab869ec07f85de586abb6058
google-auth-oauthlib==1.6.0 --hash=sha256:e7057df843732e031bbe0f3666172166b4080bccf05df1f6d84bc9993aea6c9b
google-pasta==0.2.0 --hash=sha256:b32482794a366b5366a32c92a9a9201b107821889935a02b3e51f6b432ea84ed
grpcio==1.86.1 --hash=sha256:2b1e31093e4eeab549316de186392c2c7a88fe93d62b394ebe27db2a3a6af3a6
h5py==3.16.0 --hash=sha256:fb1720028d99040792bb2fb31facb8da44a6f29df7697e0b84f0d79aff2e9bd3
idna==3.22 --hash=sha256:31a31af1332d71003834bba75d6ace36b5c68932a27e803d745d3fb0e78988e4
keras==2.15.0 --hash=sha256:2dcc6d2e30cf9c951064b63c1f4c404b966c59caf09e01f3549138ec8ee0dd1f
libclang==18.1.1 --hash=sha256:c533091d8a3bbf7460a00cb6c1a71da93bffe148f172c7d03b1c31fbf8aa2a0b
markdown==3.11.4 --hash=sha256:2e30b19cead1968f391206e184ca67dfe6805c2eb8f383fb07b4dc90f8288075
markupsafe==3.0.4 --hash=sha256:6da83a088f8ef93b2d483a8232a4dbf4d69d3d8496b568a03c56becac43e1808
ml-dtypes==0.3.2 --hash=sha256:2c34f2ba9660b21fe1034b608308a01be82bbef2a92fb8199f24dc6bad0d5226
numpy==1.26.4 --hash=sha256:666dbfb6ec68962c033a450943ded891bed2d54e6755e35e5835d63f4f6931d5
oauthlib==4.0.1 --hash=sha256:498a298876e996301950a5b053d12c31628bb7b895db03666430c69ce182eb61
opt-einsum==3.4.0 --hash=sha256:69bb92469f86a1565195ece4ac0323943e83477171b91d24c35afe028a90d7cd
packaging==26.4 --hash=sha256:81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2
pip==26.3.1 --hash=sha256:5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb
protobuf==4.25.9 --hash=sha256:438c636de8fb706a0de94a12a268ef1ae8f5ba5ae655a7671fcda5968ba3c9be
pyasn1==0.6.5 --hash=sha256:4017b0fce125096b8573b39c989fdb1a4b19cf761e683398184550fea0e66587
pyasn1-modules==0.4.2 --hash=sha256:29253a9207ce32b64c3ac6600edc75368f98473906e8fd1043bd6b5b1de2c14a
pycparser==3.12 --hash=sha256:a076f3f489b39b43ed13563a1dafe42447445bec2e294154ec5c57fcdda4c85e
requests==2.34.2 --hash=sha256:2a0d60c172f83ac6ab31e4554906c0f3b3588d37b5cb939b1c061f4907e278e0
requests-oauthlib==2.0.0 --hash=sha256:7dd8a5c40426b779b0868c404bdef9768deccf22749cde15852df527e6269b36
setuptools==84.2.1 --hash=sha256:ca140b45d5325a9478f880e351484f62fef15f336462e449ca0c03c873d589c2
six==1.17.0 --hash=sha256:4721f391ed90541fddacab5acf947aa0d3dc7d27b2e1e8eda2be8970586c3274
tensorboard==2.15.2 --hash=sha256:a6f6443728064d962caea6d34653e220e34ef8df764cb06a8212c17e1a8f0622
tensorboard-data-server==0.7.2 --hash=sha256:ef687163c24185ae9754ed5650eb5bc4d84ff257aabdc33f0cc6f74d8ba54530
tensorflow==2.15.1 --hash=sha256:bb0edd69103c154245c5f209f0507355cc68ba7e4de350084bc31edc562478e4
tensorflow-estimator==2.15.0 --hash=sha256:aedf21eec7fb2dc91150fc91a1ce12bc44dbb72278a08b58e79ff87c9e28f153
tensorflow-io-gcs-filesystem==0.37.1 --hash=sha256:ee7c8ee5fe2fd8cb6392669ef16e71841133041fee8a330eff519ad9b36e4556
termcolor==3.4.0 --hash=sha256:eacb73868bc126e423bce347b91a8bbe437851dd2ac6adaf917bfcb087b44d76
typing-extensions==4.16.0 --hash=sha256:481caa481374e813c1b176ada14e97f1f67a4539ce9cfeb3f350d78d6370c2e8
urllib3==2.8.1 --hash=sha256:12e17a1ecf5a4b92c85b50e43c624b039033bf0ffadb98f77cd8e53fa57b0435
werkzeug==3.1.9 --hash=sha256:6392e50c78460ba618e5b21f08a71f59c99ce99cdc6cf6e3dd7e6ccca8754fab
wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab
wrapt==1.14.2 --hash=sha256:122015da6e0a1d09e1f9fbb8c756b9a8802e6cb01138f5256c121602bc7c7399
EOF

RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    mkdir -p /source /hpcbuild/files && \
    cd /hpcbuild/files && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --require-hashes \
        --requirement=/source/.hpcbuild-pins && \
    sha256sum -- * >/source/.hpcbuild-pins && \
    python3 -m zipfile -e pip-*.whl /source/.tools && \
    python3 /hpcbuild/tools/pip wheel --no-deps --wheel-dir=/source ./* && \
    rm -r /hpcbuild/files

# What tensorflow is built with.
FROM base.toolchain AS tensorflow.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        python3 \
        python3-dev \
        zlib1g && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV CMAKE_PREFIX_PATH="/usr/local/cudnn:/usr/local/cuda-libs${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/usr/local/cudnn/include:/usr/local/cuda-libs/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/cudnn/lib:/usr/local/cuda-libs/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/usr/local/cudnn/lib:/usr/local/cuda-libs/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/cudnn/bin:/usr/local/cuda/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/cudnn/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all" \
    XLA_FLAGS="--xla_gpu_cuda_data_dir=/usr/local/tensorflow/xla --xla_gpu_unsafe_fallback_to_driver_on_ptxas_not_found"
RUN --network=none mkdir -p /usr/local/tensorflow
RUN --network=none --mount=from=tensorflow.source.wheels,source=/source,target=/hpcbuild/in.wheels \
    mkdir -p /hpcbuild/src/tensorflow.wheels && \
    cp -a /hpcbuild/in.wheels/. /hpcbuild/src/tensorflow.wheels
WORKDIR /hpcbuild/src/tensorflow

# tensorflow 2.15.1: TensorFlow, from its wheel, on the image's own CUDA libraries
FROM tensorflow.setup AS tensorflow
RUN --network=none \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=cuda-libs,source=/usr/local/cuda-libs,target=/usr/local/cuda-libs \
    --mount=from=cudnn,source=/usr/local/cudnn,target=/usr/local/cudnn \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    python3 /hpcbuild/src/tensorflow.wheels/.tools/pip install \
        --no-cache-dir \
        --no-index \
        --find-links=/hpcbuild/src/tensorflow.wheels \
        --target=/usr/local/tensorflow/lib/python \
        tensorflow==2.15.1 && \
    if [ -d /usr/local/tensorflow/lib/python/bin ]; then cp -a /usr/local/tensorflow/lib/python/bin /usr/local/tensorflow/ && rm -r /usr/local/tensorflow/lib/python/bin; fi
RUN --network=none \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=cuda-libs,source=/usr/local/cuda-libs,target=/usr/local/cuda-libs \
    --mount=from=cudnn,source=/usr/local/cudnn,target=/usr/local/cudnn \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    mkdir -p /usr/local/tensorflow/xla/nvvm && \
    cp -RL /usr/local/cuda/nvvm/libdevice /usr/local/tensorflow/xla/nvvm/

# Fetch PyPI's mpi4py 4.1.1
FROM base.pip AS mpi4py.source
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --no-binary=mpi4py \
        --dest=/source \
        mpi4py==4.1.1 && \
    mv /source/* /source/package && \
    sha256sum /source/package >/source.sum && \
    grep ^eb2c8489bdbc47fdc6b26ca7576e927a11b070b6de196a443132766b3d0a2a22 /source.sum

# Fetch wheels for build, Cython>=3.0.1,<3.2, setuptools, wheel
FROM base.pip AS mpi4py.source.wheels
COPY <<'EOF' /source/.hpcbuild-pins
build==1.6.1 --hash=sha256:ecd351a4be9d35a9eaaba244a7687143c9c7d4aea6ac964e7e7ddab20cbcf4e7
cython==3.1.8 --hash=sha256:282b3c8e6abc3fea421919e862e898ffdd86fc0796009bdb5ffdf8211413219f
packaging==26.4 --hash=sha256:81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2
pip==26.3.1 --hash=sha256:5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb
pyproject-hooks==1.3.3 --hash=sha256:5fc53fdac9f7bd63fbcdc868fb5f90b4784d78a53a3d3388cd738b807441a20b
setuptools==84.2.1 --hash=sha256:ca140b45d5325a9478f880e351484f62fef15f336462e449ca0c03c873d589c2
wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab
EOF

RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    mkdir -p /source /hpcbuild/files && \
    cd /hpcbuild/files && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --require-hashes \
        --requirement=/source/.hpcbuild-pins && \
    sha256sum -- * >/source/.hpcbuild-pins && \
    python3 -m zipfile -e pip-*.whl /source/.tools && \
    python3 /hpcbuild/tools/pip wheel --no-deps --wheel-dir=/source ./* && \
    rm -r /hpcbuild/files

# What mpi4py is built with.
FROM base.toolchain AS mpi4py.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        autoconf \
        automake \
        ibverbs-providers \
        libevent-dev \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        libpmix-dev \
        libpmix2 \
        librdmacm-dev \
        librdmacm1 \
        libtool \
        openssh-client \
        python3 \
        python3-dev \
        zlib1g-dev && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV CMAKE_PREFIX_PATH="/usr/local/ucx:/usr/local/hwloc${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/usr/local/ucx/include:/usr/local/hwloc/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/openmpi/lib:/usr/local/ucx/lib:/usr/local/hwloc/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/usr/local/ucx/lib:/usr/local/hwloc/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/openmpi/bin:/usr/local/ucx/bin:/usr/local/hwloc/bin:/usr/local/cuda/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/openmpi/lib/pkgconfig:/usr/local/ucx/lib/pkgconfig:/usr/local/hwloc/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=mpi4py.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/mpi4py && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/package /hpcbuild/src/mpi4py
RUN --network=none --mount=from=mpi4py.source.wheels,source=/source,target=/hpcbuild/in.wheels \
    mkdir -p /hpcbuild/src/mpi4py.wheels && \
    cp -a /hpcbuild/in.wheels/. /hpcbuild/src/mpi4py.wheels
WORKDIR /hpcbuild/src/mpi4py

# mpi4py 4.1.1: MPI for Python
FROM mpi4py.setup AS mpi4py
RUN --network=none \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=hwloc,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=openmpi,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    export MPI4PY_BUILD_MPICC=/usr/local/openmpi/bin/mpicc && \
    export CFLAGS='-O2 -g0' && \
    python3 /hpcbuild/src/mpi4py.wheels/.tools/pip install \
        --no-cache-dir \
        --no-index \
        --find-links=/hpcbuild/src/mpi4py.wheels \
        --target=/usr/local/mpi4py/lib/python \
        --no-deps \
        . && \
    if [ -d /usr/local/mpi4py/lib/python/bin ]; then cp -a /usr/local/mpi4py/lib/python/bin /usr/local/mpi4py/ && rm -r /usr/local/mpi4py/lib/python/bin; fi

# Fetch Makefile, probe.h, kernel.cu, mpi.cu, nccl.cu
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

COPY <<'EOF' /source/mpi.cu
// Two ranks swap device buffers, with no copy through the host by this program.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include "probe.h"

int main(int argc, char **argv) {
  int gpus = count_gpus(), rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size != 2) FAIL("world size is %d, not 2", size);
  CUDA(cudaSetDevice(rank % gpus));
  int peer = 1 - rank, *sent = filled(rank + 1), *received = filled(0);
  MPI_Sendrecv(sent, COUNT, MPI_INT, peer, 0, received, COUNT, MPI_INT, peer, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  verify(received, peer + 1, peer + 1);
  printf("rank %d of 2: device buffer ok\n", rank);
  return MPI_Finalize();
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
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        autoconf \
        automake \
        ibverbs-providers \
        libevent-dev \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        libpmix-dev \
        libpmix2 \
        librdmacm-dev \
        librdmacm1 \
        libtool \
        openssh-client \
        zlib1g-dev && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV CMAKE_PREFIX_PATH="/usr/local/ucx:/usr/local/nccl:/usr/local/hwloc${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/usr/local/ucx/include:/usr/local/nccl/include:/usr/local/hwloc/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/openmpi/lib:/usr/local/ucx/lib:/usr/local/nccl/lib:/usr/local/hwloc/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/usr/local/ucx/lib:/usr/local/nccl/lib:/usr/local/hwloc/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/openmpi/bin:/usr/local/ucx/bin:/usr/local/nccl/bin:/usr/local/hwloc/bin:/usr/local/cuda/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/openmpi/lib/pkgconfig:/usr/local/ucx/lib/pkgconfig:/usr/local/nccl/lib/pkgconfig:/usr/local/hwloc/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN --network=none --mount=from=probe.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/probe && \
    mkdir -p /hpcbuild/src/probe && \
    cp -a /hpcbuild/in/. /hpcbuild/src/probe
WORKDIR /hpcbuild/src/probe

# probe 1, for SM 70,80,90: Small programs that prove the image on a GPU
FROM probe.setup AS probe
RUN --network=none \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=hwloc,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=nccl,source=/usr/local/nccl,target=/usr/local/nccl \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=openmpi,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    all-jobs make \
        -j"$JOBS" \
        PREFIX=/usr/local/probe \
        'PROGRAMS=probe-kernel probe-mpi probe-nccl' \
        'NVCC_GENCODE=-gencode=arch=compute_70,code=sm_70 -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_90,code=compute_90' && \
    make install \
        PREFIX=/usr/local/probe \
        'PROGRAMS=probe-kernel probe-mpi probe-nccl' \
        'NVCC_GENCODE=-gencode=arch=compute_70,code=sm_70 -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_90,code=compute_90'

# Fetch PyPI's horovod 0.28.1
FROM base.pip AS horovod.source
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --no-binary=horovod \
        --dest=/source \
        horovod==0.28.1 && \
    mv /source/* /source/package && \
    sha256sum /source/package >/source.sum && \
    grep ^92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0 /source.sum

# Fetch wheels for packaging, setuptools<70, wheel, cloudpickle, psutil, pyyaml
FROM base.pip AS horovod.source.wheels
COPY <<'EOF' /source/.hpcbuild-pins
cloudpickle==3.1.3 --hash=sha256:1654f4f18e416447210a63c5c25a135d65a292156aa5fa519dfa4baf7726dddb
packaging==26.4 --hash=sha256:81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2
pip==26.3.1 --hash=sha256:5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb
psutil==7.2.2 --hash=sha256:076a2d2f923fd4821644f5ba89f059523da90dc9014e85f8e45a5774ca5bc6f9
pyyaml==6.0.5 --hash=sha256:de71486f7196b2a0300b1df9688baefd98f4795ef18d9b67d0b284a62bec6fae
setuptools==69.5.1 --hash=sha256:c636ac361bc47580504644275c9ad802c50415c7522212252c033bd15f301f32
wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab
EOF

RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    mkdir -p /source /hpcbuild/files && \
    cd /hpcbuild/files && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --require-hashes \
        --requirement=/source/.hpcbuild-pins && \
    sha256sum -- * >/source/.hpcbuild-pins && \
    python3 -m zipfile -e pip-*.whl /source/.tools && \
    python3 /hpcbuild/tools/pip wheel --no-deps --wheel-dir=/source ./* && \
    rm -r /hpcbuild/files

# What horovod is built with.
FROM base.toolchain AS horovod.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        autoconf \
        automake \
        ibverbs-providers \
        libevent-dev \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        libpmix-dev \
        libpmix2 \
        librdmacm-dev \
        librdmacm1 \
        libtool \
        openssh-client \
        python3 \
        python3-dev \
        zlib1g \
        zlib1g-dev && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV CMAKE_PREFIX_PATH="/usr/local/cudnn:/usr/local/ucx:/usr/local/nccl:/usr/local/cuda-libs:/usr/local/hwloc${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/usr/local/cudnn/include:/usr/local/ucx/include:/usr/local/nccl/include:/usr/local/cuda-libs/include:/usr/local/hwloc/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/openmpi/lib:/usr/local/cudnn/lib:/usr/local/ucx/lib:/usr/local/nccl/lib:/usr/local/cuda-libs/lib:/usr/local/hwloc/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/usr/local/cudnn/lib:/usr/local/ucx/lib:/usr/local/nccl/lib:/usr/local/cuda-libs/lib:/usr/local/hwloc/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/tensorflow/bin:/usr/local/openmpi/bin:/usr/local/cudnn/bin:/usr/local/ucx/bin:/usr/local/nccl/bin:/usr/local/hwloc/bin:/usr/local/cuda/bin:/usr/local/cmake/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/openmpi/lib/pkgconfig:/usr/local/cudnn/lib/pkgconfig:/usr/local/ucx/lib/pkgconfig:/usr/local/nccl/lib/pkgconfig:/usr/local/hwloc/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    PYTHONPATH="/usr/local/tensorflow/lib/python${PYTHONPATH:+:$PYTHONPATH}" \
    HPCBUILD_JOB_MIB="2048" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all" \
    XLA_FLAGS="--xla_gpu_cuda_data_dir=/usr/local/tensorflow/xla --xla_gpu_unsafe_fallback_to_driver_on_ptxas_not_found"
RUN --network=none --mount=from=horovod.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/horovod && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/package /hpcbuild/src/horovod
RUN --network=none --mount=from=horovod.source.wheels,source=/source,target=/hpcbuild/in.wheels \
    mkdir -p /hpcbuild/src/horovod.wheels && \
    cp -a /hpcbuild/in.wheels/. /hpcbuild/src/horovod.wheels
WORKDIR /hpcbuild/src/horovod

# horovod 0.28.1, for SM 70,80,90: Distributed training for TensorFlow, over MPI and NCCL
FROM horovod.setup AS horovod
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=hwloc,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=cuda-libs,source=/usr/local/cuda-libs,target=/usr/local/cuda-libs \
    --mount=from=nccl,source=/usr/local/nccl,target=/usr/local/nccl \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=cudnn,source=/usr/local/cudnn,target=/usr/local/cudnn \
    --mount=from=openmpi,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=from=tensorflow,source=/usr/local/tensorflow,target=/usr/local/tensorflow \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    python3 /hpcbuild/src/horovod.wheels/.tools/pip install \
        --no-cache-dir \
        --no-index \
        --find-links=/hpcbuild/src/horovod.wheels \
        --target=/hpcbuild/python \
        packaging \
        'setuptools<70' \
        wheel && \
    export PYTHONPATH=/hpcbuild/python"${PYTHONPATH:+:$PYTHONPATH}" && \
    export HOROVOD_BUILD_CUDA_CC_LIST=70,80,90 && \
    export HOROVOD_CUDA_HOME=/usr/local/cuda && \
    export HOROVOD_GPU_OPERATIONS=NCCL && \
    export HOROVOD_NCCL_HOME=/usr/local/nccl && \
    export HOROVOD_NCCL_LINK=SHARED && \
    export HOROVOD_WITH_MPI=1 && \
    export HOROVOD_WITH_TENSORFLOW=1 && \
    export HOROVOD_WITHOUT_GLOO=1 && \
    export HOROVOD_WITHOUT_MXNET=1 && \
    export HOROVOD_WITHOUT_PYTORCH=1 && \
    export MAKEFLAGS=-j"$JOBS" && \
    all-jobs python3 /hpcbuild/src/horovod.wheels/.tools/pip install \
        --no-cache-dir \
        --no-index \
        --find-links=/hpcbuild/src/horovod.wheels \
        --target=/usr/local/horovod/lib/python \
        --no-build-isolation \
        --no-deps \
        . \
        cloudpickle \
        psutil \
        pyyaml && \
    if [ -d /usr/local/horovod/lib/python/bin ]; then cp -a /usr/local/horovod/lib/python/bin /usr/local/horovod/ && rm -r /usr/local/horovod/lib/python/bin; fi
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=hwloc,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=cuda-libs,source=/usr/local/cuda-libs,target=/usr/local/cuda-libs \
    --mount=from=nccl,source=/usr/local/nccl,target=/usr/local/nccl \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=cudnn,source=/usr/local/cudnn,target=/usr/local/cudnn \
    --mount=from=openmpi,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=from=tensorflow,source=/usr/local/tensorflow,target=/usr/local/tensorflow \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    strip --strip-debug /usr/local/horovod/lib/python/horovod/tensorflow/*.so

# Fetch PyPI's merlin-sok 2.1.0
FROM base.pip AS sok.source
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --no-binary=merlin-sok \
        --dest=/source \
        merlin-sok==2.1.0 && \
    mv /source/* /source/package && \
    sha256sum /source/package >/source.sum && \
    grep ^bd744499effd3bd4e17c95a7bc7eb30cdb89b92eec10313e8f428565a6a02b61 /source.sum

# Fetch wheels for scikit-build, setuptools<70, wheel
FROM base.pip AS sok.source.wheels
COPY <<'EOF' /source/.hpcbuild-pins
packaging==26.4 --hash=sha256:81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2
pathspec==1.1.1 --hash=sha256:a00ce642f577bf7f473932318056212bc4f8bfdf53128c78bbd5af0b9b20b189
pip==26.3.1 --hash=sha256:5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb
scikit-build==1.0.1 --hash=sha256:29c0e5a9235b6ec1b5d81d064b640d1d68af08e8a41b275e34b5170bc108540f
scikit-build-core==1.2.1 --hash=sha256:e90df8cb74c7e5a8419f3228bc89001a93ec4d51e7f39c7170f2e28e76e2e998
setuptools==69.5.1 --hash=sha256:c636ac361bc47580504644275c9ad802c50415c7522212252c033bd15f301f32
wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab
EOF

RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc --mount=type=secret,id=pip.conf \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi && \
    mkdir -p /source /hpcbuild/files && \
    cd /hpcbuild/files && \
    python3 /hpcbuild/tools/pip download \
        --no-deps \
        --require-hashes \
        --requirement=/source/.hpcbuild-pins && \
    sha256sum -- * >/source/.hpcbuild-pins && \
    python3 -m zipfile -e pip-*.whl /source/.tools && \
    python3 /hpcbuild/tools/pip wheel --no-deps --wheel-dir=/source ./* && \
    rm -r /hpcbuild/files

# What sok is built with.
FROM base.toolchain AS sok.setup
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        autoconf \
        automake \
        ibverbs-providers \
        libevent-dev \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        libpmix-dev \
        libpmix2 \
        librdmacm-dev \
        librdmacm1 \
        libtool \
        openssh-client \
        python3 \
        python3-dev \
        zlib1g \
        zlib1g-dev && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ENV CMAKE_PREFIX_PATH="/usr/local/cudnn:/usr/local/ucx:/usr/local/nccl:/usr/local/cuda-libs:/usr/local/hwloc${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/usr/local/cudnn/include:/usr/local/ucx/include:/usr/local/nccl/include:/usr/local/cuda-libs/include:/usr/local/hwloc/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/openmpi/lib:/usr/local/cudnn/lib:/usr/local/ucx/lib:/usr/local/nccl/lib:/usr/local/cuda-libs/lib:/usr/local/hwloc/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/usr/local/cudnn/lib:/usr/local/ucx/lib:/usr/local/nccl/lib:/usr/local/cuda-libs/lib:/usr/local/hwloc/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/horovod/bin:/usr/local/tensorflow/bin:/usr/local/openmpi/bin:/usr/local/cudnn/bin:/usr/local/ucx/bin:/usr/local/nccl/bin:/usr/local/hwloc/bin:/usr/local/cuda/bin:/usr/local/cmake/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/openmpi/lib/pkgconfig:/usr/local/cudnn/lib/pkgconfig:/usr/local/ucx/lib/pkgconfig:/usr/local/nccl/lib/pkgconfig:/usr/local/hwloc/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    PYTHONPATH="/usr/local/horovod/lib/python:/usr/local/tensorflow/lib/python${PYTHONPATH:+:$PYTHONPATH}" \
    HPCBUILD_JOB_MIB="4096" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all" \
    XLA_FLAGS="--xla_gpu_cuda_data_dir=/usr/local/tensorflow/xla --xla_gpu_unsafe_fallback_to_driver_on_ptxas_not_found"
RUN --network=none --mount=from=sok.source,source=/source,target=/hpcbuild/in \
    mkdir -p /usr/local/sok && \
    sh /hpcbuild/unpack.sh tar /hpcbuild/in/package /hpcbuild/src/sok
RUN --network=none --mount=from=sok.source.wheels,source=/source,target=/hpcbuild/in.wheels \
    mkdir -p /hpcbuild/src/sok.wheels && \
    cp -a /hpcbuild/in.wheels/. /hpcbuild/src/sok.wheels
WORKDIR /hpcbuild/src/sok

# sok 2.1.0, for SM 70,80,90: HugeCTR 24.06's core and embedding libraries, as its Sparse Operation Kit for TensorFlow
FROM sok.setup AS sok
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=hwloc,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=cuda-libs,source=/usr/local/cuda-libs,target=/usr/local/cuda-libs \
    --mount=from=nccl,source=/usr/local/nccl,target=/usr/local/nccl \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=cudnn,source=/usr/local/cudnn,target=/usr/local/cudnn \
    --mount=from=openmpi,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=from=tensorflow,source=/usr/local/tensorflow,target=/usr/local/tensorflow \
    --mount=from=horovod,source=/usr/local/horovod,target=/usr/local/horovod \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    mkdir /hpcbuild/bin && \
    printf '#!/bin/sh\nPYTHONPATH=%s exec python3 "$@"\n' "$PYTHONPATH" >/hpcbuild/bin/python && \
    chmod +x /hpcbuild/bin/python
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=hwloc,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=cuda-libs,source=/usr/local/cuda-libs,target=/usr/local/cuda-libs \
    --mount=from=nccl,source=/usr/local/nccl,target=/usr/local/nccl \
    --mount=from=ucx,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=cudnn,source=/usr/local/cudnn,target=/usr/local/cudnn \
    --mount=from=openmpi,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=from=tensorflow,source=/usr/local/tensorflow,target=/usr/local/tensorflow \
    --mount=from=horovod,source=/usr/local/horovod,target=/usr/local/horovod \
    --mount=type=secret,id=jobs \
    --mount=type=cache,target=/hpcbuild/shared \
    . /hpcbuild/step.sh && \
    python3 /hpcbuild/src/sok.wheels/.tools/pip install \
        --no-cache-dir \
        --no-index \
        --find-links=/hpcbuild/src/sok.wheels \
        --target=/hpcbuild/python \
        scikit-build \
        'setuptools<70' \
        wheel && \
    export PYTHONPATH=/hpcbuild/python"${PYTHONPATH:+:$PYTHONPATH}" && \
    export SOK_COMPILE_GPU_SM='70;80;90' && \
    export NCCL_DIR=/usr/local/nccl && \
    export CMAKE_GENERATOR='Unix Makefiles' && \
    export CMAKE_BUILD_PARALLEL_LEVEL="$JOBS" && \
    export CMAKE_ARGS='-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_INSTALL_RPATH=$ORIGIN' && \
    export PATH=/hpcbuild/bin:"$PATH" && \
    all-jobs python3 /hpcbuild/src/sok.wheels/.tools/pip install \
        --no-cache-dir \
        --no-index \
        --find-links=/hpcbuild/src/sok.wheels \
        --target=/usr/local/sok/lib/python \
        --no-build-isolation \
        --no-deps \
        . && \
    if [ -d /usr/local/sok/lib/python/bin ]; then cp -a /usr/local/sok/lib/python/bin /usr/local/sok/ && rm -r /usr/local/sok/lib/python/bin; fi

# What the base holds, so that the audit can tell it apart.
FROM debian:12 AS base.listing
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
        autoconf \
        automake \
        ibverbs-providers \
        libevent-dev \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libnuma1 \
        libpmix-dev \
        libpmix2 \
        librdmacm-dev \
        librdmacm1 \
        libtool \
        openssh-client \
        python3 \
        python3-dev \
        zlib1g \
        zlib1g-dev && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
RUN --network=none \
    mkdir -p /usr/local/share/hpcbuild/build && \
    if [ -f /var/lib/dpkg/status ]; then dpkg-query -W -f '${Package} ${Version}\n'; else rpm -qa --qf '%{NAME} %{EVR}\n'; fi >/usr/local/share/hpcbuild/build/packages
ENV CMAKE_PREFIX_PATH="/usr/local/cudf/lib/python/libcudf/lib64/cmake:/usr/local/cudnn:/usr/local/ucx:/usr/local/rmm/lib/python/librmm/lib64/cmake:/usr/local/rmm/lib/python/rapids_logger/lib64/cmake:/usr/local/rmm/lib/python/librmm/lib64/rapids/cmake:/usr/local/nccl:/usr/local/cuda-libs:/usr/local/arrow:/usr/local/hwloc${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    CPATH="/usr/local/cudnn/include:/usr/local/ucx/include:/usr/local/nccl/include:/usr/local/cuda-libs/include:/usr/local/arrow/include:/usr/local/hwloc/include${CPATH:+:$CPATH}" \
    LD_LIBRARY_PATH="/usr/local/openmpi/lib:/usr/local/cudf/lib/python/libcudf/lib64:/usr/local/cudf/lib/python/libkvikio/lib64:/usr/local/cudnn/lib:/usr/local/ucx/lib:/usr/local/rmm/lib/python/librmm/lib64:/usr/local/rmm/lib/python/rapids_logger/lib64:/usr/local/nccl/lib:/usr/local/cuda-libs/lib:/usr/local/arrow/lib:/usr/local/hwloc/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    LIBRARY_PATH="/usr/local/cudnn/lib:/usr/local/ucx/lib:/usr/local/nccl/lib:/usr/local/cuda-libs/lib:/usr/local/arrow/lib:/usr/local/hwloc/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PATH="/usr/local/horovod/bin:/usr/local/probe/bin:/usr/local/tensorflow/bin:/usr/local/openmpi/bin:/usr/local/cudf/bin:/usr/local/cudnn/bin:/usr/local/ucx/bin:/usr/local/rmm/bin:/usr/local/nccl/bin:/usr/local/arrow/bin:/usr/local/hwloc/bin:/usr/local/cuda/bin:/usr/local/cmake/bin${PATH:+:$PATH}" \
    PKG_CONFIG_PATH="/usr/local/openmpi/lib/pkgconfig:/usr/local/cudnn/lib/pkgconfig:/usr/local/ucx/lib/pkgconfig:/usr/local/nccl/lib/pkgconfig:/usr/local/arrow/lib/pkgconfig:/usr/local/hwloc/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    PYTHONPATH="/usr/local/sok/lib/python:/usr/local/horovod/lib/python:/usr/local/mpi4py/lib/python:/usr/local/tensorflow/lib/python:/usr/local/cudf/lib/python:/usr/local/rmm/lib/python${PYTHONPATH:+:$PYTHONPATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all" \
    XLA_FLAGS="--xla_gpu_cuda_data_dir=/usr/local/tensorflow/xla --xla_gpu_unsafe_fallback_to_driver_on_ptxas_not_found"

# Every component, with compilers and headers.
FROM devel.setup AS devel
COPY --link --from=cmake /usr/local/cmake /usr/local/cmake
COPY --link --from=cuda /usr/local/cuda /usr/local/cuda
COPY --link --from=hwloc /usr/local/hwloc /usr/local/hwloc
COPY --link --from=arrow /usr/local/arrow /usr/local/arrow
COPY --link --from=cuda-libs /usr/local/cuda-libs /usr/local/cuda-libs
COPY --link --from=nccl /usr/local/nccl /usr/local/nccl
COPY --link --from=rmm /usr/local/rmm /usr/local/rmm
COPY --link --from=ucx /usr/local/ucx /usr/local/ucx
COPY --link --from=cudnn /usr/local/cudnn /usr/local/cudnn
COPY --link --from=cudf /usr/local/cudf /usr/local/cudf
COPY --link --from=openmpi /usr/local/openmpi /usr/local/openmpi
COPY --link --from=tensorflow /usr/local/tensorflow /usr/local/tensorflow
COPY --link --from=mpi4py /usr/local/mpi4py /usr/local/mpi4py
COPY --link --from=probe /usr/local/probe /usr/local/probe
COPY --link --from=horovod /usr/local/horovod /usr/local/horovod
COPY --link --from=sok /usr/local/sok /usr/local/sok

# hwloc, less all that only a build needs.
FROM hwloc AS hwloc.runtime
RUN --network=none \
    sh /hpcbuild/runtime/runtime.sh trim /usr/local/hwloc && \
    sh /hpcbuild/runtime/runtime.sh strip /usr/local/hwloc

# arrow, less all that only a build needs.
FROM arrow AS arrow.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/arrow

# nccl, less all that only a build needs.
FROM nccl AS nccl.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/nccl

# rmm, less all that only a build needs.
FROM rmm AS rmm.runtime
RUN --network=none \
    sh /hpcbuild/runtime/runtime.sh trim /usr/local/rmm \
        lib/rapids \
        'lib/python/*/include' \
        'lib/python/*/lib64/cmake' \
        'lib/python/*/lib64/rapids'

# ucx, less all that only a build needs.
FROM ucx AS ucx.runtime
RUN --network=none \
    sh /hpcbuild/runtime/runtime.sh trim /usr/local/ucx share/ucx && \
    sh /hpcbuild/runtime/runtime.sh strip /usr/local/ucx

# cudnn, less all that only a build needs.
FROM cudnn AS cudnn.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/cudnn

# cudf, less all that only a build needs.
FROM cudf AS cudf.runtime
RUN --network=none \
    sh /hpcbuild/runtime/runtime.sh trim /usr/local/cudf \
        lib/rapids \
        'lib/python/*/include' \
        'lib/python/*/lib64/cmake' \
        'lib/python/*/lib64/rapids'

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

# tensorflow, less all that only a build needs.
FROM tensorflow AS tensorflow.runtime
RUN --network=none \
    sh /hpcbuild/runtime/runtime.sh trim /usr/local/tensorflow \
        lib/python/tensorflow/include \
        lib/python/tensorflow/xla_aot_runtime_src \
        lib/python/clang

# mpi4py, less all that only a build needs.
FROM mpi4py AS mpi4py.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/mpi4py

# probe, less all that only a build needs.
FROM probe AS probe.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/probe

# horovod, less all that only a build needs.
FROM horovod AS horovod.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/horovod

# sok, less all that only a build needs.
FROM sok AS sok.runtime
RUN --network=none sh /hpcbuild/runtime/runtime.sh trim /usr/local/sok

# The libraries that they load.
FROM devel.setup AS runtime.files
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=hwloc.runtime,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=arrow.runtime,source=/usr/local/arrow,target=/usr/local/arrow \
    --mount=from=cuda-libs,source=/usr/local/cuda-libs,target=/usr/local/cuda-libs \
    --mount=from=nccl.runtime,source=/usr/local/nccl,target=/usr/local/nccl \
    --mount=from=rmm.runtime,source=/usr/local/rmm,target=/usr/local/rmm \
    --mount=from=ucx.runtime,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=cudnn.runtime,source=/usr/local/cudnn,target=/usr/local/cudnn \
    --mount=from=cudf.runtime,source=/usr/local/cudf,target=/usr/local/cudf \
    --mount=from=openmpi.runtime,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=from=tensorflow.runtime,source=/usr/local/tensorflow,target=/usr/local/tensorflow \
    --mount=from=mpi4py.runtime,source=/usr/local/mpi4py,target=/usr/local/mpi4py \
    --mount=from=probe.runtime,source=/usr/local/probe,target=/usr/local/probe \
    --mount=from=horovod.runtime,source=/usr/local/horovod,target=/usr/local/horovod \
    --mount=from=sok.runtime,source=/usr/local/sok,target=/usr/local/sok \
    sh /hpcbuild/runtime/runtime.sh gather \
        '/usr/local/cuda/lib64 /usr/local/cuda-libs/lib' \
        '/usr/local/cuda/lib64/libcublas*.so.* /usr/local/cuda-libs/lib/libcublas*.so.* /usr/local/cuda/lib64/libnvrtc.so.* /usr/local/cuda-libs/lib/libnvrtc.so.* /usr/local/cuda/lib64/libnvrtc-builtins.so.* /usr/local/cuda-libs/lib/libnvrtc-builtins.so.* /usr/local/cuda/lib64/libcublas.so.* /usr/local/cuda-libs/lib/libcublas.so.* /usr/local/cuda/lib64/libcublasLt.so.* /usr/local/cuda-libs/lib/libcublasLt.so.* /usr/local/cuda/lib64/libcudart.so.* /usr/local/cuda-libs/lib/libcudart.so.* /usr/local/cuda/lib64/libcufft.so.* /usr/local/cuda-libs/lib/libcufft.so.* /usr/local/cuda/lib64/libcusolver.so.* /usr/local/cuda-libs/lib/libcusolver.so.* /usr/local/cuda/lib64/libcusparse.so.* /usr/local/cuda-libs/lib/libcusparse.so.*' \
        /usr/local/hwloc \
        /usr/local/arrow \
        /usr/local/nccl \
        /usr/local/rmm \
        /usr/local/ucx \
        /usr/local/cudnn \
        /usr/local/cudf \
        /usr/local/openmpi \
        /usr/local/tensorflow \
        /usr/local/mpi4py \
        /usr/local/probe \
        /usr/local/horovod \
        /usr/local/sok
RUN --network=none \
    --mount=from=cmake,source=/usr/local/cmake,target=/usr/local/cmake \
    --mount=from=cuda,source=/usr/local/cuda,target=/usr/local/cuda \
    --mount=from=hwloc.runtime,source=/usr/local/hwloc,target=/usr/local/hwloc \
    --mount=from=arrow.runtime,source=/usr/local/arrow,target=/usr/local/arrow \
    --mount=from=cuda-libs,source=/usr/local/cuda-libs,target=/usr/local/cuda-libs \
    --mount=from=nccl.runtime,source=/usr/local/nccl,target=/usr/local/nccl \
    --mount=from=rmm.runtime,source=/usr/local/rmm,target=/usr/local/rmm \
    --mount=from=ucx.runtime,source=/usr/local/ucx,target=/usr/local/ucx \
    --mount=from=cudnn.runtime,source=/usr/local/cudnn,target=/usr/local/cudnn \
    --mount=from=cudf.runtime,source=/usr/local/cudf,target=/usr/local/cudf \
    --mount=from=openmpi.runtime,source=/usr/local/openmpi,target=/usr/local/openmpi \
    --mount=from=tensorflow.runtime,source=/usr/local/tensorflow,target=/usr/local/tensorflow \
    --mount=from=mpi4py.runtime,source=/usr/local/mpi4py,target=/usr/local/mpi4py \
    --mount=from=probe.runtime,source=/usr/local/probe,target=/usr/local/probe \
    --mount=from=horovod.runtime,source=/usr/local/horovod,target=/usr/local/horovod \
    --mount=from=sok.runtime,source=/usr/local/sok,target=/usr/local/sok \
    mkdir -p /usr/local/share/hpcbuild/stubs && \
    cp /usr/local/cuda/lib64/stubs/libcuda.so /usr/local/share/hpcbuild/stubs/libcuda.so.1 && \
    cp /usr/local/cuda/lib64/stubs/libnvidia-ml.so /usr/local/share/hpcbuild/stubs/libnvidia-ml.so.1

# The image to run.
FROM debian:12 AS runtime
USER 0
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        ibverbs-providers \
        libgomp1 \
        libibverbs1 \
        libnuma1 \
        libpmix2 \
        librdmacm1 \
        libstdc++6 \
        openssh-client \
        python3 \
        zlib1g && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
RUN --network=none --mount=from=runtime.files,source=/hpcbuild/runtime,target=/hpcbuild/runtime \
    sh /hpcbuild/runtime/runtime.sh supply /usr/local/cuda/lib64
COPY --link --from=runtime.files /usr/local/share/hpcbuild/stubs /usr/local/share/hpcbuild/stubs
COPY --link --from=runtime.files /usr/local/share/hpcbuild/build /usr/local/share/hpcbuild/build
COPY --link --from=hwloc.runtime /usr/local/hwloc /usr/local/hwloc
COPY --link --from=arrow.runtime /usr/local/arrow /usr/local/arrow
COPY --link --from=nccl.runtime /usr/local/nccl /usr/local/nccl
COPY --link --from=rmm.runtime /usr/local/rmm /usr/local/rmm
COPY --link --from=ucx.runtime /usr/local/ucx /usr/local/ucx
COPY --link --from=cudnn.runtime /usr/local/cudnn /usr/local/cudnn
COPY --link --from=cudf.runtime /usr/local/cudf /usr/local/cudf
COPY --link --from=openmpi.runtime /usr/local/openmpi /usr/local/openmpi
COPY --link --from=tensorflow.runtime /usr/local/tensorflow /usr/local/tensorflow
COPY --link --from=mpi4py.runtime /usr/local/mpi4py /usr/local/mpi4py
COPY --link --from=probe.runtime /usr/local/probe /usr/local/probe
COPY --link --from=horovod.runtime /usr/local/horovod /usr/local/horovod
COPY --link --from=sok.runtime /usr/local/sok /usr/local/sok
ENV LD_LIBRARY_PATH="/usr/local/openmpi/lib:/usr/local/cudf/lib/python/libcudf/lib64:/usr/local/cudf/lib/python/libkvikio/lib64:/usr/local/cudnn/lib:/usr/local/ucx/lib:/usr/local/rmm/lib/python/librmm/lib64:/usr/local/rmm/lib/python/rapids_logger/lib64:/usr/local/nccl/lib:/usr/local/arrow/lib:/usr/local/hwloc/lib:/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    PATH="/usr/local/horovod/bin:/usr/local/probe/bin:/usr/local/tensorflow/bin:/usr/local/openmpi/bin:/usr/local/cudf/bin:/usr/local/cudnn/bin:/usr/local/ucx/bin:/usr/local/rmm/bin:/usr/local/nccl/bin:/usr/local/arrow/bin:/usr/local/hwloc/bin:/usr/local/cuda/bin${PATH:+:$PATH}" \
    PYTHONPATH="/usr/local/sok/lib/python:/usr/local/horovod/lib/python:/usr/local/mpi4py/lib/python:/usr/local/tensorflow/lib/python:/usr/local/cudf/lib/python:/usr/local/rmm/lib/python${PYTHONPATH:+:$PYTHONPATH}" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all" \
    XLA_FLAGS="--xla_gpu_cuda_data_dir=/usr/local/tensorflow/xla --xla_gpu_unsafe_fallback_to_driver_on_ptxas_not_found"
COPY <<'EOF' /etc/ld.so.conf.d/00-hpcbuild.conf
/usr/local/openmpi/lib
/usr/local/cudf/lib/python/libcudf/lib64
/usr/local/cudf/lib/python/libkvikio/lib64
/usr/local/cudnn/lib
/usr/local/ucx/lib
/usr/local/rmm/lib/python/librmm/lib64
/usr/local/rmm/lib/python/rapids_logger/lib64
/usr/local/nccl/lib
/usr/local/arrow/lib
/usr/local/hwloc/lib
/usr/local/cuda/lib64
EOF

RUN --network=none ldconfig
RUN --network=none \
    if own=$(python3 -c 'import site; print(site.getsitepackages()[0])' 2>/dev/null); then \
        mkdir -p "$own" && printf \
        'import site; site.addsitedir('"'"'%s'"'"')\n' \
        /usr/local/sok/lib/python \
        /usr/local/horovod/lib/python \
        /usr/local/mpi4py/lib/python \
        /usr/local/tensorflow/lib/python \
        /usr/local/cudf/lib/python \
        /usr/local/rmm/lib/python >"$own/hpcbuild.pth"; fi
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
  "name": "hugectr-sok",
  "stage": "runtime",
  "cuda": "12.9",
  "fabrics": ["infiniband"],
  "sm": ["70", "80", "90"],
  "native_on": [70, 75, 80, 86, 88, 89, 90],
  "jit_from": null,
  "components": [
    {"name": "cmake", "version": "3.31.10", "prefix": "/usr/local/cmake", "license": "BSD-3-Clause"},
    {"name": "cuda", "version": "12.9", "prefix": "/usr/local/cuda", "license": "LicenseRef-NVIDIA-CUDA-EULA"},
    {"name": "hwloc", "version": "2.9.0", "prefix": "/usr/local/hwloc", "license": "BSD-3-Clause"},
    {"name": "arrow", "version": "25.0.0", "prefix": "/usr/local/arrow", "license": "Apache-2.0", "needs": ["cmake", "cuda"]},
    {"name": "cuda-libs", "version": "", "prefix": "/usr/local/cuda-libs", "license": "LicenseRef-NVIDIA-CUDA-EULA", "needs": ["cuda"]},
    {"name": "nccl", "version": "2.25.1", "prefix": "/usr/local/nccl", "license": "BSD-3-Clause", "needs": ["cuda"]},
    {"name": "rmm", "version": "25.12.0", "prefix": "/usr/local/rmm", "license": "Apache-2.0", "needs": ["cmake", "cuda"]},
    {"name": "ucx", "version": "1.13.1", "prefix": "/usr/local/ucx", "license": "BSD-3-Clause", "needs": ["cuda"]},
    {"name": "cudnn", "version": "8.9.7.29", "prefix": "/usr/local/cudnn", "license": "LicenseRef-NVIDIA-cuDNN-SLA", "needs": ["cuda-libs"]},
    {"name": "cudf", "version": "25.12.0", "prefix": "/usr/local/cudf", "license": "Apache-2.0", "needs": ["rmm"]},
    {"name": "openmpi", "version": "4.1.4", "prefix": "/usr/local/openmpi", "license": "BSD-3-Clause-Open-MPI", "needs": ["cuda", "hwloc", "ucx"]},
    {"name": "tensorflow", "version": "2.15.1", "prefix": "/usr/local/tensorflow", "license": "Apache-2.0", "needs": ["cuda", "cuda-libs", "cudnn"]},
    {"name": "mpi4py", "version": "4.1.1", "prefix": "/usr/local/mpi4py", "license": "BSD-3-Clause", "needs": ["openmpi"]},
    {"name": "probe", "version": "1", "prefix": "/usr/local/probe", "needs": ["cuda", "nccl", "openmpi"], "device_code": true, "ptx": true},
    {"name": "horovod", "version": "0.28.1", "prefix": "/usr/local/horovod", "license": "Apache-2.0", "needs": ["cmake", "cuda", "nccl", "openmpi", "tensorflow"], "device_code": true, "ptx": true},
    {"name": "sok", "version": "2.1.0", "prefix": "/usr/local/sok", "license": "Apache-2.0", "needs": ["cmake", "cuda", "cuda-libs", "cudnn", "horovod"], "device_code": true, "ptx": false}
  ],
  "checks": [
    {"name": "hwloc: sees this machine", "run": "hwloc-bind --version && lstopo-no-graphics", "expect": ["2.9.0", "Machine"]},
    {"name": "arrow: IPC round trip", "run": "arrow-ipc-check", "expect": ["Arrow 25.0.0: round trip ok"]},
    {"name": "arrow: libarrow_cuda.so loads", "run": "LD_PRELOAD=libarrow_cuda.so cat /proc/self/maps", "expect": ["/libarrow_cuda.so"], "reject": ["cannot be preloaded"], "driver_stub": true},
    {"name": "arrow: CUDA buffer", "run": "arrow-gpu-check", "expect": ["CUDA buffer ok"], "gpu": true},
    {"name": "nccl: libnccl.so.2 loads", "run": "LD_PRELOAD=libnccl.so.2 cat /proc/self/maps", "expect": ["/libnccl.so.2"], "reject": ["cannot be preloaded"]},
    {"name": "rmm: a program links it", "run": "rmm-check", "expect": ["RMM 25.12: 1000 aligns to 1024"]},
    {"name": "rmm: allocates", "run": "rmm-check gpu", "expect": ["allocation ok"], "gpu": true},
    {"name": "ucx: version", "run": "ucx_info -v", "expect": ["1.13.1"]},
    {"name": "ucx: loads its modules", "run": "said=$(LD_DEBUG=libs ucx_info -d 2>&1) && echo \"$said\" | grep 'calling init'", "expect": ["/ucx/libuct_"]},
    {"name": "ucx: CUDA modules", "run": "said=$(ucx_info -b) && echo \"$said\" | grep uct_MODULES && ldd \"$(dirname \"$(command -v ucx_info)\")\"/../lib/ucx/libuct_cuda.so.0 \"$(dirname \"$(command -v ucx_info)\")\"/../lib/ucx/libucm_cuda.so.0", "expect": [":cuda", "libcuda.so.1 => /"], "reject": ["not found"], "driver_stub": true},
    {"name": "ucx: CUDA transports", "run": "ucx_info -d", "expect": ["cuda_copy", "cuda_ipc"], "gpu": true},
    {"name": "ucx: verbs modules", "run": "ldd \"$(dirname \"$(command -v ucx_info)\")\"/../lib/ucx/libuct_ib.so.0", "expect": ["libibverbs.so.1 => /"], "reject": ["not found"]},
    {"name": "cudnn: libcudnn.so.8 loads", "run": "LD_PRELOAD=libcudnn.so.8 cat /proc/self/maps", "expect": ["/libcudnn.so.8"], "reject": ["cannot be preloaded"]},
    {"name": "cudf: a program links it", "run": "cudf-check", "expect": ["cuDF 25.12: an INT64 has 8 bytes"]},
    {"name": "cudf: group-by", "run": "cudf-check gpu", "expect": ["group 1 sums to 40", "group 2 sums to 60"], "gpu": true},
    {"name": "openmpi: CUDA support", "run": "said=$(ompi_info --parsable --all) && echo \"$said\" | grep mpi_built_with_cuda_support:value", "expect": ["mpi_built_with_cuda_support:value:true"]},
    {"name": "openmpi: two ranks over UCX", "run": "mpirun-pair mpi-allreduce-check 2", "expect": ["rank 0 of 2: allreduce ok", "rank 1 of 2: allreduce ok"]},
    {"name": "tensorflow: computes", "run": "cd / && CUDA_VISIBLE_DEVICES= python3 -c 'import tensorflow as tf; print(tf.__version__, tf.function(tf.matmul, jit_compile=True)([[6.]], [[7.]]))'", "expect": ["2.15.1", "[[42.]]"]},
    {"name": "tensorflow: computes on the GPU", "run": "python3 -c 'import tensorflow as tf; product = tf.matmul([[6.]], [[7.]]); print(product.device, product)'", "expect": ["GPU:0", "[[42.]]"], "gpu": true},
    {"name": "mpi4py: two ranks over UCX", "run": "mpirun-pair python3 -c 'import mpi4py; mpi4py.rc.thread_level = \"funneled\"; from mpi4py import MPI; world = MPI.COMM_WORLD; assert world.size == 2, world.size; assert world.allreduce(1 << world.rank) == 3; print(\"rank %d of 2 under %s\" % (world.rank, MPI.get_vendor()[0]))'", "expect": ["rank 0 of 2 under Open MPI", "rank 1 of 2 under Open MPI"]},
    {"name": "probe: loads", "run": "probe-kernel --version", "expect": ["built with CUDA 12.9"]},
    {"name": "probe: kernel on every GPU", "run": "probe-kernel", "expect": ["kernel ok on"], "gpu": true},
    {"name": "probe: device buffers between two ranks", "run": "mpirun-pair probe-mpi", "expect": ["rank 0 of 2: device buffer ok", "rank 1 of 2: device buffer ok"], "gpu": true},
    {"name": "probe: NCCL allreduce", "run": "probe-nccl", "expect": ["allreduce ok over"], "gpu": true},
    {"name": "horovod: two ranks", "run": "cd / && CUDA_VISIBLE_DEVICES= mpirun-pair python3 -c 'import horovod.tensorflow as hvd, tensorflow as tf; hvd.init(); total = hvd.allreduce(tf.constant(2.0 ** hvd.rank()), op=hvd.Sum); print('\"'\"'rank %d of %d: sum %g, NCCL %s, %s'\"'\"' % (hvd.rank(), hvd.size(), total, hvd.nccl_built() > 0, total.device[-5:]))'", "expect": ["rank 0 of 2: sum 3, NCCL True", "rank 1 of 2: sum 3, NCCL True"]},
    {"name": "horovod: allreduce on the GPU", "run": "python3 -c 'import horovod.tensorflow as hvd, tensorflow as tf; hvd.init(); total = hvd.allreduce(tf.constant(2.0 ** hvd.rank()), op=hvd.Sum); print('\"'\"'rank %d of %d: sum %g, NCCL %s, %s'\"'\"' % (hvd.rank(), hvd.size(), total, hvd.nccl_built() > 0, total.device[-5:]))'", "expect": ["sum 1, NCCL True, GPU:0"], "gpu": true},
    {"name": "sok: imports", "run": "cd / && python3 -c 'import sparse_operation_kit as sok; print('\"'\"'SOK'\"'\"', sok.__version__, '\"'\"'lookup'\"'\"' in str(dir(sok.raw_ops)))'", "expect": ["SOK 2.1.0 True"], "driver_stub": true},
    {"name": "sok: embedding lookup", "run": "python3 -c 'import horovod.tensorflow as hvd, numpy, sparse_operation_kit as sok, tensorflow as tf; hvd.init(); tf.config.set_visible_devices(tf.config.list_physical_devices('\"'\"'GPU'\"'\"')[0], '\"'\"'GPU'\"'\"'); sok.init(); table = sok.Variable(numpy.arange(8).reshape(4, 2), dtype=tf.float32); keys = tf.SparseTensor([[0, 0], [0, 1], [1, 0]], tf.constant([0, 1, 3], tf.int64), [2, 2]); print(sok.lookup_sparse([table], [keys], combiners=['\"'\"'sum'\"'\"'])[0].numpy().tolist())'", "expect": ["[[2.0, 4.0], [6.0, 7.0]]"], "gpu": true}
  ],
  "waivers": [
    {"rule": "partial-sm", "path": "/usr/*/libcudnn*", "reason": "cuDNN picks its kernels by GPU"},
    {"rule": "partial-sm", "path": "/usr/local/cudf/*/libnvcomp*", "reason": "nvCOMP comes ready-built"},
    {"rule": "stray-sm", "path": "/usr/local/cudf/*/libnvcomp*", "reason": "nvCOMP comes ready-built"}
  ]
}
EOF

LABEL hpcbuild.components="arrow=25.0.0,cmake=3.31.10,cuda=12.9,cuda-libs,cudf=25.12.0,cudnn=8.9.7.29,horovod=0.28.1,hwloc=2.9.0,mpi4py=4.1.1,nccl=2.25.1,openmpi=4.1.4,probe=1,rmm=25.12.0,sok=2.1.0,tensorflow=2.15.1,ucx=1.13.1" \
    hpcbuild.cuda="12.9" \
    hpcbuild.schema="1" \
    hpcbuild.sm="70,80,90" \
    hpcbuild.stage="runtime" \
    org.opencontainers.image.base.name="debian:12" \
    org.opencontainers.image.description="HugeCTR's Sparse Operation Kit with TensorFlow, Horovod, Arrow, RMM and cuDF, from package mirrors" \
    org.opencontainers.image.title="hugectr-sok"
