# shellcheck shell=sh disable=SC2016,SC2086
# Compiles the samples for the rule undefined-symbol. Each case is a directory that is placed at /opt of a small root
# file system. The test imports the module `ext` of each case, and this script runs each `main` and records the result.
set -eu
mkdir -p root/lib root/lib64 cases
for name in libc.so.6 libm.so.6 libgcc_s.so.1 libstdc++.so.6 libthread_db.so.1 ld-linux-x86-64.so.2; do
  cp -L "/lib/x86_64-linux-gnu/$name" root/lib/
done
ln root/lib/ld-linux-x86-64.so.2 root/lib64/

# Python's stable ABI, so that no headers are needed.
MODULE='void *PyModuleDef_Init(void *);
static struct { long base[5]; const char *name, *doc; long size; void *rest[5]; } module = {{1}, "ext"};
void *PyInit_ext(void) { return PyModuleDef_Init(&module); }'
V1='int resize_v1(void) { return 0; }' V2='int resize_v2(void) { return 0; }'
CALL='int resize_v1(void); int call(void) { return resize_v1(); }'
MAIN='int call(void); int main(void) { return call(); }' IDLE='int main(void) { return 0; }'
OPEN='#include <dlfcn.h>
#include <stdio.h>
int main(void) { return !dlopen("./plugin.so", RTLD_NOW) && fputs(dlerror(), stderr) >= 0; }'
PACKAGE=site-packages

compile() { # Usage: compile FILE SOURCE [FLAGS]
  mkdir -p "$(dirname "$1")"
  echo "$2" | gcc -fPIC -x "${LANGUAGE:-c}" - -x none -Wl,--no-as-needed,--enable-new-dtags,-rpath,'$ORIGIN' ${3-} -o "$1"
}
lib() { compile "$1" "$2" "-shared -Wl,-soname,${1##*/} ${3-}"; }
extension() { compile $PACKAGE/ext.so "$1 $MODULE" "-shared ${2-}"; }
program() { compile main "$1" "-Wl,--allow-shlib-undefined ${2-}"; }
versions() { echo "$1" >/tmp/map && echo -Wl,--version-script=/tmp/map; }
top=$PWD
start() { mkdir "$top/cases/$1" && cd "$top/cases/$1"; }
# Copies the current case, which is then its healthy twin, so that the next commands can break the copy.
break_as() { cp -a . "$top/cases/$1" && cd "$top/cases/$1"; }

start extension-healthy
lib $PACKAGE/libresize.so "$V1" && extension "$CALL" $PACKAGE/libresize.so
break_as extension
lib $PACKAGE/libresize.so "$V2"
break_as extension-sysv-hash
lib $PACKAGE/libresize.so "$V2" -Wl,--hash-style=sysv
break_as extension-unrelated-names
lib $PACKAGE/libresize.so 'int scale;'
start extension-missing-library
lib libgone.so "$V1" && lib $PACKAGE/libresize.so "$V2" && extension "$CALL" "libgone.so $PACKAGE/libresize.so"
rm libgone.so

start extension-underlinked
extension "$CALL"
break_as global-library-healthy
lib $PACKAGE/base/libbase.so "$V1"
echo 'import ctypes; ctypes.CDLL("base/libbase.so", ctypes.RTLD_GLOBAL)' >$PACKAGE/first.py

start weak-healthy
lib $PACKAGE/libresize.so "$V2"
extension '__attribute__((weak)) int resize_v1(void); int call(void) { return resize_v1 ? resize_v1() : 0; }' \
  $PACKAGE/libresize.so
start unreferenced-healthy
lib $PACKAGE/libresize.so "$V2" && extension "" "$PACKAGE/libresize.so -Wl,-u,resize_v1"

# As with libtorch_cuda and cuSPARSE, the symbol keeps its version, and the importer is not the module itself.
start versioned-healthy
JIT='int __nvJitLinkComplete_12_1(void) { return 0; }' map=$(versions 'libnvJitLink.so.12 { global: *; };')
lib $PACKAGE/libnvJitLink.so.12 "$JIT int __nvJitLinkComplete_12_4(void) { return 0; }" $map
lib $PACKAGE/libcusparse.so.12 'int __nvJitLinkComplete_12_4(void); int call(void) { return __nvJitLinkComplete_12_4(); }' \
  $PACKAGE/libnvJitLink.so.12
