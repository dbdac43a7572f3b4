# shellcheck shell=sh disable=SC2046,SC2086
# Compiles the samples of `make gpu-check`, and variations of them, with real nvcc.
set -eu
cp /samples/* .
cubin() { for sm; do printf '%s ' "-gencode=arch=compute_$sm,code=sm_$sm"; done; }
all="$(cubin 70 80 90) -gencode=arch=compute_90,code=compute_90"
make -s -j2 NVCC_GENCODE="$all"
nvcc="nvcc -Wno-deprecated-gpu-targets -cudart shared -Xcompiler -fPIC -Xfatbin -compress=false"
$nvcc -DNAME=second -c kernel.cu $(cubin 70 80) -o second80.o &
$nvcc -DNAME=second -rdc=true -c kernel.cu $(cubin 70 80) -o second80.rdc.o && wait $!
$nvcc -shared first.o second80.o main.o -o partial.so &
$nvcc -shared first.rdc.o second80.rdc.o main.o $all -o relocatable-partial.so 2>/dev/null && wait $!

link() { output=$1 && shift && g++ first.o second.o main.o "$@" -L/usr/local/cuda/lib64 -lcudart -o "$output"; }
link gold.so -shared -fuse-ld=gold
link relr.so -shared -Wl,-z,pack-relative-relocs
link sysv-hash.so -shared -Wl,--hash-style=sysv,--build-id=none
link large-pages.so -shared -Wl,-z,max-page-size=0x10000,-z,noseparate-code
link program-without-pie -no-pie
assemble() { printf '.section .note.GNU-stack\n.section .nv_fatbin, "a"\n.balign 8\n%s\n' "$2" | as -o "$1.o"; }
assemble exported '.globl code; code: .incbin "fixed.fatbin"; .data; .quad code' && link exported.so -shared exported.o
assemble inside 'code: .incbin "fixed.fatbin"; .data; .quad code + 16' && link inside.so -shared inside.o
assemble unknown '.ascii "not a fatbin...."' && link unknown.so -shared unknown.o
gcc -shared -fPIC -w /stand-ins/runtime.c /stand-ins/registration.c -o stand-in.so
mv first.o object
rm ./*.o ./*.c ./*.cu
