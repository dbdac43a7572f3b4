# shellcheck shell=bash
# Usage, in the devel image: compile-twice.sh ucx|gpu_cache safe|plain
# Prints the seconds that make takes with an empty compiler cache, and then with a full one.
set -e
if [ "$2" = plain ]; then # use only ccache's depend mode, which trusts the header list of the last compilation
  cat >/hpcbuild/compiler-cache.pl <<'END'
#!/bin/sh
case "$*" in *" -MD "*) ;; *) set -- "$@" -MD -MF /tmp/$$.d ;; esac
CCACHE_PREFIX=/hpcbuild/launch/one-job exec ccache "$@"
END
fi
mkdir /hpcbuild/shared /work
cd /work
# shellcheck source=/dev/null
. /hpcbuild/step.sh
if [ "$1" = ucx ]; then
  tar -xf /stack/ucx.tar.gz --strip-components=1
  ./autogen.sh >&2
  PATH=$(plain_path) ./configure --disable-{static,dependency-tracking,logging,debug,assertions} --without-{java,go} >&2
else
  cmake -S /stack/gpu_cache -DCMAKE_BUILD_TYPE=Release '-DCMAKE_CUDA_ARCHITECTURES=70-real;80' >&2
fi
TIMEFORMAT=%R
for _ in empty full; do
  { time make -j"$(nproc)" >/work.log 2>&1; } 2>&1
  make clean >&2
done