extension "" $PACKAGE/libcusparse.so.12
break_as versioned-shadowed
lib path/libnvJitLink.so.12 "$JIT" $map
break_as versioned
mv path/* $PACKAGE/

start moved-version-healthy
lib $PACKAGE/libresize.so "$V1 $V2" "$(versions 'A { resize_v1; }; B { resize_v2; };')"
extension "$CALL" $PACKAGE/libresize.so
break_as moved-version
lib $PACKAGE/libresize.so "$V1 $V2" "$(versions 'A { resize_v2; }; B { resize_v1; };')"
break_as old-version-healthy
lib $PACKAGE/libresize.so 'int old(void) { return 0; } __asm__(".symver old, resize_v1@A");' "$(versions 'Z {}; A {};')"
start version-added-healthy
lib $PACKAGE/libresize.so "$V1" && extension "$CALL" $PACKAGE/libresize.so
lib $PACKAGE/libresize.so "$V1" "$(versions 'A {}; B { resize_v1; };')"
break_as hidden-version
lib $PACKAGE/libresize.so 'int old(void) { return 0; } __asm__(".symver old, resize_v1@B");' "$(versions 'A {}; B {};')"
break_as first-version-healthy
lib $PACKAGE/libresize.so 'int old(void) { return 0; } __asm__(".symver old, resize_v1@A");' "$(versions 'A {}; B {};')"

# As with PyTorch, the module has no path to the library, which its package loads first.
for abi in 0 1; do
  start abi-$abi-healthy
  HEAD='#include <string>
namespace c10 { void fail(const std::string &); }'
  c10() { LANGUAGE=c++ lib $PACKAGE/torch/libc10.so "$HEAD void c10::fail(const std::string &) {}" -D_GLIBCXX_USE_CXX11_ABI=$1; }
  c10 $abi
  LANGUAGE=c++ compile $PACKAGE/ext.so "$HEAD void call(std::string *s) { c10::fail(*s); } extern \"C\" { $MODULE }" \
    "-shared -D_GLIBCXX_USE_CXX11_ABI=$abi $PACKAGE/torch/libc10.so"
  echo 'import ctypes; ctypes.CDLL("torch/libc10.so")' >$PACKAGE/first.py
  break_as abi-$abi
  c10 $((1 - abi))
done

start ctypes-healthy
lib $PACKAGE/libresize.so "$V1" && lib $PACKAGE/libops.so "$CALL" $PACKAGE/libresize.so
echo 'import ctypes; ctypes.CDLL("./libops.so")' >$PACKAGE/ext.py
break_as ctypes
lib $PACKAGE/libresize.so "$V2"

# The program stands in for conda's Python, whose RPATH has a newer library than the one on the search path.
start inherited-rpath-healthy
lib env/libresize.so "$V1" && lib path/libresize.so "$V2"
echo "$CALL int PyInit_plugin;" | gcc -shared -fPIC -x c - -x none env/libresize.so -o plugin.so
program "$OPEN int Py_IsInitialized;" '-rdynamic -Wl,--disable-new-dtags,-rpath,$ORIGIN/env'
break_as inherited-rpath
program "$OPEN int Py_IsInitialized;" -rdynamic

start program-healthy
lib libresize.so "$V1" && program "$CALL $MAIN" "libresize.so -Wl,-z,now"
break_as program
lib libresize.so "$V2"
break_as program-shadowed
mkdir path && mv libresize.so path/ && lib libresize.so "$V1"
start program-lazy
lib libresize.so "$V1" && program "$CALL $MAIN" "libresize.so -Wl,-z,lazy" && lib libresize.so "$V2"

start copied-data-healthy
lib libresize.so 'int limit;' && program 'extern int limit; int main(void) { return limit; }' "libresize.so -fno-PIC -no-pie"
break_as copied-data
lib libresize.so "$V2"

start underlinked-healthy
lib libresize.so "$V1" && lib libcall.so "$CALL" -Wl,-z,now && program "$MAIN" "libcall.so libresize.so"
break_as underlinked
program "$MAIN" libcall.so
break_as never-called-healthy
lib libcall.so "$CALL" -Wl,-z,lazy && program "$IDLE" libcall.so && rm libresize.so

start plugin-healthy
lib libresize.so 'int resize_limit;' && program "$OPEN int host_log;" -rdynamic
compile plugin.so 'extern int resize_limit, host_log; int call(void) { return resize_limit + host_log; }' "-shared libresize.so"
break_as plugin
lib libresize.so "$V2"
break_as plugin-host-healthy
program "$OPEN int host_log, resize_limit;" -rdynamic

start driver
lib libcuda.so.1 'int cuInit; int nvmlInit_v2;' && lib $PACKAGE/libresize.so "$V1"
extension "extern int cuInit, nvmlInit_v2; int init(void) { return cuInit + nvmlInit_v2; } $CALL" "libcuda.so.1 $PACKAGE/libresize.so"
rm libcuda.so.1
break_as driver-and-stale
lib $PACKAGE/libresize.so "$V2"

for main in "$top"/cases/*/main; do
  cd "${main%/*}"
  LD_LIBRARY_PATH=path ./main 2>stderr && echo 0 >status || echo $? >status
done
