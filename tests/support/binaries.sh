# shellcheck shell=sh disable=SC2016,SC2086
# Compiles the sample binaries for the audit tests with real nvcc and gcc.
set -eu
for name in a b; do
  echo "__global__ void $name(int *x) { *x += 1; } void run_$name() { $name<<<1, 1>>>(0); }" >$name.cu
done
cubin() { for sm; do echo "-gencode=arch=compute_$sm,code=sm_$sm"; done; }
ptx() { echo "-gencode=arch=compute_$1,code=compute_$1"; }
object() { nvcc -Xcompiler -fPIC -c $3 "$2.cu" -o "$1.o"; }
library() { # linked by gcc, which adds no GPU code
  object "$1" a "$2" && gcc -shared "$1.o" -o "gpu/$1.so"
}
mkdir gpu
library both "$(cubin 70 80) $(ptx 80)" &
library ptx-only "$(ptx 70)" && wait $!
library only-90a "$(cubin 90a)" &
library family-100f "$(cubin 100f)" && wait $!
library lz4 "$(cubin 70 80) -Xfatbin=-compress-all --compress-mode=speed" &
library zstd "$(cubin 70 80) -Xfatbin=-compress-all --compress-mode=size" && wait $!
object b80 b "$(cubin 80)" &
object rdc a "-rdc=true $(cubin 70 80) $(ptx 80)" && wait $!
object rdc80 b "-rdc=true $(cubin 80)" &
object lto a "-rdc=true -gencode=arch=compute_80,code=lto_80" && wait $!
gcc -shared both.o b80.o -o gpu/mixed.so
link() { nvcc -shared -cudart shared -Wno-deprecated-gpu-targets $2 -o "gpu/$1.so"; }
link empty-cubin b80.o
link empty-packed "b80.o -Xfatbin=-compress-all --compress-mode=size"
link rdc "rdc.o $(cubin 70 80)"
link rdc-mixed "rdc.o rdc80.o $(cubin 70 80)"
cp rdc.o lto.o gpu/
ar rc gpu/static.a both.o
objcopy --only-keep-debug gpu/both.so gpu/both.debug
cp /usr/local/cuda/lib64/stubs/libcuda.so stub.so
cp -L /usr/local/cuda/lib64/libcudart.so.12 .

echo 'int f(void) { return 0; }' >f.c
echo 'int f(void); int g(void) { return f(); }' >g.c
echo 'int g(void); int main(void) { return g(); }' >main.c
echo 'int main(void) { return 0; }' >idle.c
lib() { # Usage: lib FILE SOURCE [FLAGS]. The file name is the soname.
  mkdir -p "$(dirname "$1")" && gcc -shared -fPIC "$2" "-Wl,-soname,${1##*/},--no-as-needed" ${3-} -o "$1"
}
program() { mkdir -p "$(dirname "$1")" && gcc "$2" -Wl,--no-as-needed,--allow-shlib-undefined ${3-} -o "$1" 2>/dev/null; }
for name in libmpi.so.40 libmpi.so.12 libcudart.so.11.0 libcuda.so.1 libf.so; do lib "named/$name" f.c; done
program named/two-runtimes idle.c "named/libcudart.so.11.0 libcudart.so.12"
program named/needs-driver idle.c named/libcuda.so.1
program named/stubs-in-rpath idle.c "named/libcuda.so.1 -Wl,-rpath,/opt/stubs"
program named/empty-rpath idle.c -Wl,-rpath,/opt:
lib named/libg.so g.c named/libf.so

# In each case, bin/main requires libg, which requires libf. The tests compare the audit with the real loader.
RPATH=-Wl,--disable-new-dtags,-rpath RUNPATH=-Wl,--enable-new-dtags,-rpath
chain() { # Usage: chain NAME MAIN_FLAGS LIBG_FLAGS [LIBF_DIRECTORY]
  lib "cases/$1/${4-lib}/libf-$1.so" f.c
  lib "cases/$1/lib/libg-$1.so" g.c "cases/$1/${4-lib}/libf-$1.so $3"
  program "cases/$1/bin/main" main.c "cases/$1/lib/libg-$1.so $2"
}
chain nowhere "" ""
chain rpath "$RPATH,/cases/rpath/lib" ""
chain runpath "$RUNPATH,/cases/runpath/lib" ""
chain runpaths "$RUNPATH,"'$ORIGIN/../lib' "$RUNPATH,"'${ORIGIN}'
chain runpath-hides-rpath "$RPATH,"'$ORIGIN/../lib' "$RUNPATH,/none"
chain preloaded "$RUNPATH,"'$ORIGIN/../lib cases/preloaded/lib/libf-preloaded.so' ""
chain lib-token "$RPATH,"'$ORIGIN/../lib:$ORIGIN/../$LIB' "" lib/x86_64-linux-gnu
for name in env conf stale nodeflib; do chain $name "$([ $name != nodeflib ] || echo -Wl,-z,nodefaultlib)" ""; done
for name in linked dangling symlink-loop not-elf; do
  chain $name "$RPATH,"'$ORIGIN/../lib' "" real
done
ln -s /cases/linked/real cases/linked/directory && ln -s ../directory/libf-linked.so cases/linked/lib/
ln -s ../gone cases/dangling/lib/libf-dangling.so
ln -s libf-symlink-loop.so cases/symlink-loop/lib/libf-symlink-loop.so
echo 'version https://git-lfs.example/spec/v1' >cases/not-elf/lib/libf-not-elf.so
# A library's $ORIGIN is the directory in which it was found, not that of the symlink's target.
chain link-origin "$RUNPATH,"'$ORIGIN' "$RUNPATH,"'$ORIGIN'
ln -s ../lib/libg-link-origin.so cases/link-origin/bin/
chain interpreter "$RPATH,"'$ORIGIN/../lib -Wl,--dynamic-linker=/lib/ld-gone.so' ""
for version in 1 2; do
  echo "V_2 { global: g; };" >map && lib "cases/version-$version/lib/libg.so" g.c "f.c -Wl,--version-script=map"
  program "cases/version-$version/bin/main" main.c "cases/version-$version/lib/libg.so $RPATH,"'$ORIGIN/../lib'
  echo "V_$version { global: g; };" >map && lib "cases/version-$version/lib/libg.so" g.c "f.c -Wl,--version-script=map"
done
rm ./*.o ./*.c ./*.cu map
