#!/bin/sh
# Compiles programs and libraries for CPUs with and without AVX-512. Each directory is one case.
set -eu
CC=${CC:-gcc}
mkdir src
# With AVX-512, the compiler converts the integers with an instruction that earlier CPUs lack.
cat >src/kernel.h <<'END'
#define KERNEL(name) double name(unsigned long n) { return n * 1.5; }
END
printf '#include "kernel.h"\nKERNEL(solve)\n' >src/solve.c
printf '#include "kernel.h"\nKERNEL(fast)\n' >src/fast.c
echo 'double solve(unsigned long); int main(int n, char **v) { return solve(n) != 1.5; }' >src/main.c
cat src/solve.c src/main.c >src/program.c
cat >src/clones.c <<'END'
#include "kernel.h"
__attribute__((target_clones("avx512f", "default"))) KERNEL(solve)
END
cat >src/dispatch.c <<'END'
#include <cpuid.h>
#include "kernel.h"
double fast(unsigned long);
static KERNEL(slow)
static void *choose(void) {
    unsigned a, b, c, d;
    __cpuid_count(7, 0, a, b, c, d);
    return b & bit_AVX512F ? (void *)fast : (void *)slow;
}
double solve(unsigned long) __attribute__((ifunc("choose")));
END
cat >src/supports.c <<'END'
double fast(unsigned long);
double solve(unsigned long n) { return __builtin_cpu_supports("avx512f") ? fast(n) : n * 1.5; }
END

# program CASE FLAG...
program() { mkdir -p "$1" && out=$1/solver && shift && $CC -O2 "$@" -o "$out"; }
# library CASE FLAG...: a program for any CPU, and the library that it links
library() {
    mkdir "$1" && case=$1 && shift
    $CC -O2 -fPIC -shared -Wl,-soname,libsolve.so "$@" -o "$case/libsolve.so"
    # shellcheck disable=SC2016
    program "$case" src/main.c -L"$case" -lsolve -Wl,-rpath,'$ORIGIN'
}
object() { out=src/$1.o && shift && $CC -O2 -fPIC -c "$@" -o "$out"; }

for march in skylake-avx512 haswell; do
    if [ "$CC" = clang ]; then
        program "$march/command-line" -march=$march -frecord-command-line src/program.c
        program "$march/command-line-and-debug" -march=$march -frecord-command-line -g src/program.c
        program "$march/dwarf-5" -march=$march -gdwarf-5 -grecord-command-line src/program.c
        program "$march/dwarf-4" -march=$march -gdwarf-4 -grecord-command-line src/program.c
        continue
    fi
    [ $march = haswell ] && level=v3 flag=avx2 || level=v4 flag=avx512f
    program "$march/note" "-march=x86-64-$level" -mneeded src/program.c
    library "$march/library-note" "-march=x86-64-$level" -mneeded src/solve.c
    program "$march/static-note" "-march=x86-64-$level" -mneeded -static src/program.c
    program "$march/switches" -march=$march -frecord-gcc-switches -s src/program.c
    program "$march/debug" -march=$march -g src/program.c
    program "$march/single-flag" "-m$flag" -g src/program.c
    program "$march/lto" -march=$march -g -flto src/program.c
    for compression in zlib zlib-gnu zstd; do
        program "$march/$compression" -march=$march -g3 -Wl,--compress-debug-sections=$compression src/program.c
    done
    library "$march/library" -march=$march -g src/solve.c src/fast.c
    library "$march/dwarf-4" -march=$march -gdwarf-4 src/solve.c src/fast.c
    library "$march/with-libgcc" -march=$march -g src/solve.c "$(gcc -print-file-name=crtfastmath.o)"
    object baseline -g src/fast.c
    program "$march/main-unit" -march=$march -g src/baseline.o src/program.c
done
[ "$CC" = gcc ] || exit 0

object debug -march=skylake-avx512 -g src/fast.c
object switches -march=skylake-avx512 -frecord-gcc-switches src/fast.c
library dispatch-clones -g src/clones.c
library dispatch-ifunc -g src/debug.o src/dispatch.c
library dispatch-switches -frecord-gcc-switches src/switches.o src/dispatch.c
library dispatch-unrecorded src/debug.o src/supports.c
program dispatch-program -g src/debug.o src/dispatch.c src/main.c
program disabled -march=skylake-avx512 -mno-avx512f -g src/program.c
program native -march=native -g src/program.c

# Like -march=native on each CPU, which GCC expands to one flag for each extension.
for march in broadwell skylake-avx512 cascadelake sapphirerapids znver2 znver3; do
    flags=$(gcc -march=$march -Q --help=target | awk '/-m(a[mv]x|bmi|f|gfni|s?sse|v|xop)[^=]*enabled/ { print $1 }')
    # shellcheck disable=SC2086
    program "expanded/$march" $flags -g src/program.c
done
